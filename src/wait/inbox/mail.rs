//! The mail keeps each slip in step with its inbox, and all slips within the room.

use std::sync::Arc;

use super::inboxes::{InboxId, Inboxes};
use super::room::{BacklogId, Room, Size};
use super::slips::{Need, Slip, Slips, State};
use crate::core::error::{Error, Result};
use crate::core::time::Millis;
use crate::wait::answer::Answered;
use crate::wait::call::{Address, CallId, Identity};
use crate::wait::clock::SteadyMs;
use crate::wait::order::Ticket;

/// This bounds the work of one call, even if the room has just been made much smaller.
const MOST_DROPPED_AT_ONCE: usize = 2_048;
/// Slips that have ended are dropped this late, so that many go at once.
const DROP_AFTER: Millis = Millis(20);

pub enum Chore {
    NothingDue,
    Done,
    /// This call's inbox has closed. The caller must take it out of the queues, and `keep_ticket`.
    Evict(CallId),
}

#[derive(Default)]
pub struct Mail {
    slips: Slips,
    /// Reads go straight to the inboxes, since they change no slip.
    pub inboxes: Inboxes,
    whole_room: Size,
    now: SteadyMs,
}

impl Mail {
    pub fn set_time(&mut self, now: SteadyMs, is_paused: bool) {
        self.now = now;
        self.inboxes.set_time(now, is_paused);
    }

    pub fn set_whole_room(&mut self, size: Size) {
        self.whole_room = size;
    }

    pub fn room(&self) -> &Room {
        self.slips.room()
    }

    /// False means that no user has used this tag.
    pub fn may_know(&self, name: &[u8], tag: &[u8]) -> bool {
        self.slips.may_know(name, tag)
    }

    /// Gives what is known under a tag, and for which call. A slip that has ended is dropped first.
    pub fn look_up(&mut self, address: &Address) -> Option<(Option<Identity>, State)> {
        let slip = self.slips.get(address)?;
        if slip.until > self.now {
            return Some((slip.identity, slip.state.clone()));
        }
        self.drop_slip(address);
        None
    }

    /// Gives the call that still waits under `address`, if its inbox has closed.
    pub fn abandoned_call(&self, address: &Address) -> Option<CallId> {
        match self.slips.get(address)?.state {
            State::Waiting { call, inbox } if !self.inboxes.is_open(inbox) => Some(call),
            _ => None,
        }
    }

    /// Fails with `WAITFULL` unless the backlog may grow by a call of `bytes`.
    pub fn check_room(&self, backlog: BacklogId, bytes: usize) -> Result<()> {
        self.room().check(backlog, bytes, self.whole_room)
    }

    /// The call must have passed `check_room`.
    pub fn queue(
        &mut self,
        address: Arc<Address>,
        identity: Identity,
        call: CallId,
        backlog: BacklogId,
        bytes: usize,
    ) -> InboxId {
        self.drop_slip(&address);
        self.make_room(Size::of_one(bytes), Need::CollectedGrant);
        let inbox = self.inboxes.add_call(&address, call);
        let state = State::Waiting { call, inbox };
        self.slips.insert(Slip {
            address,
            identity: Some(identity),
            backlog,
            state,
            until: SteadyMs::MAX,
            bytes,
        });
        inbox
    }

    /// Keeps the answer of a call that has just left the queues, and puts its tag into its inbox.
    pub fn tell(&mut self, address: &Address, ending: Result<Answered>) -> Result<()> {
        let (Slip { address, identity, backlog, .. }, call, inbox) = self.take_waiting(address)?;
        let cursor = self.inboxes.tell(inbox, call, &address)?;
        let result = ending.as_ref().ok().and_then(|answered| answered.attachment.as_ref());
        let has_room =
            result.is_none_or(|result| self.room().may_hold(backlog, &result.value, self.whole_room));
        let is_result = result.is_some();
        let state = State::Told { ending: has_room.then_some(ending), inbox, cursor };
        self.slips.insert(Slip { backlog, ..Slip::ended(address, identity, state, self.now) });
        if is_result && has_room {
            self.make_room(Size::default(), Need::CollectedGrant);
        }
        Ok(())
    }

    /// Keeps only the ticket of a call that has left the queues because its inbox has closed.
    pub fn keep_ticket(&mut self, address: &Address, ticket: Ticket) -> Result<()> {
        let (Slip { address, identity, .. }, call, inbox) = self.take_waiting(address)?;
        self.inboxes.remove_call(inbox, call);
        self.slips.insert(Slip::ended(address, identity, State::Kept(ticket), self.now));
        Ok(())
    }

    fn take_waiting(&mut self, address: &Address) -> Result<(Slip, CallId, InboxId)> {
        match self.slips.take(address) {
            Some(slip @ Slip { state: State::Waiting { call, inbox }, .. }) => Ok((slip, call, inbox)),
            _ => Err(Error::bug("a queued call leaves twice")),
        }
    }

    /// Keeps the answer that a call which has been queued now gets, so that it is charged once even if this
    /// reply is lost. A result charges nothing and can be read again, so no copy of it is kept.
    pub fn note_collected(&mut self, address: &Address, ending: &Result<Answered>) {
        let Some(slip) = self.drop_slip(address) else { return };
        if ending.as_ref().is_ok_and(|answered| answered.attachment.is_some()) {
            return;
        }
        let has_waited_until_now = matches!(slip.state, State::Kept(_));
        let collected = Slip::ended(slip.address, slip.identity, State::Collected(ending.clone()), self.now);
        let until = if has_waited_until_now { collected.until } else { slip.until };
        self.slips.insert(Slip { until, ..collected });
    }

    /// Keeps a call that is still on its way from waiting. Anybody may send cancels, so they push out no grant.
    pub fn note_cancelled(&mut self, address: Arc<Address>) {
        self.drop_slip(&address);
        let slip = Slip::ended(address, None, State::Cancelled, self.now);
        if self.make_room(Size::of_one(slip.bytes), Need::Spare) {
            self.slips.insert(slip);
        }
    }

    /// Forgets a call that no longer waits.
    pub fn drop_slip(&mut self, address: &Address) -> Option<Slip> {
        let slip = self.slips.take(address)?;
        debug_assert!(!matches!(slip.state, State::Waiting { .. }), "a waiting call loses its slip");
        if let State::Told { inbox, cursor, .. } = slip.state {
            self.inboxes.remove_tag(inbox, cursor);
        }
        Some(slip)
    }

    /// Drops slips up to the need `most`, oldest first, and says whether `size` then fits.
    fn make_room(&mut self, size: Size, most: Need) -> bool {
        for _ in 0..MOST_DROPPED_AT_ONCE {
            if self.slips.total_size().plus(size).fits_into(self.whole_room) {
                return true;
            }
            let Some(slip) = self.slips.oldest(Need::Spare).or_else(|| self.slips.oldest(most)) else {
                break;
            };
            self.drop_slip(&Arc::clone(&slip.address));
        }
        false
    }

    pub fn next_due_at(&self) -> Option<SteadyMs> {
        let drop_at = self.slips.first_to_end().map(|slip| slip.until.plus(DROP_AFTER));
        [drop_at, self.inboxes.next_due_at()].into_iter().flatten().min()
    }

    /// Does a small part of what is due.
    pub fn tidy_up(&mut self) -> Chore {
        if self.inboxes.next_due_at().is_some_and(|due_at| due_at <= self.now) {
            return self.inboxes.tidy_up().map_or(Chore::Done, Chore::Evict);
        }
        let Some(slip) = self.slips.first_to_end().filter(|slip| slip.until <= self.now) else {
            return Chore::NothingDue;
        };
        self.drop_slip(&Arc::clone(&slip.address));
        Chore::Done
    }

    #[cfg(test)]
    pub fn total_size(&self) -> Size {
        self.slips.total_size()
    }

    /// `queued` are the scheduler's calls that have an address.
    #[cfg(test)]
    pub fn check(&self, queued: std::collections::BTreeMap<CallId, &Arc<Address>>) {
        use std::collections::{BTreeMap, BTreeSet};
        let (mut waiting, mut calls, mut told) = (BTreeMap::new(), BTreeSet::new(), BTreeMap::new());
        for slip in self.slips.check() {
            match slip.state {
                State::Waiting { call, inbox } => {
                    waiting.insert(call, &slip.address);
                    calls.insert((inbox, call));
                }
                State::Told { inbox, cursor, .. } => _ = told.insert((inbox, cursor), &slip.address),
                _ => {}
            }
        }
        assert_eq!(waiting, queued, "each queued call has one slip");
        self.inboxes.check(calls, told);
    }
}
