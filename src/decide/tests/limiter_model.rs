//! These tests run every limiter against a model that keeps a list of charges and finds waits by trying them.

use proptest::prelude::*;

use super::*;
use crate::decide::limit::rule::Verdict;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Family {
    Fixed,
    Slide,
    Bucket,
}

#[derive(Clone, Copy, Debug)]
struct Call {
    limit: u64,
    window: u64,
    cost: u64,
    mode: Mode,
    ban: Option<u64>,
    burst: u64,
    max_delay: u64,
}

#[derive(Clone, Debug)]
enum Step {
    Call(Call),
    Settle { back: usize, real_cost: u64 },
    Pass(u64),
}

#[derive(Clone, Default)]
struct Model {
    /// Charge number, cost and when it stops counting.
    charges: Vec<(usize, u64, u64)>,
    /// A bucket's, in 1/(1000 * window) tokens, with the limit and window that it refills at.
    debt: u64,
    rate: (u64, u64),
    banned_until: u64,
    now: u64,
}

impl Model {
    fn later(&self, ms: u64) -> Self {
        let mut next = Self {
            now: self.now + ms,
            debt: self.debt.saturating_sub(ms * 1_000 * self.rate.0),
            ..self.clone()
        };
        next.charges.retain(|charge| charge.2 > next.now && (self.debt == 0 || next.debt > 0));
        next
    }

    fn used(&self) -> u64 {
        match self.debt {
            0 => self.charges.iter().map(|charge| charge.1).sum(),
            debt => debt.div_ceil(self.rate.1 * 1_000),
        }
    }

    fn time_until(&self, holds: impl Fn(&Self) -> bool) -> u64 {
        let (mut too_soon, mut enough) = (0, 1);
        while !holds(&self.later(enough)) {
            (too_soon, enough) = (enough, enough * 2);
        }
        while too_soon < enough {
            let middle = (too_soon + enough) / 2;
            if holds(&self.later(middle)) { enough = middle } else { too_soon = middle + 1 }
        }
        enough
    }

    fn reset(&self) -> u64 {
        self.time_until(|model| model.used() == 0 && model.now >= model.banned_until)
    }

    fn charge(&mut self, family: Family, call: Call, number: usize, cost: u64) {
        let own_end = self.now + call.window;
        let counts_until = match family {
            Family::Fixed => self.charges.first().map_or(own_end, |charge| charge.2),
            Family::Slide => {
                self.charges.iter().filter(|hit| hit.1 > 0).map(|hit| hit.2).fold(own_end, u64::max)
            }
            Family::Bucket => {
                self.debt =
                    (self.debt * call.window).div_ceil(self.rate.1.max(1)) + cost * call.window * 1_000;
                self.rate = (call.limit.max(1), call.window);
                u64::MAX
            }
        };
        self.charges.push((number, cost, counts_until));
    }

    fn call(&mut self, family: Family, call: Call, number: usize) -> Verdict {
        let fits = |model: &Self| model.now >= model.banned_until && model.used() + call.cost <= call.burst;
        let wait = (call.cost <= call.burst).then(|| self.time_until(fits));
        let banned = self.now < self.banned_until;
        let (allowed, mut retry) = match wait {
            _ if call.mode == Mode::Force => (true, after(0)),
            None => (false, Retry::Never),
            Some(wait) if banned => (false, after(wait)),
            Some(wait) if wait <= call.max_delay => (true, after(wait)),
            Some(wait) => (false, after(wait - call.max_delay)),
        };
        if call.mode != Mode::Peek && call.cost > 0 && !banned {
            if allowed {
                self.charge(family, call, number, call.cost);
            } else if let (Some(ban), Some(_)) = (call.ban, wait) {
                *self =
                    Self { now: self.now, banned_until: self.now + ban.max(self.reset()), ..Self::default() };
                retry = after(self.reset());
            }
        }
        let remaining = if self.now < self.banned_until { 0 } else { call.burst.saturating_sub(self.used()) };
        Verdict {
            allowed,
            limit: call.burst,
            remaining,
            retry,
            reset_after: Millis(self.reset()),
            is_shadow: false,
            is_peek: call.mode == Mode::Peek,
        }
    }

    fn settle(&mut self, family: Family, call: Call, number: usize, real_cost: u64) {
        if self.now < self.banned_until {
            return;
        }
        if real_cost > call.cost {
            let keeps_rate = family == Family::Bucket && self.debt > 0;
            let call =
                if keeps_rate { Call { limit: self.rate.0, window: self.rate.1, ..call } } else { call };
            self.charge(family, call, usize::MAX, real_cost - call.cost);
        } else if let Some(charge) = self.charges.iter_mut().find(|charge| charge.0 == number) {
            charge.1 = real_cost;
            self.debt = self.debt.saturating_sub((call.cost - real_cost) * self.rate.1 * 1_000);
            if family == Family::Bucket && self.debt == 0 {
                self.charges.clear();
            }
        }
    }
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let mode = prop_oneof![6 => Just(Mode::Charge), 1 => Just(Mode::Peek), 1 => Just(Mode::Force)];
    let limit = prop_oneof![5 => Just(10u64), 2 => 0..14u64, 1 => Just(300)];
    let window = prop_oneof![5 => Just(40u64), 2 => 1..60u64, 1 => Just(300)];
    let cost = prop_oneof![8 => Just(1u64), 6 => 0..13u64, 1 => Just(260)];
    let extras = (
        prop::option::weighted(0.1, 1..80u64),
        prop::option::weighted(0.3, 0..15u64),
        prop::option::weighted(0.3, 1..30u64),
    );
    let call =
        (limit, window, cost, mode, extras).prop_map(|(limit, window, cost, mode, (ban, burst, delay))| {
            Call {
                limit,
                window,
                cost,
                mode,
                ban,
                burst: burst.unwrap_or(limit),
                max_delay: delay.unwrap_or(0),
            }
        });
    let step = prop_oneof![
        6 => call.prop_map(Step::Call),
        2 => (0..4usize, 0..8u64).prop_map(|(back, real_cost)| Step::Settle { back, real_cost }),
        4 => (1..12u64).prop_map(Step::Pass),
        1 => Just(Step::Pass(40)),
    ];
    prop::collection::vec(step, 1..60)
}

fn check(family: Family, steps: Vec<Step>, never_expires: bool) {
    let (mut model, mut key) = (Model::default(), FakeKey { never_expires, ..FakeKey::default() });
    let mut unsettled = Vec::new();
    for (number, step) in steps.into_iter().enumerate() {
        let now = at(model.now);
        match step {
            Step::Pass(ms) => model = model.later(ms),
            Step::Call(mut call) => {
                if family != Family::Bucket || call.limit == 0 {
                    (call.burst, call.max_delay) = (call.limit, 0);
                }
                let make = [fixed, slide, bucket][family as usize];
                let (ban, max_delay) = (call.ban.map(Millis), Millis(call.max_delay));
                let rule = Rule {
                    capacity: call.burst,
                    mode: call.mode,
                    ban,
                    max_delay,
                    ..make(call.limit, call.window, call.cost)
                };
                let decision = key.call(&rule, now);
                assert_eq!(decision.verdict, model.call(family, call, number), "step {number}");
                if call.mode == Mode::Peek || call.cost == 0 || (!decision.verdict.allowed && ban.is_none()) {
                    assert_eq!(decision.change, Change::Keep);
                } else if decision.verdict.allowed {
                    unsettled.push((call, number, rule, decision.charge_id));
                }
            }
            Step::Settle { back, real_cost } if back < unsettled.len() => {
                let (call, number, rule, charge_id) = unsettled.remove(unsettled.len() - 1 - back);
                let change = rule.settle(charge_id, real_cost, key.get(now), now).unwrap();
                key.apply(change);
                model.settle(family, call, number, real_cost);
            }
            Step::Settle { .. } => {}
        }
        if family != Family::Fixed || model.used() > 0 {
            assert_eq!(key.ttl_ms(at(model.now)), model.reset(), "TTL after step {number}");
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn fixed_matches_the_model(steps in steps()) {
        check(Family::Fixed, steps, false);
    }

    #[test]
    fn slide_matches_the_model(steps in steps(), never_expires: bool) {
        check(Family::Slide, steps, never_expires);
    }

    #[test]
    fn bucket_matches_the_model(steps in steps(), never_expires: bool) {
        check(Family::Bucket, steps, never_expires);
    }
}

#[test]
fn a_clock_that_steps_back_gives_nothing_extra() {
    for make in [fixed, slide, bucket] {
        let mut key = FakeKey::default();
        key.call(&make(2, 1_000, 1), at(5_000));
        assert!(key.call(&make(2, 1_000, 1), at(0)).verdict.allowed);
        assert_eq!(key.call(&make(2, 1_000, 2), at(0)).verdict.retry, after(6_000));
        assert!(!key.call(&make(2, 1_000, 1), at(5_000)).verdict.allowed);
    }
}

#[test]
fn forced_usage_saturates() {
    for make in [fixed, slide, bucket] {
        let (mut key, most) = (FakeKey::default(), crate::core::MAX_COUNT);
        for ms in 0..50 {
            let verdict = key.call(&forced(make(10, 1_000, most)), at(ms)).verdict;
            assert!(verdict.allowed && verdict.remaining == 0 && verdict.reset_after.0 <= most);
        }
        assert!(!key.call(&make(10, 1_000, 1), at(999)).verdict.allowed);
    }
}

#[test]
fn a_counter_without_a_ttl_gets_one_except_by_peek() {
    let counter = FakeKey { value: b"2".to_vec(), ..FakeKey::default() };
    let window_end = at(500).ms;
    assert_eq!(counter.clone().call(&fixed(2, 500, 1), at(0)).change, Change::Expire(window_end));
    assert_eq!(counter.clone().call(&fixed(3, 500, 1), at(0)).change, Change::put_decimal(3, window_end));
    assert_eq!(
        counter.clone().call(&Rule { mode: Mode::Peek, ..fixed(2, 500, 1) }, at(0)).change,
        Change::Keep
    );
}
