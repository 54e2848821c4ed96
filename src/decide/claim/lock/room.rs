//! This says whether a newcomer fits beside a lock's holders, and if not, when it will.

use std::cmp::Reverse;

use super::holder::{MAX_PERMITS, Share, Totals};
use crate::core::time::UnixMs;

/// These `PERMITS` replace those of every caller and holder that is not exclusive.
pub type Replaced = Option<u16>;

pub fn replaced_by(override_limit: u64) -> Replaced {
    Some(u16::try_from(override_limit).unwrap_or(MAX_PERMITS).min(MAX_PERMITS))
}

#[inline]
pub fn permits_of(share: Share, replaced: Replaced) -> u16 {
    match replaced {
        Some(permits) if !share.is_exclusive() => permits,
        _ => share.permits,
    }
}

/// Gives the smallest `PERMITS` in force among the holders and a caller.
#[inline]
pub fn in_force(holders: Totals, caller: Share, replaced: Replaced) -> u16 {
    let own = permits_of(caller, replaced);
    // An exclusive holder is always alone, so its totals are its own share.
    let is_exclusive = holders.holders == 1 && holders.weight == holders.fewest_permits;
    match replaced {
        Some(permits) if holders.holders > 0 && !is_exclusive => own.min(permits),
        _ => own.min(holders.fewest_permits),
    }
}

/// Gives the end of the lease after which the caller fits. Each of `leases` is one holder's.
pub fn when_enough_have_left(
    mut leases: Vec<(UnixMs, Share)>,
    caller: Share,
    replaced: Replaced,
) -> Option<UnixMs> {
    leases.sort_unstable_by_key(|(ends_at, _)| Reverse(*ends_at));
    // The longest leases can stay, up to the first that would leave no room.
    let mut permits = permits_of(caller, replaced);
    let mut weight = caller.cost;
    for (ends_at, share) in leases {
        permits = permits.min(permits_of(share, replaced));
        weight = weight.saturating_add(share.cost);
        if weight > permits {
            return Some(ends_at);
        }
    }
    None
}

/// Gives a moment by which leases of `weight` in all have ended, from no more than the totals of some `groups`.
///
/// At a group's earliest end at least one permit is freed, and at its latest end all of them.
pub fn when_surely_freed(groups: &[Totals], weight: u16) -> Option<UnixMs> {
    let mut ends: Vec<(UnixMs, u16)> = Vec::with_capacity(groups.len());
    let held = || groups.iter().filter(|group| group.holders > 0);
    ends.extend(held().map(|group| (group.earliest_end, 1)));
    if let Some(index) = usize::from(weight).checked_sub(1).filter(|index| *index < ends.len()) {
        return Some(ends.select_nth_unstable(index).1.0);
    }
    ends.extend(held().map(|group| (group.latest_end, group.weight.saturating_sub(1))));
    ends.sort_unstable();
    let mut freed = 0u16;
    ends.into_iter().find_map(|(ends_at, permits)| {
        freed = freed.saturating_add(permits);
        (freed >= weight).then_some(ends_at)
    })
}
