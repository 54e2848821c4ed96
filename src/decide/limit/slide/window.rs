//! A sliding window counts, adds and refunds the hits of its log.

use super::log::{Layout, Log, Slot, most_spare_slots};
use crate::core::MAX_COUNT;
use crate::core::change::{Change, PatchBytes, Stored};
use crate::core::codec::intact;
use crate::core::error::{Error, Result};
use crate::core::time::{Millis, Now, UnixMs};
use crate::decide::limit::meter::{Charge, ChargeId, Meter, Usage};

/// Up to this limit no two hits of different milliseconds are merged.
const EXACT_LIMIT: u64 = 10_000;
/// Only a window that keeps growing reaches this. Further hits join the newest.
const MAX_LIVE_SLOTS: usize = 20_000;

/// From this many slots on, the key may outlast its newest hit by an eighth of the window.
const LONG_LOG_SLOTS: usize = 16;

/// From this many slots on, a copy takes so long that the logs of one call must not all be copied at once.
const STAGGERED_SLOTS: usize = 1_024;
/// A log has one of as many staggers as a call can have rules.
const STAGGERS: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    pub window: Millis,
    /// A hit leaves at the first multiple of this, in Unix time, at or after the end of its window.
    pub grain: Option<Millis>,
}

impl Span {
    #[inline]
    fn leaves_at(self, now: UnixMs) -> UnixMs {
        let ends_at = now.plus(self.window);
        self.grain
            .and_then(|grain| ends_at.0.checked_next_multiple_of(grain.0))
            .map_or(ends_at, |ms| UnixMs(0).plus(Millis(ms)))
    }
}

/// Only the slots from `first` on still count. Earlier ones stay until the log is next copied.
pub struct Hits<'a> {
    log: Log<'a>,
    first: usize,
    /// The hits that have left add up to this running total.
    total_gone: u64,
    newest: Slot,
}

impl<'a> Hits<'a> {
    /// Reads a log, and gives `None` once every hit has left.
    #[inline(always)]
    pub fn read(value: &'a [u8], now: UnixMs) -> Result<Option<Self>> {
        let log = Log::read(value)?;
        let newest = log.slot(log.len.saturating_sub(1))?;
        if newest.leaves_at <= now {
            return Ok(None);
        }
        let first = log.first_leaving_after(now);
        let total_gone = log.total_before(first)?;
        intact((total_gone..=newest.total).contains(&log.slot(first)?.total))?;
        Ok(Some(Self { log, first, total_gone, newest }))
    }

    pub fn usage(&self, now: UnixMs) -> Usage {
        let used = self.newest.total.saturating_sub(self.total_gone);
        Usage { used, reset_after: now.until(self.newest.leaves_at) }
    }

    /// Gives the TTL that the log's key has.
    pub fn expires_at(&self) -> UnixMs {
        self.log.layout.expiry(self.newest.leaves_at)
    }

    pub fn live_slots(&self) -> usize {
        self.log.len.saturating_sub(self.first)
    }

    /// Gives the slots in `start..end`, each with `less` taken off its total.
    fn slots(&self, start: usize, end: usize, less: u64) -> Result<Vec<Slot>> {
        let mut slots = Vec::with_capacity(end.saturating_sub(start).saturating_add(1));
        let mut before = Slot { leaves_at: UnixMs(0), total: less };
        for index in start..end {
            let slot = self.log.slot(index)?;
            intact(before.leaves_at < slot.leaves_at && before.total <= slot.total)?;
            slots.push(Slot { total: slot.total.saturating_sub(less), ..slot });
            before = slot;
        }
        intact(before.leaves_at <= self.newest.leaves_at && before.total <= self.newest.total)?;
        Ok(slots)
    }

    /// Writes `slots` from `index` on, and empties the slots in use after them.
    #[inline]
    fn patch(&self, index: usize, slots: &[Slot], newest: Slot) -> Change {
        let layout = self.log.layout;
        let replaced = self.log.len.saturating_sub(index).max(slots.len());
        let mut bytes = PatchBytes::new();
        if let ([slot], 1) = (slots, replaced) {
            // Nearly every charge comes this way, which needs no allocation and no copy.
            bytes = PatchBytes::from_buf_and_len(layout.pack(*slot), layout.slot_bytes());
        } else {
            for slot in slots {
                bytes.extend(layout.pack(*slot).into_iter().take(layout.slot_bytes()));
            }
            bytes.resize(replaced.saturating_mul(layout.slot_bytes()), 0);
        }
        let [old_expiry, expiry] = [self.newest, newest].map(|slot| layout.expiry(slot.leaves_at));
        let expires_at = (expiry != old_expiry).then_some(expiry);
        Change::Patch { offset: self.log.position(index), bytes, expires_at }
    }
}

pub struct SlidingWindow<'a> {
    hits: Option<Hits<'a>>,
    limit: u64,
    span: Span,
    /// The key has this number in its call.
    key: usize,
    now: Now,
}

impl<'a> SlidingWindow<'a> {
    #[inline(always)]
    pub fn read(stored: Option<Stored<'a>>, limit: u64, span: Span, key: usize, now: Now) -> Result<Self> {
        let hits = match stored {
            Some(stored) => Hits::read(stored.value, now.ms)?,
            None => None,
        };
        Ok(Self { hits, limit, span, key, now })
    }

    /// Says whether a hit that leaves at `leaves_at` shares the newest slot.
    fn merges(&self, hits: &Hits, leaves_at: UnixMs) -> bool {
        let exact = self.limit <= EXACT_LIMIT && self.usage().used < EXACT_LIMIT;
        // Cells are fixed in time, so that a chain of merges cannot carry a hit along forever.
        let cell =
            |moment: UnixMs| moment.0.checked_div((self.span.window.0 / EXACT_LIMIT).saturating_add(1));
        let newest = hits.newest.leaves_at;
        let shares_moment = if exact { leaves_at == newest } else { cell(leaves_at) == cell(newest) };
        shares_moment || hits.live_slots() >= MAX_LIVE_SLOTS
    }

    /// Gives a number that says how early a long log is copied, or 0 for a short one.
    ///
    /// The logs of one call fill up together. With a different stagger each, one call copies only one of them.
    #[inline]
    fn stagger(&self, hits: &Hits) -> u8 {
        if hits.log.capacity < STAGGERED_SLOTS {
            return 0;
        }
        ((hits.log.busy_since_us.wrapping_add(self.key as u64) % STAGGERS) as u8).saturating_add(1)
    }

    /// Writes a new value of `count` slots, with room to grow. `slots` follow the `packed` ones.
    fn put(&self, layout: Layout, busy_since_us: u64, packed: &[u8], slots: &[Slot], count: usize) -> Change {
        let layout =
            layout.with_ttl_step(Millis(if count < LONG_LOG_SLOTS { 1 } else { self.span.window.0 / 8 }));
        // With a grain, hits seldom need a new slot, so little room is worth keeping.
        let spare =
            if self.span.grain.is_some() { (count / 8).max(count.min(4)) } else { most_spare_slots(count) };
        let value = layout.write(busy_since_us, packed, slots, count.saturating_add(spare));
        Change::Put {
            value,
            expires_at: layout.expiry(slots.last().map_or(self.now.ms, |last| last.leaves_at)),
        }
    }

    /// Drops the hits that have left, and adds `slot` after the others, which are copied as they are.
    fn compact(&self, hits: &Hits, slot: Slot) -> Result<Change> {
        // The last to have left stays, for its running total.
        let log = &hits.log;
        let start = hits.first.saturating_sub(1);
        let count = log.len.saturating_sub(start).saturating_add(1);
        Ok(self.put(log.layout, log.busy_since_us, log.packed(start, log.len)?, &[slot], count))
    }

    /// Packs `slots` and then `last` anew, counting times from now.
    fn rewrite(&self, mut busy_since_us: u64, mut slots: Vec<Slot>, last: Slot) -> Change {
        slots.push(last);
        // Usage saturates at the expense of the oldest hits, since those leave first.
        if let Some(excess @ 1..) = last.total.checked_sub(MAX_COUNT) {
            slots.retain_mut(|slot| {
                slot.total = slot.total.saturating_sub(excess);
                slot.total > 0
            });
            busy_since_us = busy_since_us.saturating_add(1);
        }
        let layout = Layout::covering(self.now.ms, Slot { total: last.total.max(self.limit), ..last });
        self.put(layout, busy_since_us, &[], &slots, slots.len())
    }
}

impl Meter for SlidingWindow<'_> {
    fn usage(&self) -> Usage {
        self.hits.as_ref().map(|hits| hits.usage(self.now.ms)).unwrap_or_default()
    }

    #[inline(always)]
    fn time_to_fall_to(&self, used: u64) -> Result<Millis> {
        let Some(hits) = &self.hits else { return Ok(Millis::ZERO) };
        let index = hits.log.first_reaching(hits.first, hits.newest.total.saturating_sub(used));
        if index > hits.first {
            hits.log.total_before(index)?;
        }
        let wait = self.now.ms.until(hits.log.slot(index)?.leaves_at);
        if wait == Millis::ZERO { Err(Error::Damaged) } else { Ok(wait) }
    }

    #[inline]
    fn charge(&self, cost: u64) -> Result<Charge> {
        let used = self.usage().used.saturating_add(cost);
        let mut last = Slot { leaves_at: self.span.leaves_at(self.now.ms), total: used };
        let busy_since_us = self.hits.as_ref().map_or(self.now.us, |hits| hits.log.busy_since_us);

        let change = match &self.hits {
            None => self.rewrite(busy_since_us, Vec::new(), last),
            Some(hits) => {
                last.leaves_at = last.leaves_at.max(hits.newest.leaves_at);
                let index = hits.log.len.saturating_sub(self.merges(hits, last.leaves_at).into());
                let slot = Slot { total: hits.newest.total.saturating_add(cost), ..last };
                let stagger = self.stagger(hits);
                // Compacting adds a slot, so a hit that shares the newest one must not start it.
                let compacts_early =
                    || index == hits.log.len && hits.log.capacity.abs_diff(index) == usize::from(stagger);
                if !hits.log.layout.fits(slot, stagger) {
                    self.rewrite(busy_since_us, hits.slots(hits.first, index, hits.total_gone)?, last)
                } else if index < hits.log.capacity && !compacts_early() {
                    hits.patch(index, &[slot], slot)
                } else {
                    self.compact(hits, slot)?
                }
            }
        };
        Ok(Charge {
            change,
            usage: Usage { used: used.min(MAX_COUNT), reset_after: self.now.ms.until(last.leaves_at) },
            charge_id: ChargeId { busy_since_us, counts_until: last.leaves_at },
        })
    }

    fn refund(&self, charge_id: ChargeId, amount: u64) -> Result<Change> {
        let Some(hits) = &self.hits else { return Ok(Change::Keep) };
        // Merging only ever delays a hit, so it is in the first slot that leaves no sooner.
        let index = hits.log.first_leaving_after(UnixMs(charge_id.counts_until.0.saturating_sub(1)));
        let counts =
            charge_id.busy_since_us == hits.log.busy_since_us && charge_id.counts_until > self.now.ms;
        if !counts || index == hits.log.len {
            return Ok(Change::Keep);
        }
        let cost = hits.log.slot(index)?.total.saturating_sub(hits.log.total_before(index)?);
        let slots = if amount < cost {
            hits.slots(index, hits.log.len, amount)?
        } else {
            hits.slots(index.saturating_add(1), hits.log.len, cost)?
        };
        let newest = match slots.last() {
            Some(slot) => *slot,
            None if index > hits.first => hits.log.slot(index.saturating_sub(1))?,
            None => return Ok(Change::Delete),
        };
        Ok(hits.patch(index, &slots, newest))
    }
}
