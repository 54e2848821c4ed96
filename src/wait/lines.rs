//! Every key's queue, and when each is next looked at. Pure.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::queue::Queue;
use crate::rule::time::{Millis, UnixMs};

/// `DEL`, `FLUSHALL`, eviction and the like tell nobody, so a waiting queue looks at its key this
/// often. Subscribing to key events instead would slow every write on the server.
const LOOK_EVERY: Millis = Millis(20);
/// With more queues than that allows for, each is looked at less often.
const MOST_LOOKS_PER_MS: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub db: i32,
    pub key: Arc<[u8]>,
}

pub struct Line {
    pub address: Address,
    pub queue: Queue,
    /// When its timer fires.
    pub wakes_at: Option<UnixMs>,
}

pub enum Alarm {
    Keep,
    SetAfter(Millis),
    Stop,
}

/// A line and a waiter each have a token, which is never used again.
#[derive(Default)]
pub struct Lines {
    tokens: BTreeMap<Address, usize>,
    lines: BTreeMap<usize, Line>,
    last_token: usize,
}

impl Lines {
    pub fn len(&self) -> usize {
        self.lines.len()
    }

    pub fn new_token(&mut self) -> usize {
        self.last_token = self.last_token.wrapping_add(1);
        self.last_token
    }

    pub fn find(&self, address: &Address) -> Option<usize> {
        self.tokens.get(address).copied()
    }

    pub fn get(&mut self, token: usize) -> Option<&mut Line> {
        self.lines.get_mut(&token)
    }

    pub fn find_or_open(&mut self, address: Address) -> (usize, &mut Line) {
        let unused = self.new_token();
        let token = *self.tokens.entry(address.clone()).or_insert(unused);
        (token, self.lines.entry(token).or_insert(Line { address, queue: Queue::default(), wakes_at: None }))
    }

    /// Closes a line that has nothing left, and says what to do with its timer.
    ///
    /// The key is next offered when the obstacle ends, or after `offer_after` if that is given.
    pub fn schedule(&mut self, token: usize, now: UnixMs, offer_after: Option<Millis>) -> Alarm {
        let look_every = LOOK_EVERY.max(Millis((self.len() / MOST_LOOKS_PER_MS) as u64));
        let Some(line) = self.lines.get_mut(&token) else { return Alarm::Stop };
        let Some(mut due) = line.queue.next_due() else {
            self.tokens.remove(&line.address);
            self.lines.remove(&token);
            return Alarm::Stop;
        };
        if line.queue.has_waiters() {
            let offer_at = offer_after.map_or(line.queue.obstacle.ends_at, |after| now.plus(after));
            due = due.min(offer_at).min(now.plus(look_every));
        }
        if line.wakes_at.is_some_and(|wakes_at| wakes_at <= due) {
            return Alarm::Keep;
        }
        line.wakes_at = Some(due);
        Alarm::SetAfter(now.until(due))
    }
}
