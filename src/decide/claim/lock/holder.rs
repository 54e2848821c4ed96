//! A holder is an owner that has a lock, and totals sum up many holders.

use smallvec::SmallVec;

use crate::core::time::UnixMs;

/// A lock has at most this many permits and this many holds. `SHARED` asks for all the permits.
pub const MAX_PERMITS: u16 = 4_096;

/// A caller takes `cost` of the `permits` that it allows all holders to take together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Share {
    pub permits: u16,
    pub cost: u16,
}

impl Share {
    #[inline]
    pub fn is_exclusive(self) -> bool {
        self.cost == self.permits
    }
}

#[derive(Clone, Debug)]
pub struct Holder<'a> {
    pub owner: &'a [u8],
    pub fence: u64,
    pub ends_at: UnixMs,
    pub share: Share,
    /// There is one id for each hold, oldest first. It is empty for a hold without an id.
    pub ids: SmallVec<[&'a [u8]; 1]>,
}

impl Holder<'_> {
    #[inline]
    pub fn totals(&self) -> Totals {
        Totals::of_one(self.ends_at, self.share, self.ids.len() as u16)
    }
}

/// The totals say all that admitting a newcomer needs to know about a set of holders.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Totals {
    pub holders: u16,
    pub holds: u16,
    /// This is the sum of their costs.
    pub weight: u16,
    pub fewest_permits: u16,
    pub earliest_end: UnixMs,
    pub latest_end: UnixMs,
}

impl Totals {
    pub const NOBODY: Self = Self {
        holders: 0,
        holds: 0,
        weight: 0,
        fewest_permits: MAX_PERMITS,
        earliest_end: UnixMs::MAX,
        latest_end: UnixMs(0),
    };

    #[inline]
    pub fn of_one(ends_at: UnixMs, share: Share, holds: u16) -> Self {
        Self {
            holders: 1,
            holds,
            weight: share.cost,
            fewest_permits: share.permits,
            earliest_end: ends_at,
            latest_end: ends_at,
        }
    }

    #[inline]
    pub fn has_weights(self) -> bool {
        self.weight > self.holders
    }

    #[inline]
    pub fn plus(self, other: Self) -> Self {
        Self {
            holders: self.holders.saturating_add(other.holders),
            holds: self.holds.saturating_add(other.holds),
            weight: self.weight.saturating_add(other.weight),
            fewest_permits: self.fewest_permits.min(other.fewest_permits),
            earliest_end: UnixMs(self.earliest_end.0.min(other.earliest_end.0)),
            latest_end: UnixMs(self.latest_end.0.max(other.latest_end.0)),
        }
    }
}
