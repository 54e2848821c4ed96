use super::*;
use crate::core::MAX_COUNT;

const YEAR_MS: u64 = 365 * 86_400_000;

#[test]
fn no_rate_drifts_or_overflows() {
    for (limit, window_ms) in
        [(6_000, 1_000), (2_000_000, 1_000), (1, YEAR_MS), (MAX_COUNT, 86_400_000), (7, 3)]
    {
        let mut key = FakeKey::default();
        assert_eq!(key.call(&bucket(limit, window_ms, limit), at(0)).verdict.reset_after, Millis(window_ms));
        let (mut taken, step_ms) = (0u128, window_ms / 7 + 1);
        for ms in (1..60).map(|step| step * step_ms) {
            let remaining = key.call(&bucket(limit, window_ms, 0), at(ms)).verdict.remaining;
            assert!(key.call(&bucket(limit, window_ms, remaining), at(ms)).verdict.allowed);
            taken += u128::from(remaining);
            // With a capacity of 1, what refills between two steps beyond that is lost.
            if limit > 1 {
                assert_eq!(taken, u128::from(limit) * u128::from(ms) / u128::from(window_ms));
            }
            let refusal = key.call(&bucket(limit, window_ms, 1), at(ms)).verdict;
            assert!(!refusal.allowed && refusal.retry > after(0) && refusal.remaining == 0);
        }
    }
}

#[test]
fn refill_is_finer_than_a_millisecond() {
    let (mut key, rule) = (FakeKey::default(), Rule { capacity: 1, ..bucket(4_000, 1_000, 1) });
    let admitted = (0..1_000).filter(|us| key.call(&rule, Now::from_unix_us(at(0).us + us)).verdict.allowed);
    assert_eq!(admitted.collect::<Vec<_>>(), [0, 250, 500, 750]);
}

#[test]
fn a_bucket_may_take_3650_days_to_fill() {
    assert!(Rate::filling(10, 1, Millis(YEAR_MS)).is_ok());
    assert!(Rate::filling(10, 1, Millis(YEAR_MS + 1)).is_err());
}

#[test]
fn the_longest_delay_on_the_slowest_bucket_is_charged_in_full() {
    let rule = Rule { max_delay: Millis::MAX, ..bucket(1, Millis::MAX.0, 1) };
    let mut key = FakeKey::default();
    let retries =
        [0; 3].map(|ms| key.call(&rule, at(ms)).verdict).map(|verdict| (verdict.allowed, verdict.retry));
    assert_eq!(retries, [(true, after(0)), (true, after(10 * YEAR_MS)), (false, after(10 * YEAR_MS))]);
}

#[test]
fn paced_callers_go_100_ms_apart() {
    let rule = Rule { capacity: 1, max_delay: Millis(900), ..bucket(10, 1_000, 1) };
    let mut key = FakeKey::default();
    for caller in 0..10 {
        let verdict = key.call(&rule, at(caller)).verdict;
        assert_eq!((verdict.allowed, verdict.retry), (true, after(caller * 100 - caller)));
    }
    assert!(!key.call(&rule, at(10)).verdict.allowed);
}

#[test]
fn settling_higher_does_not_bring_back_the_rate_on_the_receipt() {
    let (mut key, reserved) = (FakeKey::default(), bucket(1_000, 1_000, 1));
    let charge_id = key.call(&reserved, at(0)).charge_id;
    key.call(&bucket(10, 3_600_000, 8), at(0));
    let change = reserved.settle(charge_id, 2, key.get(at(0)), at(0)).unwrap();
    key.apply(change);
    assert_eq!(key.call(&bucket(10, 3_600_000, 1), at(50)).verdict.retry, after(359_950));
}
