use super::*;
use crate::core::MAX_COUNT;
use crate::core::error::Error;
use crate::decide::limit::slide::Hits;

fn live_slots(key: &FakeKey, now: Now) -> usize {
    Hits::read(&key.value, now.ms).unwrap().unwrap().live_slots()
}

#[test]
fn ten_thousand_hits_leave_one_by_one_and_a_hit_writes_little() {
    let (mut key, rule) = (FakeKey::default(), slide(10_000, 100_000, 1));
    for ms in 0..10_000 {
        assert!(key.call(&rule, at(ms)).verdict.allowed);
    }
    assert_eq!(key.call(&slide(10_000, 100_000, 7_001), at(10_000)).verdict.retry, after(97_000));
    assert!(key.value.len() < 10_000 * 8);
    let mut written_bytes = 0;
    for ms in 100_000..103_000 {
        written_bytes += match key.call(&rule, at(ms)).change {
            Change::Put { value, .. } => value.len(),
            Change::Patch { bytes, .. } => bytes.len(),
            other => panic!("{other:?}"),
        };
        assert_eq!(key.call(&rule, at(ms)).verdict.retry, after(1));
    }
    assert!(written_bytes < 3_000 * 80, "{written_bytes}");
}

#[test]
fn a_long_log_moves_its_ttl_in_steps_and_never_ends_before_its_newest_hit() {
    let (mut key, mut moves) = (FakeKey::default(), 0);
    for hit in 0..1_000 {
        let (now, before) = (at(hit * 100), key.expires_at);
        assert!(key.call(&slide(100, 10_000, 1), now).verdict.allowed);
        let longest_ms = if hit < 15 { 10_000 } else { 11_250 };
        assert!((10_000..=longest_ms).contains(&key.ttl_ms(now)), "hit {hit}");
        moves += u32::from(key.expires_at != before);
    }
    assert!(moves < 170, "{moves}");
}

#[test]
fn a_log_stays_exact_through_compactions_and_repackings() {
    let (mut key, mut leaving, mut random) = (FakeKey::default(), Vec::new(), fastrand::Rng::with_seed(1));
    let mut ms = 0;
    for _ in 0..5_000 {
        ms += random.u64(..60);
        let cost = random.u64(1..4);
        leaving.retain(|leaves_at| *leaves_at > ms);
        let allowed = leaving.len() as u64 + cost <= 60;
        if allowed {
            leaving.extend((0..cost).map(|_| ms + 1_000));
        }
        let verdict = key.call(&slide(60, 1_000, cost), at(ms)).verdict;
        assert_eq!((verdict.allowed, verdict.remaining), (allowed, 60 - leaving.len() as u64), "at {ms}");
        assert!(key.value.len() < 500);
    }
}

#[test]
fn above_the_exact_limit_hits_leave_late_by_at_most_a_ten_thousandth() {
    let mut key = FakeKey::default();
    for ms in 0..1_100 {
        key.call(&slide(10_001, 100_000, 1), at(ms));
    }
    assert!((100..=101).contains(&live_slots(&key, at(1_100))));
    for ms in 0..1_100 {
        let used = 10_001 - key.call(&slide(10_001, 100_000, 0), at(100_000 + ms)).verdict.remaining;
        assert!((1_099 - ms..=1_109 - ms).contains(&used), "{ms}: {used}");
    }
}

#[test]
fn forced_hits_beyond_the_exact_limit_merge_too() {
    let mut key = FakeKey::default();
    key.call(&forced(slide(5, 10_000_000, 9_999)), at(0));
    for ms in 1..10 {
        key.call(&forced(slide(5, 10_000_000, 1)), at(ms));
    }
    assert_eq!(live_slots(&key, at(10)), 2);
}

#[test]
fn a_window_that_keeps_growing_cannot_grow_the_log_without_end() {
    let (mut key, mut window_ms) = (FakeKey::default(), 1_000);
    for _ in 0..20_100 {
        window_ms += window_ms / 5_000 + 2;
        assert!(key.call(&slide(MAX_COUNT, window_ms, 1), at(0)).verdict.allowed);
    }
    assert_eq!(live_slots(&key, at(0)), 20_000);
}

#[test]
fn size_does_not_depend_on_cost() {
    let size = |cost| {
        let mut key = FakeKey::default();
        (0..9).for_each(|ms| drop(key.call(&slide(1_000_000, 1_000, cost), at(ms))));
        key.value.len()
    };
    assert_eq!(size(1), size(100_000));
}

#[test]
fn saturation_keeps_the_newest_hits() {
    let mut key = FakeKey::default();
    key.call(&forced(slide(10, 100, 3)), at(0));
    key.call(&forced(slide(10, 100, MAX_COUNT - 2)), at(1));
    key.call(&forced(slide(10, 100, 2)), at(2));
    assert_eq!(live_slots(&key, at(2)), 2);
    assert_eq!(key.call(&slide(10, 100, 0), at(101)).verdict.remaining, 8);
}

#[test]
fn a_refund_does_not_reach_a_log_that_was_deleted_and_begun_again() {
    let (mut key, rule) = (FakeKey::default(), slide(10, 100, 5));
    let charge_id = key.call(&rule, at(0)).charge_id;
    key.apply(Change::Delete);
    key.call(&rule, at(1));
    assert_eq!(rule.settle(charge_id, 0, key.get(at(2)), at(2)), Ok(Change::Keep));
}

#[test]
fn a_damaged_slot_never_changes_an_answer() {
    let mut key = FakeKey::default();
    (0..9).for_each(|hit| drop(key.call(&slide(9, 100, 1), at(hit * 10))));
    let mut noticed = 0;
    for (place, bit, cost) in
        (34..key.value.len()).flat_map(|place| (0..8).map(move |bit| (place, bit, bit + 1)))
    {
        let (rule, now, mut damaged) = (slide(9, 100, cost), at(115), key.clone());
        damaged.value[place] ^= 1 << bit;
        match rule.judge(damaged.get(now), now) {
            Ok(decision) => {
                assert_eq!(decision.verdict, key.clone().call(&rule, now).verdict, "byte {place}")
            }
            Err(error) => noticed += u32::from(error == Error::Damaged),
        }
    }
    assert!(noticed > 100);
}

#[test]
fn a_hit_that_only_merging_keeps_is_not_refunded() {
    for ms in 0..2 {
        let (mut key, rule) = (FakeKey::default(), slide(10_001, 100_000, 5));
        let charge_id = key.call(&rule, at(ms)).charge_id;
        key.call(&rule, at(ms + 1));
        let now = at(ms + 100_000);
        assert_eq!(rule.settle(charge_id, 0, key.get(now), now), Ok(Change::Keep));
    }
}

#[test]
fn with_a_grain_a_log_stays_small_and_errs_only_toward_refusing() {
    let (mut key, mut admitted) = (FakeKey::default(), std::collections::VecDeque::new());
    let rule = parse_text(b"SLIDE 9007199254740991 1h GRAIN 1m COST 20000000000000").unwrap();
    for ms in (0..30_000_000).step_by(7_001) {
        let verdict = key.call(&rule, at(ms)).verdict;
        admitted.retain(|then_ms| then_ms + 3_600_000 > ms);
        if verdict.allowed {
            admitted.push_back(ms);
            assert_eq!(ms + verdict.reset_after.0, (ms + 3_600_000).next_multiple_of(60_000));
        }
        assert!(admitted.len() <= 450 && key.value.len() < 900);
        assert!(Hits::read(&key.value, at(ms).ms).unwrap().unwrap().live_slots() <= 61);
    }
    assert!(admitted.len() > 430);
}

#[test]
fn the_long_logs_of_one_call_are_copied_in_different_calls() {
    let (mut keys, mut copies) = (vec![FakeKey::default(); 64], 0);
    for ms in 0..3_000 {
        let rules = vec![slide(10_000, 3_600_000, 1); 64];
        let stored: Vec<_> = keys.iter_mut().map(|key| key.get(at(ms))).collect();
        let changes = super::combined::decide(&rules, &stored, at(ms)).1;
        let copied = changes
            .iter()
            .filter(|change| matches!(change, Change::Put { value, .. } if value.len() > 10_000))
            .count();
        assert!(copied <= 4, "{copied} at {ms}");
        copies += copied;
        keys.iter_mut().zip(changes).for_each(|(key, change)| key.apply(change));
    }
    assert!(copies > 200);
}
