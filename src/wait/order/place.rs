//! A place is where a waiter stands in the order of service, which is one order for all keys.
//!
//! If each key had an order of its own, two calls could each be before the other, and block each other.

use std::cmp::Reverse;

use crate::wait::call::{CallId, Share};

/// Ranks count up. A call gets a new one when it arrives, or when it becomes the first of its tenant.
pub type Rank = usize;

/// Virtual time is cost divided by weight. It holds the bits of a float that is not negative, which sort as
/// the float does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct VirtualTime(u64);

impl VirtualTime {
    pub fn needed_by(share: &Share) -> Self {
        Self((share.cost.max(1) as f64 / share.weight as f64).to_bits())
    }

    pub fn plus(self, length: Self) -> Self {
        Self((f64::from_bits(self.0) + f64::from_bits(length.0)).to_bits())
    }
}

/// Places sort in the order of service. A call can get another place, but keeps its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub priority: Reverse<i8>,
    pub rank: Rank,
    /// This orders the tenants that have one rank. It is 0 for a call without a tenant.
    pub finish: VirtualTime,
    pub call: CallId,
    pub choice: u8,
}

impl Place {
    /// The waiters of one call never hold each other up.
    pub fn is_before(self, other: Self) -> bool {
        self < other && self.call != other.call
    }
}
