//! The service runs the scheduler against a host: the real server, or the simulation's.
//!
//! A waiter is granted inside the command that made room for it, or by its queue's timer. The grant is
//! written first and sent afterwards. The scheduler is never held while the host works, because a write
//! runs other modules' code, which may call this module again.

use std::collections::BTreeSet;
use std::mem;
use std::sync::{Arc, Mutex};

use super::queue::{Alarm, Digest, Queue};
use super::scheduler::{Conditions, RETRY_WHILE_PAUSED, Scheduler};
use super::waiter::{Call, KeyName, Place, QueueId};
use crate::core::change::Stored;
use crate::core::error::{Error, Result};
use crate::core::sync::exclusive;
use crate::core::time::{Millis, Now};
use crate::decide::request::{Changes, Decision, Delay, Outcome};

/// `DEL`, `FLUSHALL` and eviction tell nobody, so the keys that have queues are looked at this often.
/// Subscribing to key events instead would slow every write on the server.
const WATCH_EVERY: Millis = Millis(20);
/// With more queues than this, each is looked at less often.
const WATCHED_AT_ONCE: usize = 200;
/// After deciding waiters with this many keys in all, the service leaves the rest to a timer.
const KEYS_AT_ONCE: usize = 128;

/// A `Timer` names one of the timers that the service asks its host for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// Each queue has its own, so that the writes of unrelated slots never share a transaction.
    Queue(QueueId),
    Watch,
}

/// `Answered` is a call's answer, ready to be sent.
#[derive(Debug)]
pub struct Answered<A> {
    pub answer: A,
    pub outcome: Outcome,
    pub attachment: Option<Arc<[u8]>>,
}

/// An arriving call is either answered at once, or waits at a place.
#[derive(Debug)]
pub enum Arrival<A> {
    Answered(Answered<A>),
    Waits(Place),
}

/// A host gives the service keys, timers and a way to reach a waiter's client.
pub trait Host {
    type Answer;

    /// Gives `decide` the values of the call's keys and the time at which it has them, and writes the changes
    /// that it returns. Within a command, that time is the event's.
    fn with_keys<T>(
        &mut self,
        call: &Call<Self::Answer>,
        decide: impl FnOnce(&[Option<Stored>], Now) -> Result<(T, Changes)>,
    ) -> Result<T>;

    /// Says whether the running command has passed the server's checks for all of the call's keys.
    fn has_checked(&self, call: &Call<Self::Answer>) -> bool;

    /// Makes the checks that the server would make before a fresh call wrote these keys.
    fn check_writable(&mut self, call: &Call<Self::Answer>) -> Result<()>;

    fn writes_are_paused(&self) -> bool;

    /// Gives `None` if the key cannot be read.
    fn digest(&mut self, db: i32, key: &[u8]) -> Option<Digest>;

    fn answer(&mut self, place: Place, answered: Result<Answered<Self::Answer>>);

    fn set_timer(&mut self, timer: Timer, alarm: Alarm);
}

/// A step says what became of a waiter that was decided.
enum Step<A> {
    Stays,
    Moves,
    Leaves(Answered<A>),
    /// Another module's call has answered it meanwhile.
    HasLeft,
    /// It would write, and the host has not yet said that it may.
    NeedsCheck,
}

/// A service handles one event: an arrival, a change to some keys, a timer or a departure.
pub struct Service<'a, H: Host> {
    scheduler: &'a Mutex<Scheduler<H::Answer>>,
    host: &'a mut H,
    now: Now,
    /// These queues are still to be served, if they are due.
    pending: BTreeSet<QueueId>,
    edited: BTreeSet<QueueId>,
    keys_left: usize,
    is_serving_owner: bool,
    /// The duplicates of one request share one copy of its result.
    last_attachment: Option<Arc<[u8]>>,
}

impl<'a, H: Host> Service<'a, H> {
    pub fn new(scheduler: &'a Mutex<Scheduler<H::Answer>>, host: &'a mut H, now: Now) -> Self {
        let (pending, edited) = Default::default();
        let mut service = Self {
            scheduler,
            host,
            now,
            pending,
            edited,
            keys_left: KEYS_AT_ONCE,
            is_serving_owner: false,
            last_attachment: None,
        };
        service.with_scheduler(|scheduler| scheduler.drop_lapsed(now.ms));
        // Those queues may be in any slot, so they are left to their own timers.
        service.pending.clear();
        service
    }

    /// Decides a call after those who came before it, since room can come before their timer does.
    pub fn arrive(mut self, call: Arc<Call<H::Answer>>, may_block: bool) -> Result<Arrival<H::Answer>> {
        let (now, scheduler) = (self.now, self.scheduler);
        let ticket = self.with_scheduler(|scheduler| scheduler.ticket_for(&call, now.ms));
        self.serve_keys(call.db, call.keys.iter().map(|key| &**key), false);
        let may_wait = may_block && call.waits().any(|wait| wait > Millis::ZERO);
        let decided = self.host.with_keys(&call, |stored, now| {
            let conditions = Conditions { may_wait, is_read_only: false };
            let decision = exclusive(scheduler).decide(&call, &ticket, stored, conditions, now)?;
            let digest = digest_at(&decision, stored);
            let (answered, changes) = split(decision, &mut None);
            Ok(((answered, digest), changes))
        });
        let arrival = decided.map(|(answered, digest)| match answered.outcome {
            Outcome::Waits(delay) => {
                let place = ticket.place;
                self.with_scheduler(|scheduler| scheduler.join(call, ticket, delay, digest));
                Arrival::Waits(place)
            }
            Outcome::Granted => {
                self.serve_owner(&call);
                Arrival::Answered(answered)
            }
            Outcome::Refused | Outcome::Informed => Arrival::Answered(answered),
        });
        self.set_timers();
        arrival
    }

    /// Serves those who wait at keys that a command has changed.
    pub fn wake<'k>(mut self, db: i32, keys: impl Iterator<Item = &'k [u8]>, has_new_terms: bool) {
        self.serve_keys(db, keys, has_new_terms);
        self.set_timers();
    }

    pub fn on_timer(mut self, timer: Timer) {
        match timer {
            Timer::Queue(id) => {
                self.with_scheduler(|scheduler| scheduler.queues.edit(id, |queue| queue.mark_timer_fired()));
                self.serve_pending();
            }
            Timer::Watch => self.watch(),
        }
        self.set_timers();
    }

    /// Takes out a waiter whose connection has ended. Those behind it are left to the timer.
    pub fn disconnect(mut self, place: Place) {
        let now = self.now.ms;
        self.with_scheduler(|scheduler| scheduler.disconnect(place, now));
        self.set_timers();
    }

    /// Ends a wait early, and gives the refusal that the waiter is owed.
    pub fn dismiss(mut self, place: Place) -> Result<Answered<H::Answer>> {
        let step = self.try_deciding(place, Conditions { may_wait: false, is_read_only: true }, false);
        self.with_scheduler(|scheduler| scheduler.remove(place));
        self.set_timers();
        match step? {
            Step::Leaves(answered) => Ok(answered),
            Step::Stays | Step::Moves | Step::HasLeft | Step::NeedsCheck => {
                Err(Error::Unavailable("UNBLOCKED the wait was ended; send the call again".into()))
            }
        }
    }

    fn with_scheduler<T>(&mut self, act: impl FnOnce(&mut Scheduler<H::Answer>) -> T) -> T {
        let mut scheduler = exclusive(self.scheduler);
        let result = act(&mut scheduler);
        for id in scheduler.queues.take_edited() {
            self.pending.insert(id);
            self.edited.insert(id);
        }
        result
    }

    fn serve_keys<'k>(&mut self, db: i32, keys: impl Iterator<Item = &'k [u8]>, has_new_terms: bool) {
        self.with_scheduler(|Scheduler { queues, .. }| {
            for key in keys {
                let Some(id) = queues.find(db, key) else { continue };
                queues.edit(id, |queue| {
                    (queue.is_due, queue.has_new_terms) = (true, queue.has_new_terms || has_new_terms)
                });
            }
        });
        self.serve_pending();
    }

    /// Only queues that share a waiter with the event's keys become pending, so all are in one slot.
    fn serve_pending(&mut self) {
        while let Some(id) = self.pending.pop_first() {
            while let Some(first) =
                self.next_in(id, |queue| queue.leaders.first().copied().filter(|_| queue.is_due))
            {
                self.serve_waiter(first);
            }
            let now = self.now.ms;
            // One whose time is up stays only while writes are paused.
            while self
                .next_in(id, |queue| queue.first_overdue(now))
                .is_some_and(|overdue| self.serve_waiter(overdue))
            {}
            self.pending.remove(&id);
        }
    }

    fn next_in(&self, id: QueueId, pick: impl FnOnce(&Queue) -> Option<Place>) -> Option<Place> {
        exclusive(self.scheduler).queues.get(id).filter(|_| self.keys_left > 0).and_then(pick)
    }

    /// Decides one waiter and answers it if it is done. Says whether it has left its queue.
    fn serve_waiter(&mut self, place: Place) -> bool {
        let Some(call) = self.call_at(place) else { return false };
        let conditions = Conditions { may_wait: true, is_read_only: self.host.writes_are_paused() };
        let mut step = self.try_deciding(place, conditions, self.host.has_checked(&call));
        if matches!(step, Ok(Step::NeedsCheck)) {
            step = self.host.check_writable(&call).and_then(|()| self.try_deciding(place, conditions, true));
        }
        // Every duplicate must hear of a result at once, or the record could end before its turn.
        if !matches!(step, Ok(Step::Leaves(Answered { outcome: Outcome::Informed, .. }))) {
            self.keys_left = self.keys_left.saturating_sub(call.keys.len());
        }
        match step {
            Ok(Step::Stays | Step::NeedsCheck) => return false,
            Ok(Step::Moves | Step::HasLeft) => {}
            Ok(Step::Leaves(answered)) => {
                let is_granted = answered.outcome == Outcome::Granted;
                self.host.answer(place, Ok(answered));
                if is_granted {
                    self.serve_owner(&call);
                }
            }
            Err(error) => {
                self.with_scheduler(|scheduler| scheduler.remove(place));
                self.host.answer(place, Err(error));
            }
        }
        true
    }

    /// The other calls of an owner who has just been granted are re-entries, which do not queue.
    fn serve_owner(&mut self, call: &Call<H::Answer>) {
        if !mem::replace(&mut self.is_serving_owner, true) {
            for place in self.with_scheduler(|scheduler| scheduler.calls_of_owner(call)) {
                self.serve_waiter(place);
            }
            self.is_serving_owner = false;
        }
    }

    fn call_at(&self, place: Place) -> Option<Arc<Call<H::Answer>>> {
        Some(Arc::clone(&exclusive(self.scheduler).waiter(place)?.call))
    }

    /// A waiter leaves the scheduler before its grant is written, so nothing can grant it twice.
    fn try_deciding(
        &mut self,
        place: Place,
        conditions: Conditions,
        is_checked: bool,
    ) -> Result<Step<H::Answer>> {
        let Some(call) = self.call_at(place) else { return Ok(Step::HasLeft) };
        let (scheduler, last_attachment) = (self.scheduler, &mut self.last_attachment);
        let mut edited = Vec::new();
        let step = self.host.with_keys(&call, |stored, read_at| {
            self.now = read_at;
            let now = read_at.ms;
            let mut scheduler = exclusive(scheduler);
            let Some(waiter) = scheduler.waiter(place) else { return Ok((Step::HasLeft, Changes::new())) };
            let mut decision = scheduler.decide(&call, &waiter.ticket, stored, conditions, read_at)?;
            if conditions.is_read_only {
                decision.changes.clear();
                // A re-entry passes every queue, but it too must wait for the pause to end.
                if let (Outcome::Granted, Some(position)) = (decision.outcome, scheduler.position_of(place)) {
                    decision.outcome =
                        Outcome::Waits(Delay { ends_at: now.plus(RETRY_WHILE_PAUSED), ..position.delay });
                }
            } else if decision.writes() && !is_checked {
                return Ok((Step::NeedsCheck, Changes::new()));
            }
            let digest = digest_at(&decision, stored);
            let (answered, changes) = split(decision, last_attachment);
            let step = match answered.outcome {
                Outcome::Waits(delay) if scheduler.keep_waiting(place, delay, digest, now) => Step::Moves,
                Outcome::Waits(_) => Step::Stays,
                Outcome::Granted | Outcome::Refused | Outcome::Informed => {
                    scheduler.remove(place);
                    Step::Leaves(answered)
                }
            };
            edited = scheduler.queues.take_edited();
            Ok((step, changes))
        });
        self.pending.extend(&edited);
        self.edited.extend(edited);
        step
    }

    /// Looks for keys that have changed behind the module's back, and leaves their queues to their timers.
    fn watch(&mut self) {
        let watched: Vec<(QueueId, i32, KeyName, Digest)> = self.with_scheduler(|scheduler| {
            scheduler.is_watching = false;
            let queues = scheduler
                .queues
                .next_to_watch(WATCHED_AT_ONCE)
                .filter(|(_, queue)| !queue.leaders.is_empty());
            queues.map(|(id, queue)| (id, queue.db, Arc::clone(&queue.key), queue.digest)).collect()
        });
        for (id, db, key, digest) in watched {
            if self.host.digest(db, &key) != Some(digest) {
                self.with_scheduler(|scheduler| scheduler.queues.edit(id, |queue| queue.is_due = true));
            }
        }
    }

    fn set_timers(self) {
        let mut scheduler = exclusive(self.scheduler);
        for id in self.edited {
            self.host.set_timer(Timer::Queue(id), scheduler.queues.reschedule(id, self.now.ms));
        }
        let has_queues = scheduler.queues.len() > 0;
        if scheduler.is_watching != has_queues {
            scheduler.is_watching = has_queues;
            self.host
                .set_timer(Timer::Watch, if has_queues { Alarm::SetAfter(WATCH_EVERY) } else { Alarm::Stop });
        }
    }
}

/// Gives the digest of the key at which the call is to wait.
fn digest_at<A>(decision: &Decision<A>, stored: &[Option<Stored>]) -> Digest {
    let Outcome::Waits(delay) = decision.outcome else { return Digest::default() };
    Digest::of(stored.get(delay.key).copied().flatten())
}

/// Separates what is to be sent from what is to be written. An attachment equal to `last` shares its copy.
fn split<A>(decision: Decision<A>, last: &mut Option<Arc<[u8]>>) -> (Answered<A>, Changes) {
    let Decision { answer, outcome, changes, attachment } = decision;
    let attachment = attachment.map(|bytes| {
        last.take_if(|last| **last != *bytes);
        Arc::clone(last.get_or_insert_with(|| bytes.into()))
    });
    (Answered { answer, outcome, attachment }, changes)
}
