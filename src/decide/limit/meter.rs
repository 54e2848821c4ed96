//! Each of the three limiters is a meter, so that one piece of code can check and settle them all.

use crate::core::change::Change;
use crate::core::error::Result;
use crate::core::time::{Millis, UnixMs};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub used: u64,
    /// After this time nothing is used any more.
    pub reset_after: Millis,
}

/// A charge id says where a charge went, so that a refund goes there and nowhere else. It is all zero if
/// nothing was charged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ChargeId {
    /// The log or the bucket last stopped being idle at this moment. Each saturation since then has added 1.
    pub busy_since_us: u64,
    /// The window ends, or the hit leaves, at this moment.
    pub counts_until: UnixMs,
}

/// An override replaces the limit of every call on a key until it ends. All zero means none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Override {
    pub limit: u64,
    pub ends_at: UnixMs,
}

/// A charge is what adding a cost would write, and the usage after it.
pub struct Charge {
    pub change: Change,
    pub usage: Usage,
    pub charge_id: ChargeId,
}

/// A meter is one key's usage, as read at one moment.
pub trait Meter {
    fn usage(&self) -> Usage;

    /// Gives the time until the usage, which is now above `used`, has fallen to it.
    fn time_to_fall_to(&self, used: u64) -> Result<Millis>;

    /// Adds `cost`, which is above 0, whatever the limit.
    fn charge(&self, cost: u64) -> Result<Charge>;

    /// Adds `cost` for a settlement. Its rule is an old one, so it must not undo a change of rate made since.
    fn surcharge(&self, cost: u64) -> Result<Change> {
        Ok(self.charge(cost)?.change)
    }

    /// Takes `amount` off the charge at `charge_id`, if that still counts. Once usage has saturated it is less
    /// than the sum of its charges, so a refund would take from the others, and there is none.
    fn refund(&self, charge_id: ChargeId, amount: u64) -> Result<Change>;

    /// Gives the change for a call that charges nothing. Only a counter without a TTL needs one.
    fn repair(&self) -> Change {
        Change::Keep
    }
}
