//! A lock's table is made of slots, a summary for each group of slots, and the holders' records.

use std::array;
use std::ops::Range;

use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use super::holder::{Holder, Share, Totals};
use crate::core::MAX_COUNT;
use crate::core::codec::{Reader, intact};
use crate::core::error::{Error, Result};
use crate::core::time::UnixMs;

pub const SLOTS_PER_GROUP: usize = 64;
const SLOT_BYTES: usize = 24;
const SUMMARY_BYTES: usize = 48;
const HALF_BYTES: usize = SLOTS_PER_GROUP / 2 * SLOT_BYTES;
pub const GROUP_BYTES: usize = 2 * HALF_BYTES + SUMMARY_BYTES;
/// The summary stands in the middle of its group, so that one short patch covers it and a slot near it.
pub const SUMMARY: Range<usize> = HALF_BYTES..HALF_BYTES + SUMMARY_BYTES;
/// The room for a record is a multiple of this.
const ROOM_STEP_BYTES: usize = 16;
/// In place of an id's length, this says that the id equals the owner, as it does for a `LOCK` rule.
const SAME_AS_OWNER: u16 = u16::MAX;

pub type Group = [u8; GROUP_BYTES];

#[inline]
fn words<const N: usize>(bytes: &[u8]) -> [u64; N] {
    bytes.as_chunks().0.first_chunk().map_or([0; N], |words: &[[u8; 8]; N]| {
        array::from_fn(|index| words.get(index).map_or(0, |word| u64::from_le_bytes(*word)))
    })
}

fn put_words(group: &mut Group, offset: usize, words: &[u64]) {
    let places = group.get_mut(offset..).unwrap_or_default().as_chunks_mut().0;
    for (place, word) in places.iter_mut().zip(words) {
        *place = word.to_le_bytes();
    }
}

fn halves(group: &Group) -> [&[u8]; 2] {
    [group.get(..SUMMARY.start), group.get(SUMMARY.end..)].map(Option::unwrap_or_default)
}

/// Gives the bytes of a slot in its group. Slots are numbered from the summary outward, on alternate sides.
pub fn place_of(slot: usize) -> Range<usize> {
    let distance = (slot / 2).wrapping_mul(SLOT_BYTES);
    let start = if slot.is_multiple_of(2) {
        SUMMARY.end.wrapping_add(distance)
    } else {
        (SUMMARY.start - SLOT_BYTES).wrapping_sub(distance)
    };
    start..start.wrapping_add(SLOT_BYTES)
}

/// A word holds a moment in its low 48 bits, and a small number in its high 16.
#[inline]
fn split(word: u64) -> (UnixMs, u16) {
    (UnixMs(word & ((1 << 48) - 1)), (word >> 48) as u16)
}

fn join(moment: UnixMs, number: u16) -> u64 {
    moment.0 | u64::from(number) << 48
}

/// An offset needs only the low 23 of its 32 bits, and a count only the low 13 of its 16. A slot and a summary
/// each keep their extra weight, which is 0 in a lock without weights, in the 12 bits above such a pair.
const OFFSET_BITS: u32 = 23;
const COUNT_BITS: u32 = 13;

/// Gives the offset, the count and the extra weight.
#[inline]
fn unpack(offset: u32, count: u16) -> (usize, u16, u16) {
    let extra_weight = (offset >> OFFSET_BITS) as u16 | (count >> COUNT_BITS) << (u32::BITS - OFFSET_BITS);
    ((offset & ((1 << OFFSET_BITS) - 1)) as usize, count & ((1 << COUNT_BITS) - 1), extra_weight)
}

fn pack(offset: usize, count: u16, extra_weight: u16) -> (u32, u16) {
    debug_assert!(offset >> OFFSET_BITS == 0, "a table is too large");
    let high_weight = extra_weight >> (u32::BITS - OFFSET_BITS);
    (offset as u32 | u32::from(extra_weight) << OFFSET_BITS, count | high_weight << COUNT_BITS)
}

/// A slot holds one holder's numbers, and says where its record is. A slot whose lease has ended is free.
#[derive(Clone, Copy, Default)]
pub struct Slot {
    pub ends_at: UnixMs,
    pub share: Share,
    pub holds: u16,
    pub fence: u64,
    /// The tag is one byte of the owner's hash, so that a search reads few records.
    pub tag: u8,
    /// A free slot keeps its room for its next holder.
    pub record_offset: usize,
    pub room_bytes: usize,
}

impl Slot {
    /// Gives the slots in the order of their numbers, up to the first that has never been used.
    #[inline]
    pub fn all_of(group: &Group) -> impl Iterator<Item = Self> + Clone {
        let slots = (0..SLOTS_PER_GROUP).map(|slot| {
            let [lease, grant, record] = words(group.get(place_of(slot)).unwrap_or_default());
            let (ends_at, permits) = split(lease);
            let fence = grant & MAX_COUNT;
            let tag = (grant >> 56) as u8;
            let room_bytes = usize::from((record >> 32) as u16).wrapping_mul(ROOM_STEP_BYTES);
            let (record_offset, holds, extra_weight) = unpack(record as u32, (record >> 48) as u16);
            let share = Share { permits, cost: extra_weight.saturating_add(1) };
            Self { ends_at, share, holds, fence, tag, record_offset, room_bytes }
        });
        slots.take_while(|slot| slot.room_bytes > 0)
    }

    pub fn write(&self, group: &mut Group, slot: usize) {
        let (offset, holds) = pack(self.record_offset, self.holds, self.share.cost.saturating_sub(1));
        let record =
            u64::from(offset) | ((self.room_bytes / ROOM_STEP_BYTES) as u64) << 32 | u64::from(holds) << 48;
        put_words(
            group,
            place_of(slot).start,
            &[join(self.ends_at, self.share.permits), self.fence | u64::from(self.tag) << 56, record],
        );
    }

    /// Gives this slot to `holder`, with the room that it has.
    pub fn taken_by(self, holder: &Holder, tag: u8) -> Self {
        Self {
            ends_at: holder.ends_at,
            share: holder.share,
            holds: holder.ids.len() as u16,
            fence: holder.fence,
            tag,
            ..self
        }
    }

    /// Gives the slot new room at `record_offset`. A long record gets a quarter more, since it may grow again.
    pub fn with_room(self, record_offset: usize, record_bytes: usize) -> Self {
        let spare_bytes = if record_bytes > 1_024 { record_bytes / 4 } else { 0 };
        Self {
            record_offset,
            room_bytes: record_bytes.saturating_add(spare_bytes).next_multiple_of(ROOM_STEP_BYTES),
            ..self
        }
    }

    #[inline]
    pub fn totals(&self) -> Totals {
        Totals::of_one(self.ends_at, self.share, self.holds)
    }

    /// Reads the slot's record from the table's `value`.
    pub fn holder<'a>(&self, value: &'a [u8]) -> Result<Holder<'a>> {
        let room = value.get(self.record_offset..).and_then(|rest| rest.get(..self.room_bytes));
        let (checksum, names) = room.and_then(<[u8]>::split_first_chunk).ok_or(Error::Damaged)?;
        let mut fields = Reader::of(names);
        let owner = fields.bytes()?;
        let mut ids = SmallVec::new();
        for _ in 0..self.holds {
            let length = fields.u16()?;
            ids.push(if length == SAME_AS_OWNER { owner } else { fields.take(length.into())? });
        }
        let used = names.get(..names.len().saturating_sub(fields.len())).unwrap_or_default();
        intact(
            u32::from_le_bytes(*checksum) == xxh3_64(used) as u32
                && self.holds > 0
                && self.share.permits > 0
                && self.ends_at <= UnixMs::MAX,
        )?;
        Ok(Holder { owner, fence: self.fence, ends_at: self.ends_at, share: self.share, ids })
    }
}

/// A record has a checksum, the owner and the id of each hold.
pub fn record_of(holder: &Holder) -> Vec<u8> {
    let mut record = Vec::with_capacity(128);
    record.extend([0; 4]);
    for (index, name) in [holder.owner].iter().chain(&holder.ids).enumerate() {
        let is_owner_again = index > 0 && *name == holder.owner;
        record.extend(if is_owner_again { SAME_AS_OWNER } else { name.len() as u16 }.to_le_bytes());
        record.extend_from_slice(if is_owner_again { &[] } else { name });
    }
    if let Some((checksum, names)) = record.split_first_chunk_mut() {
        *checksum = (xxh3_64(names) as u32).to_le_bytes();
    }
    record
}

/// A summary stands for one group, so that a call reads the slots of only its own.
///
/// It also has what was true of the whole table when it was written. The highest of each is the present one.
#[derive(Clone, Copy)]
pub struct Summary {
    pub totals: Totals,
    pub top_fence: u64,
    pub written_at: UnixMs,
    pub value_bytes: usize,
    group_checksum: u32,
}

/// Adds up a summary's words and its group's number, so that a change to any one of them changes the result.
#[inline]
fn check_word(index: usize, words: [u64; 5]) -> u64 {
    words.into_iter().fold(!(index as u64), u64::wrapping_add)
}

fn checksum(group: &Group) -> u32 {
    let [before, after] = halves(group).map(xxh3_64);
    (before ^ after >> 32) as u32
}

impl Summary {
    /// Writes the summary of group number `index`, from its slots as they now are.
    pub fn write(group: &mut Group, index: usize, top_fence: u64, written_at: UnixMs, value_bytes: usize) {
        let Totals { holders, holds, weight, fewest_permits, earliest_end, latest_end } =
            totals_of(group, written_at);
        let (value_bytes, holders) = pack(value_bytes, holders, weight.saturating_sub(holders));
        let sizes = u64::from(value_bytes) | u64::from(checksum(group)) << 32;
        let words @ [earliest, latest, _, written, _] = [
            join(earliest_end, fewest_permits),
            join(latest_end, holds),
            top_fence,
            join(written_at, holders),
            sizes,
        ];
        put_words(
            group,
            SUMMARY.start,
            &[earliest, latest, top_fence, written, sizes, check_word(index, words)],
        );
    }

    #[inline]
    pub fn read(group: &Group, index: usize) -> Result<Self> {
        Self::read_as::<true>(group, index)
    }

    #[inline(always)]
    fn read_as<const HAS_WEIGHTS: bool>(group: &Group, index: usize) -> Result<Self> {
        let [earliest, latest, top_fence, written, sizes, check] =
            words(group.get(SUMMARY).unwrap_or_default());
        intact(check == check_word(index, [earliest, latest, top_fence, written, sizes]))?;
        let (earliest_end, fewest_permits) = split(earliest);
        let (latest_end, holds) = split(latest);
        let (written_at, holders) = split(written);
        let (value_bytes, holders, extra_weight) =
            if HAS_WEIGHTS { unpack(sizes as u32, holders) } else { (sizes as u32 as usize, holders, 0) };
        let weight = holders.wrapping_add(extra_weight);
        let totals = Totals { holders, holds, weight, fewest_permits, earliest_end, latest_end };
        Ok(Self { totals, top_fence, written_at, value_bytes, group_checksum: (sizes >> 32) as u32 })
    }

    pub fn check(&self, group: &Group) -> Result<()> {
        intact(self.group_checksum == checksum(group))
    }
}

/// This is what all summaries say together. It is most of the work of a call on a large table.
pub struct Survey {
    /// The totals leave out the caller's own group.
    pub others: Totals,
    pub top_fence: u64,
    pub written_at: UnixMs,
    pub value_bytes: usize,
}

impl Survey {
    /// Without weights the bits for them are 0. If they are not, a count or a size is too large to be intact.
    #[inline(always)]
    pub fn of<const HAS_WEIGHTS: bool>(groups: &[Group], own_group: usize) -> Result<Self> {
        let mut survey = Self { others: Totals::NOBODY, top_fence: 0, written_at: UnixMs(0), value_bytes: 0 };
        for (index, group) in groups.iter().enumerate() {
            let summary = Summary::read_as::<HAS_WEIGHTS>(group, index)?;
            survey.top_fence = survey.top_fence.max(summary.top_fence);
            survey.written_at = UnixMs(survey.written_at.0.max(summary.written_at.0));
            survey.value_bytes = survey.value_bytes.max(summary.value_bytes);
            if index != own_group {
                survey.others = survey.others.plus(summary.totals);
            }
        }
        if !HAS_WEIGHTS {
            survey.others.weight = survey.others.holders;
        }
        Ok(survey)
    }
}

/// Adds up the slots whose lease runs past `clock`.
pub fn totals_of(group: &Group, clock: UnixMs) -> Totals {
    Slot::all_of(group)
        .filter(|slot| slot.ends_at > clock)
        .fold(Totals::NOBODY, |totals, slot| totals.plus(slot.totals()))
}
