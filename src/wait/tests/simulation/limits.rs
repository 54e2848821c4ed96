use super::{Scene, World};
use crate::decide::tests::combined::decide;
use crate::decide::tests::{FakeKey, bucket, fixed, slide};

const LIMIT: u64 = 12;
const WINDOW_MS: u64 = 100;

#[derive(Default)]
pub struct Limits {
    keys: [FakeKey; 3],
    /// For each key, when each admitted cost came.
    admitted: [Vec<(u64, u64)>; 3],
    /// The start and the usage of the fixed window.
    window: Option<(u64, u64)>,
}

impl Scene for Limits {
    /// A call on one, two or all three keys. To a limiter, a resend is one more call.
    fn step(&mut self, world: &mut World) {
        let (cost, now, elapsed_ms) = (world.random.u64(1..5), world.now, world.elapsed_ms);
        let rules = [fixed, slide, bucket].map(|make| make(LIMIT, WINDOW_MS, cost));
        let first = world.random.usize(..3);
        let chosen = first..world.random.usize(first + 1..=3);
        let stored = self.keys.each_mut().map(|key| key.get(now));
        let (answers, changes) = decide(&rules[chosen.clone()], &stored[chosen.clone()], now);
        let allowed = answers.iter().all(|answer| answer.verdict.allowed);
        for ((index, answer), change) in chosen.zip(answers).zip(changes) {
            self.keys[index].apply(change);
            if !allowed {
                continue;
            }
            self.admitted[index].push((elapsed_ms, cost));
            if index == 0 {
                if answer.verdict.remaining == LIMIT - cost {
                    assert!(self.window.is_none_or(|(start_ms, _)| elapsed_ms >= start_ms + WINDOW_MS));
                    self.window = Some((elapsed_ms, 0));
                }
                let (_, used) = self.window.as_mut().unwrap();
                *used += cost;
                assert!(*used <= LIMIT);
                continue;
            }
            let mut sum = 0;
            for (then_ms, cost) in self.admitted[index].iter().rev().take(60) {
                sum += cost;
                let span_ms = elapsed_ms - then_ms;
                if index == 1 {
                    assert!(span_ms >= WINDOW_MS || sum <= LIMIT);
                } else {
                    assert!(sum * WINDOW_MS <= LIMIT * (WINDOW_MS + span_ms));
                }
            }
        }
    }

    fn successes(&self) -> usize {
        self.admitted.iter().map(Vec::len).min().unwrap()
    }
}
