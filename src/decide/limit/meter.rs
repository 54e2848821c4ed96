//! What the three limiters have in common.

use crate::core::change::Change;
use crate::core::error::Result;
use crate::core::time::{Millis, UnixMs};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub used: u64,
    /// Until nothing is used.
    pub reset_after: Millis,
}

/// Where a charge went, so that a refund goes there and nowhere else. All zero for no charge.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ChargeId {
    /// When the log or the bucket last stopped being idle, plus 1 for each time since that it saturated.
    pub busy_since_us: u64,
    /// When the window ends or the hit leaves.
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

/// One key's usage, as read at one moment.
pub trait Meter {
    fn usage(&self) -> Usage;

    /// How long until usage, now above `used`, has fallen to it.
    fn time_to_fall_to(&self, used: u64) -> Result<Millis>;

    /// Adds `cost`, which is above 0, whatever the limit.
    fn charge(&self, cost: u64) -> Result<Charge>;

    /// Adds `cost` for a rule from the past, which must not undo a change made since.
    fn surcharge(&self, cost: u64) -> Result<Change> {
        Ok(self.charge(cost)?.change)
    }

    /// Takes `amount` off the charge at `charge_id`, if that still counts. Once usage has saturated it is less
    /// than the sum of its charges, so a refund would take from the others, and there is none.
    fn refund(&self, charge_id: ChargeId, amount: u64) -> Result<Change>;

    /// What to write when nothing is charged.
    fn repair(&self) -> Change {
        Change::Keep
    }
}
