use proptest::prelude::*;

use super::*;
use crate::rule::MAX_COUNT;
use crate::rule::combined::{decide, deciding};
use crate::rule::limiter::Verdict;
use crate::rule::meter::Mark;
use crate::rule::receipt::{Line, Receipt};

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn all_are_charged_or_none_and_the_wait_is_exact(calls in prop::collection::vec(([0..6u64, 0..6, 0..7], 0..15u64), 1..25)) {
        let (mut keys, mut ms) = ([(); 3].map(|()| FakeKey::default()), 0);
        for (costs, pause_ms) in calls {
            ms += pause_ms;
            let rules = [fixed(5, 30, costs[0]), slide(6, 40, costs[1]), bucket(5, 50, costs[2])];
            let decide_at = |ms| {
                let mut keys = keys.clone();
                let stored = keys.each_mut().map(|key| key.get(at(ms)));
                decide(rules.iter().zip(stored), at(ms)).unwrap()
            };
            let verdict_at = |ms| deciding(decide_at(ms).iter().map(|decision| decision.verdict)).unwrap();
            let (decisions, verdict) = (decide_at(ms), verdict_at(ms));
            if let (false, Retry::After(wait)) = (verdict.allowed, verdict.retry) {
                prop_assert!(verdict_at(ms + wait.0).allowed && !verdict_at(ms + wait.0 - 1).allowed);
            }
            for ((key, rule), decision) in keys.iter_mut().zip(&rules).zip(decisions) {
                let mode = if verdict.allowed { Mode::Charge } else { Mode::Peek };
                let alone = key.call(&Rule { mode, ..rule.clone() }, at(ms));
                prop_assert_eq!((decision.verdict, decision.change), (alone.verdict, alone.change));
            }
        }
    }
}

fn verdict(limit: u64, allowed: bool, remaining: u64, retry: Retry) -> Verdict {
    Verdict { allowed, limit, remaining, retry, reset_after: Millis(9) }
}

#[test]
fn the_deciding_rule_is_the_first_of_the_worst() {
    let winner = |verdicts: &[Verdict]| deciding(verdicts.iter().copied()).unwrap().limit;
    let allow = |limit, remaining| verdict(limit, true, remaining, after(0));
    let refuse = |limit, retry| verdict(limit, false, 5, retry);
    assert_eq!(winner(&[allow(1, 4), allow(2, 3), allow(3, 3)]), 2);
    assert_eq!(
        winner(&[allow(1, 0), refuse(2, after(5)), refuse(3, after(6)), refuse(4, after(6)), allow(5, 0)]),
        3
    );
    assert_eq!(winner(&[refuse(1, after(5)), refuse(2, Retry::Never), refuse(3, after(9))]), 2);
}

#[test]
fn only_a_rule_that_refused_starts_its_ban() {
    let rules = [fixed(1, 10, 1), fixed(5, 10, 1), forced(fixed(0, 10, 1))]
        .map(|rule| Rule { ban: Some(Millis(50)), ..rule });
    let stored = Some(Stored { value: b"1", expires_at: Some(at(10).ms) });
    let decisions = decide(rules.iter().zip([stored; 3]), at(0)).unwrap();
    assert_eq!(decisions[0].change, crate::rule::ban::until(at(50).ms));
    assert!(
        decisions[1..].iter().all(|decision| decision.verdict.allowed && decision.change == Change::Keep)
    );
}

pub fn receipt_of(keys: &[&'static [u8]]) -> Receipt<'static> {
    let mark = Mark { busy_since_us: 7, counts_until: at(8).ms };
    let line = |key: &&'static [u8]| Line {
        key,
        rule_text: b"FIXED 5 1",
        verdict: verdict(5, true, 4, after(0)),
        mark,
        real_cost: None,
    };
    Receipt { ends_at: at(100).ms, lines: keys.iter().map(line).collect() }
}

#[test]
fn a_receipt_is_settled_once() {
    let (mut key, mut receipt) =
        (FakeKey { never_expires: true, ..FakeKey::default() }, receipt_of(&[b"a", b"b", b"c"]));
    assert!(receipt.settle(&[(b"a", 1), (b"z", 1)]).is_err() && !receipt.is_settled());
    let named = receipt.settle(&[(b"c", 0), (b"a", 2)]).unwrap().unwrap();
    assert_eq!(named.iter().map(|line| line.key).collect::<Vec<_>>(), [b"c", b"a"]);
    key.apply(receipt.write());

    let mut read = Receipt::read(key.get(at(99)), at(99).ms).unwrap().unwrap();
    assert_eq!(format!("{:?}", read.lines), format!("{:?}", receipt.lines));
    assert!(read.settle(&[(b"a", 2), (b"c", 0)]).unwrap().is_none());
    assert!(read.settle(&[(b"a", 2)]).is_err() && read.settle(&[(b"a", 3), (b"c", 0)]).is_err());
    assert!(Receipt::read(key.get(at(100)), at(100).ms).unwrap().is_none());
}

#[test]
fn a_refund_after_saturation_takes_nothing_from_other_charges() {
    // The reservation saturates, or leaves just too little room for the charge after it.
    for (make, most) in [(fixed as fn(_, _, _) -> _, MAX_COUNT), (slide, MAX_COUNT), (bucket, 73_000)] {
        for (before, reserved, later) in [(10, most, 0), (0, most - 1, 10), (10, MAX_COUNT, 10)] {
            let mut key = FakeKey::default();
            let charge = |cost| forced(make(10, 86_400_000, cost));
            key.call(&charge(before), at(0));
            let mark = key.call(&charge(reserved), at(1)).mark;
            key.call(&charge(later), at(2));
            let refund = charge(reserved).settle(mark, 0, key.get(at(3)), at(3)).unwrap();
            assert_eq!(refund, Change::Keep, "{:?}", charge(reserved));
        }
    }
}

#[test]
fn the_most_usage_that_has_not_saturated_is_refunded() {
    // A counter that has just reached its maximum looks like one that went past it.
    for (make, most) in [(fixed as fn(_, _, _) -> _, MAX_COUNT - 1), (slide, MAX_COUNT), (bucket, 73_000)] {
        let mut key = FakeKey::default();
        let reservation = forced(make(10, 86_400_000, most));
        let mark = key.call(&reservation, at(0)).mark;
        let refund = reservation.settle(mark, 3, key.get(at(0)), at(0)).unwrap();
        key.apply(refund);
        assert_eq!(key.call(&make(10, 86_400_000, 0), at(0)).verdict.remaining, 7, "{reservation:?}");
    }
}
