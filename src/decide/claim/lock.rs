//! The lock: exclusive, a semaphore or a read lock, by how many permits its holders allow.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use smallvec::{SmallVec, smallvec};

use super::lease::lengthen;
use crate::core::MAX_COUNT;
use crate::core::change::{Change, Stored};
use crate::core::codec::{Kind, Reader, Writer, intact};
use crate::core::error::{Error, Result};
use crate::core::time::{Millis, Now, UnixMs};

/// Also the most holds in a key, and the permits of `SHARED`.
pub const MAX_PERMITS: u16 = 4_096;
pub const MAX_HOLDS_PER_OWNER: usize = 1_024;
/// With a UUID as its owner. It only sizes a buffer.
const USUAL_HOLDER_BYTES: usize = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    pub lease: Millis,
    pub permits: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Granted { fence: u64, holds: usize, lease_left: Millis },
    Refused { retry_after: Millis },
}

/// This remembers the last fence that the process granted, so that the next one is higher for any key.
#[derive(Debug, Default)]
pub struct LastFence(AtomicU64);

impl LastFence {
    pub const fn new(fence: u64) -> Self {
        Self(AtomicU64::new(fence))
    }

    /// Gives the time in microseconds, raised above `top_in_key` and every earlier fence.
    #[inline]
    fn next(&self, top_in_key: u64, now: Now) -> Result<u64> {
        let fence = now.us.max(self.0.load(Relaxed).max(top_in_key).saturating_add(1));
        if fence > MAX_COUNT {
            return Err(Error::invalid("fences have reached 2^53; check the server's clock"));
        }
        self.0.store(fence, Relaxed);
        Ok(fence)
    }
}

#[derive(Debug)]
pub struct Holder<'a> {
    pub owner: &'a [u8],
    pub fence: u64,
    pub ends_at: UnixMs,
    pub permits: u16,
    /// One for each hold, oldest first. Empty for a hold without an id.
    pub ids: SmallVec<[&'a [u8]; 1]>,
}

#[derive(Debug)]
pub struct Lock<'a> {
    /// Only those whose lease is running.
    pub holders: SmallVec<[Holder<'a>; 1]>,
    /// Of all holders in the value, lapsed ones too.
    top_fence: u64,
    value_bytes: usize,
    changed: bool,
    now: Now,
}

impl<'a> Lock<'a> {
    #[inline(always)]
    pub fn read(stored: Option<Stored<'a>>, now: Now) -> Result<Self> {
        let mut lock = Self { holders: SmallVec::new(), top_fence: 0, value_bytes: 0, changed: false, now };
        let Some(stored) = stored else { return Ok(lock) };
        let mut fields = Reader::open(Kind::Lock, stored.value)?;
        lock.value_bytes = stored.value.len();
        lock.holders.reserve((lock.value_bytes / USUAL_HOLDER_BYTES).min(MAX_PERMITS.into()));
        let mut all_holds = 0u16;
        while !fields.is_empty() {
            let (owner, fence, ends_at) = (fields.bytes()?, fields.count()?, fields.moment()?);
            let (permits, holds) = (fields.u16()?, fields.u16()?);
            all_holds = all_holds.saturating_add(holds);
            intact(permits > 0 && holds > 0 && all_holds <= MAX_PERMITS)?;
            let mut ids = SmallVec::new();
            for _ in 0..holds {
                ids.push(fields.bytes()?);
            }
            lock.top_fence = lock.top_fence.max(fence);
            if ends_at > now.ms {
                lock.holders.push(Holder { owner, fence, ends_at, permits, ids });
            }
        }
        Ok(lock)
    }

    /// What the calls so far have changed.
    #[inline(always)]
    pub fn change(&self) -> Change {
        if !self.changed {
            return Change::Keep;
        }
        let Some(expires_at) = self.ends_at() else { return Change::Delete };
        let mut fields = Writer::new(Kind::Lock, self.value_bytes.saturating_add(600));
        for holder in &self.holders {
            fields.bytes(holder.owner).u64(holder.fence).u64(holder.ends_at.0);
            fields.u16(holder.permits).length(holder.ids.len());
            for id in &holder.ids {
                fields.bytes(id);
            }
        }
        Change::Put { value: fields.seal(), expires_at }
    }

    pub fn ends_at(&self) -> Option<UnixMs> {
        self.holders.iter().map(|holder| holder.ends_at).max()
    }

    /// Gives the holder named `owner`, if its lease is running.
    pub fn holder(&self, owner: &[u8]) -> Option<&Holder<'a>> {
        self.holders.iter().find(|holder| holder.owner == owner)
    }

    /// Counts how many more callers that allow `permits` holders could get in now.
    pub fn free_permits(&self, permits: u16) -> usize {
        let fewest_permits = self.holders.iter().map(|holder| holder.permits).fold(permits, u16::min);
        usize::from(fewest_permits).saturating_sub(self.holders.len())
    }

    /// An empty `id` names no hold.
    #[inline(always)]
    pub fn acquire(
        &mut self,
        owner: &'a [u8],
        id: &'a [u8],
        terms: Terms,
        last: &LastFence,
    ) -> Result<Outcome> {
        let all_holds = self.holders.iter().map(|holder| holder.ids.len()).sum();
        let ends_at = self.now.ms.plus(terms.lease);
        if let Some(holder) = self.holders.iter_mut().find(|holder| holder.owner == owner) {
            if holder.permits != terms.permits {
                return Err(Error::invalid(
                    "the owner holds this lock with other PERMITS or SHARED; release it first",
                ));
            }
            if id.is_empty() || !holder.ids.contains(&id) {
                check_room(holder.ids.len(), all_holds)?;
                holder.ids.push(id);
            }
            holder.ends_at = holder.ends_at.max(ends_at);
            self.changed = true;
            let lease_left = self.now.ms.until(holder.ends_at);
            return Ok(Outcome::Granted { fence: holder.fence, holds: holder.ids.len(), lease_left });
        }
        if let retry_after @ Millis(1..) = self.time_to_admit(terms.permits) {
            return Ok(Outcome::Refused { retry_after });
        }
        check_room(0, all_holds)?;
        let fence = last.next(self.top_fence, self.now)?;
        self.holders.push(Holder { owner, fence, ends_at, permits: terms.permits, ids: smallvec![id] });
        self.changed = true;
        Ok(Outcome::Granted { fence, holds: 1, lease_left: terms.lease })
    }

    /// Until enough leases have ended for a newcomer that allows `permits` holders.
    #[inline]
    pub fn time_to_admit(&self, permits: u16) -> Millis {
        if self.free_permits(permits) > 0 {
            return Millis::ZERO;
        }
        let mut leases: SmallVec<[_; 4]> =
            self.holders.iter().map(|holder| (Reverse(holder.ends_at), holder.permits)).collect();
        leases.sort_unstable();
        // The longest leases can stay, up to the first that would fill the lock.
        let mut room = permits;
        let filling = (1..=MAX_PERMITS).zip(leases).find(|(staying, (_, permits))| {
            room = room.min(*permits);
            *staying >= room
        });
        filling.map_or(Millis::ZERO, |(_, (Reverse(ends_at), _))| self.now.ms.until(ends_at))
    }

    /// The lease left, if `owner` holds the lock.
    pub fn extend(&mut self, owner: &[u8], lease: Millis) -> Option<Millis> {
        let holder = self.holders.iter_mut().find(|holder| holder.owner == owner)?;
        self.changed |= lengthen(&mut holder.ends_at, self.now.ms.plus(lease));
        Some(self.now.ms.until(holder.ends_at))
    }

    /// Drops the hold named `id`, or the newest.
    #[inline]
    pub fn release(&mut self, owner: &[u8], id: Option<&[u8]>) -> bool {
        let found = self.holders.iter_mut().enumerate().find(|(_, holder)| holder.owner == owner);
        let Some((place, holder)) = found else { return false };
        let Some(hold) = holder.ids.iter().rposition(|held| id.is_none_or(|id| id == *held)) else {
            return false;
        };
        holder.ids.remove(hold);
        if holder.ids.is_empty() {
            self.holders.remove(place);
        }
        self.changed = true;
        true
    }
}

fn check_room(own_holds: usize, all_holds: usize) -> Result<()> {
    if own_holds >= MAX_HOLDS_PER_OWNER {
        Err(Error::invalid(format_args!("an owner may have at most {MAX_HOLDS_PER_OWNER} holds on a lock")))
    } else if all_holds >= MAX_PERMITS.into() {
        Err(Error::invalid(format_args!("a lock may have at most {MAX_PERMITS} holds")))
    } else {
        Ok(())
    }
}
