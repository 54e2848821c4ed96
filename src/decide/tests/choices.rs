//! A call with choices is held to a naive model, which tries one plain call for each choice.

use proptest::prelude::*;

use super::*;
use crate::core::error::{Error, Result};
use crate::decide::combined::answer::CombinedAnswer;
use crate::decide::combined::reservation::Reservation;
use crate::decide::combined::settlement::Settlement;
use crate::decide::queueing::CallOptions;
use crate::decide::request::{Request, Situation};

const KEYS: [&str; 6] = ["k0", "k1", "k2", "k3", "k4", "k5"];
const LIMITS: [&str; 6] = [
    "FIXED 5 30ms",
    "SLIDE 4 40ms",
    "BUCKET 3 50ms",
    "LOCK 25ms PERMITS 3",
    "SLIDE 2 35ms SHADOW",
    "LOCK 45ms PERMITS 4",
];

#[derive(Clone, Default)]
struct Keys {
    receipt: FakeKey,
    of_rules: [FakeKey; 6],
}

impl Keys {
    /// Sends `RL.RESERVE` with a rule for each of the numbered keys.
    fn reserve(&mut self, receipt: &str, rules: &[(usize, String)], now: Now) -> Result<CombinedAnswer> {
        let pairs = rules.iter().map(|(key, rule)| [KEYS[*key].as_bytes(), rule.as_bytes()]);
        let call = Reservation::parse(receipt.as_bytes(), Millis::DAY, pairs, &mut CallOptions::default())?;
        let values = self.of_rules.each_mut().map(|key| key.get(now));
        let stored: Vec<_> =
            [self.receipt.get(now)].into_iter().chain(rules.iter().map(|rule| values[rule.0])).collect();
        let decision = call.decide(&stored, &Situation::alone(now, 0))?;
        let (answer, changes) = (decision.answer, decision.changes.into_vec());
        self.apply(rules.iter().map(|rule| rule.0), changes);
        Ok(answer)
    }

    fn settle(&mut self, receipt: &str, costs: &[(usize, u64)], now: Now) -> Result<bool> {
        let real_costs = costs.iter().map(|(key, cost)| (KEYS[*key].as_bytes(), *cost)).collect();
        let values = self.of_rules.each_mut().map(|key| key.get(now));
        let stored: Vec<_> =
            [self.receipt.get(now)].into_iter().chain(costs.iter().map(|cost| values[cost.0])).collect();
        let (is_known, changes) =
            Settlement { receipt_name: receipt.as_bytes(), real_costs }.decide(&stored, now)?;
        self.apply(costs.iter().map(|cost| cost.0), changes);
        Ok(is_known)
    }

    fn apply(&mut self, keys: impl Iterator<Item = usize>, changes: Vec<Change>) {
        let mut changes = changes.into_iter();
        changes.next().into_iter().for_each(|change| self.receipt.apply(change));
        keys.zip(changes).for_each(|(key, change)| self.of_rules[key].apply(change));
    }

    fn values(&mut self, now: Now) -> [Option<Vec<u8>>; 6] {
        self.of_rules.each_mut().map(|key| key.get(now).map(|stored| stored.value.to_vec()))
    }
}

proptest! {
    #![proptest_config(seeded())]

    /// The choice 0 stands for a common rule.
    #[test]
    fn the_first_choice_that_fits_is_charged_as_a_plain_call_would_be(
        calls in prop::collection::vec((prop::array::uniform6((0..4usize, 1..5u64)), 0..20u64, any::<bool>()), 1..25),
    ) {
        let (mut keys, mut ms) = (Keys::default(), 0);
        for (number, (mut shape, pause_ms, is_given_back)) in calls.into_iter().enumerate() {
            ms += pause_ms;
            shape[5].0 = shape[5].0.max(1);
            let (now, receipt) = (at(ms), format!("r{number}"));
            let plain_rule = |key: usize| (key, format!("{} COST {}", LIMITS[key], shape[key].1));
            let rules: Vec<_> = (0..6).map(plain_rule).map(|(key, rule)| match shape[key].0 {
                0 => (key, rule),
                choice => (key, format!("{rule} CHOICE {choice}")),
            }).collect();
            keys.receipt = FakeKey::default();
            let tries: Vec<_> = shape.iter().map(|rule| rule.0).filter(|choice| *choice > 0).map(|choice| {
                let own: Vec<_> = (0..6).filter(|key| [0, choice].contains(&shape[*key].0)).map(plain_rule).collect();
                let mut after = keys.clone();
                (choice, after.reserve(&receipt, &own, now).unwrap().verdict().unwrap(), after, own)
            }).collect();
            let (choice, verdict, mut model, own) =
                tries.into_iter().min_by_key(|(_, verdict, ..)| (!verdict.allowed, (!verdict.allowed).then_some(verdict.retry))).unwrap();

            let mut before = keys.clone();
            let answer = keys.reserve(&receipt, &rules, now).unwrap();
            prop_assert_eq!((answer.verdict(), answer.is_grant()), (Some(verdict), verdict.allowed));
            prop_assert_eq!(answer.choice.as_ref().unwrap().name.to_vec(), choice.to_string().into_bytes());
            prop_assert_eq!(keys.values(now), model.values(now));
            for key in (0..6).filter(|key| !answer.counts(*key)) {
                let never = (if key == 0 { 1 } else { 0 }, format!("{} COST 9", LIMITS[usize::from(key == 0)]));
                let unchanged = before.reserve(&receipt, &[plain_rule(key), never], now).unwrap();
                prop_assert_eq!(answer.rules[key], unchanged.rules[0]);
            }
            if verdict.allowed {
                prop_assert_eq!(&keys.reserve(&receipt, &rules, now).unwrap(), &answer);
                if is_given_back {
                    prop_assert!(keys.settle(&receipt, &Vec::from_iter((0..6).map(|key| (key, 0))), now).unwrap());
                    model.settle(&receipt, &Vec::from_iter(own.iter().map(|rule| (rule.0, 0))), now).unwrap();
                    prop_assert_eq!(keys.values(now), model.values(now));
                }
            }
        }
    }
}

#[test]
fn a_receipt_refuses_a_cost_for_another_choice_and_a_resend_with_other_labels() {
    let rules = |labels: &str| [(0, format!("FIXED 0 1h {labels}")), (1, "FIXED 5 1h CHOICE b".into())];
    let mut keys = Keys::default();
    assert!(keys.reserve("r", &rules("CHOICE a TENANT t"), at(0)).unwrap().is_grant());
    assert!(keys.reserve("r", &rules("tenant t weight 1 choice a WAIT 1s"), at(0)).unwrap().is_grant());
    for labels in ["CHOICE c TENANT t", "CHOICE a", "CHOICE a TENANT t WEIGHT 2", "TENANT t"] {
        let error = keys.reserve("r", &rules(labels), at(0)).unwrap_err();
        assert_eq!(error, Error::invalid("the receipt is for other keys or rules"), "{labels}");
    }
    let error = keys.settle("r", &[(0, 1), (1, 3)], at(0)).unwrap_err();
    assert!(error.to_string().contains("whose choice was not granted"), "{error}");
    assert!(keys.settle("r", &[(0, 0)], at(0)).unwrap() && keys.settle("r", &[(1, 3)], at(0)).unwrap());
    assert!(keys.settle("r", &[(0, 0), (1, 3)], at(0)).unwrap());
    assert_eq!(keys.of_rules[1].value, b"3");
}
