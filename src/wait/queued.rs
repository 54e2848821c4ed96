//! A queued call is a waiter like any other, but its client is not blocked. These are the events of its life.
//!
//! It is answered `queued`, and later its tag is told to its inbox. The client then sends it again, and so
//! collects the answer. Its slip says at each moment which of these has happened.

use std::sync::Arc;

use super::call::{Address, Call};
use super::host::{self, Answered, Host};
use super::scheduler::Scheduler;
use super::service::{Arrival, Service};
use super::slip::{Need, Slip, State};
use super::step::first_value;
use super::turn::TIDYING;
use super::waiter::{InboxId, Place, Ticket};
use crate::core::error::{Error, Result};
use crate::decide::request::Outcome;

/// One call drops no more slips than this, even if `rl.max-waiters` has just been lowered by much.
const MOST_DROPPED_AT_ONCE: usize = 64;

impl<H: Host> Service<'_, H> {
    pub(super) fn arrive_with_tag(
        &mut self,
        call: Arc<Call>,
        address: Arc<Address>,
        may_wait: bool,
    ) -> Result<Arrival> {
        let identity = Some(call.identity_under_a_tag());
        let mut state = self.with_scheduler(|scheduler| {
            let Some(slip) = scheduler.live_slip(&address)? else { return Ok(None) };
            if slip.identity.is_some() && slip.identity != identity {
                return Err(Error::invalid("the INBOX tag is in use by a call with other keys or rules"));
            }
            Ok(Some(slip.state.clone()))
        })?;
        if let Some(State::Waiting { place, .. }) = state {
            self.meet_original(&call, place, may_wait)?;
            state = self.with_scheduler(|scheduler| {
                Ok(scheduler.live_slip(&address)?.map(|slip| slip.state.clone()))
            })?;
        }
        match state {
            None => self.queue_or_answer(call, address, None, may_wait),
            Some(State::Kept(ticket)) => self.queue_or_answer(call, address, Some(ticket), may_wait),
            Some(State::Cancelled) => self.decide_arrival(call, None, false),
            Some(State::Waiting { place, .. }) => {
                Ok(self.with_scheduler(|scheduler| scheduler.queued(&address, place).1))
            }
            Some(State::Told { ending, .. } | State::Collected(ending)) => {
                self.collect(&call, &address, ending)
            }
        }
    }

    /// Serves the keys of a call that is sent again early, and holds its original to the resend's `WAIT`.
    fn meet_original(&mut self, call: &Call, place: Place, may_wait: bool) -> Result<()> {
        let is_shortened = self.with_scheduler(|scheduler| scheduler.shorten_wait(place, call, may_wait))?;
        self.serve_keys(call.db, call.keys.iter().map(|key| &**key))?;
        if is_shortened {
            self.serve_waiter(place, true)?;
        }
        Ok(())
    }

    fn queue_or_answer(
        &mut self,
        call: Arc<Call>,
        address: Arc<Address>,
        kept: Option<Ticket>,
        may_wait: bool,
    ) -> Result<Arrival> {
        let identity = Some(call.identity_under_a_tag());
        let arrival = self.decide_arrival(call, kept.as_ref(), may_wait)?;
        let most_slips = self.host.max_waiters();
        self.with_scheduler(|scheduler| match arrival {
            Arrival::Waits(place) => {
                scheduler.drop_slip(&address);
                if let Err(error) = scheduler.make_room(most_slips, &[Need::Spare]) {
                    scheduler.remove(place)?;
                    return Err(error);
                }
                let (inbox, queued) = scheduler.queued(&address, place);
                scheduler.slips.insert(Slip::new(
                    address,
                    identity,
                    State::Waiting { place, inbox },
                    scheduler.now,
                ));
                Ok(queued)
            }
            // A call that has been queued is charged once, also if this reply is lost. A stored result charges
            // nothing and can be read again, so no copy of it is kept.
            Arrival::Answered(answered) if kept.is_some() && answered.attachment.is_none() => {
                scheduler.drop_slip(&address);
                let state = State::Collected(Ok(answered.clone()));
                scheduler.slips.insert(Slip::new(address, identity, state, scheduler.now));
                Ok(Arrival::Answered(answered))
            }
            arrival => Ok(arrival),
        })
    }

    /// Repeats an answer. A grant renews its leases, and is written again so that `WAIT` covers it.
    fn collect(&mut self, call: &Call, address: &Address, ending: Result<Answered>) -> Result<Arrival> {
        self.with_scheduler(|scheduler| {
            if let Some(slip) = scheduler.drop_slip(address) {
                scheduler.slips.insert(Slip { state: State::Collected(ending.clone()), ..*slip });
            }
        });
        let answered = ending?;
        if answered.outcome != Outcome::Granted {
            return Ok(Arrival::Answered(answered));
        }
        self.host.with_keys(call, |reading| {
            let decision = call.request.collect(&answered.answer, reading.stored, reading.now)?;
            let (answered, effects) = host::split(decision, || first_value(reading));
            Ok((Arrival::Answered(answered), effects))
        })
    }

    /// Ends a wait, and gives the call's answer. Only a call with `key` in `db` can be decided afresh here,
    /// since a cluster lets a command read only the slot of its own key.
    pub fn cancel(mut self, address: Arc<Address>, db: i32, key: &[u8]) -> Result<Option<Answered>> {
        let answered = self.decide_cancel(address, db, key);
        self.finish(answered)
    }

    fn decide_cancel(&mut self, address: Arc<Address>, db: i32, key: &[u8]) -> Result<Option<Answered>> {
        let state = self
            .with_scheduler(|scheduler| Ok(scheduler.live_slip(&address)?.map(|slip| slip.state.clone())))?;
        match state {
            Some(State::Waiting { place, .. }) => {
                let Some(call) = self.call_at(place) else { return Ok(None) };
                let ending = self.refuse(place, call.db == db && call.number_of(key).is_some());
                let is_told = self.with_scheduler(|scheduler| {
                    !matches!(scheduler.slips.get(&address), Some(Slip { state: State::Waiting { .. }, .. }))
                });
                // Opening its keys has run other modules' code, which may have got it answered first.
                if is_told {
                    return self.decide_cancel(address, db, key);
                }
                self.tell(&address, ending.clone())?;
                ending.map(Some)
            }
            Some(State::Told { ending, .. } | State::Collected(ending)) => ending.map(Some),
            None | Some(State::Kept(_) | State::Cancelled) => {
                let most_slips = self.host.max_waiters();
                self.with_scheduler(|scheduler| {
                    scheduler.drop_slip(&address);
                    scheduler.make_room(most_slips, &[Need::Spare, Need::Cancelled])?;
                    scheduler.slips.insert(Slip::new(address, None, State::Cancelled, scheduler.now));
                    Ok(None)
                })
            }
        }
    }

    /// Keeps the answer of a waiter that has just left, and puts its tag into its inbox.
    pub(super) fn tell(&mut self, address: &Arc<Address>, ending: Result<Answered>) -> Result<()> {
        let readers = self.with_scheduler(|Scheduler { slips, inboxes, agenda, now, .. }| {
            let slip = slips.take(address).ok_or_else(|| Error::bug("a queued call has no slip"))?;
            let State::Waiting { place, inbox: id } = slip.state else {
                return Err(Error::bug("a queued call is answered twice"));
            };
            let inbox = inboxes.by_id.get_mut(&id).ok_or_else(|| Error::bug("a queued call has no inbox"))?;
            inbox.waiters.remove(&place);
            inbox.last_cursor = inbox.last_cursor.saturating_add(1);
            inbox.told.insert(inbox.last_cursor, Arc::clone(address));
            let state = State::Told { ending, inbox: id, cursor: inbox.last_cursor };
            slips.insert(Slip::new(slip.address, slip.identity, state, *now));
            Ok(inbox.end_all_reads(id, agenda, *now))
        })?;
        self.wake_readers(readers);
        Ok(())
    }
}

impl Scheduler {
    /// Gives a slip as it would be if the timers had done all their tidying.
    fn live_slip(&mut self, address: &Address) -> Result<Option<&Slip>> {
        self.leave_if_inbox_has_closed(address)?;
        if self.slips.get(address).is_some_and(|slip| slip.until <= self.now) {
            self.drop_slip(address);
        }
        Ok(self.slips.get(address))
    }

    /// Says whether the call under `address` has left, keeping only its ticket.
    pub(super) fn leave_if_inbox_has_closed(&mut self, address: &Address) -> Result<bool> {
        let Some(&Slip { state: State::Waiting { place, inbox }, .. }) = self.slips.get(address) else {
            return Ok(false);
        };
        // One whose grant is being written has left the queues already, and is about to be told.
        if self.inboxes.is_open(inbox) || self.find(place).is_none() {
            return Ok(false);
        }
        let ticket = self.remove(place)?.ticket;
        let inbox =
            self.inboxes.by_id.get_mut(&inbox).ok_or_else(|| Error::bug("a queued call has no inbox"))?;
        inbox.waiters.remove(&place);
        if let Some(slip) = self.slips.take(address) {
            self.slips.insert(Slip::new(slip.address, slip.identity, State::Kept(ticket), self.now));
        }
        self.turn.spend(TIDYING.saturating_mul(3));
        Ok(true)
    }

    fn queued(&mut self, address: &Address, place: Place) -> (InboxId, Arrival) {
        let inbox = self.inboxes.add_waiter(address, place, &mut self.agenda, self.now);
        let last_deadline = self.find(place).and_then(|waiter| waiter.ticket.deadlines.iter().max().copied());
        (inbox, Arrival::Queued { inbox, wait_left: self.now.until(last_deadline.unwrap_or_default()) })
    }

    /// Forgets a call that no longer waits.
    fn drop_slip(&mut self, address: &Address) -> Option<Box<Slip>> {
        let slip = self.slips.take(address)?;
        debug_assert!(!matches!(slip.state, State::Waiting { .. }), "a waiter loses its slip");
        if let State::Told { inbox, cursor, .. } = slip.state
            && let Some(inbox) = self.inboxes.by_id.get_mut(&inbox)
        {
            inbox.told.remove(&cursor);
        }
        Some(slip)
    }

    fn make_room(&mut self, most_slips: usize, may_drop: &[Need]) -> Result<()> {
        for _ in 0..MOST_DROPPED_AT_ONCE {
            if self.slips.len() < most_slips {
                return Ok(());
            }
            let has_ended = self.slips.first_to_end().filter(|slip| slip.until <= self.now);
            let Some(slip) = has_ended.or_else(|| may_drop.iter().find_map(|need| self.slips.oldest(*need)))
            else {
                break;
            };
            self.drop_slip(&Arc::clone(&slip.address));
        }
        let text = format!(
            "WAITFULL this node keeps {most_slips} queued calls and answers already (rl.max-waiters)"
        );
        Err(Error::Unavailable(text.into()))
    }

    pub(super) fn drop_ended_slips(&mut self) {
        while self.turn.has_budget()
            && let Some(slip) = self.slips.first_to_end().filter(|slip| slip.until <= self.now)
        {
            self.drop_slip(&Arc::clone(&slip.address));
            self.turn.spend(TIDYING);
        }
    }
}
