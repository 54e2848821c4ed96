//! The service runs the scheduler against a host, for one event.
//!
//! A waiter is granted inside the command that made room for it, or by a timer. The grant is written first and
//! sent afterwards. An event serves only queues that share a waiter with its own keys, so all are in one slot.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use super::agenda::{Chore, Task, Writes};
use super::ahead::{self, Conditions};
use super::call::Call;
use super::host::{self, Answered, Host};
use super::resend;
use super::scheduler::{HeldUp, Scheduler};
use super::step::{self, Step, digest_at, first_value};
use super::turn::{self, MAX_TIMERS, TIDYING, UNBLOCKING};
use super::waiter::{InboxId, Place, QueueId, Ticket};
use crate::core::error::{Error, Result};
use crate::core::sync::exclusive;
use crate::core::time::{Millis, Now};
use crate::decide::request::Outcome;

/// `DEL`, `FLUSHALL` and eviction tell nobody, so the keys that have queues are looked at this often.
/// Subscribing to key events instead would slow every write on the server.
const WATCH_EVERY: Millis = Millis(20);
/// With more queues than this, each is looked at less often.
const WATCHED_AT_ONCE: usize = 200;
/// For each of its keys, a command may decide this many waiters even if the turn's budget is spent: one to
/// grant, and the next to learn when that one is due.
const FREE_DECISIONS_PER_KEY: usize = 2;
/// A grant wins over a time-out at the same moment, but a long queue must not make the time-out late.
const DECISIONS_BEFORE_A_DEADLINE: usize = 8;
/// An owner has no more holds on a lock than this.
const MAX_REENTRIES: usize = 1_024;

#[derive(Debug)]
pub enum Arrival {
    Answered(Answered),
    /// The client is to be blocked.
    Waits(Place),
    Queued {
        inbox: InboxId,
        wait_left: Millis,
    },
}

pub struct Service<'a, H: Host> {
    scheduler: &'a Mutex<Scheduler>,
    pub(super) host: &'a mut H,
    now: Now,
    /// This event has made these queues due.
    pending: BTreeSet<QueueId>,
    /// The owner of these waiters has just been granted, so they are re-entries, which pass any queue.
    reentries: BTreeSet<Place>,
    free_decisions: usize,
}

impl<'a, H: Host> Service<'a, H> {
    pub fn new(scheduler: &'a Mutex<Scheduler>, host: &'a mut H, now: Now) -> Self {
        Self { scheduler, host, now, pending: BTreeSet::new(), reentries: BTreeSet::new(), free_decisions: 0 }
    }

    pub fn arrive(mut self, call: Arc<Call>, may_wait: bool) -> Result<Arrival> {
        let arrival = match call.address.clone() {
            Some(address) => self.arrive_with_tag(call, address, may_wait),
            None => self.decide_arrival(call, None, may_wait),
        };
        self.finish(arrival)
    }

    /// Serves those who wait at keys that a command has changed.
    pub fn wake<'k>(mut self, db: i32, keys: impl Iterator<Item = &'k [u8]>) {
        let served = self.serve_keys(db, keys);
        let _ = self.finish(served);
    }

    pub fn on_timer(mut self, number: usize) {
        let writes = self.host.writes();
        let task = self.with_scheduler(|Scheduler { turn, agenda, queues, now, .. }| {
            turn.on_timer(number);
            if turn.has_budget() { agenda.next(queues, writes, *now) } else { None }
        });
        let done = match task {
            Some(Task::Deadline(place)) => self.on_deadline(place),
            Some(Task::Serve(queue)) => {
                self.pending.insert(queue);
                self.serve_pending()
            }
            Some(Task::Chore(Chore::EndSetAside(place))) => self
                .with_scheduler(|scheduler| scheduler.set_aside(place, None))
                .and_then(|()| self.serve_pending()),
            Some(Task::Chore(Chore::Watch)) => self.watch(),
            Some(Task::Chore(Chore::EndRead(inbox, reader))) => self.end_read(inbox, reader),
            Some(Task::Chore(Chore::ReviewInbox(inbox))) => self.review_inbox(inbox),
            Some(Task::Chore(Chore::DropEndedSlips)) => {
                self.with_scheduler(Scheduler::drop_ended_slips);
                Ok(())
            }
            None => Ok(()),
        };
        let _ = self.finish(done);
    }

    /// Takes out a waiter whose connection has ended. Those behind it are left to the timers.
    pub fn disconnect(mut self, place: Place) {
        let removed = self.with_scheduler(|scheduler| match scheduler.find(place) {
            Some(_) => scheduler.disconnect(place),
            None => Ok(()),
        });
        let _ = self.finish(removed);
    }

    /// Ends a wait early, and gives the refusal that the waiter is owed.
    pub fn dismiss(mut self, place: Place) -> Result<Answered> {
        let refusal = self.refuse(place, true);
        self.finish(refusal)
    }

    /// Every event ends here, also after a bug, so that the timers go on serving everybody else.
    pub(super) fn finish<T>(mut self, result: Result<T>) -> Result<T> {
        if let Err(Error::Bug(what)) = result {
            self.host.report_bug(what);
        }
        let writes = self.host.writes();
        let alarms = self.with_scheduler(|Scheduler { turn, agenda, queues, slips, now, .. }| {
            agenda.repeat(Chore::Watch, (queues.len() > 0).then(|| now.plus(WATCH_EVERY)));
            agenda
                .repeat(Chore::DropEndedSlips, slips.first_to_end().map(|slip| slip.until.plus(WATCH_EVERY)));
            let count_due = || agenda.count_due(queues, writes, *now, MAX_TIMERS);
            turn.plan(agenda.next_due_at(queues, writes, *now), *now, count_due)
        });
        for (number, alarm) in alarms {
            self.host.set_timer(number, alarm);
        }
        result
    }

    pub(super) fn with_scheduler<T>(&mut self, act: impl FnOnce(&mut Scheduler) -> T) -> T {
        let mut scheduler = exclusive(self.scheduler);
        scheduler.now = self.now.ms;
        let result = act(&mut scheduler);
        self.pending.extend(scheduler.queues.take_made_due());
        result
    }

    /// Serves those who came before the call first, since room can come before their timer does.
    pub(super) fn decide_arrival(
        &mut self,
        call: Arc<Call>,
        kept: Option<&Ticket>,
        may_wait: bool,
    ) -> Result<Arrival> {
        let mut ticket = self.with_scheduler(|scheduler| scheduler.ticket_for(&call))?;
        if let Some(kept) = kept {
            ticket = resend::inherit(ticket, kept);
        }
        self.serve_keys(call.db, call.keys.iter().map(|key| &**key))?;
        let conditions = Conditions { may_wait, writes: Writes::Allowed };
        let scheduler = self.scheduler;
        let (answered, digest) = self.host.with_keys(&call, |reading| {
            let decision = ahead::decide(&exclusive(scheduler), &call, &ticket, reading, conditions)?;
            let (answered, effects) = host::split(decision, || first_value(reading));
            let digest = digest_at(answered.outcome, reading);
            Ok(((answered, digest), effects))
        })?;
        if let Outcome::Waits(delay) = answered.outcome {
            let place = ticket.place;
            let held_up = HeldUp { delay, digest, refusal: answered.answer };
            self.with_scheduler(|scheduler| scheduler.join(call, ticket, held_up))?;
            return Ok(Arrival::Waits(place));
        }
        self.host.count(&call, &answered.answer);
        if answered.outcome == Outcome::Granted {
            self.note_reentries(&call);
            self.serve_pending()?;
        }
        Ok(Arrival::Answered(answered))
    }

    pub(super) fn serve_keys<'k>(&mut self, db: i32, keys: impl Iterator<Item = &'k [u8]>) -> Result<()> {
        self.with_scheduler(|Scheduler { queues, now, .. }| {
            for key in keys {
                if let Some((id, _)) = queues.find(db, key) {
                    queues.make_due(id, *now);
                }
            }
        });
        self.free_decisions = self.pending.len().saturating_mul(FREE_DECISIONS_PER_KEY);
        self.serve_pending()
    }

    /// Serves all that this event has made due. What the budget does not cover stays due for the timers.
    fn serve_pending(&mut self) -> Result<()> {
        if self.host.writes() == Writes::Paused {
            return Ok(());
        }
        while self.free_decisions > 0 || exclusive(self.scheduler).turn.has_budget() {
            if let Some(place) = self.reentries.pop_first() {
                self.serve_waiter(place, false)?;
            } else if let Some(&queue) = self.pending.first() {
                match self.first_if_due(queue) {
                    Some(first) => self.serve_waiter(first, true)?,
                    None => _ = self.pending.remove(&queue),
                }
            } else {
                return Ok(());
            }
        }
        let (reentries, pending) = (std::mem::take(&mut self.reentries), std::mem::take(&mut self.pending));
        self.with_scheduler(|scheduler| {
            // A long queue goes behind the others that are due, so that each gets its share of the next turns.
            for queue in pending {
                if scheduler.queues.try_get(queue).is_some_and(|queue| queue.is_due(scheduler.now)) {
                    scheduler.queues.set_due_time(queue, Some(scheduler.now));
                }
            }
            for place in reentries {
                if scheduler.find(place).is_some() {
                    scheduler.set_alarm(place, scheduler.now)?;
                }
            }
            Ok(())
        })
    }

    fn first_if_due(&self, queue: QueueId) -> Option<Place> {
        exclusive(self.scheduler).queues.try_get(queue).filter(|queue| queue.is_due(self.now.ms))?.first()
    }

    fn on_deadline(&mut self, place: Place) -> Result<()> {
        let queue =
            self.with_scheduler(|scheduler| Ok(scheduler.whereabouts(scheduler.waiter(place)?)?.0))?;
        if self.host.writes() == Writes::Allowed {
            for _ in 0..DECISIONS_BEFORE_A_DEADLINE {
                let Some(first) = self.first_if_due(queue).filter(|first| *first < place) else { break };
                self.serve_waiter(first, true)?;
            }
        }
        self.serve_waiter(place, true)?;
        self.serve_pending()
    }

    /// Decides one waiter, and answers it if it is done.
    pub(super) fn serve_waiter(&mut self, place: Place, may_bring_reentries: bool) -> Result<()> {
        let Some(call) = self.call_at(place) else { return Ok(()) };
        if let Some(address) = &call.address
            && self.with_scheduler(|scheduler| scheduler.leave_if_inbox_has_closed(address))?
        {
            self.free_decisions = self.free_decisions.saturating_sub(1);
            return Ok(());
        }
        let conditions = Conditions { may_wait: true, writes: self.host.writes() };
        let mut step = self.decide_waiter(place, &call, conditions, self.host.has_checked(&call));
        if matches!(step, Ok(Step::NeedsCheck)) {
            step = self
                .host
                .check_writable(&call)
                .and_then(|()| self.decide_waiter(place, &call, conditions, true));
        }
        let ending = match step {
            Ok(Step::Waits | Step::HasLeft | Step::NeedsCheck) => None,
            Ok(Step::Leaves(answered)) => Some(Ok(answered)),
            Err(error) => Some(Err(self.fail(place, error)?)),
        };
        let answered = ending.as_ref().and_then(|ending| ending.as_ref().ok());
        let attachment_bytes =
            answered.and_then(|answered| answered.attachment.as_ref()).map_or(0, |bytes| bytes.length);
        let mut work = turn::deciding(call.keys.len(), attachment_bytes);
        if ending.is_some() && call.address.is_none() {
            work = work.saturating_add(UNBLOCKING);
        }
        match self.free_decisions.checked_sub(1) {
            Some(left) => self.free_decisions = left,
            None => exclusive(self.scheduler).turn.spend(work),
        }
        if let Some(answered) = answered {
            self.host.count(&call, &answered.answer);
            if answered.outcome == Outcome::Granted && may_bring_reentries {
                self.note_reentries(&call);
            }
        }
        match (ending, &call.address) {
            (Some(ending), Some(address)) => self.tell(address, ending)?,
            (Some(ending), None) => self.host.answer(place, ending),
            (None, _) => {}
        }
        Ok(())
    }

    /// Takes out a waiter that is to get `error`.
    fn fail(&mut self, place: Place, error: Error) -> Result<Error> {
        if let Error::Bug(what) = error {
            self.host.report_bug(what);
        }
        if self.call_at(place).is_some() {
            self.with_scheduler(|scheduler| scheduler.remove(place))?;
        }
        Ok(error)
    }

    /// Decides a waiter as if nothing could be written, so that it is refused even if its key has room. One that
    /// would get in all the same, or whose keys may not be read now, gets the refusal of its last decision.
    pub(super) fn refuse(&mut self, place: Place, may_read_keys: bool) -> Result<Answered> {
        let was_ended = || Error::Unavailable("UNBLOCKED the wait was ended; send the call again".into());
        let call = self.call_at(place).ok_or_else(was_ended)?;
        let conditions = Conditions { may_wait: false, writes: Writes::Paused };
        let step =
            if may_read_keys { self.decide_waiter(place, &call, conditions, false) } else { Ok(Step::Waits) };
        let answered = match step {
            Ok(Step::Leaves(answered)) => answered,
            Ok(Step::Waits | Step::NeedsCheck) => {
                let answer = self.with_scheduler(|scheduler| scheduler.remove(place))?.refusal;
                Answered { answer, outcome: Outcome::Refused, attachment: None }
            }
            Ok(Step::HasLeft) => return Err(was_ended()),
            Err(error) => return Err(self.fail(place, error)?),
        };
        self.host.count(&call, &answered.answer);
        Ok(answered)
    }

    fn note_reentries(&mut self, call: &Call) {
        let waiters = exclusive(self.scheduler).waiters_of_owner(call, MAX_REENTRIES);
        self.reentries.extend(waiters);
    }

    pub(super) fn call_at(&self, place: Place) -> Option<Arc<Call>> {
        Some(Arc::clone(&exclusive(self.scheduler).find(place)?.call))
    }

    fn decide_waiter(
        &mut self,
        place: Place,
        call: &Call,
        conditions: Conditions,
        is_checked: bool,
    ) -> Result<Step> {
        let step = self.take_step(place, call, conditions, is_checked)?;
        // A stored result writes nothing, and so has not been checked as a grant is.
        if matches!(&step, Step::Leaves(answered) if answered.attachment.is_some()) {
            self.host.check_rights(call)?;
        }
        Ok(step)
    }

    fn take_step(
        &mut self,
        place: Place,
        call: &Call,
        conditions: Conditions,
        is_checked: bool,
    ) -> Result<Step> {
        if let Some(answered) = self.with_scheduler(|scheduler| step::from_final_value(scheduler, place))? {
            return Ok(Step::Leaves(answered));
        }
        let scheduler = self.scheduler;
        self.host.with_keys(call, |reading| {
            self.now = reading.now;
            let mut scheduler = exclusive(scheduler);
            scheduler.now = reading.now.ms;
            let decided = step::take(&mut scheduler, place, reading, conditions, is_checked);
            self.pending.extend(scheduler.queues.take_made_due());
            decided
        })
    }

    /// Makes due the queues whose keys have changed behind the module's back. They may be in any slot, so they
    /// are left to timers of their own.
    fn watch(&mut self) -> Result<()> {
        let watched = self.with_scheduler(|scheduler| {
            let now = scheduler.now;
            while scheduler.turn.has_budget()
                && let Some(identity) = scheduler.originals.first_lapsed(now)
            {
                scheduler.take_kept_ticket(identity)?;
                scheduler.turn.spend(TIDYING);
            }
            let mut watched = Vec::new();
            for (id, queue) in scheduler.queues.next_to_watch(WATCHED_AT_ONCE) {
                if queue.first().is_some() && !queue.is_due(now) {
                    watched.push((id, queue.db, Arc::clone(&queue.key), queue.digest));
                }
            }
            scheduler.turn.spend(watched.len().saturating_mul(TIDYING));
            Ok(watched)
        })?;
        for (id, db, key, digest) in watched {
            if self.host.digest(db, &key) != Some(digest) {
                self.with_scheduler(|scheduler| scheduler.queues.make_due(id, scheduler.now));
            }
        }
        Ok(())
    }
}
