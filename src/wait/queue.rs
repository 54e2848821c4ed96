//! Every key that somebody waits for has a queue, which knows when it is next due to be served.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::waiter::{KeyName, Place, QueueId};
use crate::core::change::Stored;
use crate::core::time::{Millis, UnixMs};

/// A digest changes when a key is deleted or replaced, and costs the same whatever the key holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digest(Option<(usize, u64)>);

impl Digest {
    /// These bytes hold a counter, or the checksum of any other state.
    const READ_BYTES: usize = 64;

    pub fn of(stored: Option<Stored>) -> Self {
        Self(stored.map(|Stored { value, expires_at }| {
            let start = value.get(..Self::READ_BYTES).unwrap_or(value);
            (value.len(), xxh3_64_with_seed(start, expires_at.unwrap_or_default().0))
        }))
    }
}

/// A queue holds the leaders that wait at one key.
#[derive(Default)]
pub struct Queue {
    pub db: i32,
    pub key: KeyName,
    pub leaders: BTreeSet<Place>,
    pub deadlines: BTreeSet<(UnixMs, Place)>,
    /// These leaders, wherever they stand, have room set aside on this key.
    pub set_asides: BTreeSet<Place>,
    pub kept_tickets: usize,
    /// The first leader was held up until this moment, when it was last decided.
    pub blocked_until: UnixMs,
    /// The digest shows what the key held at that time.
    pub digest: Digest,
    /// Something has changed, so the first leader is to be decided again.
    pub is_due: bool,
    /// A ban or an override has changed, so the first leader may have nothing left to wait for.
    pub has_new_terms: bool,
    timer_at: Option<UnixMs>,
}

impl Queue {
    /// Says how long earlier callers hold the key up for the call at `place`. It is never 0.
    pub fn ahead_of(&self, place: Place, now: UnixMs) -> Option<Millis> {
        self.leaders
            .first()
            .filter(|first| **first < place)
            .map(|_| now.until(self.blocked_until).max(Millis(1)))
    }

    pub fn first_overdue(&self, now: UnixMs) -> Option<Place> {
        self.deadlines.first().filter(|(deadline, _)| *deadline <= now).map(|(_, place)| *place)
    }

    /// Marks the queue as due because its timer has fired.
    pub fn mark_timer_fired(&mut self) {
        (self.timer_at, self.is_due) = (None, true);
    }

    fn due_at(&self, now: UnixMs) -> Option<UnixMs> {
        let (deadline, _) = self.deadlines.first()?;
        Some(if self.is_due { now } else { self.blocked_until.min(*deadline) })
    }
}

/// An alarm says what to do with a timer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alarm {
    Keep,
    SetAfter(Millis),
    Stop,
}

/// `Queues` holds all the queues of a server.
#[derive(Default)]
pub struct Queues {
    ids: BTreeMap<i32, HashMap<KeyName, QueueId>>,
    by_id: BTreeMap<QueueId, Queue>,
    last_id: QueueId,
    last_watched: QueueId,
    /// These were edited, so they may be due and their timers may be out of date.
    edited: Vec<QueueId>,
}

impl Queues {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    #[inline]
    pub fn find(&self, db: i32, key: &[u8]) -> Option<QueueId> {
        self.ids.get(&db)?.get(key).copied()
    }

    pub fn get(&self, id: QueueId) -> Option<&Queue> {
        self.by_id.get(&id)
    }

    pub fn at(&self, db: i32, key: &[u8]) -> Option<&Queue> {
        self.get(self.find(db, key)?)
    }

    pub fn edit(&mut self, id: QueueId, edit: impl FnOnce(&mut Queue)) {
        if let Some(queue) = self.by_id.get_mut(&id) {
            edit(queue);
            self.edited.push(id);
        }
    }

    pub fn take_edited(&mut self) -> Vec<QueueId> {
        mem::take(&mut self.edited)
    }

    pub fn find_or_open(&mut self, db: i32, key: &KeyName) -> QueueId {
        *self.ids.entry(db).or_default().entry(Arc::clone(key)).or_insert_with(|| {
            self.last_id = self.last_id.wrapping_add(1);
            self.by_id.insert(self.last_id, Queue { db, key: Arc::clone(key), ..Queue::default() });
            self.last_id
        })
    }

    /// Says what to do with a queue's timer, and closes the queue if it has nothing left.
    pub fn reschedule(&mut self, id: QueueId, now: UnixMs) -> Alarm {
        let Some(queue) = self.by_id.get_mut(&id) else { return Alarm::Keep };
        let Some(due_at) = queue.due_at(now) else {
            let had_timer = queue.timer_at.take().is_some();
            if queue.set_asides.is_empty() && queue.kept_tickets == 0 {
                self.close(id);
            }
            return if had_timer { Alarm::Stop } else { Alarm::Keep };
        };
        if queue.timer_at.is_some_and(|timer_at| timer_at <= due_at) {
            return Alarm::Keep;
        }
        queue.timer_at = Some(due_at);
        Alarm::SetAfter(now.until(due_at))
    }

    fn close(&mut self, id: QueueId) {
        let Some(Queue { db, key, .. }) = self.by_id.remove(&id) else { return };
        let ids = self.ids.entry(db).or_default();
        ids.remove(&key);
        // A hash map keeps its largest size until it is dropped.
        if ids.is_empty() {
            self.ids.remove(&db);
        }
    }

    /// Gives up to `most` queues, going round all of them from one call to the next.
    pub fn next_to_watch(&mut self, most: usize) -> impl Iterator<Item = (QueueId, &Queue)> {
        let start = self.last_watched.wrapping_add(1);
        let round = self.by_id.range(start..).chain(self.by_id.range(..start)).take(most);
        round.map(|(id, queue)| (*id, queue)).inspect(|(id, _)| self.last_watched = *id)
    }
}
