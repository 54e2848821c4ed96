use std::cell::Cell;

use proptest::prelude::*;

use super::*;
use crate::core::MAX_COUNT;
use crate::core::codec::Kind;
use crate::core::error::Result;
use crate::decide::claim::finish;
use crate::decide::claim::lock::{Lock, LockAnswer, MAX_PERMITS, Share, Terms};

pub fn acquire(
    key: &mut FakeKey,
    owner: &[u8],
    id: &[u8],
    terms: Terms,
    last: &Cell<u64>,
    now: Now,
) -> Result<LockAnswer> {
    let mut lock = Lock::read(key.get(now), owner, now)?;
    let (outcome, change) = (lock.acquire(id, terms, last.get())?, lock.change()?);
    last.set(last.get().max(outcome.fence().unwrap_or(0)));
    drop(lock);
    assert_eq!(change == Change::Keep, outcome.fence().is_none());
    key.apply(change);
    Ok(outcome)
}

struct Holder {
    owner: u8,
    ids: Vec<&'static [u8]>,
    share: Share,
    until: u64,
    fence: u64,
}

/// Says whether `caller` fits beside `holders`, while `limit` replaces the permits of all that are not exclusive.
pub fn fits(holders: impl Iterator<Item = Share>, caller: Share, limit: Option<u16>) -> bool {
    let all = Vec::from_iter(holders.chain([caller]));
    let weight: u32 = all.iter().map(|share| u32::from(share.cost)).sum();
    let permits = |share: &Share| {
        if share.cost == share.permits { share.permits } else { limit.unwrap_or(share.permits) }
    };
    all.iter().all(|share| weight <= permits(share).into())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn it_matches_the_model(steps in prop::collection::vec((0..9u8, 0..5u8, 0..3usize, 1..30u64, 1..5u16, 0..5u16), 1..60), never_expires: bool) {
        let mut key = FakeKey { never_expires, ..FakeKey::default() };
        let (mut holders, last, mut last_fence, mut ms) = (Vec::<Holder>::new(), Cell::new(0), 0, 0);
        let (mut ban_until, mut limit, mut limit_until) = (0, 0, 0);
        for (action, owner, id, span, permits, cost) in steps {
            let (id, now) = ([&b""[..], b"x", b"y"][id], at(ms));
            let held = holders.iter().position(|holder| holder.owner == owner);
            match action {
                0..4 => {
                    let share = match held {
                        Some(place) if action > 0 => holders[place].share,
                        _ => Share { permits, cost: cost.saturating_sub(1).max(1) },
                    };
                    let outcome = acquire(&mut key, &[owner], id, Terms { lease: Millis(span), share }, &last, now);
                    let limit_at = |then: u64| (then < limit_until).then_some(limit);
                    let fits_at = |then: u64| {
                        let staying = holders.iter().filter(|holder| holder.until > then).map(|holder| holder.share);
                        fits(staying, share, limit_at(then))
                    };
                    let can_fit = |then: u64| fits([].into_iter(), share, limit_at(then));
                    // Only an override lets a cost above the permits in, so such a call waits at most until that ends.
                    let fits_after = (0..).find(|wait| fits_at(ms + wait) || !can_fit(ms + wait)).unwrap();
                    let wait = if can_fit(ms) { after(fits_after.max(ban_until.max(ms) - ms)) } else { Retry::Never };
                    if held.is_none() && wait == Retry::NOW {
                        last_fence = now.us.max(last_fence + 1);
                        holders.push(Holder { owner, ids: vec![], share, until: 0, fence: last_fence });
                    }
                    match holders.iter_mut().find(|holder| holder.owner == owner) {
                        None => prop_assert_eq!(outcome, Ok(LockAnswer::refusal(wait))),
                        Some(holder) if holder.share != share => prop_assert!(outcome.is_err()),
                        Some(holder) => {
                            if id.is_empty() || !holder.ids.contains(&id) {
                                holder.ids.push(id);
                            }
                            holder.until = holder.until.max(ms + span);
                            let lease_left = Millis(holder.until - ms);
                            prop_assert_eq!(outcome, Ok(LockAnswer::Granted { fence: holder.fence, holds: holder.ids.len(), lease_left }));
                        }
                    }
                }
                4 => {
                    let (left, change) = finish::extend(key.get(now), &[owner], Millis(span), now).unwrap();
                    prop_assert_eq!(change != Change::Keep, held.is_some_and(|place| holders[place].until < ms + span));
                    key.apply(change);
                    if let Some(place) = held {
                        holders[place].until = holders[place].until.max(ms + span);
                    }
                    prop_assert_eq!(left, held.map(|place| Millis(holders[place].until - ms)));
                }
                5 => {
                    let (released, change) = finish::release(key.get(now), &[owner], Some(id).filter(|id| !id.is_empty()), now).unwrap();
                    let expected = held.and_then(|place| {
                        let ids = &mut holders[place].ids;
                        if id.is_empty() { ids.pop() } else { ids.iter().position(|held| *held == id).map(|hold| ids.remove(hold)) }
                    });
                    prop_assert_eq!((released, change != Change::Keep), (expected.is_some(), expected.is_some()));
                    key.apply(change);
                }
                6 if id.is_empty() => ban_until = ms + key.control(now, |key| key.ban(Millis(span / 4 + 1))).0,
                7 => {
                    (limit, limit_until) = (cost, ms + span);
                    key.control(now, |key| key.set_override(Some(Override { limit: limit.into(), ends_at: at(limit_until).ms })));
                }
                _ => ms += span / 2,
            }
            holders.retain(|holder| holder.until > ms && !holder.ids.is_empty());
            prop_assert_eq!(key.ttl_ms(at(ms)), holders.iter().map(|holder| holder.until).fold(ms.max(ban_until).max(limit_until), u64::max) - ms);
        }
    }
}

const SHARED: Terms = Terms { lease: Millis(10), share: Share { permits: MAX_PERMITS, cost: 1 } };

#[test]
fn holds_are_capped_for_an_owner_and_for_a_key() {
    let (mut key, last) = (FakeKey::default(), &Cell::new(0));
    for owner in [b"a", b"b", b"c", b"d"] {
        let mut hold = |id: &[u8]| acquire(&mut key, owner, id, SHARED, last, at(0));
        assert!(hold(b"first").is_ok() && (1..1_024).all(|_| hold(b"").is_ok()));
        assert!(hold(b"").unwrap_err().to_string().contains("1024"));
        assert!(hold(b"first").is_ok());
    }
    assert!(acquire(&mut key, b"e", b"", SHARED, last, at(0)).unwrap_err().to_string().contains("4096"));
}

#[test]
fn a_fence_rises_above_those_in_the_key_on_a_server_whose_clock_is_behind() {
    let mut key = FakeKey::default();
    acquire(&mut key, b"a", b"", SHARED, &Cell::new(at(9_000).us), at(0)).unwrap();
    let outcome = acquire(&mut key, b"b", b"", SHARED, &Cell::new(0), at(0));
    assert!(matches!(outcome, Ok(LockAnswer::Granted { fence, .. }) if fence == at(9_000).us + 2));
    assert!(acquire(&mut key, b"c", b"", SHARED, &Cell::new(MAX_COUNT - 1), at(0)).is_ok());
    assert!(acquire(&mut key, b"d", b"", SHARED, &Cell::new(0), at(0)).is_err());
}

#[test]
fn a_large_weighted_lock_admits_exactly_what_fits_and_bounds_each_wait() {
    for (seed, most_cost) in [(1, 3), (2, 30), (3, 3_000)] {
        let (mut random, mut key, last) = (fastrand::Rng::with_seed(seed), FakeKey::default(), Cell::new(0));
        let (mut holders, mut limit, mut kinds) = (Vec::<([u8; 8], Share, u64)>::new(), None, Vec::new());
        for ms in 0..3_000u64 {
            let now = at(ms);
            holders.retain(|holder| holder.2 > ms);
            if ms % 500 == 499 {
                limit = random.bool().then(|| random.u16(300..=MAX_PERMITS));
                let until_the_end = |limit: u16| Override { limit: limit.into(), ends_at: at(99_000).ms };
                key.control(now, |key| key.set_override(limit.map(until_the_end)));
            }
            if !holders.is_empty() && random.u8(..4) == 0 {
                let (owner, ..) = holders.swap_remove(random.usize(..holders.len()));
                let (released, change) = finish::release(key.get(now), &owner, None, now).unwrap();
                assert!(released);
                key.apply(change);
            }
            let cost = if ms > 50 && random.u8(..8) == 0 { random.u16(1..=most_cost) } else { 1 };
            let share = Share { permits: if most_cost > 100 { MAX_PERMITS } else { 300 }, cost };
            let (owner, lease) = (ms.to_le_bytes(), random.u64(1..1_500));
            let staying =
                |then: u64| holders.iter().filter(move |holder| holder.2 > then).map(|holder| holder.1);
            match acquire(&mut key, &owner, b"", Terms { lease: Millis(lease), share }, &last, now).unwrap() {
                LockAnswer::Granted { .. } => {
                    assert!(fits(staying(ms), share, limit));
                    holders.push((owner, share, ms + lease));
                }
                LockAnswer::Refused { retry_after } => {
                    assert!(
                        !fits(staying(ms), share, limit) && fits(staying(ms + retry_after.0), share, limit)
                    );
                    let ask_again =
                        Lock::read(key.get(now), &owner, now).unwrap().time_to_ask_again(share, retry_after);
                    assert!(!fits(staying(ms + ask_again.0 - 1), share, limit), "a waiter would be late");
                }
                LockAnswer::Never => assert!(!fits([].into_iter(), share, limit)),
            }
            let weight = Lock::read(key.get(now), &[], now).unwrap().totals().weight;
            assert_eq!(weight, holders.iter().map(|holder| holder.1.cost).sum::<u16>());
            kinds.extend(Kind::of(&key.value));
        }
        assert!([Kind::LockTable, Kind::WeightedLockTable].iter().all(|kind| kinds.contains(kind)));
    }
}
