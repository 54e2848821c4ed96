//! The service runs one event against a host, and serves the queues that the event has touched.
//!
//! A call is granted inside the command that made room for it, or by a timer. The grant is written first and
//! sent afterwards. An event serves only queues that share a call or a tenant with its own keys, so all are in
//! one slot of a cluster.

use std::collections::BTreeSet;
use std::mem;
use std::sync::{Arc, Mutex};

use super::host::{Effects, Host, Keys};
use super::state::{State, Writes};
use super::step::{self, Occasion, Step};
use super::turn::{self, EVICTING, UNBLOCKING};
use crate::core::error::{Error, Result};
use crate::core::sync::exclusive;
use crate::decide::request::Outcome;
use crate::wait::answer::Answered;
use crate::wait::call::{Address, Call, CallId};
use crate::wait::order::{Exit, QueueId};

/// For each of its keys, a command may decide this many calls even if the turn's budget is spent: one to
/// grant, and the next to learn when that one is due.
const FREE_DECISIONS_PER_KEY: usize = 2;
/// An owner has no more holds on a lock than this.
const MAX_REENTRIES: usize = 1_024;

pub struct Service<'a, H: Host> {
    state: &'a Mutex<State>,
    host: &'a mut H,
    writes: Writes,
    /// This event has made these queues due.
    pending: BTreeSet<QueueId>,
    /// The owner of these calls has just been granted, so they are re-entries, which pass any queue.
    reentries: BTreeSet<CallId>,
    free_decisions: usize,
}

impl<'a, H: Host> Service<'a, H> {
    /// Every event runs here. Also after a bug the timers are set, and go on serving everybody else.
    pub fn run<T>(
        state: &'a Mutex<State>,
        host: &'a mut H,
        event: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let (clocks, writes, room) = (host.clocks(), host.writes(), host.room());
        let mut service = Self {
            state,
            host,
            writes,
            pending: BTreeSet::new(),
            reentries: BTreeSet::new(),
            free_decisions: 0,
        };
        service.with_state(|state| {
            state.advance(clocks, writes);
            state.mail.set_whole_room(room);
        });
        let result = event(&mut service);
        if let Err(Error::Bug(what)) = result {
            service.host.report_bug(what);
        }
        let (ended_reads, alarms) = {
            let mut state = exclusive(state);
            (state.mail.inboxes.take_ended_reads(), state.plan_timers())
        };
        for reader in ended_reads {
            service.host.wake_reader(reader);
        }
        for (number, alarm) in alarms {
            service.host.set_timer(number, alarm);
        }
        result
    }

    pub(super) fn host(&mut self) -> &mut H {
        self.host
    }

    pub fn with_state<T>(&mut self, act: impl FnOnce(&mut State) -> T) -> T {
        let mut state = exclusive(self.state);
        let result = act(&mut state);
        self.pending.extend(state.scheduler.queues_mut().take_made_due());
        result
    }

    /// Lets `decide` read the call's keys and change the state, and stores its effects.
    pub(super) fn with_keys<T>(
        &mut self,
        call: &Call,
        decide: impl FnOnce(&mut State, Keys) -> Result<(T, Effects)>,
    ) -> Result<T> {
        self.host.with_keys(call, |keys| {
            let mut state = exclusive(self.state);
            state.advance(keys.clocks, self.writes);
            let decided = decide(&mut state, keys);
            self.pending.extend(state.scheduler.queues_mut().take_made_due());
            decided
        })
    }

    /// Gives `None` if the call has left.
    pub(super) fn call(&self, id: CallId) -> Option<Arc<Call>> {
        Some(Arc::clone(&exclusive(self.state).scheduler.find(id)?.call))
    }

    /// Serves those who wait at keys that a command has changed, or is about to use.
    pub fn serve_keys<'k>(&mut self, db: i32, keys: impl Iterator<Item = &'k [u8]>) -> Result<()> {
        self.with_state(|state| {
            for key in keys {
                if let Some((id, _)) = state.scheduler.queues().find(db, key) {
                    state.scheduler.queues_mut().make_due(id);
                }
            }
        });
        self.free_decisions = self.pending.len().saturating_mul(FREE_DECISIONS_PER_KEY);
        self.serve_pending()
    }

    pub(super) fn serve_queue(&mut self, queue: QueueId) -> Result<()> {
        self.pending.insert(queue);
        self.serve_pending()
    }

    /// Serves all that this event has made due. What the budget does not cover stays due for the timers.
    pub(super) fn serve_pending(&mut self) -> Result<()> {
        if self.writes == Writes::Paused {
            return Ok(());
        }
        while self.free_decisions > 0 || exclusive(self.state).turn.has_budget() {
            if let Some(id) = self.reentries.pop_first() {
                self.serve_call(id, Occasion::Reentry)?;
            } else if let Some(&queue) = self.pending.first() {
                let first = exclusive(self.state).scheduler.queues().first_if_due(queue);
                match first {
                    Some(first) => self.serve_call(first, Occasion::ItsTurn)?,
                    None => _ = self.pending.remove(&queue),
                }
            } else {
                return Ok(());
            }
        }
        let (reentries, pending) = (mem::take(&mut self.reentries), mem::take(&mut self.pending));
        self.with_state(|State { scheduler, .. }| {
            // So each long queue gets its share of the next turns.
            for queue in pending {
                scheduler.queues_mut().let_others_go_first(queue);
            }
            for id in reentries {
                if scheduler.find(id).is_some() {
                    scheduler.set_alarm(id, scheduler.now())?;
                }
            }
            Ok(())
        })
    }

    pub(super) fn may_write(&self) -> bool {
        self.writes == Writes::Allowed
    }

    /// Decides one waiting call, and answers it if it is done.
    pub(super) fn serve_call(&mut self, id: CallId, occasion: Occasion) -> Result<()> {
        let Some(call) = self.call(id) else { return Ok(()) };
        if let Some(address) = &call.address
            && self.evict_if_abandoned(address)?
        {
            self.free_decisions = self.free_decisions.saturating_sub(1);
            return Ok(());
        }
        let mut step = self.decide(id, &call, occasion, self.host.has_checked(&call));
        if matches!(step, Ok(Step::NeedsCheck)) {
            step = self.host.check_writable(&call).and_then(|()| self.decide(id, &call, occasion, true));
        }
        let ending = match step {
            Ok(Step::Waits | Step::HasLeft | Step::NeedsCheck) => None,
            Ok(Step::Leaves(answered)) => Some(Ok(answered)),
            Err(error) => Some(Err(self.fail(id, error)?)),
        };
        self.pay_for_decision(&call, ending.as_ref());
        let Some(ending) = ending else { return Ok(()) };
        if let Ok(answered) = &ending {
            self.host.count(&call, &answered.answer);
            if answered.outcome == Outcome::Granted && occasion != Occasion::Reentry {
                self.note_reentries(&call);
            }
        }
        match &call.address {
            Some(address) => self.with_state(|state| state.mail.tell(address, ending))?,
            None => self.host.answer(id, ending),
        }
        Ok(())
    }

    fn pay_for_decision(&mut self, call: &Call, ending: Option<&Result<Answered>>) {
        if let Some(left) = self.free_decisions.checked_sub(1) {
            self.free_decisions = left;
            return;
        }
        let attachment = ending.and_then(|ending| ending.as_ref().ok()?.attachment.as_ref());
        let mut state = exclusive(self.state);
        state.turn.spend(turn::deciding(call.keys.len(), attachment.map_or(0, |bytes| bytes.length)));
        if ending.is_some() && call.address.is_none() {
            state.turn.spend(UNBLOCKING);
        }
    }

    pub(super) fn note_reentries(&mut self, call: &Call) {
        self.reentries.extend(exclusive(self.state).scheduler.calls_of_owner(call, MAX_REENTRIES));
    }

    /// Takes the call under `address` out of the queues if its inbox has closed, and says whether it has.
    pub(super) fn evict_if_abandoned(&mut self, address: &Address) -> Result<bool> {
        self.with_state(|State { scheduler, mail, turn, .. }| {
            // One whose grant is being written has left the queues already, and is about to be told.
            let Some(id) = mail.abandoned_call(address).filter(|id| scheduler.find(*id).is_some()) else {
                return Ok(false);
            };
            mail.keep_ticket(address, scheduler.remove(id, Exit::NotCharged)?.ticket)?;
            turn.spend(EVICTING);
            Ok(true)
        })
    }

    /// Takes out a call whose connection has ended. Those behind it are left to the timers.
    pub fn disconnect(&mut self, id: CallId) -> Result<()> {
        self.with_state(|state| match state.scheduler.find(id) {
            Some(_) => state.scheduler.disconnect(id),
            None => Ok(()),
        })
    }

    /// Ends a wait early, and refuses the call even if its key has room. One that would get in all the same, or
    /// whose keys may not be read now, gets the refusal of its last decision.
    pub fn dismiss(&mut self, id: CallId, may_read_keys: bool) -> Result<Answered> {
        let was_ended = || Error::Unavailable("UNBLOCKED the wait was ended; send the call again".into());
        let call = self.call(id).ok_or_else(was_ended)?;
        let step =
            if may_read_keys { self.decide(id, &call, Occasion::Dismissal, false) } else { Ok(Step::Waits) };
        let answered = match step {
            Ok(Step::Leaves(answered)) => answered,
            Ok(Step::Waits | Step::NeedsCheck) => {
                let answer = self.with_state(|state| state.scheduler.remove(id, Exit::NotCharged))?.refusal;
                Answered { answer, outcome: Outcome::Refused, attachment: None }
            }
            Ok(Step::HasLeft) => return Err(was_ended()),
            Err(error) => return Err(self.fail(id, error)?),
        };
        self.host.count(&call, &answered.answer);
        Ok(answered)
    }

    /// Takes out a call that is to get `error`.
    fn fail(&mut self, id: CallId, error: Error) -> Result<Error> {
        if let Error::Bug(what) = error {
            self.host.report_bug(what);
        }
        if self.call(id).is_some() {
            self.with_state(|state| state.scheduler.remove(id, Exit::NotCharged))?;
        }
        Ok(error)
    }

    fn decide(&mut self, id: CallId, call: &Call, occasion: Occasion, is_checked: bool) -> Result<Step> {
        let is_paused = !self.may_write();
        let step = match self.with_state(|state| step::from_final_value(state, id))? {
            Some(answered) => Step::Leaves(answered),
            None => self.with_keys(call, |state, keys| {
                step::take(state, id, occasion, keys, is_paused, is_checked)
            })?,
        };
        // A stored result writes nothing, and so has not been checked as a grant is.
        if matches!(&step, Step::Leaves(answered) if answered.attachment.is_some()) {
            self.host.check_rights(call)?;
        }
        Ok(step)
    }
}
