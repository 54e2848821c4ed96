//! Every key that somebody waits for has a queue, which knows when it is next due to be served.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::place::Place;
use crate::core::change::Stored;
use crate::core::error::{Error, Result};
use crate::core::time::{Millis, Now};
use crate::wait::call::{CallId, KeyName};
use crate::wait::clock::SteadyMs;

/// Ids are never used again.
pub type QueueId = u64;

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
    /// Those who arrived after this call have not seen the result.
    pub last_call: CallId,
}

/// Others can only read a queue. It changes through `Queues`, which keeps its due time right.
#[derive(Default)]
pub struct Queue {
    pub db: i32,
    pub key: KeyName,
    /// These are the fronts of the lines that stand here.
    pub(super) fronts: BTreeSet<Place>,
    /// This counts all members of those lines.
    pub(super) waiter_count: usize,
    /// These waiters, wherever they stand, have room set aside on this key.
    pub(super) set_asides: BTreeSet<Place>,
    pub(super) kept_tickets: usize,
    /// The first waiter was held up until this moment, when it was last decided.
    pub(super) blocked_until: SteadyMs,
    /// The digest shows what the key held at that time.
    pub digest: Digest,
    pub final_value: Option<FinalValue>,
    /// The first waiter is to be decided at this moment.
    due_at: Option<SteadyMs>,
}

impl Queue {
    pub(super) fn first(&self) -> Option<Place> {
        self.fronts.first().copied()
    }

    /// Says how long earlier callers hold the key up for the call at `place`. It is never 0.
    pub(super) fn ahead_of(&self, place: Place, now: SteadyMs) -> Option<Millis> {
        self.first()?.is_before(place).then(|| now.until(self.blocked_until).max(Millis(1)))
    }

    /// Says whether it has waiters, and lets them rest for now.
    pub fn is_resting(&self, now: SteadyMs) -> bool {
        self.due_at > Some(now)
    }

    fn is_unused(&self) -> bool {
        self.fronts.is_empty() && self.set_asides.is_empty() && self.kept_tickets == 0
    }
}

#[derive(Default)]
pub struct Queues {
    by_id: BTreeMap<QueueId, Queue>,
    /// This is no hash map, because that would stall the server each time that it grows.
    by_hash: BTreeSet<(u64, QueueId)>,
    by_due_time: BTreeSet<(SteadyMs, QueueId)>,
    /// These have been made due since the service last asked.
    made_due: Vec<QueueId>,
    last_id: QueueId,
    now: SteadyMs,
}

fn hash_of(db: i32, key: &[u8]) -> u64 {
    xxh3_64_with_seed(key, db.unsigned_abs().into())
}

impl Queues {
    pub(super) fn set_time(&mut self, now: SteadyMs) {
        self.now = now;
    }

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

    pub fn get(&self, id: QueueId) -> Result<&Queue> {
        self.by_id.get(&id).ok_or_else(|| Error::bug("a queue that is in use has closed"))
    }

    /// Gives the queues that were opened after `id`, oldest first.
    pub fn after(&self, id: QueueId) -> impl Iterator<Item = (QueueId, &Queue)> {
        self.by_id.range(id.saturating_add(1)..).map(|(id, queue)| (*id, queue))
    }

    /// The queue must be edited next, which gives it a use.
    pub(super) fn find_or_open(&mut self, db: i32, key: &KeyName) -> QueueId {
        if let Some((id, _)) = self.find(db, key) {
            return id;
        }
        self.last_id = self.last_id.wrapping_add(1);
        self.by_hash.insert((hash_of(db, key), self.last_id));
        self.by_id.insert(self.last_id, Queue { db, key: Arc::clone(key), ..Queue::default() });
        self.last_id
    }

    /// Every change to a queue goes through here. A new first waiter is due at once, and an unused queue closes.
    pub(super) fn edit(&mut self, id: QueueId, edit: impl FnOnce(&mut Queue)) -> Result<()> {
        let queue = self.by_id.get_mut(&id).ok_or_else(|| Error::bug("a closed queue is edited"))?;
        let old_first = queue.first();
        edit(queue);
        let (first, is_unused) = (queue.first(), queue.is_unused());
        if first.is_none() {
            queue.final_value = None;
            self.set_due_time(id, None);
        } else if first != old_first {
            self.make_due(id);
        }
        if is_unused && let Some(queue) = self.by_id.remove(&id) {
            self.by_hash.remove(&(hash_of(queue.db, &queue.key), id));
        }
        Ok(())
    }

    /// Nobody in the queue need be decided before its first waiter's delay ends.
    pub(super) fn rest_until(&mut self, id: QueueId, moment: SteadyMs, digest: Digest) {
        if let Some(queue) = self.by_id.get_mut(&id) {
            queue.blocked_until = moment;
            queue.digest = digest;
            queue.final_value = None;
        }
        self.set_due_time(id, Some(moment));
    }

    pub fn keep_final_value(&mut self, id: QueueId, value: FinalValue) -> Result<()> {
        self.edit(id, |queue| queue.final_value = Some(value))
    }

    /// A queue that is overdue keeps its time, so that the longest overdue is served first.
    pub fn make_due(&mut self, id: QueueId) {
        if let Some(queue) = self.by_id.get(&id)
            && queue.first().is_some()
        {
            self.set_due_time(id, Some(queue.due_at.unwrap_or(self.now).min(self.now)));
            self.made_due.push(id);
        }
    }

    /// Puts an overdue queue behind the others that are due.
    pub fn let_others_go_first(&mut self, id: QueueId) {
        if self.first_if_due(id).is_some() {
            self.set_due_time(id, Some(self.now));
        }
    }

    /// Gives `None` also if the queue has closed.
    pub fn first_if_due(&self, id: QueueId) -> Option<CallId> {
        let queue = self.by_id.get(&id).filter(|queue| !queue.is_resting(self.now))?;
        Some(queue.first()?.call)
    }

    fn set_due_time(&mut self, id: QueueId, due_at: Option<SteadyMs>) {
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

    pub fn take_made_due(&mut self) -> impl Iterator<Item = QueueId> {
        self.made_due.drain(..)
    }

    pub fn by_due_time(&self) -> &BTreeSet<(SteadyMs, QueueId)> {
        &self.by_due_time
    }

    #[cfg(test)]
    pub(super) fn check(&self) {
        let due_times = self.by_id.iter().filter_map(|(id, queue)| Some((queue.due_at?, *id)));
        assert_eq!(self.by_due_time, due_times.collect());
        let hashes = self.by_id.iter().map(|(id, queue)| (hash_of(queue.db, &queue.key), *id));
        assert_eq!(self.by_hash, hashes.collect());
        for queue in self.by_id.values() {
            assert!(!queue.is_unused(), "an unused queue is closed");
            assert_eq!(queue.due_at.is_some(), queue.first().is_some(), "waiters have a time to be served");
        }
    }
}
