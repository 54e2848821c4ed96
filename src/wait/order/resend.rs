//! A call that is sent again inherits the ticket of its original, whether that still waits or has just left.

use std::collections::{BTreeMap, BTreeSet};

use super::queue::{QueueId, Queues};
use super::waiter::Ticket;
use crate::core::error::Result;
use crate::core::time::Millis;
use crate::wait::call::{CallId, Identity, KeyName};
use crate::wait::clock::SteadyMs;

/// A call that has disconnected gets its old ticket if it comes back within this time.
const RETURN_WITHIN: Millis = Millis(2_000);
/// A queue keeps at most this many tickets.
const MAX_KEPT_TICKETS: usize = 10_000;

struct KeptTicket {
    ticket: Ticket,
    /// The ticket counts against the bound of this queue, and keeps it open.
    queue: QueueId,
    until: SteadyMs,
}

#[derive(Default)]
pub struct Originals {
    waiting: BTreeSet<(Identity, CallId)>,
    kept: BTreeMap<Identity, KeptTicket>,
    kept_by_age: BTreeSet<(SteadyMs, Identity)>,
}

impl Originals {
    pub fn add_waiting(&mut self, identity: Identity, id: CallId) {
        self.waiting.insert((identity, id));
    }

    pub fn remove_waiting(&mut self, identity: Identity, id: CallId) {
        self.waiting.remove(&(identity, id));
    }

    pub fn waiting_as(&self, identity: Identity) -> Option<CallId> {
        let (found, id) = self.waiting.range((identity, 0)..).next()?;
        (*found == identity).then_some(*id)
    }

    /// Keeps the ticket of a call that has waited at `key`, unless another sending of it still waits.
    pub fn keep(
        &mut self,
        queues: &mut Queues,
        identity: Identity,
        ticket: Ticket,
        (db, key): (i32, &KeyName),
        now: SteadyMs,
    ) -> Result<()> {
        self.take_kept(queues, identity, now)?;
        let is_full = queues.find(db, key).is_some_and(|(_, queue)| queue.kept_tickets >= MAX_KEPT_TICKETS);
        if is_full || self.waiting_as(identity).is_some() {
            return Ok(());
        }
        let (queue, until) = (queues.find_or_open(db, key), now.plus(RETURN_WITHIN));
        self.kept_by_age.insert((until, identity));
        self.kept.insert(identity, KeptTicket { ticket, queue, until });
        queues.edit(queue, |queue| queue.kept_tickets = queue.kept_tickets.saturating_add(1))
    }

    /// Forgets a kept ticket, and gives it unless it has lapsed.
    pub fn take_kept(
        &mut self,
        queues: &mut Queues,
        identity: Identity,
        now: SteadyMs,
    ) -> Result<Option<Ticket>> {
        let Some(kept) = self.kept.remove(&identity) else { return Ok(None) };
        self.kept_by_age.remove(&(kept.until, identity));
        queues.edit(kept.queue, |queue| queue.kept_tickets = queue.kept_tickets.saturating_sub(1))?;
        Ok((kept.until >= now).then_some(kept.ticket))
    }

    /// Says whether there was a lapsed ticket to drop.
    pub fn drop_one_lapsed(&mut self, queues: &mut Queues, now: SteadyMs) -> Result<bool> {
        match self.kept_by_age.first() {
            Some(&(until, identity)) if until < now => self.take_kept(queues, identity, now).map(|_| true),
            _ => Ok(false),
        }
    }

    #[cfg(test)]
    pub fn kept_count(&self) -> usize {
        self.kept.len()
    }

    #[cfg(test)]
    pub fn check(&self, queues: &Queues, waiting: BTreeSet<(Identity, CallId)>) {
        assert_eq!(self.waiting, waiting, "a resend finds each call that has a name");
        assert_eq!(
            self.kept_by_age,
            self.kept.iter().map(|(identity, kept)| (kept.until, *identity)).collect()
        );
        let kept_at = |id| self.kept.values().filter(|kept| kept.queue == id).count();
        assert!(queues.after(0).all(|(id, queue)| queue.kept_tickets == kept_at(id)));
        assert_eq!(self.kept.len(), queues.after(0).map(|(_, queue)| queue.kept_tickets).sum());
    }
}
