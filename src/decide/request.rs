//! A request is a call that may have to wait. The wait queues know a request only through the types in this
//! file.

use std::hash::Hasher;

use smallvec::SmallVec;

use crate::core::USUAL_KEYS;
use crate::core::change::{Change, Stored};
use crate::core::error::Result;
use crate::core::time::{Millis, Now, Retry};

/// A waiter that a pause keeps from its grant is told to ask again after this time.
pub const RETRY_WHILE_PAUSED: Millis = Millis(5);

/// A request holds the parsed arguments of one call. Its keys are numbered from 0, in the call's order.
pub trait Request: Waitable {
    type Answer;
    /// A request with one key has an array of one change, which costs less than a list.
    type Changes: AsRef<[Change]> + IntoIterator<Item = Change>;

    /// Decides the call from the values of its keys. An arriving call and a waiter both run this.
    fn decide<'v>(
        &self,
        stored: &[Option<Stored<'v>>],
        situation: &Situation,
    ) -> Result<Decision<'v, Self::Answer, Self::Changes>>;
}

/// The scheduler needs to know this much about a request.
pub trait Waitable {
    /// Says how long after its arrival the caller will still wait for `key`.
    fn wait(&self, key: usize) -> Millis;

    /// Gives the `COST` of the rule on `key`. Only a rule with `TENANT` is asked.
    fn cost(&self, _key: usize) -> u64 {
        1
    }

    /// A call without `CHOICE` has one choice, which holds all its rules.
    fn choice_count(&self) -> usize {
        1
    }

    /// Gives the bytes that the request has allocated.
    fn heap_bytes(&self) -> usize {
        0
    }

    /// Names the caller, if a resend of the call can be recognised.
    fn caller(&self) -> Option<Caller<'_>> {
        None
    }

    /// Hashes all that a resend must repeat beside its keys and its caller. That leaves out each `WAIT`.
    fn hash_terms(&self, hasher: &mut dyn Hasher);

    /// Says whether `key`, holding `stored`, would have room for the call when `delay` ends.
    ///
    /// Room is set aside only for a call with several keys, so no other call is asked this.
    fn would_fit(&self, _key: usize, _stored: Option<Stored>, _delay: Delay, _now: Now) -> bool {
        true
    }

    /// Gives the shortest lease of a call that has several keys, and locks among them.
    fn shortest_lease(&self) -> Option<Millis> {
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
    /// This end of the first key's value goes out with the answer. A decision that has them changes nothing.
    pub attachment: Option<&'v [u8]>,
    /// The next decision's `last_fence` must be at least this.
    pub fence: Option<u64>,
}

/// A request with one key gives this form of decision.
pub type OneKeyDecision<'v, A> = Decision<'v, A, [Change; 1]>;

impl<A> OneKeyDecision<'_, A> {
    #[inline]
    pub fn of_one_key(answer: A, outcome: Outcome, change: Change) -> Self {
        Self { answer, outcome, changes: [change], attachment: None, fence: None }
    }
}

impl<A> Decision<'_, A> {
    pub fn writes(&self) -> bool {
        self.changes.iter().any(|change| *change != Change::Keep)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Granted,
    /// Something holds the call up, and it waits no longer.
    Refused,
    /// There is nothing to wait for, as when a duplicate has another fingerprint.
    Informed,
    /// The call's one key holds a final result, which answers everybody who waits there.
    Done,
    /// The answer is not sent. The call is decided again later. Each choice that remains has a delay.
    Waits(Box<[Delay]>),
}

/// A station is the key at which one choice of a call waits. Both are numbered from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Station {
    pub choice: usize,
    pub key: usize,
}

/// A delay says where one choice of a call waits, and for how long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delay {
    pub station: Station,
    pub length: Millis,
    /// The wait can end early at a lock or a claim, whose holder can leave at any moment.
    pub may_end_early: bool,
    /// With this choice, the call would take from all of these keys.
    pub takes: Mask,
}

/// A mask is a set of the numbers of a call's keys, or of its rules.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mask(u128);

impl Mask {
    pub const ALL: Self = Self(u128::MAX);

    pub fn of(number: usize) -> Self {
        Self::default().with(number)
    }

    pub fn with(self, number: usize) -> Self {
        Self(self.0 | 1u128.unbounded_shl(number as u32))
    }

    pub fn has(self, number: usize) -> bool {
        self.with(number) == self
    }
}

/// An obstacle is one key that holds a call up, because it has no room or because others wait there.
#[derive(Clone, Copy, Debug)]
pub struct Obstacle {
    pub key: usize,
    /// The key itself has room after this time, leaving out those who wait.
    pub room: Retry,
    /// Whatever its holders do, the key has no room before this time.
    pub soonest: Retry,
    /// The call's `WAIT` for the key is this long.
    pub wait: Millis,
    pub may_end_early: bool,
}

/// The situation is what a request must know beside its keys: the time, and where it stands in the queues.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub now: Now,
    /// This node has granted no higher fence, on any key.
    pub last_fence: u64,
    pub may_wait: bool,
    /// Nothing may be written, so the key at which the call waits holds it up even if it has room.
    pub is_paused: bool,
    /// For each key, earlier callers hold it up for at least this long.
    pub ahead: &'a [Option<Millis>],
    /// For each key, this much is left of the caller's `WAIT`. It is empty if all is left.
    pub waits_left: &'a [Millis],
    /// A call that waits has one for each choice that remains. While its key holds a choice up, the other
    /// keys cannot refuse that choice.
    pub stations: &'a [Station],
    /// The scheduler only asks what the call would write, so `PEEK` is to decide as a charge does.
    pub rehearses: bool,
}

impl Situation<'_> {
    /// Gives the situation of a call that arrives at keys where nobody waits.
    #[inline]
    pub fn alone(now: Now, last_fence: u64) -> Self {
        Self {
            now,
            last_fence,
            may_wait: true,
            is_paused: false,
            ahead: &[],
            waits_left: &[],
            stations: &[],
            rehearses: false,
        }
    }

    /// Says for how long the call must leave `key` alone, whatever room the key has.
    #[inline]
    pub fn held_for(&self, key: usize) -> Option<Millis> {
        match self.ahead.get(key) {
            Some(Some(ahead)) => Some(*ahead),
            _ if self.is_paused && self.stations.iter().any(|station| station.key == key) => {
                Some(RETRY_WHILE_PAUSED)
            }
            _ => None,
        }
    }

    /// A choice that would have been refused stays out for as long as the call waits.
    pub fn remains(&self, choice: usize) -> bool {
        self.stations.is_empty() || self.stations.iter().any(|station| station.choice == choice)
    }

    /// Decides a call with one key, which holds it up.
    pub fn wait_or_refuse(&self, obstacle: Obstacle) -> Outcome {
        match self.delay_of(0, &[obstacle], Mask::of(0)) {
            Some(delay) => Outcome::Waits([delay].into()),
            None => Outcome::Refused,
        }
    }

    /// Says at which of its `obstacles` a choice waits. Gives `None` if it does not wait.
    pub fn delay_of(&self, choice: usize, obstacles: &[Obstacle], takes: Mask) -> Option<Delay> {
        if !self.may_wait || obstacles.iter().any(|obstacle| obstacle.room == Retry::Never) {
            return None;
        }
        let present =
            obstacles.iter().find(|obstacle| self.stations.contains(&Station { choice, key: obstacle.key }));
        // While its own key holds a waiter up, the other keys have time to change.
        let judged = present.map_or(obstacles, std::slice::from_ref);
        if !judged.iter().all(|obstacle| self.is_worth_waiting_for(obstacle)) {
            return None;
        }
        // Of equal waits, `max_by_key` takes the last, so this takes the first.
        let longest = judged.iter().rev().max_by_key(|obstacle| self.length_of(obstacle))?;
        Some(Delay {
            station: Station { choice, key: longest.key },
            length: self.length_of(longest),
            may_end_early: longest.may_end_early,
            takes,
        })
    }

    fn is_worth_waiting_for(&self, obstacle: &Obstacle) -> bool {
        let time_left = self.waits_left.get(obstacle.key).copied().unwrap_or(obstacle.wait);
        time_left > Millis::ZERO && obstacle.soonest <= Retry::After(time_left)
    }

    fn length_of(&self, obstacle: &Obstacle) -> Millis {
        match obstacle.room {
            Retry::After(room) => room.max(self.held_for(obstacle.key).unwrap_or_default()),
            Retry::Never => Millis::MAX,
        }
    }
}
