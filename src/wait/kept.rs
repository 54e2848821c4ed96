//! The ticket of a waiter that has disconnected is kept for a short time, in case the waiter comes back.

use std::collections::{BTreeMap, BTreeSet};

use super::waiter::{Identity, QueueId, Ticket};
use crate::core::time::{Millis, UnixMs};

/// A waiter that comes back within this time gets its old ticket.
const RETURN_WITHIN: Millis = Millis(2_000);

/// A kept ticket counts against the bound of the queue that its waiter left.
pub struct KeptTicket {
    pub ticket: Ticket,
    pub queue: QueueId,
    pub until: UnixMs,
}

/// `KeptTickets` holds all the kept tickets of a server.
#[derive(Default)]
pub struct KeptTickets {
    by_identity: BTreeMap<Identity, KeptTicket>,
    by_age: BTreeSet<(UnixMs, Identity)>,
}

impl KeptTickets {
    /// Keeps a ticket. No ticket may be kept for `identity` already.
    pub fn keep(&mut self, identity: Identity, ticket: Ticket, queue: QueueId, now: UnixMs) {
        let until = now.plus(RETURN_WITHIN);
        self.by_age.insert((until, identity.clone()));
        self.by_identity.insert(identity, KeptTicket { ticket, queue, until });
    }

    pub fn take(&mut self, identity: &Identity) -> Option<KeptTicket> {
        let (identity, kept) = self.by_identity.remove_entry(identity)?;
        self.by_age.remove(&(kept.until, identity));
        Some(kept)
    }

    pub fn take_stale(&mut self, now: UnixMs) -> Option<KeptTicket> {
        let (_, identity) = self.by_age.first().filter(|(until, _)| *until < now)?.clone();
        self.take(&identity)
    }
}
