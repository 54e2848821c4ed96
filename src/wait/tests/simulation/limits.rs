use super::{Scene, World};
use crate::decide::tests::combined::decide;
use crate::decide::tests::{FakeKey, bucket, fixed, slide};

pub const LIMIT: u64 = 12;
pub const WINDOW_MS: u64 = 100;

/// A ledger checks what a fixed window, a sliding window and a bucket have admitted, as keys 0, 1 and 2.
#[derive(Default)]
pub struct Ledger {
    /// For each key, this has the time and the cost of each admitted call.
    admitted: [Vec<(u64, u64)>; 3],
    /// These are the start and the usage of the fixed window.
    window: Option<(u64, u64)>,
}

impl Ledger {
    pub fn admit(&mut self, key: usize, cost: u64, remaining: u64, world: &World) {
        let elapsed_ms = world.elapsed_ms;
        self.admitted[key].push((elapsed_ms, cost));
        if key == 0 {
            if remaining == LIMIT - cost {
                assert!(self.window.is_none_or(|(start_ms, _)| elapsed_ms >= start_ms + WINDOW_MS));
                self.window = Some((elapsed_ms, 0));
            }
            let (_, used) = self.window.as_mut().unwrap();
            *used += cost;
            return assert!(*used <= LIMIT);
        }
        let mut sum = 0;
        for (then_ms, cost) in self.admitted[key].iter().rev().take(60) {
            sum += cost;
            let span_ms = elapsed_ms - then_ms;
            if key == 1 {
                assert!(span_ms >= WINDOW_MS || sum <= LIMIT);
            } else {
                assert!(sum * WINDOW_MS <= LIMIT * (WINDOW_MS + span_ms));
            }
        }
    }
}

#[derive(Default)]
pub struct Limits {
    keys: [FakeKey; 3],
    ledger: Ledger,
}

impl Scene for Limits {
    /// A call on one, two or all three keys. To a limiter, a resend is one more call.
    fn step(&mut self, world: &mut World) {
        let (cost, now) = (world.random.u64(1..5), world.now);
        let rules = [fixed, slide, bucket].map(|make| make(LIMIT, WINDOW_MS, cost));
        let first = world.random.usize(..3);
        let chosen = first..world.random.usize(first + 1..=3);
        let stored = self.keys.each_mut().map(|key| key.get(now));
        let (answers, changes) = decide(&rules[chosen.clone()], &stored[chosen.clone()], now);
        let allowed = answers.iter().all(|answer| answer.verdict.allowed);
        for ((index, answer), change) in chosen.zip(answers).zip(changes) {
            self.keys[index].apply(change);
            if allowed {
                self.ledger.admit(index, cost, answer.verdict.remaining, world);
            }
        }
    }

    fn successes(&self) -> usize {
        self.ledger.admitted.iter().map(Vec::len).min().unwrap()
    }
}
