//! A node is the real scheduler and service, on a host with fake keys and a fake clock.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::core::error::{Error, Result};
use crate::core::time::{Millis, Now, UnixMs};
use crate::decide::any::{AnyAnswer, AnyRequest};
use crate::decide::claim::idem_request::IdemRequest;
use crate::decide::claim::lock_request::{LockRequest, LockRule};
use crate::decide::claim::{idem, lock};
use crate::decide::combined::answer::RuleAnswer;
use crate::decide::combined::reservation::Reservation;
use crate::decide::combined::rules::Rules;
use crate::decide::request::Outcome;
use crate::decide::tests::{FakeKey, at};
use crate::wait::agenda::Writes;
use crate::wait::call::{Address, Call};
use crate::wait::host::{Answered, Effects, Host, Reading};
use crate::wait::queue::Digest;
use crate::wait::scheduler::Scheduler;
use crate::wait::service::{Arrival, Service};
use crate::wait::turn::Alarm;
use crate::wait::waiter::{InboxId, Place, ReaderId};

/// Checking takes time in proportion to the square of the scheduler's size.
const MOST_CHECKED: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Lock(lock::LockAnswer),
    Idem(idem::Standing, Option<Vec<u8>>),
    Rules(Vec<RuleAnswer>),
    Failed(Error),
}

impl Answer {
    pub fn of(answered: Result<Answered>) -> Self {
        let Answered { answer, outcome, attachment } = match answered {
            Ok(answered) => answered,
            Err(error) => return Self::Failed(error),
        };
        let answer = match answer {
            AnyAnswer::Lock(answer) => Self::Lock(answer),
            AnyAnswer::Idem(answer) => {
                Self::Idem(answer.outcome, attachment.map(|result| result.bytes().to_vec()))
            }
            AnyAnswer::Rules(answers) => Self::Rules(answers.into_vec()),
            AnyAnswer::Limit(_) => panic!("a node sends its limiters' calls as rules"),
        };
        assert_eq!(answer.grants(), outcome == Outcome::Granted);
        answer
    }

    pub fn grants(&self) -> bool {
        match self {
            Self::Lock(outcome) => matches!(outcome, lock::LockAnswer::Granted { .. }),
            Self::Idem(outcome, _) => outcome.status.proceeds(),
            Self::Rules(answers) => answers.iter().all(|answer| answer.verdict.allowed),
            Self::Failed(_) => false,
        }
    }
}

#[derive(Clone, Copy)]
pub enum Terms {
    Lock(lock::Terms),
    Idem(idem::Terms),
}

#[derive(Debug)]
pub enum Reply {
    Now(Answer),
    Parked(Place),
    Queued(InboxId, Millis),
}

#[derive(Default)]
pub struct FakeHost {
    pub keys: BTreeMap<Vec<u8>, FakeKey>,
    pub timers: BTreeMap<usize, UnixMs>,
    /// These are the answers to waiters, oldest first.
    pub outbox: Vec<(Place, Answer)>,
    pub is_paused: bool,
    /// A write for a waiter fails with this.
    pub write_error: Option<Error>,
    /// This counts how often a call's keys were read, as a measure of the work done.
    pub reads: usize,
    /// The clock jumps to this while the next keys are opened.
    pub stalls_until: Option<Now>,
    /// This counts the answers that went into the statistics.
    pub counted: usize,
    pub woken_readers: Vec<ReaderId>,
    pub max_waiters: Option<usize>,
    last_fence: u64,
    now: Option<Now>,
}

impl Host for FakeHost {
    fn with_keys<T>(
        &mut self,
        call: &Call,
        decide: impl FnOnce(Reading) -> Result<(T, Effects)>,
    ) -> Result<T> {
        self.reads += 1;
        let mut keys: Vec<FakeKey> =
            call.keys.iter().map(|name| self.keys.remove(&**name).unwrap_or_default()).collect();
        self.now = self.stalls_until.take().or(self.now);
        let now = self.now.unwrap();
        let stored: Vec<_> = keys.iter_mut().map(|key| key.get(now)).collect();
        let decided = decide(Reading { stored: &stored, now, last_fence: self.last_fence });
        let result = decided.map(|(result, Effects { changes, fence })| {
            assert!(!self.is_paused || changes.is_empty(), "a write during a pause");
            self.last_fence = self.last_fence.max(fence.unwrap_or(0));
            for (key, change) in keys.iter_mut().zip(changes) {
                key.apply(change);
            }
            result
        });
        self.keys.extend(
            call.keys.iter().map(|name| name.to_vec()).zip(keys).filter(|(_, key)| !key.value.is_empty()),
        );
        result
    }

    fn has_checked(&self, call: &Call) -> bool {
        self.write_error.is_none() && call.keys.len() == 1
    }

    fn check_rights(&self, _: &Call) -> Result<()> {
        Ok(())
    }

    fn check_writable(&mut self, _: &Call) -> Result<()> {
        self.write_error.clone().map_or(Ok(()), Err)
    }

    fn writes(&self) -> Writes {
        if self.is_paused { Writes::Paused } else { Writes::Allowed }
    }

    fn digest(&mut self, _db: i32, key: &[u8]) -> Option<Digest> {
        Some(Digest::of(self.keys.get_mut(key).and_then(|key| key.get(self.now.unwrap()))))
    }

    fn count(&mut self, _: &Call, _: &AnyAnswer) {
        self.counted += 1;
    }

    fn answer(&mut self, place: Place, answered: Result<Answered>) {
        self.outbox.push((place, Answer::of(answered)));
    }

    fn wake_reader(&mut self, reader: ReaderId) {
        self.woken_readers.push(reader);
    }

    fn max_waiters(&self) -> usize {
        self.max_waiters.unwrap_or(usize::MAX)
    }

    fn set_timer(&mut self, number: usize, alarm: Alarm) {
        match alarm {
            Alarm::SetAfter(after) => _ = self.timers.insert(number, self.now.unwrap().ms.plus(after)),
            Alarm::Stop => assert!(self.timers.remove(&number).is_some()),
        }
    }

    fn report_bug(&mut self, what: &'static str) {
        panic!("{what}");
    }
}

#[derive(Default)]
pub struct Node {
    pub host: FakeHost,
    pub scheduler: Mutex<Scheduler>,
    /// These are the options of the next call.
    priority: i8,
    address: Option<Arc<Address>>,
}

impl Node {
    /// Every event goes through here, so that the invariants are checked after it.
    pub fn on_event<T>(&mut self, now: Now, event: impl FnOnce(Service<FakeHost>) -> T) -> T {
        self.host.now = Some(now);
        let result = event(Service::new(&self.scheduler, &mut self.host, now));
        let scheduler = self.scheduler.lock().unwrap();
        let kept_tickets = scheduler.originals.kept_count();
        if scheduler.waiters.len() + kept_tickets + scheduler.slips.len() / 4 <= MOST_CHECKED {
            scheduler.check();
        }
        let due_at =
            scheduler.agenda.next_due_at(&scheduler.queues, self.host.writes(), self.host.now.unwrap().ms);
        assert_eq!(due_at.is_some(), self.next_timer().is_some());
        assert!(self.next_timer() <= due_at, "a task would be late");
        result
    }

    pub fn with_priority(&mut self, priority: i8) -> &mut Self {
        self.priority = priority;
        self
    }

    pub fn with_inbox(&mut self, name: &str, tag: &str) -> &mut Self {
        self.address = Some(address(name, tag));
        self
    }

    /// Gives `None` for a nil.
    pub fn cancel(&mut self, name: &str, tag: &str, key: &str, now: Now) -> Option<Answer> {
        self.on_event(now, |service| service.cancel(address(name, tag), 0, key.as_bytes()))
            .transpose()
            .map(Answer::of)
    }

    pub fn first_at(&self, key: &str) -> Option<Place> {
        self.scheduler.lock().unwrap().queues.find(0, key.as_bytes())?.1.first()
    }

    pub fn waiting_at(&self, key: &str) -> usize {
        self.scheduler.lock().unwrap().waiters_at(0, key.as_bytes(), 0).unwrap().0
    }

    /// Disconnects all waiters, of whom nothing may stay behind.
    pub fn check_that_all_can_leave(&mut self, places: impl Iterator<Item = Place>) {
        for place in places {
            self.on_event(at(0), |service| service.disconnect(place));
        }
        // The closing of an idle inbox starts the time for which its tickets are kept.
        for days in [50, 51] {
            self.settle(at(days * Millis::DAY.0));
        }
        assert!(self.is_empty());
    }

    pub fn named(&mut self, key: &str) -> &mut FakeKey {
        self.host.keys.entry(key.into()).or_default()
    }

    /// This is the key of `ask`.
    pub fn key(&mut self) -> &mut FakeKey {
        self.named("key")
    }

    /// Only the stored bytes survive.
    pub fn restart(&mut self) {
        let keys = std::mem::take(&mut self.host.keys);
        *self = Self::default();
        self.host.keys = keys;
    }

    pub fn wake(&mut self, key: &str, now: Now) {
        self.on_event(now, |service| service.wake(0, [key.as_bytes()].into_iter()));
    }

    pub fn next_timer(&self) -> Option<UnixMs> {
        self.host.timers.values().copied().min()
    }

    /// Runs one turn: it fires each timer that is due, once.
    pub fn fire_due_timers(&mut self, now: Now) {
        for number in Vec::from_iter(self.host.timers.keys().copied()) {
            if self.host.timers.get(&number).is_some_and(|due| *due <= now.ms) {
                self.host.timers.remove(&number);
                self.on_event(now, |service| service.on_timer(number));
            }
        }
    }

    /// Runs turns until nothing is due, and gives their number.
    pub fn settle(&mut self, now: Now) -> usize {
        for turns in 0..100_000 {
            if self.next_timer().is_none_or(|due| due > now.ms) {
                return turns;
            }
            self.fire_due_timers(now);
        }
        panic!("the timers never rest")
    }

    pub fn is_empty(&self) -> bool {
        let scheduler = self.scheduler.lock().unwrap();
        let has_mail = scheduler.slips.len() > 0 || !scheduler.inboxes.by_id.is_empty();
        self.host.timers.is_empty()
            && scheduler.queues.len() == 0
            && scheduler.waiters.is_empty()
            && !has_mail
    }

    fn arrive(&mut self, keys: &[&str], request: impl Into<AnyRequest>, now: Now) -> Reply {
        let keys = keys.iter().map(|key| key.as_bytes().into()).collect();
        let call = Call {
            db: 0,
            keys,
            request: request.into(),
            priority: std::mem::take(&mut self.priority),
            address: self.address.take(),
            client_id: 0,
            user_name: None,
            was_user_in_acl: false,
        };
        match self.on_event(now, |service| service.arrive(Arc::new(call), true)) {
            Ok(Arrival::Waits(place)) => Reply::Parked(place),
            Ok(Arrival::Queued { inbox, wait_left }) => Reply::Queued(inbox, wait_left),
            Ok(Arrival::Answered(answered)) => Reply::Now(Answer::of(Ok(answered))),
            Err(error) => Reply::Now(Answer::Failed(error)),
        }
    }

    /// Sends `RL.LOCK` or `RL.IDEM`. The tag is the id or the fingerprint.
    pub fn ask(&mut self, owner: &[u8], tag: &[u8], terms: Terms, wait: Millis, now: Now) -> Reply {
        let (owner, tag) = (owner.to_vec().into(), tag.to_vec().into());
        match terms {
            Terms::Lock(terms) => {
                let request = LockRequest { owner, id: tag, rule: LockRule { terms, wait } };
                self.arrive(&["key"], request, now)
            }
            Terms::Idem(terms) => {
                let request = IdemRequest {
                    owner: Some(owner),
                    fingerprint: tag,
                    note: Vec::new().into(),
                    terms,
                    peeks: false,
                    wait,
                };
                self.arrive(&["key"], request, now)
            }
        }
    }

    /// Sends `RL.ALL`, or `RL.RESERVE` if there is a receipt.
    pub fn combined(&mut self, receipt: Option<&str>, pairs: &[(&str, &str)], now: Now) -> Reply {
        let keys: Vec<&str> = receipt.into_iter().chain(pairs.iter().map(|(key, _)| *key)).collect();
        let Some(receipt) = receipt else {
            let rules = Rules::parse(pairs.iter().map(|(_, rule)| rule.as_bytes()), 0, Millis::ZERO).unwrap();
            return self.arrive(&keys, rules, now);
        };
        let pairs = pairs.iter().map(|(key, rule)| [key.as_bytes(), rule.as_bytes()]);
        let reservation = Reservation::parse(receipt.as_bytes(), Millis::DAY, pairs, Millis::ZERO).unwrap();
        self.arrive(&keys, reservation, now)
    }

    /// Runs timers up to the next answers, and gives their time in milliseconds after the start.
    pub fn run_to_answers(&mut self) -> (u64, Vec<(Place, Answer)>) {
        let start = at(0);
        for _ in 0..100_000 {
            if !self.host.outbox.is_empty() {
                self.settle(self.host.now.unwrap());
                return (start.ms.until(self.host.now.unwrap().ms).0, std::mem::take(&mut self.host.outbox));
            }
            let due_us = self.next_timer().expect("a waiter hangs").0 * 1_000;
            self.fire_due_timers(Now::from_unix_us(due_us.max(self.host.now.unwrap().us)));
        }
        panic!("nobody is answered")
    }

    /// Does the same, and says of each answer whether it grants.
    pub fn next_answers(&mut self) -> (u64, Vec<(Place, bool)>) {
        let (ms, answers) = self.run_to_answers();
        (ms, answers.into_iter().map(|(place, answer)| (place, answer.grants())).collect())
    }
}

fn address(name: &str, tag: &str) -> Arc<Address> {
    Arc::new(Address { user_name: None, name: name.as_bytes().into(), tag: tag.as_bytes().into() })
}

impl Reply {
    #[track_caller]
    pub fn place(self) -> Place {
        match self {
            Self::Parked(place) => place,
            other => panic!("it does not block: {other:?}"),
        }
    }

    #[track_caller]
    pub fn grants(self) -> bool {
        match self {
            Self::Parked(_) | Self::Queued(..) => panic!("it waits"),
            Self::Now(answer) => answer.grants(),
        }
    }
}
