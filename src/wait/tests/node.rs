//! One key with its queue, driven as `wait` drives it, without a server.

use super::super::lines::{Address, Alarm, Lines};
use super::super::queue::{Identity, Place, Terms, Waiter};
use super::super::turn::{Answer, Turn};
use crate::rule::idem::Idem;
use crate::rule::lock::{LastFence, Lock};
use crate::rule::tests::FakeKey;
use crate::rule::time::{Millis, Now, UnixMs};

#[derive(Default)]
pub struct Node {
    pub key: FakeKey,
    pub lines: Lines,
    pub timer: Option<UnixMs>,
    pub last_fence: LastFence,
    /// Answers to waiters, oldest first.
    pub outbox: Vec<(Place, Answer)>,
}

pub enum Reply {
    Now(Answer),
    Parked(Place),
}

pub fn address() -> Address {
    Address { db: 0, key: b"key"[..].into() }
}

impl Node {
    pub fn serve(&mut self, now: Now) {
        let Some(token) = self.lines.find(&address()) else { return };
        let queue = &mut self.lines.get(token).unwrap().queue;
        let turn = Turn::plan(queue, Ok(self.key.get(now)), now, &mut self.last_fence);
        self.key.apply(turn.change.clone());
        self.outbox.extend(turn.conclude(queue, now.ms));
        self.schedule(token, now, None);
    }

    fn schedule(&mut self, token: usize, now: Now, offer_after: Option<Millis>) {
        match self.lines.schedule(token, now.ms, offer_after) {
            Alarm::Keep => assert!(self.timer.is_some()),
            Alarm::SetAfter(after) => self.timer = Some(now.ms.plus(after)),
            Alarm::Stop => self.timer = None,
        }
    }

    pub fn fire_due_timer(&mut self, now: Now) {
        if self.timer.take_if(|due| *due <= now.ms).is_some() {
            self.lines.find_or_open(address()).1.wakes_at = None;
            self.serve(now);
        }
    }

    pub fn ask(&mut self, owner: &[u8], tag: &[u8], terms: Terms, wait: Millis, now: Now) -> Reply {
        let identity = Identity { owner: owner.into(), tag: tag.into() };
        let seniority = self.lines.find_or_open(address()).1.queue.reclaim(&identity, now.ms);
        self.serve(now);
        let line = self.lines.find(&address()).and_then(|token| self.lines.get(token));
        let queued_for = line.and_then(|line| line.queue.held_up_for(now.ms));
        let (answer, change) = match terms {
            Terms::Lock(terms) => {
                let mut lock = Lock::read(self.key.get(now), now).unwrap();
                let outcome = lock.acquire_behind(queued_for, owner, tag, terms, &mut self.last_fence);
                (outcome.map_or_else(Answer::Failed, Answer::Lock), lock.change())
            }
            Terms::Idem(terms) => {
                let mut idem = Idem::read(self.key.get(now), now.ms).unwrap();
                (Answer::Idem(idem.claim(owner, tag, terms), idem.result.map(Into::into)), idem.change())
            }
        };
        self.key.apply(change);
        let deadline = seniority.map_or(now.ms.plus(wait), |old| old.deadline);
        let Some(obstacle) = answer.obstacle(now.ms).filter(|_| wait > Millis::ZERO && deadline > now.ms)
        else {
            return Reply::Now(answer);
        };
        let waiter_token = self.lines.new_token();
        let (token, line) = self.lines.find_or_open(address());
        let place = line.queue.join(
            waiter_token,
            Waiter { identity, terms, deadline: now.ms.plus(wait) },
            seniority,
            obstacle,
        );
        self.schedule(token, now, seniority.map(|_| Millis::ZERO));
        Reply::Parked(place)
    }

    pub fn disconnect(&mut self, place: Place, now: Now) {
        let (token, line) = self.lines.find_or_open(address());
        line.queue.disconnect(place, now.ms);
        self.schedule(token, now, Some(Millis::ZERO));
    }
}
