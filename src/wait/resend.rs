//! A call that is sent again inherits the ticket of its original, whether that still waits or has just left.

use std::collections::{BTreeMap, BTreeSet};

use super::call::Identity;
use super::waiter::{Place, QueueId, Ticket};
use crate::core::time::{Millis, UnixMs};

/// A waiter that has disconnected gets its old ticket if it comes back within this time.
pub const RETURN_WITHIN: Millis = Millis(2_000);
/// A queue keeps at most this many tickets.
pub const MAX_KEPT_TICKETS: usize = 10_000;

pub struct KeptTicket {
    pub ticket: Ticket,
    /// The ticket counts against the bound of this queue, and keeps it open.
    pub queue: QueueId,
    pub until: UnixMs,
}

#[derive(Default)]
pub struct Originals {
    pub waiting: BTreeSet<(Identity, Place)>,
    kept: BTreeMap<Identity, KeptTicket>,
    kept_by_age: BTreeSet<(UnixMs, Identity)>,
}

impl Originals {
    pub fn waiting_as(&self, identity: Identity) -> Option<Place> {
        let (found, place) = self.waiting.range((identity, Place::FIRST)..).next()?;
        (*found == identity).then_some(*place)
    }

    /// No ticket may be kept for `identity` already.
    pub fn keep(&mut self, identity: Identity, kept: KeptTicket) {
        self.kept_by_age.insert((kept.until, identity));
        let other = self.kept.insert(identity, kept);
        debug_assert!(other.is_none(), "two tickets are kept for one call");
    }

    pub fn take_kept(&mut self, identity: Identity) -> Option<KeptTicket> {
        let kept = self.kept.remove(&identity)?;
        self.kept_by_age.remove(&(kept.until, identity));
        Some(kept)
    }

    pub fn first_lapsed(&self, now: UnixMs) -> Option<Identity> {
        let (until, identity) = self.kept_by_age.first()?;
        (*until < now).then_some(*identity)
    }

    #[cfg(test)]
    pub fn kept_count(&self) -> usize {
        self.kept.len()
    }

    #[cfg(test)]
    pub fn all_kept(&self) -> impl Iterator<Item = &KeptTicket> {
        assert_eq!(
            self.kept_by_age,
            self.kept.iter().map(|(identity, kept)| (kept.until, *identity)).collect()
        );
        self.kept.values()
    }
}

/// Gives a resend its original's priority and rank, and for each key the earlier of the two deadlines.
pub fn inherit(own: Ticket, original: &Ticket) -> Ticket {
    let deadlines = own.deadlines.iter().zip(&original.deadlines).map(|(own, first)| *own.min(first));
    Ticket {
        place: Place { id: own.place.id, ..original.place },
        arrived_at: original.arrived_at,
        deadlines: deadlines.collect(),
    }
}
