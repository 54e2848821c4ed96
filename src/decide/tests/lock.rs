use std::cell::Cell;

use proptest::prelude::*;

use super::*;
use crate::core::MAX_COUNT;
use crate::core::error::Result;
use crate::decide::claim::finish;
use crate::decide::claim::lock::{Lock, LockAnswer, MAX_PERMITS, Terms};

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
    assert_eq!(change == Change::Keep, matches!(outcome, LockAnswer::Refused { .. }));
    key.apply(change);
    Ok(outcome)
}

struct Holder {
    owner: u8,
    ids: Vec<&'static [u8]>,
    permits: u16,
    until: u64,
    fence: u64,
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn it_matches_the_model(steps in prop::collection::vec((0..7u8, 0..5u8, 0..3usize, 1..30u64, 1..5u16), 1..60), never_expires: bool) {
        let mut key = FakeKey { never_expires, ..FakeKey::default() };
        let (mut holders, last, mut last_fence, mut ms) = (Vec::<Holder>::new(), Cell::new(0), 0, 0);
        for (action, owner, id, span, permits) in steps {
            let (id, now) = ([&b""[..], b"x", b"y"][id], at(ms));
            let held = holders.iter().position(|holder| holder.owner == owner);
            match action {
                0..4 => {
                    let permits = held.filter(|_| action > 0).map_or(permits, |place| holders[place].permits);
                    let outcome = acquire(&mut key, &[owner], id, Terms { lease: Millis(span), permits }, &last, now);
                    let admits = |wait: &u64| {
                        let staying: Vec<_> = holders.iter().filter(|holder| holder.until > ms + wait).collect();
                        staying.len() < permits.into() && staying.iter().all(|holder| staying.len() < holder.permits.into())
                    };
                    let wait = (0..).find(admits).unwrap();
                    if held.is_none() && wait == 0 {
                        last_fence = now.us.max(last_fence + 1);
                        holders.push(Holder { owner, ids: vec![], permits, until: 0, fence: last_fence });
                    }
                    match holders.iter_mut().find(|holder| holder.owner == owner) {
                        None => prop_assert_eq!(outcome, Ok(LockAnswer::Refused { retry_after: Millis(wait) })),
                        Some(holder) if holder.permits != permits => prop_assert!(outcome.is_err()),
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
                    held.inspect(|place| holders[*place].until = holders[*place].until.max(ms + span));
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
                _ => ms += span / 2,
            }
            holders.retain(|holder| holder.until > ms && !holder.ids.is_empty());
            prop_assert_eq!(key.ttl_ms(at(ms)), holders.iter().map(|holder| holder.until - ms).max().unwrap_or(0));
        }
    }
}

const SHARED: Terms = Terms { lease: Millis(10), permits: MAX_PERMITS };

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
