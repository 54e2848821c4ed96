//! A sliding window is stored as a log, which is a sorted array of slots with spare room at its end.
//!
//! A slot holds when a hit leaves and the running total of costs up to it. So a hit writes one
//! slot and nothing else, and every question is a binary search.

use std::hint::select_unpredictable;

use crate::core::MAX_COUNT;
use crate::core::codec::{Kind, Reader, Writer, intact};
use crate::core::error::{Error, Result};
use crate::core::time::{Millis, UnixMs};

const FIELD_BYTES: usize = 21;
/// A time and a total have at most 7 bytes each.
const MAX_SLOT_BYTES: usize = 16;

/// Gives the most room that a log of `count` slots gets to grow.
#[inline]
pub fn most_spare_slots(count: usize) -> usize {
    (count / 8).max(count.min(32))
}

/// A slot says when its hits leave the window, and has the running total of all costs up to them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    pub leaves_at: UnixMs,
    pub total: u64,
}

/// The widths of a slot's fields leave room for the window and the limit, so that a log is seldom packed
/// anew.
#[derive(Clone, Copy)]
pub struct Layout {
    /// Slots count time from here, and all leave after it.
    base: UnixMs,
    time_bytes: u8,
    total_bytes: u8,
    /// The TTL moves in steps of 2 to this power, in milliseconds, so that most hits leave it alone.
    ttl_step_bits: u8,
}

impl Layout {
    /// Gives a layout with room for as much time and cost again, so that rewrites stay rare.
    pub fn covering(now: UnixMs, last: Slot) -> Self {
        let bytes_for = |most: u64| ((most.saturating_mul(2) | 1).ilog2() / 8).saturating_add(1) as u8;
        Self {
            base: now,
            time_bytes: bytes_for(now.until(last.leaves_at).0),
            total_bytes: bytes_for(last.total),
            ttl_step_bits: 0,
        }
    }

    pub fn with_ttl_step(self, at_most: Millis) -> Self {
        Self { ttl_step_bits: at_most.0.checked_ilog2().unwrap_or(0) as u8, ..self }
    }

    /// Gives the key's TTL for a log whose newest hit leaves at `leaves_at`.
    #[inline]
    pub fn expiry(self, leaves_at: UnixMs) -> UnixMs {
        let within_step = !u64::MAX.unbounded_shl(self.ttl_step_bits.into());
        self.base.plus(Millis(self.base.until(leaves_at).0 | within_step))
    }

    /// Says whether a slot can be packed. Each step of `stagger` gives up 1/256 of the room early.
    #[inline]
    pub fn fits(self, slot: Slot, stagger: u8) -> bool {
        let most = |bytes| mask(bytes).wrapping_sub((mask(bytes) >> 8).wrapping_mul(stagger.into()));
        self.base.until(slot.leaves_at).0 <= most(self.time_bytes)
            && slot.total <= most(self.total_bytes).min(MAX_COUNT)
    }

    /// Counts the bytes of a slot, which has a time, a total and a check byte.
    pub fn slot_bytes(self) -> usize {
        usize::from(self.time_bytes).wrapping_add(self.total_bytes.into()).wrapping_add(1)
    }

    /// Gives a slot's `slot_bytes` bytes, and zeros after them. The slot must fit.
    #[inline]
    pub fn pack(self, slot: Slot) -> [u8; MAX_SLOT_BYTES] {
        let offset_ms = self.base.until(slot.leaves_at).0;
        // The first field is in the lowest bytes.
        let before = |rest: u128, field: u64, bytes: u8| {
            rest.wrapping_shl(u32::from(bytes).wrapping_mul(8)) | u128::from(field)
        };
        let from_total = before(check_byte(offset_ms, slot.total).into(), slot.total, self.total_bytes);
        before(from_total, offset_ms, self.time_bytes).to_le_bytes()
    }

    /// Writes a whole value: the slots that are `packed` already, then `slots`, then empty ones up to
    /// `capacity`.
    pub fn write(self, busy_since_us: u64, packed: &[u8], slots: &[Slot], capacity: usize) -> Vec<u8> {
        let tail_bytes = capacity.saturating_mul(self.slot_bytes());
        let mut fields = Writer::new(Kind::Slide, tail_bytes.saturating_add(FIELD_BYTES));
        fields.u64(busy_since_us).u64(self.base.0);
        fields.u8(self.time_bytes).u8(self.total_bytes).length(capacity).u8(self.ttl_step_bits);
        let mut value = fields.seal();
        let length = value.len().saturating_add(tail_bytes);
        value.extend_from_slice(packed);
        for slot in slots {
            value.extend(self.pack(*slot).iter().take(self.slot_bytes()));
        }
        value.resize(length, 0);
        value
    }
}

fn mask(bytes: u8) -> u64 {
    !u64::MAX.unbounded_shl(u32::from(bytes).saturating_mul(8))
}

/// Gives a slot's check byte. It is never 0, which marks an empty slot.
fn check_byte(offset_ms: u64, total: u64) -> u8 {
    let mixed = (offset_ms ^ total.rotate_left(32)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    ((mixed >> 56) as u8).max(1)
}

/// The slots are read in place, so that a call need not unpack them all.
pub struct Log<'a> {
    value: &'a [u8],
    slots_offset: usize,
    slot_bytes: usize,
    pub layout: Layout,
    pub busy_since_us: u64,
    pub capacity: usize,
    /// This many slots are in use, and at least one is.
    pub len: usize,
}

impl<'a> Log<'a> {
    #[inline(always)]
    pub fn read(value: &'a [u8]) -> Result<Self> {
        let (mut fields, slots) = Reader::open_with_tail(Kind::Slide, value)?;
        let busy_since_us = fields.u64()?;
        let base = fields.moment()?;
        let time_bytes = fields.u8()?;
        let total_bytes = fields.u8()?;
        let capacity = usize::from(fields.u16()?);
        let layout = Layout { base, time_bytes, total_bytes, ttl_step_bits: fields.u8()? };
        fields.finish()?;
        intact((1..=7).contains(&layout.time_bytes) && (1..=7).contains(&layout.total_bytes))?;
        intact(capacity.checked_mul(layout.slot_bytes()) == Some(slots.len()))?;

        let slots_offset = value.len().saturating_sub(slots.len());
        let mut log = Self {
            value,
            slots_offset,
            slot_bytes: layout.slot_bytes(),
            layout,
            busy_since_us,
            capacity,
            len: 0,
        };
        // A slot in use has a check byte above 0. If a damaged one misleads the search, it ends at that slot.
        let likely_least = capacity.saturating_sub(most_spare_slots(capacity));
        log.len = first_index_split(likely_least, capacity, |index| log.check(index) == 0);
        intact(log.len > 0 && (log.len == capacity || log.offset_ms(log.len) == 0))?;
        Ok(log)
    }

    /// Gives the offset of a slot in the value. Indexes and widths are too small to wrap.
    #[inline]
    pub fn position(&self, index: usize) -> usize {
        index.wrapping_mul(self.slot_bytes).wrapping_add(self.slots_offset)
    }

    /// Gives the bytes of the slots in `start..end`.
    pub fn packed(&self, start: usize, end: usize) -> Result<&'a [u8]> {
        self.value.get(self.position(start)..self.position(end)).ok_or(Error::Damaged)
    }

    /// Loads the word that ends with the field, which the envelope keeps inside the value.
    #[inline]
    fn field(&self, index: usize, ends_after_bytes: usize, bytes: u8) -> u64 {
        let end = self.position(index).wrapping_add(ends_after_bytes);
        let word = self.value.get(end.wrapping_sub(8)..end).and_then(<[u8]>::first_chunk);
        let spare_bits = 64u32.wrapping_sub(u32::from(bytes).wrapping_mul(8));
        word.map_or(0, |word| u64::from_le_bytes(*word).wrapping_shr(spare_bits))
    }

    #[inline]
    fn offset_ms(&self, index: usize) -> u64 {
        self.field(index, self.layout.time_bytes.into(), self.layout.time_bytes)
    }

    #[inline]
    fn total(&self, index: usize) -> u64 {
        self.field(index, self.slot_bytes.wrapping_sub(1), self.layout.total_bytes)
    }

    #[inline]
    fn check(&self, index: usize) -> u8 {
        self.value
            .get(self.position(index).wrapping_add(self.slot_bytes).wrapping_sub(1))
            .copied()
            .unwrap_or(0)
    }

    /// A search that a damaged slot misleads ends beside that slot, so checking the slots on both
    /// sides of each answer is enough.
    #[inline(always)]
    pub fn slot(&self, index: usize) -> Result<Slot> {
        let offset_ms = self.offset_ms(index);
        let total = self.total(index);
        let leaves_at = UnixMs(self.layout.base.0.saturating_add(offset_ms));
        let in_range = offset_ms > 0 && leaves_at <= UnixMs::MAX && total <= MAX_COUNT;
        if in_range && self.check(index) == check_byte(offset_ms, total) {
            Ok(Slot { leaves_at, total })
        } else {
            Err(Error::Damaged)
        }
    }

    /// Gives the cost of all slots before `index`.
    #[inline]
    pub fn total_before(&self, index: usize) -> Result<u64> {
        index.checked_sub(1).map_or(Ok(0), |before| Ok(self.slot(before)?.total))
    }

    /// Finds the first slot that leaves after `moment`, or gives `len`.
    #[inline]
    pub fn first_leaving_after(&self, moment: UnixMs) -> usize {
        let offset_ms = self.layout.base.until(moment).0;
        // A caller that is being refused has mostly filled the log in one burst.
        if self.offset_ms(0) > offset_ms {
            return 0;
        }
        // In steady use, as many hits have left since the last copy as have been added.
        first_index_split(most_spare_slots(self.len), self.len, |index| self.offset_ms(index) > offset_ms)
    }

    /// Finds the first slot from `start` on whose running total is at least `total`, or gives `len`.
    pub fn first_reaching(&self, start: usize, total: u64) -> usize {
        // A refused cost of 1 waits for the oldest hit, so most searches end here.
        if self.total(start) >= total {
            return start;
        }
        first_index(start, self.len, |index| self.total(index) >= total)
    }
}

/// Finds the first index in `low..high` from which `reached` holds, or gives `high`.
///
/// No step branches on what it has read, since the processor would guess wrong half of the time.
#[inline]
fn first_index(mut low: usize, high: usize, reached: impl Fn(usize) -> bool) -> usize {
    let mut length = high.saturating_sub(low);
    while length > 0 {
        let half = length / 2;
        let upper_half = low.wrapping_add(length.wrapping_sub(half));
        low = select_unpredictable(reached(low.wrapping_add(half)), low, upper_half);
        length = half;
    }
    low
}

/// Searches `0..high`, but looks just before `split` first. A good split keeps the search in a few cache lines.
#[inline]
fn first_index_split(split: usize, high: usize, reached: impl Fn(usize) -> bool) -> usize {
    debug_assert!(split <= high);
    let (low, high) = match split.checked_sub(1) {
        Some(before) if reached(before) => (0, before),
        _ => (split, high),
    };
    first_index(low, high, reached)
}
