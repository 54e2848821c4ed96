//! These are the parts of a lock's table: slots, the summary of a group of slots, and holders' records.

use std::array;

use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use super::holder::{Holder, Totals};
use crate::core::MAX_COUNT;
use crate::core::codec::{Reader, intact};
use crate::core::error::{Error, Result};
use crate::core::time::UnixMs;

pub const SLOTS_PER_GROUP: usize = 64;
pub const SLOT_BYTES: usize = 24;
pub const GROUP_BYTES: usize = SLOTS_PER_GROUP * SLOT_BYTES;
pub const SUMMARY_BYTES: usize = 48;
/// The room for a record is a multiple of this.
const ROOM_STEP_BYTES: usize = 16;
/// In place of an id's length, this says that the id equals the owner, as it does for a `LOCK` rule.
const SAME_AS_OWNER: u16 = u16::MAX;

pub type Group = [u8; GROUP_BYTES];

#[inline]
fn words<const N: usize>(bytes: &[u8]) -> [u64; N] {
    array::from_fn(|index| bytes.as_chunks().0.get(index).map_or(0, |word| u64::from_le_bytes(*word)))
}

fn bytes_of(words: &[u64]) -> Vec<u8> {
    words.iter().map(|word| word.to_le_bytes()).collect::<Vec<_>>().into_flattened()
}

/// A word holds a moment in its low 48 bits, and a small number in its high 16.
#[inline]
fn split(word: u64) -> (UnixMs, u16) {
    (UnixMs(word & ((1 << 48) - 1)), (word >> 48) as u16)
}

fn join(moment: UnixMs, number: u16) -> u64 {
    moment.0 | u64::from(number) << 48
}

/// A slot holds one holder's numbers, and says where its record is. A slot whose lease has ended is free.
#[derive(Clone, Copy, Default)]
pub struct Slot {
    pub ends_at: UnixMs,
    pub permits: u16,
    pub holds: u16,
    pub fence: u64,
    /// This is one byte of the owner's hash, so that a search reads few records.
    pub tag: u8,
    /// A free slot keeps its room for its next holder.
    pub record_offset: usize,
    pub room_bytes: usize,
}

impl Slot {
    #[inline]
    pub fn all_of(group: &Group) -> impl Iterator<Item = Self> + Clone {
        group.as_chunks::<SLOT_BYTES>().0.iter().map(|bytes| {
            let [lease, grant, record] = words(bytes);
            let (ends_at, permits) = split(lease);
            let (fence, tag) = (grant & MAX_COUNT, (grant >> 56) as u8);
            let room_bytes = usize::from((record >> 32) as u16).wrapping_mul(ROOM_STEP_BYTES);
            Self {
                ends_at,
                permits,
                holds: (record >> 48) as u16,
                fence,
                tag,
                record_offset: record as u32 as usize,
                room_bytes,
            }
        })
    }

    pub fn bytes(&self) -> Vec<u8> {
        let record = self.record_offset as u64
            | ((self.room_bytes / ROOM_STEP_BYTES) as u64) << 32
            | u64::from(self.holds) << 48;
        bytes_of(&[join(self.ends_at, self.permits), self.fence | u64::from(self.tag) << 56, record])
    }

    /// Gives this slot to `holder`, with the room that it has.
    pub fn taken_by(self, holder: &Holder, tag: u8) -> Self {
        Self {
            ends_at: holder.ends_at,
            permits: holder.permits,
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
        Totals::of_one(self.ends_at, self.permits, self.holds)
    }

    /// Reads the slot's record from the table's `value`.
    pub fn holder<'a>(&self, value: &'a [u8]) -> Result<Holder<'a>> {
        let room = value.get(self.record_offset..).and_then(|rest| rest.get(..self.room_bytes));
        let (checksum, names) = room.and_then(<[u8]>::split_first_chunk).ok_or(Error::Damaged)?;
        let mut fields = Reader::of(names);
        let (owner, mut ids) = (fields.bytes()?, SmallVec::new());
        for _ in 0..self.holds {
            let length = fields.u16()?;
            ids.push(if length == SAME_AS_OWNER { owner } else { fields.take(length.into())? });
        }
        let used = names.get(..names.len().saturating_sub(fields.len())).unwrap_or_default();
        intact(
            u32::from_le_bytes(*checksum) == xxh3_64(used) as u32
                && self.holds > 0
                && self.permits > 0
                && self.ends_at <= UnixMs::MAX,
        )?;
        Ok(Holder { owner, fence: self.fence, ends_at: self.ends_at, permits: self.permits, ids })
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

/// Mixes a summary's words and its place, so that a change to any one of them changes the result.
#[inline]
fn check_word(index: usize, words: [u64; 5]) -> u64 {
    words.into_iter().fold(!(index as u64), |mixed, word| (mixed ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15))
}

impl Summary {
    pub fn of(group: &Group, top_fence: u64, written_at: UnixMs, value_bytes: usize) -> Self {
        Self {
            totals: totals_of(group, written_at),
            top_fence,
            written_at,
            value_bytes,
            group_checksum: xxh3_64(group) as u32,
        }
    }

    #[inline]
    pub fn read(index: usize, bytes: &[u8; SUMMARY_BYTES]) -> Result<Self> {
        let [earliest, latest, top_fence, written, sizes, check] = words(bytes);
        intact(check == check_word(index, [earliest, latest, top_fence, written, sizes]))?;
        let ((earliest_end, fewest_permits), (latest_end, holds), (written_at, holders)) =
            (split(earliest), split(latest), split(written));
        let totals = Totals { holders, holds, fewest_permits, earliest_end, latest_end };
        Ok(Self {
            totals,
            top_fence,
            written_at,
            value_bytes: sizes as u32 as usize,
            group_checksum: (sizes >> 32) as u32,
        })
    }

    pub fn bytes(&self, index: usize) -> Vec<u8> {
        let Totals { holders, holds, fewest_permits, earliest_end, latest_end } = self.totals;
        let sizes = self.value_bytes as u64 | u64::from(self.group_checksum) << 32;
        let words @ [earliest, latest, top_fence, written, _] = [
            join(earliest_end, fewest_permits),
            join(latest_end, holds),
            self.top_fence,
            join(self.written_at, holders),
            sizes,
        ];
        bytes_of(&[earliest, latest, top_fence, written, sizes, check_word(index, words)])
    }

    pub fn check(&self, group: &Group) -> Result<()> {
        intact(self.group_checksum == xxh3_64(group) as u32)
    }
}

/// Adds up the slots whose lease runs past `clock`.
pub fn totals_of(group: &Group, clock: UnixMs) -> Totals {
    Slot::all_of(group)
        .filter(|slot| slot.ends_at > clock)
        .fold(Totals::NOBODY, |totals, slot| totals.plus(slot.totals()))
}
