//! Offering a key to its waiters, from the front of the queue. Pure.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::queue::{Identity, Obstacle, Place, Queue, Terms, Waiter};
use crate::rule::change::{Change, Stored};
use crate::rule::error::{Error, Result};
use crate::rule::idem::{self, Idem, Status};
use crate::rule::lock::{self, LastFence, Lock};
use crate::rule::time::{Now, UnixMs};

/// Each grant looks at every holder. After this many looks, the rest wait for the next turn.
const MAX_HOLDER_VISITS: usize = 1 << 15;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Lock(lock::Outcome),
    /// With the result, shared between all who get it.
    Idem(idem::Outcome, Option<Arc<[u8]>>),
    Failed(Error),
}

impl Answer {
    pub fn grants(&self) -> bool {
        match self {
            Self::Lock(outcome) => matches!(outcome, lock::Outcome::Granted { .. }),
            Self::Idem(outcome, _) => outcome.status.proceeds(),
            Self::Failed(_) => false,
        }
    }

    /// What this answer says is in the way, if waiting can help.
    pub fn obstacle(&self, now: UnixMs) -> Option<Obstacle> {
        match *self {
            Self::Lock(lock::Outcome::Refused { retry_after }) => {
                Some(Obstacle { ends_at: now.plus(retry_after), attempt: 0 })
            }
            Self::Idem(idem::Outcome { status: Status::Busy { lease_left }, attempt }, _) => {
                Some(Obstacle { ends_at: now.plus(lease_left), attempt })
            }
            _ => None,
        }
    }

    /// For a caller that waits no longer.
    pub fn refusal(terms: Terms, obstacle: Obstacle, now: UnixMs) -> Self {
        let wait = obstacle.wait(now);
        match terms {
            Terms::Lock(_) => Self::Lock(lock::Outcome::Refused { retry_after: wait }),
            Terms::Idem(_) => Self::Idem(
                idem::Outcome { status: Status::Busy { lease_left: wait }, attempt: obstacle.attempt },
                None,
            ),
        }
    }
}

/// The key as the waiters served so far have left it. The first to read it decides what it is.
enum Contested<'a> {
    Unread(Result<Option<Stored<'a>>>),
    Lock(Lock<'a>),
    Idem(Idem<'a>, Option<Arc<[u8]>>),
}

impl<'a> Contested<'a> {
    fn offer(&mut self, waiter: &'a Waiter, now: Now, last_fence: &mut LastFence) -> Result<Answer> {
        if let Self::Unread(stored) = self {
            *self = match waiter.terms {
                Terms::Lock(_) => Self::Lock(Lock::read(stored.clone()?, now)?),
                Terms::Idem(_) => {
                    let idem = Idem::read(stored.clone()?, now.ms)?;
                    let result = idem.result.map(Arc::from);
                    Self::Idem(idem, result)
                }
            };
        }
        let Identity { owner, tag } = &waiter.identity;
        match (self, waiter.terms) {
            (Self::Lock(lock), Terms::Lock(terms)) => {
                lock.acquire(owner, tag, terms, last_fence).map(Answer::Lock)
            }
            (Self::Idem(idem, result), Terms::Idem(terms)) => {
                Ok(Answer::Idem(idem.claim(owner, tag, terms), result.clone()))
            }
            _ => Err(Error::Foreign),
        }
    }

    fn holders(&self) -> usize {
        if let Self::Lock(lock) = self { lock.holders.len() } else { 0 }
    }
}

/// What serving a queue would do. Nothing has happened until the change is applied.
#[derive(Debug)]
pub struct Turn {
    pub change: Change,
    pub took_over: bool,
    answers: BTreeMap<Place, Answer>,
    obstacle: Option<Obstacle>,
}

impl Turn {
    /// `stored` is an error if the key cannot be used here, which every waiter is then told.
    pub fn plan<'a>(
        queue: &'a Queue,
        stored: Result<Option<Stored<'a>>>,
        now: Now,
        last_fence: &mut LastFence,
    ) -> Self {
        let mut turn = Self::idle();
        let mut key = Contested::Unread(stored);
        let mut holder_visits = 0usize;
        for (place, waiter) in queue.in_order() {
            let overdue = waiter.deadline <= now.ms;
            if turn.answers.contains_key(&place) || (overdue && turn.obstacle.is_some()) {
                continue;
            }
            if holder_visits > MAX_HOLDER_VISITS {
                turn.obstacle = Some(Obstacle { ends_at: now.ms, attempt: 0 });
                break;
            }
            holder_visits = holder_visits.saturating_add(key.holders());
            let answer = key.offer(waiter, now, last_fence).unwrap_or_else(Answer::Failed);
            if let Some(obstacle) = answer.obstacle(now.ms) {
                turn.obstacle = Some(obstacle);
                // One whose time is up keeps nobody out.
                if overdue { continue } else { break }
            }
            let grants = answer.grants();
            turn.answers.insert(place, answer);
            // A holder's other calls are re-entries, which do not queue.
            for (place, twin) in queue.of_owner(&waiter.identity.owner).take_while(|_| grants) {
                let offer = || key.offer(twin, now, last_fence).unwrap_or_else(Answer::Failed);
                turn.answers.entry(place).or_insert_with(offer);
            }
        }
        match key {
            Contested::Unread(_) => {}
            Contested::Lock(lock) => turn.change = lock.change(),
            Contested::Idem(idem, _) => (turn.change, turn.took_over) = (idem.change(), idem.took_over),
        }
        turn
    }

    /// A turn in which the key is not offered, and only time passes.
    pub fn idle() -> Self {
        Self { change: Change::Keep, took_over: false, answers: BTreeMap::new(), obstacle: None }
    }

    /// Takes those who were served, and those whose time is up, out of the queue.
    pub fn conclude(self, queue: &mut Queue, now: UnixMs) -> Vec<(Place, Answer)> {
        let mut answers = Vec::from_iter(self.answers);
        for (place, _) in &answers {
            queue.remove(*place);
        }
        queue.obstacle = self.obstacle.unwrap_or(queue.obstacle);
        while let Some((place, waiter)) = queue.pop_overdue(now) {
            answers.push((place, Answer::refusal(waiter.terms, queue.obstacle, now)));
        }
        queue.drop_stale_places(now);
        answers
    }
}
