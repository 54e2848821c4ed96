//! Every key that somebody waits for has a queue, which knows when it is next due to be served.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::call::KeyName;
use super::waiter::{Place, QueueId};
use crate::core::change::Stored;
use crate::core::error::{Error, Result};
use crate::core::time::{Millis, Now, UnixMs};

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

/// A copy of a key that held a final result. A crowd is answered over several turns, and the key may go first.
#[derive(Clone)]
pub struct FinalValue {
    pub value: Arc<[u8]>,
    pub read_at: Now,
    /// Those who arrived after this waiter have not seen the result.
    pub last_waiter_id: usize,
}

#[derive(Default)]
pub struct Queue {
    pub db: i32,
    pub key: KeyName,
    /// These are the fronts of the lines that stand here.
    pub fronts: BTreeSet<Place>,
    /// This counts all members of those lines.
    pub waiter_count: usize,
    /// These waiters, wherever they stand, have room set aside on this key.
    pub set_asides: BTreeSet<Place>,
    pub kept_tickets: usize,
    /// The first waiter was held up until this moment, when it was last decided.
    pub blocked_until: UnixMs,
    /// The digest shows what the key held at that time.
    pub digest: Digest,
    pub final_value: Option<FinalValue>,
    /// The first waiter is to be decided at this moment.
    due_at: Option<UnixMs>,
}

impl Queue {
    pub fn first(&self) -> Option<Place> {
        self.fronts.first().copied()
    }

    /// Says how long earlier callers hold the key up for the call at `place`. It is never 0.
    pub fn ahead_of(&self, place: Place, now: UnixMs) -> Option<Millis> {
        (self.first()? < place).then(|| now.until(self.blocked_until).max(Millis(1)))
    }

    pub fn is_due(&self, now: UnixMs) -> bool {
        self.due_at.is_some_and(|due_at| due_at <= now)
    }

    pub fn is_unused(&self) -> bool {
        self.fronts.is_empty() && self.set_asides.is_empty() && self.kept_tickets == 0
    }
}

#[derive(Default)]
pub struct Queues {
    by_id: BTreeMap<QueueId, Queue>,
    /// This is no hash map, because that would stall the server each time that it grows.
    by_hash: BTreeSet<(u64, QueueId)>,
    by_due_time: BTreeSet<(UnixMs, QueueId)>,
    /// These have been made due since the service last asked.
    made_due: Vec<QueueId>,
    last_id: QueueId,
    last_watched: QueueId,
}

fn hash_of(db: i32, key: &[u8]) -> u64 {
    xxh3_64_with_seed(key, db.unsigned_abs().into())
}

impl Queues {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn find(&self, db: i32, key: &[u8]) -> Option<(QueueId, &Queue)> {
        let hash = hash_of(db, key);
        let candidates = self.by_hash.range((hash, 0)..).take_while(|(other, _)| *other == hash);
        candidates
            .filter_map(|(_, id)| Some((*id, self.by_id.get(id)?)))
            .find(|(_, queue)| queue.db == db && *queue.key == *key)
    }

    /// Gives `None` if the queue has closed.
    pub fn try_get(&self, id: QueueId) -> Option<&Queue> {
        self.by_id.get(&id)
    }

    pub fn get(&self, id: QueueId) -> Result<&Queue> {
        self.try_get(id).ok_or_else(|| Error::bug("a queue that is in use has closed"))
    }

    /// The queue must be edited next, which gives it a use.
    pub fn find_or_open(&mut self, db: i32, key: &KeyName) -> QueueId {
        if let Some((id, _)) = self.find(db, key) {
            return id;
        }
        self.last_id = self.last_id.wrapping_add(1);
        self.by_hash.insert((hash_of(db, key), self.last_id));
        self.by_id.insert(self.last_id, Queue { db, key: Arc::clone(key), ..Queue::default() });
        self.last_id
    }

    /// Every change to a queue goes through here. A new first waiter is due at once, and an unused queue closes.
    pub fn edit(&mut self, id: QueueId, now: UnixMs, edit: impl FnOnce(&mut Queue)) -> Result<()> {
        let queue = self.by_id.get_mut(&id).ok_or_else(|| Error::bug("a closed queue is edited"))?;
        let old_first = queue.first();
        edit(queue);
        let (first, is_unused) = (queue.first(), queue.is_unused());
        if first.is_none() {
            queue.final_value = None;
            self.set_due_time(id, None);
        } else if first != old_first {
            self.make_due(id, now);
        }
        if is_unused && let Some(queue) = self.by_id.remove(&id) {
            self.by_hash.remove(&(hash_of(queue.db, &queue.key), id));
        }
        Ok(())
    }

    /// A queue that is overdue keeps its time, so that the longest overdue is served first.
    pub fn make_due(&mut self, id: QueueId, now: UnixMs) {
        if let Some(queue) = self.by_id.get(&id)
            && queue.first().is_some()
        {
            self.set_due_time(id, Some(queue.due_at.unwrap_or(now).min(now)));
            self.made_due.push(id);
        }
    }

    pub fn set_due_time(&mut self, id: QueueId, due_at: Option<UnixMs>) {
        let Some(queue) = self.by_id.get_mut(&id) else { return };
        let old_due_at = mem::replace(&mut queue.due_at, due_at);
        if old_due_at == due_at {
            return;
        }
        if let Some(old_due_at) = old_due_at {
            self.by_due_time.remove(&(old_due_at, id));
        }
        if let Some(due_at) = due_at {
            self.by_due_time.insert((due_at, id));
        }
    }

    pub fn take_made_due(&mut self) -> Vec<QueueId> {
        mem::take(&mut self.made_due)
    }

    pub fn by_due_time(&self) -> &BTreeSet<(UnixMs, QueueId)> {
        &self.by_due_time
    }

    /// Gives up to `most` queues, going round all of them from one call to the next.
    pub fn next_to_watch(&mut self, most: usize) -> Vec<(QueueId, &Queue)> {
        let start = self.last_watched.wrapping_add(1);
        let round = self.by_id.range(start..).chain(self.by_id.range(..start)).take(most);
        let queues: Vec<_> = round.map(|(id, queue)| (*id, queue)).collect();
        if let Some((id, _)) = queues.last() {
            self.last_watched = *id;
        }
        queues
    }

    #[cfg(test)]
    pub fn all(&self) -> &BTreeMap<QueueId, Queue> {
        let due_times = self.by_id.iter().filter_map(|(id, queue)| Some((queue.due_at?, *id)));
        assert_eq!(self.by_due_time, due_times.collect());
        assert_eq!(
            self.by_hash,
            self.by_id.iter().map(|(id, queue)| (hash_of(queue.db, &queue.key), *id)).collect()
        );
        &self.by_id
    }
}
