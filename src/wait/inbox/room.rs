//! The room bounds what a node keeps for queued calls, so that no one backlog can fill it.
//!
//! A backlog may grow only while it is smaller than the room that is still free. So it gets at most half of
//! what the others have left.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use crate::core::error::{Error, Result};
use crate::wait::call::Call;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    pub calls: usize,
    pub bytes: usize,
}

impl Size {
    pub fn of_one(bytes: usize) -> Self {
        Self { calls: 1, bytes }
    }

    pub fn plus(self, other: Self) -> Self {
        Self { calls: self.calls.saturating_add(other.calls), bytes: self.bytes.saturating_add(other.bytes) }
    }

    pub fn minus(self, other: Self) -> Self {
        Self { calls: self.calls.saturating_sub(other.calls), bytes: self.bytes.saturating_sub(other.bytes) }
    }

    pub fn fits_into(self, other: Self) -> bool {
        self.calls <= other.calls && self.bytes <= other.bytes
    }
}

/// A backlog is the calls that were first held up at one key, with one priority and one tenant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct BacklogId(u64);

#[derive(Default)]
pub struct Room {
    used: Size,
    backlogs: BTreeMap<BacklogId, Size>,
    /// The duplicates of a request share one copy of its result. This counts them, by the copy's address.
    results: BTreeMap<(BacklogId, usize), usize>,
    hasher: RandomState,
}

impl Room {
    pub fn used(&self) -> Size {
        self.used
    }

    pub fn backlog_of(&self, call: &Call, key: usize, priority: i8) -> BacklogId {
        let tenant = call.share.as_ref().map(|share| &share.tenant);
        BacklogId(self.hasher.hash_one((call.db, call.keys.get(key), priority, tenant)))
    }

    /// Fails with `WAITFULL` unless the backlog may grow by a call of `bytes`.
    pub fn check(&self, backlog: BacklogId, bytes: usize, whole: Size) -> Result<()> {
        let (free, own) = (whole.minus(self.used), self.backlogs.get(&backlog).copied().unwrap_or_default());
        let of_calls = || format!("{} queued calls (rl.max-waiters)", whole.calls);
        let of_bytes = || format!("{} bytes for queued calls (a quarter of maxmemory, or 1 GB)", whole.bytes);
        let share = "this backlog has its share of the node's room of";
        let cause = if free.calls == 0 {
            format!("this node is full; it has room for {}", of_calls())
        } else if bytes > free.bytes {
            format!("this node is full; it has {}", of_bytes())
        } else if own.calls >= free.calls {
            format!("{share} {}", of_calls())
        } else if own.bytes >= free.bytes {
            format!("{share} {}", of_bytes())
        } else {
            return Ok(());
        };
        Err(Error::Unavailable(format!("WAITFULL {cause}").into()))
    }

    /// A result can be far larger than the call that waited for it, so it gets room by the same rule.
    pub fn may_hold(&self, backlog: BacklogId, result: &Arc<[u8]>, whole: Size) -> bool {
        let free_bytes = whole.minus(self.used).bytes;
        let own_bytes = self.backlogs.get(&backlog).map_or(0, |own| own.bytes);
        self.results.contains_key(&(backlog, result.as_ptr().addr()))
            || own_bytes.max(result.len()) < free_bytes
    }

    pub fn occupy(&mut self, backlog: BacklogId, mut size: Size, result: Option<&Arc<[u8]>>) {
        if let Some(result) = result {
            let holders = self.results.entry((backlog, result.as_ptr().addr())).or_default();
            if *holders == 0 {
                size.bytes = size.bytes.saturating_add(result.len());
            }
            *holders = holders.saturating_add(1);
        }
        self.used = self.used.plus(size);
        let own = self.backlogs.entry(backlog).or_default();
        *own = own.plus(size);
    }

    /// Undoes `occupy`.
    pub fn vacate(&mut self, backlog: BacklogId, mut size: Size, result: Option<&Arc<[u8]>>) {
        if let Some(result) = result {
            let key = (backlog, result.as_ptr().addr());
            match self.results.get_mut(&key) {
                Some(holders @ 2..) => *holders = holders.saturating_sub(1),
                _ => {
                    self.results.remove(&key);
                    size.bytes = size.bytes.saturating_add(result.len());
                }
            }
        }
        self.used = self.used.minus(size);
        match self.backlogs.get_mut(&backlog) {
            Some(own) if own.calls > size.calls => *own = own.minus(size),
            _ => _ = self.backlogs.remove(&backlog),
        }
    }

    #[cfg(test)]
    pub fn check_equals(&self, other: &Self) {
        assert_eq!((self.used, &self.backlogs, &self.results), (other.used, &other.backlogs, &other.results));
    }
}
