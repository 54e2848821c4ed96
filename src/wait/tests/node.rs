//! A node is the real scheduler and service, on a host with fake keys and a fake clock.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::core::change::Stored;
use crate::core::error::{Error, Result};
use crate::core::time::{Millis, Now, UnixMs};
use crate::decide::claim::idem_request::IdemRequest;
use crate::decide::claim::lock::LastFence;
use crate::decide::claim::lock_request::{LockRequest, LockRule};
use crate::decide::claim::{idem, lock};
use crate::decide::combined::answer::{Answers, RuleAnswer};
use crate::decide::combined::reservation::Reservation;
use crate::decide::combined::rules::Rules;
use crate::decide::request::{Changes, Mapped, Outcome, Request};
use crate::decide::tests::FakeKey;
use crate::wait::queue::{Alarm, Digest};
use crate::wait::scheduler::Scheduler;
use crate::wait::service::{Answered, Arrival, Host, Service, Timer};
use crate::wait::waiter::{Call, Place};

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Lock(lock::LockAnswer),
    Idem(idem::Standing, Option<Arc<[u8]>>),
    Rules(Vec<RuleAnswer>),
    Failed(Error),
}

impl Answer {
    fn of_rules(answers: Answers) -> Self {
        Self::Rules(answers.into_vec())
    }

    fn of(answered: Result<Answered<Self>>) -> Self {
        let answered = match answered {
            Ok(answered) => answered,
            Err(error) => return Self::Failed(error),
        };
        assert_eq!(answered.answer.grants(), answered.outcome == Outcome::Granted);
        match answered.answer {
            Self::Idem(outcome, _) => Self::Idem(outcome, answered.attachment),
            answer => answer,
        }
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
}

#[derive(Default)]
pub struct FakeHost {
    pub keys: BTreeMap<Vec<u8>, FakeKey>,
    pub timers: BTreeMap<Timer, UnixMs>,
    /// These are the answers to waiters, oldest first.
    pub outbox: Vec<(Place, Answer)>,
    pub is_paused: bool,
    /// A write for a waiter fails with this.
    pub write_error: Option<Error>,
    /// This counts how often a call's keys were read, as a measure of the work done.
    pub reads: usize,
    /// The clock jumps to this while the next keys are opened.
    pub stalls_until: Option<Now>,
    now: Option<Now>,
}

impl Host for FakeHost {
    type Answer = Answer;

    fn with_keys<T>(
        &mut self,
        call: &Call<Answer>,
        decide: impl FnOnce(&[Option<Stored>], Now) -> Result<(T, Changes)>,
    ) -> Result<T> {
        self.reads += 1;
        let mut keys: Vec<FakeKey> =
            call.keys.iter().map(|name| self.keys.remove(&**name).unwrap_or_default()).collect();
        self.now = self.stalls_until.take().or(self.now);
        let now = self.now.unwrap();
        let decided = decide(&keys.iter_mut().map(|key| key.get(now)).collect::<Vec<_>>(), now);
        let result = decided.map(|(result, changes)| {
            assert!(!self.is_paused || changes.is_empty(), "a write during a pause");
            keys.iter_mut().zip(changes).for_each(|(key, change)| key.apply(change));
            result
        });
        self.keys.extend(
            call.keys.iter().map(|name| name.to_vec()).zip(keys).filter(|(_, key)| !key.value.is_empty()),
        );
        result
    }

    fn has_checked(&self, call: &Call<Answer>) -> bool {
        self.write_error.is_none() && call.keys.len() == 1
    }

    fn check_writable(&mut self, _: &Call<Answer>) -> Result<()> {
        self.write_error.clone().map_or(Ok(()), Err)
    }

    fn writes_are_paused(&self) -> bool {
        self.is_paused
    }

    fn digest(&mut self, _db: i32, key: &[u8]) -> Option<Digest> {
        Some(Digest::of(self.keys.get_mut(key).and_then(|key| key.get(self.now.unwrap()))))
    }

    fn answer(&mut self, place: Place, answered: Result<Answered<Answer>>) {
        self.outbox.push((place, Answer::of(answered)));
    }

    fn set_timer(&mut self, timer: Timer, alarm: Alarm) {
        match alarm {
            Alarm::Keep => {}
            Alarm::SetAfter(after) => _ = self.timers.insert(timer, self.now.unwrap().ms.plus(after)),
            Alarm::Stop => _ = self.timers.remove(&timer),
        }
    }
}

pub struct Node {
    pub host: FakeHost,
    pub scheduler: Mutex<Scheduler<Answer>>,
    last_fence: &'static LastFence,
}

impl Default for Node {
    fn default() -> Self {
        Self { host: FakeHost::default(), scheduler: Mutex::default(), last_fence: Box::leak(Box::default()) }
    }
}

impl Node {
    pub fn service(&mut self, now: Now) -> Service<'_, FakeHost> {
        self.host.now = Some(now);
        Service::new(&self.scheduler, &mut self.host, now)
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

    pub fn wake(&mut self, key: &str, has_new_terms: bool, now: Now) {
        self.service(now).wake(0, [key.as_bytes()].into_iter(), has_new_terms);
    }

    pub fn next_timer(&self) -> Option<UnixMs> {
        self.host.timers.values().copied().min()
    }

    /// Fires each timer that is due, once. One that is set again for now waits for the next call.
    pub fn fire_due_timers(&mut self, now: Now) {
        for timer in Vec::from_iter(self.host.timers.keys().copied().rev()) {
            if self.host.timers.get(&timer).is_some_and(|due| *due <= now.ms) {
                self.host.timers.remove(&timer);
                self.service(now).on_timer(timer);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        let scheduler = self.scheduler.lock().unwrap();
        self.host.timers.is_empty() && scheduler.queues.len() == 0 && scheduler.waiter_count() == 0
    }

    fn arrive<R: Request + Send + Sync + 'static>(
        &mut self,
        keys: &[&str],
        request: R,
        map: fn(R::Answer) -> Answer,
        now: Now,
    ) -> Reply {
        let keys = keys.iter().map(|key| key.as_bytes().into()).collect();
        let call =
            Call { db: 0, keys, request: Box::new(Mapped { request, map }), client_id: 0, user_name: None };
        match self.service(now).arrive(Arc::new(call), true) {
            Ok(Arrival::Waits(place)) => Reply::Parked(place),
            Ok(Arrival::Answered(answered)) => Reply::Now(Answer::of(Ok(answered))),
            Err(error) => Reply::Now(Answer::Failed(error)),
        }
    }

    /// Sends `RL.LOCK` or `RL.IDEM`. The tag is the id or the fingerprint.
    pub fn ask(&mut self, owner: &[u8], tag: &[u8], terms: Terms, wait: Millis, now: Now) -> Reply {
        let (owner, tag) = (owner.to_vec().into(), tag.to_vec().into());
        match terms {
            Terms::Lock(terms) => {
                let request = LockRequest {
                    owner,
                    id: tag,
                    rule: LockRule { terms, wait },
                    last_fence: self.last_fence,
                };
                self.arrive(&["key"], request, Answer::Lock, now)
            }
            Terms::Idem(terms) => {
                let request = IdemRequest { owner: Some(owner), fingerprint: tag, terms, peeks: false, wait };
                self.arrive(&["key"], request, |answer| Answer::Idem(answer.outcome, None), now)
            }
        }
    }

    /// Sends `RL.ALL`, or `RL.RESERVE` if there is a receipt.
    pub fn combined(&mut self, receipt: Option<&str>, pairs: &[(&str, &str)], now: Now) -> Reply {
        let keys: Vec<&str> = receipt.into_iter().chain(pairs.iter().map(|(key, _)| *key)).collect();
        let Some(receipt) = receipt else {
            let rules = Rules::parse(pairs.iter().map(|(_, rule)| rule.as_bytes()), 0).unwrap();
            return self.arrive(&keys, rules, Answer::of_rules, now);
        };
        let pairs = pairs.iter().map(|(key, rule)| [key.as_bytes(), rule.as_bytes()]);
        let reservation =
            Reservation::parse(receipt.as_bytes(), Millis::DAY, pairs, self.last_fence).unwrap();
        self.arrive(&keys, reservation.into_owned(), Answer::of_rules, now)
    }

    /// Runs timers up to the next answers, and gives their time in milliseconds after the start.
    pub fn run_to_answers(&mut self) -> (u64, Vec<(Place, Answer)>) {
        let start = crate::decide::tests::at(0);
        for _ in 0..100_000 {
            if !self.host.outbox.is_empty() {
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

impl Reply {
    #[track_caller]
    pub fn place(self) -> Place {
        match self {
            Self::Parked(place) => place,
            Self::Now(answer) => panic!("it does not wait: {answer:?}"),
        }
    }

    #[track_caller]
    pub fn grants(self) -> bool {
        match self {
            Self::Parked(_) => panic!("it waits"),
            Self::Now(answer) => answer.grants(),
        }
    }
}
