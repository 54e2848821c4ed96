//! A lock with many holders is stored as a table, in which a change patches a few short ranges.
//!
//! After the envelope come the groups, each with its slots and its summary, and then the holders' records.
//! An owner's hash chooses its group. So a call reads every summary, but the slots of only one group.

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::group::{
    GROUP_BYTES, Group, SLOTS_PER_GROUP, SUMMARY, Slot, Summary, Survey, place_of, record_of, totals_of,
};
use super::holder::{Holder, MAX_PERMITS, Totals};
use crate::core::change::Change;
use crate::core::codec::{Kind, Reader, Writer, intact};
use crate::core::error::{Error, Result};
use crate::core::time::{Millis, Now, UnixMs};

/// A table has one of these numbers of groups. The last step is wide, so that no large table is built anew.
const GROUP_COUNTS: [usize; 4] = [1, 4, 16, 128];
/// Records that have moved leave gaps. Past this size the table is built anew without them.
const MOST_VALUE_BYTES: usize = 4 << 20;
/// The key's TTL moves in steps of this many milliseconds, so that most changes leave it alone.
const TTL_STEP_MS: u64 = 1_024;
/// A second patch costs the server more than this many unchanged bytes inside the first.
const LONGEST_JOINED_PATCH_BYTES: usize = 528;
/// A table is half full when it is built, so a second seed is seldom needed.
const SEEDS_TO_TRY: u64 = 8;

fn kind(allows_weights: bool) -> Kind {
    if allows_weights { Kind::WeightedLockTable } else { Kind::LockTable }
}

fn expiry(latest_end: UnixMs) -> UnixMs {
    UnixMs(0).plus(Millis(latest_end.0.next_multiple_of(TTL_STEP_MS)))
}

/// Gives the group and the tag of an owner.
fn hash(owner: &[u8], seed: u64, group_count: usize) -> (usize, u8) {
    let hash = xxh3_64_with_seed(owner, seed);
    ((hash as usize).checked_rem(group_count).unwrap_or(0), (hash >> 56) as u8)
}

/// A table is read for one owner, and can patch only that owner's share.
pub struct Table<'a> {
    value: &'a [u8],
    groups: &'a [Group],
    groups_offset: usize,
    /// The owner has this group and this tag, and perhaps a slot.
    own_group: usize,
    own_tag: u8,
    own_slot: Option<usize>,
    /// This group's summary counts a lease that has ended. The next write brings it up to date.
    stale_group: Option<usize>,
    /// The totals cover all holders but the owner.
    pub others: Totals,
    pub top_fence: u64,
    /// The clock is now, or the last write if time has stepped back. So a lease that has ended stays ended.
    pub clock: UnixMs,
    pub expires_at: UnixMs,
    /// Only then may a holder take more than one permit, since older releases would not count the others.
    allows_weights: bool,
}

impl<'a> Table<'a> {
    #[inline]
    pub fn is_claimed_by(value: &[u8]) -> bool {
        Kind::LockTable.is_claimed_by(value) || Kind::WeightedLockTable.is_claimed_by(value)
    }

    /// Reads the table, and finds `owner` in it.
    pub fn read(value: &'a [u8], owner: &[u8], now: UnixMs) -> Result<(Self, Option<Holder<'a>>)> {
        let allows_weights = Kind::WeightedLockTable.is_claimed_by(value);
        let (mut fields, tail) = Reader::open_with_tail(kind(allows_weights), value)?;
        let group_count = usize::from(fields.u16()?);
        let seed = fields.u64()?;
        fields.finish()?;
        intact(GROUP_COUNTS.contains(&group_count))?;
        let groups = Reader::of(tail).take(group_count.saturating_mul(GROUP_BYTES))?.as_chunks().0;
        let (own_group, own_tag) = hash(owner, seed, group_count);

        let Survey { others, top_fence, written_at, value_bytes } = if allows_weights {
            Survey::of::<true>(groups, own_group)?
        } else {
            Survey::of::<false>(groups, own_group)?
        };
        let clock = now.max(written_at);
        intact(value_bytes == value.len() && clock <= UnixMs::MAX)?;
        let groups_offset = value.len().saturating_sub(tail.len());

        let mut table = Self {
            value,
            groups,
            groups_offset,
            own_group,
            own_tag,
            own_slot: None,
            stale_group: None,
            others,
            top_fence,
            clock,
            expires_at: UnixMs(0),
            allows_weights,
        };
        if others.earliest_end <= clock {
            table.leave_out_lapsed()?;
        }
        let holder = table.search_own_group(owner)?;
        let all = holder.as_ref().map_or(table.others, |holder| table.others.plus(holder.totals()));
        intact(
            all.holds <= MAX_PERMITS
                && all.holders <= all.holds
                && all.weight <= MAX_PERMITS
                && (allows_weights || !all.has_weights())
                && all.fewest_permits > 0
                && all.latest_end <= UnixMs::MAX,
        )?;
        table.expires_at = expiry(all.latest_end);
        Ok((table, holder))
    }

    fn summary(&self, index: usize) -> Result<Summary> {
        Summary::read(self.groups.get(index).ok_or(Error::Damaged)?, index)
    }

    fn group(&self, index: usize) -> Result<&'a Group> {
        let group = self.groups.get(index).ok_or(Error::Damaged)?;
        self.summary(index)?.check(group)?;
        Ok(group)
    }

    /// Counts the other groups again, and reads the slots of those in which some lease has ended.
    fn leave_out_lapsed(&mut self) -> Result<()> {
        self.others = Totals::NOBODY;
        for index in (0..self.groups.len()).filter(|index| *index != self.own_group) {
            let (totals, is_stale) = self.live_totals(index)?;
            if is_stale {
                self.stale_group = Some(index);
            }
            self.others = self.others.plus(totals);
        }
        Ok(())
    }

    /// Gives a group's totals as they are now, and says whether its summary counts a lease that has ended.
    #[inline]
    fn live_totals(&self, index: usize) -> Result<(Totals, bool)> {
        let totals = self.summary(index)?.totals;
        Ok(if totals.earliest_end > self.clock {
            (totals, false)
        } else if totals.latest_end <= self.clock {
            (Totals::NOBODY, true)
        } else {
            (totals_of(self.group(index)?, self.clock), true)
        })
    }

    pub fn totals_of_groups(&self) -> Result<Vec<Totals>> {
        (0..self.groups.len()).map(|index| Ok(self.live_totals(index)?.0)).collect()
    }

    fn search_own_group(&mut self, owner: &[u8]) -> Result<Option<Holder<'a>>> {
        let mut own = None;
        for (index, slot) in Slot::all_of(self.group(self.own_group)?)
            .enumerate()
            .filter(|(_, slot)| slot.ends_at > self.clock)
        {
            if slot.tag == self.own_tag && own.is_none() {
                let holder = slot.holder(self.value)?;
                if holder.owner == owner {
                    own = Some(holder);
                    self.own_slot = Some(index);
                    continue;
                }
            }
            self.others = self.others.plus(slot.totals());
        }
        Ok(own)
    }

    /// Gives the slots of all holders but the owner.
    pub fn other_slots(&self) -> Result<Vec<Slot>> {
        let mut slots = Vec::with_capacity(self.others.holders.into());
        for group in 0..self.groups.len() {
            let is_other = |index| group != self.own_group || Some(index) != self.own_slot;
            let live = Slot::all_of(self.group(group)?)
                .enumerate()
                .filter(|(index, slot)| slot.ends_at > self.clock && is_other(*index));
            slots.extend(live.map(|(_, slot)| slot));
        }
        intact(slots.len() == usize::from(self.others.holders))?;
        Ok(slots)
    }

    /// Gives the `most` oldest holders but the owner, oldest first.
    pub fn other_holders(&self, most: usize) -> Result<Vec<Holder<'a>>> {
        let mut slots = self.other_slots()?;
        if most < slots.len() {
            slots.select_nth_unstable_by_key(most, |slot| slot.fence);
            slots.truncate(most);
        }
        slots.sort_unstable_by_key(|slot| slot.fence);
        slots.iter().map(|slot| slot.holder(self.value)).collect()
    }

    /// Gives the patches that make `own` the owner's share, or `None` if the table is to be built anew.
    pub fn patch(&self, own: Option<&Holder>) -> Result<Option<Change>> {
        let mut group = *self.groups.get(self.own_group).ok_or(Error::Damaged)?;
        let record = own.map(record_of).unwrap_or_default();
        let chosen = match self.own_slot {
            Some(index) => Slot::all_of(&group).enumerate().nth(index),
            None => {
                let mut free =
                    Slot::all_of(&group).enumerate().filter(|(_, slot)| slot.ends_at <= self.clock);
                let unused = || {
                    let used = Slot::all_of(&group).count();
                    if used < SLOTS_PER_GROUP { Some((used, Slot::default())) } else { None }
                };
                free.clone()
                    .find(|(_, slot)| slot.room_bytes >= record.len())
                    .or_else(|| free.next())
                    .or_else(unused)
            }
        };
        let is_mostly_empty = own.is_none()
            && self.groups.len() > 1
            && usize::from(self.others.holders) <= self.groups.len().saturating_mul(2);
        let brings_weights = !self.allows_weights && own.is_some_and(|own| own.share.cost > 1);
        if is_mostly_empty || brings_weights || self.value.len() > MOST_VALUE_BYTES {
            return Ok(None);
        }
        let Some((index, old)) = chosen else { return Ok(None) };

        let mut slot = own.map_or(Slot { ends_at: UnixMs(0), ..old }, |own| old.taken_by(own, self.own_tag));
        let mut patches = Vec::with_capacity(4);
        let mut value_bytes = self.value.len();
        let records_offset = self.offset_of(self.groups.len());
        intact(
            old.room_bytes == 0
                || (old.record_offset >= records_offset
                    && old.record_offset.saturating_add(old.room_bytes) <= value_bytes),
        )?;
        if record.len() > slot.room_bytes {
            slot = slot.with_room(value_bytes, record.len());
            value_bytes = value_bytes.saturating_add(slot.room_bytes);
            let mut padded = record;
            padded.resize(slot.room_bytes, 0);
            patches.push((slot.record_offset, padded));
        } else if !self.value.get(slot.record_offset..).is_some_and(|room| room.starts_with(&record)) {
            patches.push((slot.record_offset, record));
        }
        slot.write(&mut group, index);
        let top_fence = self.top_fence.max(slot.fence);
        Summary::write(&mut group, self.own_group, top_fence, self.clock, value_bytes);
        let place = place_of(index);
        let joined = place.start.min(SUMMARY.start)..place.end.max(SUMMARY.end);
        if joined.len() <= LONGEST_JOINED_PATCH_BYTES {
            patches.push(self.patch_of(self.own_group, &group, joined));
        } else {
            patches.extend([place, SUMMARY].map(|part| self.patch_of(self.own_group, &group, part)));
        }
        if let Some(stale) = self.stale_group {
            let mut group = *self.group(stale)?;
            Summary::write(&mut group, stale, top_fence, self.clock, value_bytes);
            patches.push(self.patch_of(stale, &group, SUMMARY));
        }
        let new_expiry = expiry(self.others.latest_end.max(slot.ends_at));
        let expires_at = if new_expiry == self.expires_at { None } else { Some(new_expiry) };
        Ok(Some(Change::Patches { patches, expires_at }))
    }

    fn offset_of(&self, group: usize) -> usize {
        self.groups_offset.saturating_add(group.saturating_mul(GROUP_BYTES))
    }

    fn patch_of(&self, index: usize, group: &Group, part: Range<usize>) -> (usize, Vec<u8>) {
        (self.offset_of(index).saturating_add(part.start), group.get(part).unwrap_or_default().to_vec())
    }
}

/// Writes a new table for `holders`, whose leases all run past `clock`.
pub fn build(holders: &[&Holder], top_fence: u64, clock: UnixMs, now: Now) -> Result<Change> {
    let has_room = |count: &usize| holders.len() <= count.saturating_mul(SLOTS_PER_GROUP / 2);
    let group_count = GROUP_COUNTS.into_iter().find(has_room).ok_or(Error::Damaged)?;
    let mut seeds = (0..SEEDS_TO_TRY).map(|attempt| now.us.wrapping_add(attempt));
    let value = seeds.find_map(|seed| try_building(holders, group_count, seed, top_fence, clock));
    let latest_end = holders.iter().map(|holder| holder.ends_at).max().unwrap_or(clock);
    let value = value.ok_or_else(|| {
        Error::invalid("too many owners of this lock have the same hash; use random owners")
    })?;
    Ok(Change::Put { value, expires_at: expiry(latest_end) })
}

/// Gives `None` if some group would get more holders than it has slots.
fn try_building(
    holders: &[&Holder],
    group_count: usize,
    seed: u64,
    top_fence: u64,
    clock: UnixMs,
) -> Option<Vec<u8>> {
    let mut fields = Writer::new(kind(holders.iter().any(|holder| holder.share.cost > 1)), 0);
    fields.length(group_count).u64(seed);
    let mut value = fields.seal();
    let records_offset = value.len().saturating_add(group_count.saturating_mul(GROUP_BYTES));
    let mut groups = vec![([0; GROUP_BYTES], 0usize); group_count];
    let mut records = Vec::new();
    for holder in holders {
        let (group, tag) = hash(holder.owner, seed, group_count);
        let record = record_of(holder);
        let (group, in_use) = groups.get_mut(group).filter(|(_, in_use)| *in_use < SLOTS_PER_GROUP)?;
        let slot = Slot::default()
            .taken_by(holder, tag)
            .with_room(records_offset.saturating_add(records.len()), record.len());
        slot.write(group, *in_use);
        *in_use = in_use.saturating_add(1);
        let records_bytes = records.len().saturating_add(slot.room_bytes);
        records.extend_from_slice(&record);
        records.resize(records_bytes, 0);
    }
    let value_bytes = records_offset.saturating_add(records.len());
    value.reserve_exact(value_bytes);
    for (index, (group, _)) in groups.iter_mut().enumerate() {
        Summary::write(group, index, top_fence, clock, value_bytes);
        value.extend_from_slice(group);
    }
    value.extend(records);
    Some(value)
}
