//! Tenants share a key by cost, in proportion to their weights. This is self-clocked fair queueing.
//!
//! The tenants that share by one key, at one priority, are in one *contest*, which has a clock in virtual time.
//! Each tenant has its calls in order of arrival. Only its *first* stands in the queues, and the others are
//! *behind* it. A call that becomes first gets a *stamp*: it starts at the clock, and finishes its cost divided
//! by its weight later. The least finish goes first, and a grant moves the clock up to its finish.
//!
//! Ann has the weight 1 and Bob the weight 2, and each call costs 6:
//!
//! ```text
//! clock   Ann's first   Bob's first   granted
//!   0       0 to 6        0 to 3        Bob
//!   3       0 to 6        3 to 6        Ann, who has had her finish for longer
//!   6       6 to 12       3 to 6        Bob
//!   6       6 to 12       6 to 9        Bob
//! ```
//!
//! Three details keep anybody from starving:
//!
//! - The order is by finish. By start, a stream of new tenants would always go before a backlog.
//! - If a first call leaves without a grant, the next inherits its start and its rank. The calls of a tenant
//!   that sends too much time out all the time, and each would otherwise begin at the back.
//! - Finishes of two contests cannot be compared, so a stamp also has a rank. It takes that of the next call
//!   by finish, or a new one. Within a contest, ranks thus never go against finishes. A call from outside is
//!   passed only by calls that go before one that was there when it came.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::place::{Rank, VirtualTime};
use crate::wait::call::{CallId, KeyName, Share, TenantName};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp {
    pub finish: VirtualTime,
    pub rank: Rank,
    start: VirtualTime,
}

/// A tenant's calls sort by this. A resend has the rank that its original got on arrival.
pub type Arrival = (Rank, CallId);

/// This is one call, as far as sharing is concerned.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub db: i32,
    pub share: &'a Share,
    pub priority: i8,
    pub arrival: Arrival,
}

pub enum Joined {
    First(Stamp),
    Behind,
    /// It is a resend that arrived before the present first call, which now goes behind it.
    InPlaceOf(CallId, Stamp),
}

#[derive(Default)]
struct Contest {
    clock: VirtualTime,
    firsts: BTreeSet<(Stamp, CallId)>,
    tenants: BTreeMap<TenantName, Tenant>,
}

struct Tenant {
    first: Arrival,
    first_length: VirtualTime,
    stamp: Stamp,
    /// Each call comes with the virtual time that it needs.
    behind: BTreeMap<Arrival, VirtualTime>,
}

impl Contest {
    /// Gives the stamp of a call that becomes first. It may inherit from an `earlier` one that was not granted.
    fn stamp(&self, length: VirtualTime, earlier: Option<Stamp>, new_rank: Rank) -> Stamp {
        // A stamp from a contest that has since ended can be ahead of this clock.
        let start = earlier.map_or(self.clock, |earlier| earlier.start.min(self.clock));
        let finish = start.plus(length);
        let first_of_equals = (Stamp { finish, rank: 0, start }, 0);
        let last_of_equals = (Stamp { finish, rank: Rank::MAX, start }, 0);
        let rank_of = |(stamp, _): &(Stamp, CallId)| stamp.rank;
        let least_rank = self.firsts.range(..first_of_equals).next_back().map_or(0, rank_of);
        let most_rank = self.firsts.range(last_of_equals..).next().map_or(Rank::MAX, rank_of);
        let rank = earlier.map_or(new_rank, |earlier| earlier.rank).min(most_rank).max(least_rank);
        Stamp { finish, rank, start }
    }

    fn join(&mut self, member: Member, earlier: Option<Stamp>, new_rank: Rank) -> Joined {
        let (name, length) = (&member.share.tenant, VirtualTime::needed_by(member.share));
        let Some(tenant) = self.tenants.get_mut(name) else {
            let stamp = self.stamp(length, earlier, new_rank);
            self.firsts.insert((stamp, member.arrival.1));
            let tenant =
                Tenant { first: member.arrival, first_length: length, stamp, behind: BTreeMap::new() };
            self.tenants.insert(Arc::clone(name), tenant);
            return Joined::First(stamp);
        };
        tenant.behind.insert(member.arrival, length);
        if tenant.first < member.arrival {
            return Joined::Behind;
        }
        let (_, old_first) = tenant.first;
        tenant.behind.insert(tenant.first, tenant.first_length);
        match self.pass_on(name, false, new_rank) {
            Some((_, stamp)) => Joined::InPlaceOf(old_first, stamp),
            None => Joined::Behind,
        }
    }

    /// Replaces a tenant's first call by the earliest of those behind it, and gives that one.
    fn pass_on(&mut self, name: &TenantName, was_granted: bool, new_rank: Rank) -> Option<(CallId, Stamp)> {
        let tenant = self.tenants.get_mut(name)?;
        let old_stamp = tenant.stamp;
        self.firsts.remove(&(old_stamp, tenant.first.1));
        if was_granted {
            self.clock = self.clock.max(old_stamp.finish);
        }
        let Some((next, length)) = tenant.behind.pop_first() else {
            self.tenants.remove(name);
            return None;
        };
        let stamp = self.stamp(length, (!was_granted).then_some(old_stamp), new_rank);
        self.firsts.insert((stamp, next.1));
        let tenant = self.tenants.get_mut(name)?;
        (tenant.first, tenant.first_length, tenant.stamp) = (next, length, stamp);
        Some((next.1, stamp))
    }
}

/// These are the contests for one key. The counts are for `RL.INFO`, and add up all priorities.
#[derive(Default)]
struct SharedKey {
    contests: BTreeMap<i8, Contest>,
    call_counts: BTreeMap<TenantName, usize>,
    by_call_count: BTreeSet<(Reverse<usize>, TenantName)>,
    total_calls: usize,
}

impl SharedKey {
    fn count(&mut self, name: &TenantName, change: isize) {
        let old_count = self.call_counts.remove(name).unwrap_or(0);
        self.by_call_count.remove(&(Reverse(old_count), Arc::clone(name)));
        let count = old_count.saturating_add_signed(change);
        if count > 0 {
            self.call_counts.insert(Arc::clone(name), count);
            self.by_call_count.insert((Reverse(count), Arc::clone(name)));
        }
        self.total_calls = self.total_calls.saturating_add_signed(change);
    }
}

/// This is what `RL.INFO` shows of the tenants that share by a key.
#[derive(Default)]
pub struct Overview {
    pub largest: Vec<(TenantName, usize)>,
    pub behind_count: usize,
    /// These are the earliest of the calls that are behind the largest tenants.
    pub behind: Vec<CallId>,
}

/// A tenant and a contest exist only while one of their calls waits.
#[derive(Default)]
pub struct Tenants(BTreeMap<(i32, KeyName), SharedKey>);

fn key_of(member: Member) -> (i32, KeyName) {
    (member.db, Arc::clone(&member.share.key_name))
}

impl Tenants {
    /// Gives the stamp that an arriving call would get, or `None` if its tenant has a first call already.
    pub fn stamp_for(&self, member: Member, earlier: Option<Stamp>, new_rank: Rank) -> Option<Stamp> {
        let no_contest = Contest::default();
        let contest = self.0.get(&key_of(member)).and_then(|key| key.contests.get(&member.priority));
        let contest = contest.unwrap_or(&no_contest);
        if contest.tenants.contains_key(&member.share.tenant) {
            return None;
        }
        Some(contest.stamp(VirtualTime::needed_by(member.share), earlier, new_rank))
    }

    /// A grant that needed no wait moves the clock too, or small arrivals could pass a large call for ever.
    pub fn note_grant_on_arrival(&mut self, member: Member, stamp: Stamp) {
        let key = self.0.get_mut(&key_of(member));
        if let Some(contest) = key.and_then(|key| key.contests.get_mut(&member.priority)) {
            contest.clock = contest.clock.max(stamp.finish);
        }
    }

    pub fn join(&mut self, member: Member, earlier: Option<Stamp>, new_rank: Rank) -> Joined {
        let key = self.0.entry(key_of(member)).or_default();
        key.count(&member.share.tenant, 1);
        key.contests.entry(member.priority).or_default().join(member, earlier, new_rank)
    }

    /// Gives the call that has become first in its place, if one has.
    pub fn leave(&mut self, member: Member, was_granted: bool, new_rank: Rank) -> Option<(CallId, Stamp)> {
        let (name, key) = (&member.share.tenant, self.0.get_mut(&key_of(member))?);
        key.count(name, -1);
        let contest = key.contests.get_mut(&member.priority)?;
        if contest.tenants.get_mut(name)?.behind.remove(&member.arrival).is_some() {
            return None;
        }
        let next = contest.pass_on(name, was_granted, new_rank);
        if contest.tenants.is_empty() {
            key.contests.remove(&member.priority);
        }
        if key.contests.is_empty() {
            self.0.remove(&key_of(member));
        }
        next
    }

    /// Each list has at most `most` items.
    pub fn overview(&self, db: i32, key_name: &[u8], most: usize) -> Overview {
        let Some(key) = self.0.get(&(db, key_name.into())) else { return Overview::default() };
        let largest = key.by_call_count.iter().take(most);
        let largest: Vec<_> = largest.map(|(Reverse(count), name)| (Arc::clone(name), *count)).collect();
        let mut behind = Vec::new();
        for contest in key.contests.values().rev() {
            let room = most.saturating_sub(behind.len());
            let tenants = largest.iter().filter_map(|(name, _)| contest.tenants.get(name));
            let earliest: BTreeSet<_> = tenants.flat_map(|tenant| tenant.behind.keys().take(room)).collect();
            behind.extend(earliest.into_iter().take(room).map(|(_, id)| *id));
        }
        let first_count = key.contests.values().map(|contest| contest.tenants.len()).sum();
        Overview { largest, behind_count: key.total_calls.saturating_sub(first_count), behind }
    }

    /// Gives every call, with its stamp if it is first.
    #[cfg(test)]
    pub fn check(&self) -> BTreeMap<CallId, Option<Stamp>> {
        let mut calls = BTreeMap::new();
        for key in self.0.values() {
            let mut counts = BTreeMap::new();
            for contest in key.contests.values() {
                let firsts = contest.tenants.values().map(|tenant| (tenant.stamp, tenant.first.1));
                assert_eq!(contest.firsts, firsts.collect());
                assert!(!contest.firsts.is_empty(), "an empty contest has ended");
                assert!(
                    contest.firsts.iter().map(|(stamp, _)| stamp.rank).is_sorted(),
                    "ranks follow finishes"
                );
                for (name, tenant) in &contest.tenants {
                    assert!(
                        tenant.behind.keys().all(|arrival| tenant.first < *arrival),
                        "the earliest is first"
                    );
                    *counts.entry(Arc::clone(name)).or_default() += 1 + tenant.behind.len();
                    calls.insert(tenant.first.1, Some(tenant.stamp));
                    calls.extend(tenant.behind.keys().map(|(_, id)| (*id, None)));
                }
            }
            assert!(!counts.is_empty() && key.call_counts == counts);
            assert_eq!(key.total_calls, counts.values().sum());
            assert_eq!(
                key.by_call_count,
                counts.into_iter().map(|(name, count)| (Reverse(count), name)).collect()
            );
        }
        calls
    }
}
