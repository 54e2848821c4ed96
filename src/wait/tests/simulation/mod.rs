//! Seeded traffic with lost replies, long pauses, clock steps and restarts.
//!
//! Each scene checks what its clients were told against a naive record of its own, which never
//! reads a stored value. `RL_SEEDS=first..end` chooses the seeds.

mod admission;
mod choices;
mod disruption;
mod export;
mod inboxes;
mod limits;
mod lock;
mod request;
mod starvation;
mod tenants;

use std::panic::catch_unwind;

use fastrand::Rng;

use crate::core::time::{Now, UnixMs};
use crate::decide::tests::at;

const STEPS: usize = 1_500;

struct World {
    random: Rng,
    now: Now,
    /// All the time that the clock has moved forward. A step back does not undo it.
    elapsed_ms: u64,
    /// The highest that the clock has read.
    latest: Now,
    /// The clock has been stepped by this much in all.
    stepped_ms: i64,
}

impl World {
    fn chance(&mut self, percent: u8) -> bool {
        self.random.u8(..100) < percent
    }

    fn skip(&mut self, ms: u64) {
        self.now = Now::from_unix_us(self.now.us + ms * 1_000);
        self.elapsed_ms += ms;
    }

    /// This is the time by which calls wait.
    fn steady(&self) -> UnixMs {
        UnixMs(self.now.ms.0.wrapping_add_signed(-self.stepped_ms))
    }

    fn move_clock(&mut self) {
        let step_ms = match self.random.u8(..100) {
            0 => -self.random.i64(1..300),
            1 => self.random.i64(50..300),
            2..50 => self.random.i64(1..6),
            _ => 0,
        };
        if step_ms < 0 || (step_ms >= 50 && self.chance(50)) {
            self.stepped_ms += step_ms;
        }
        self.now = Now::from_unix_us(self.now.us.saturating_add_signed(step_ms * 1_000));
        self.elapsed_ms += step_ms.max(0) as u64;
        self.latest = Now::from_unix_us(self.latest.us.max(self.now.us));
    }
}

trait Scene: Default {
    fn step(&mut self, world: &mut World);
    /// Only the stored bytes survive.
    fn restart(&mut self) {}
    /// How often the thing under test was granted, to show that the run did something.
    fn successes(&self) -> usize;
}

fn simulate<S: Scene>() {
    let seeds = std::env::var("RL_SEEDS").unwrap_or("0..20".into());
    let (first, end) = seeds.split_once("..").expect("RL_SEEDS is first..end");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let run = catch_unwind(|| {
            let start = at(1_000_000);
            let (mut world, mut scene) = (
                World {
                    random: Rng::with_seed(seed),
                    now: start,
                    elapsed_ms: 0,
                    latest: start,
                    stepped_ms: 0,
                },
                S::default(),
            );
            for _ in 0..STEPS {
                world.move_clock();
                if world.random.u16(..300) == 0 {
                    scene.restart();
                }
                scene.step(&mut world);
            }
            assert!(scene.successes() > 0);
        });
        assert!(run.is_ok(), "replay this with RL_SEEDS={seed}..{}", seed + 1);
    }
}

#[test]
fn no_limit_is_exceeded() {
    simulate::<limits::Limits>();
}

#[test]
fn no_row_is_served_twice() {
    simulate::<export::Export>();
}

#[test]
fn a_request_has_one_result() {
    simulate::<request::Requests>();
}

#[test]
fn a_lock_is_exclusive_fenced_and_fair() {
    simulate::<lock::Contention>();
}

#[test]
fn waiters_for_several_keys_keep_their_order_exceed_nothing_and_never_starve() {
    simulate::<admission::Admission>();
}

#[test]
fn waiters_get_true_answers_in_time_whatever_disturbs_them() {
    simulate::<disruption::Disruption>();
}

#[test]
fn a_large_call_with_a_lock_of_its_own_never_starves() {
    simulate::<starvation::Starvation>();
}

#[test]
fn tenants_get_their_shares_in_order_and_nobody_starves() {
    simulate::<tenants::Sharing>();
}

#[test]
fn one_choice_is_charged_and_no_call_waits_beside_room() {
    simulate::<choices::Choosing>();
}

#[test]
fn queued_calls_are_charged_once_woken_and_forgotten() {
    simulate::<inboxes::Processes>();
}
