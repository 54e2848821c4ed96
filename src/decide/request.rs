//! A request is a call that may have to wait. The wait queues know a request only through the types in this
//! file.

use smallvec::SmallVec;

use crate::core::USUAL_KEYS;
use crate::core::change::{Change, Stored};
use crate::core::error::Result;
use crate::core::time::{Millis, Now, Retry, UnixMs};

/// A request holds the parsed arguments of one call. Its keys are numbered from 0, in the call's order.
pub trait Request {
    type Answer;
    /// A request with one key has an array of one change, which costs less than a list.
    type Changes: AsRef<[Change]> + IntoIterator<Item = Change>;

    /// Decides the call from the values of its keys. An arriving call and a waiter both run this.
    fn decide<'v>(
        &self,
        stored: &[Option<Stored<'v>>],
        situation: &Situation,
    ) -> Result<Decision<'v, Self::Answer, Self::Changes>>;

    /// Says how long after its arrival the caller will still wait for `key`.
    fn wait(&self, key: usize) -> Millis;

    /// Names the caller, if a resend of the call can be recognised.
    fn caller(&self) -> Option<Caller<'_>> {
        None
    }

    /// Says whether `key`, holding `stored`, would have room for the call when `delay` ends.
    ///
    /// Room is set aside only for a call with several keys, so no other call is asked this.
    fn would_fit(&self, _key: usize, _stored: Option<Stored>, _delay: Delay, _now: Now) -> bool {
        true
    }

    /// Says how long room may stay set aside for the call. `None` means until it is answered.
    fn longest_set_aside(&self) -> Option<Millis> {
        None
    }
}

/// A caller is known by two names, which are the same on a call and on its resend.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub owner: &'a [u8],
    /// The tag tells one owner's calls apart. It is a lock's id or a request's fingerprint.
    pub tag: &'a [u8],
}

/// `Changes` has one change for each key of a call, in order. Keys beyond the last change stay as they are.
pub type Changes = SmallVec<[Change; USUAL_KEYS]>;

/// A decision is what a request would answer and write. Nothing has happened until it is applied.
pub struct Decision<'v, A, C = Changes> {
    pub answer: A,
    pub outcome: Outcome,
    pub changes: C,
    /// These stored bytes go out with the answer. A decision that has them changes nothing.
    pub attachment: Option<&'v [u8]>,
}

/// A request with one key gives this form of decision.
pub type OneKeyDecision<'v, A> = Decision<'v, A, [Change; 1]>;

impl<A> OneKeyDecision<'_, A> {
    #[inline]
    pub fn of_one_key(answer: A, outcome: Outcome, change: Change) -> Self {
        Self { answer, outcome, changes: [change], attachment: None }
    }
}

impl<A> Decision<'_, A> {
    pub fn writes(&self) -> bool {
        self.changes.iter().any(|change| *change != Change::Keep)
    }
}

/// The outcome says what becomes of the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Granted,
    /// Something holds the call up, and it waits no longer.
    Refused,
    /// There is nothing to wait for, as when a duplicate finds its request done.
    Informed,
    /// The answer is not sent. The call is decided again later.
    Waits(Delay),
}

/// A delay says at which key a call waits, and until when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delay {
    pub key: usize,
    pub ends_at: UnixMs,
    /// The wait can end early at a lock or a claim, whose holder can leave at any moment.
    pub may_end_early: bool,
    /// The call would take from all of these keys.
    pub takes: KeyMask,
}

/// A key mask is a set of a call's key numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeyMask(u128);

impl KeyMask {
    pub fn of(key: usize) -> Self {
        Self::default().with(key)
    }

    pub fn with(self, key: usize) -> Self {
        Self(self.0 | 1u128.unbounded_shl(key as u32))
    }

    pub fn has(self, key: usize) -> bool {
        self.with(key) == self
    }
}

/// An obstacle is one key that holds a call up, because it has no room or because others wait there.
#[derive(Clone, Copy, Debug)]
pub struct Obstacle {
    pub key: usize,
    /// The key itself has room after this time, leaving out those who wait.
    pub room: Retry,
    /// The call's `WAIT` for the key is this long.
    pub wait: Millis,
    pub may_end_early: bool,
}

/// The situation is what a request must know beside its keys: the time, and where it stands in the queues.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub now: Now,
    pub may_wait: bool,
    /// For each key, earlier callers hold it up for at least this long.
    pub ahead: &'a [Option<Millis>],
    /// For each key, the caller's `WAIT` ends at this moment. A call that has just arrived has none.
    pub deadlines: &'a [UnixMs],
    /// The call waits at this key. While that holds it up, its other keys cannot refuse it.
    pub waits_at: Option<usize>,
    /// The scheduler only asks what the call would write, so `PEEK` is to decide as a charge does.
    pub rehearses: bool,
}

impl Situation<'_> {
    /// Gives the situation of a call that arrives at keys where nobody waits.
    #[inline]
    pub fn alone(now: Now) -> Self {
        Self { now, may_wait: true, ahead: &[], deadlines: &[], waits_at: None, rehearses: false }
    }

    #[inline]
    pub fn ahead(&self, key: usize) -> Option<Millis> {
        self.ahead.get(key).copied().flatten()
    }

    /// Decides whether a call that the `obstacles` hold up waits, and at which of them.
    pub fn wait_or_refuse(&self, obstacles: &[Obstacle], takes: KeyMask) -> Outcome {
        let now = self.now.ms;
        let time_left = |obstacle: &Obstacle| {
            self.deadlines.get(obstacle.key).map_or(obstacle.wait, |end| now.until(*end))
        };
        let length = |obstacle: &Obstacle| match obstacle.room {
            Retry::After(wait) => wait.max(self.ahead(obstacle.key).unwrap_or_default()),
            Retry::Never => time_left(obstacle),
        };
        let is_worth_waiting_for = |obstacle: &Obstacle| {
            let time_left = time_left(obstacle);
            time_left > Millis::ZERO && (obstacle.may_end_early || obstacle.room <= Retry::After(time_left))
        };
        let chosen = match obstacles.iter().find(|obstacle| Some(obstacle.key) == self.waits_at) {
            Some(present) => Some(present).filter(|present| time_left(present) > Millis::ZERO),
            None if obstacles.iter().all(is_worth_waiting_for) => {
                obstacles.iter().rev().max_by_key(|obstacle| length(obstacle))
            }
            None => None,
        };
        chosen.filter(|_| self.may_wait).map_or(Outcome::Refused, |obstacle| {
            let (key, may_end_early) = (obstacle.key, obstacle.may_end_early);
            Outcome::Waits(Delay { key, ends_at: now.plus(length(obstacle)), may_end_early, takes })
        })
    }
}

/// `Mapped` passes a request's answer through `map`, so that the requests of all commands can share a queue.
pub struct Mapped<R, F> {
    pub request: R,
    pub map: F,
}

impl<A, R: Request, F: Fn(R::Answer) -> A> Request for Mapped<R, F> {
    type Answer = A;
    type Changes = Changes;

    fn decide<'v>(&self, stored: &[Option<Stored<'v>>], situation: &Situation) -> Result<Decision<'v, A>> {
        let Decision { answer, outcome, changes, attachment } = self.request.decide(stored, situation)?;
        Ok(Decision {
            answer: (self.map)(answer),
            outcome,
            changes: changes.into_iter().collect(),
            attachment,
        })
    }

    fn wait(&self, key: usize) -> Millis {
        self.request.wait(key)
    }

    fn caller(&self) -> Option<Caller<'_>> {
        self.request.caller()
    }

    fn would_fit(&self, key: usize, stored: Option<Stored>, delay: Delay, now: Now) -> bool {
        self.request.would_fit(key, stored, delay, now)
    }

    fn longest_set_aside(&self) -> Option<Millis> {
        self.request.longest_set_aside()
    }
}
