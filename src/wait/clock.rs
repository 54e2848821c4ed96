//! Waits run on a steady clock, so that setting the wall clock neither stretches nor shortens them.
//!
//! The steady clock is the wall clock less all its steps. So both begin each millisecond together, and a wait
//! of 100 ms ends exactly when a window of 100 ms does.

use crate::core::time::{Millis, Now};

/// A smaller difference is taken for the error of reading two clocks.
const SMALLEST_STEP_US: i64 = 1_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SteadyMs(pub u64);

impl SteadyMs {
    pub const MAX: Self = Self(u64::MAX);

    pub fn plus(self, span: Millis) -> Self {
        Self(self.0.saturating_add(span.0))
    }

    /// Gives the time from this moment to `later`, or zero if `later` has passed.
    pub fn until(self, later: Self) -> Millis {
        Millis(later.0.saturating_sub(self.0))
    }
}

/// The wall clock was read between two readings of the monotonic clock. They are far apart if the process was
/// held up, which must not look like a step.
#[derive(Clone, Copy)]
pub struct ClockReading {
    pub wall: Now,
    pub monotonic_before_us: u64,
    pub monotonic_after_us: u64,
}

#[derive(Default)]
pub struct SteadyClock {
    /// The wall clock is this far ahead of the monotonic one.
    lead_us: i64,
    now: SteadyMs,
}

impl SteadyClock {
    pub fn now(&self) -> SteadyMs {
        self.now
    }

    /// Says whether the wall clock has stepped since the last reading.
    pub fn advance(&mut self, reading: ClockReading) -> bool {
        let lead_over = |monotonic_us: u64| reading.wall.us.wrapping_sub(monotonic_us).cast_signed();
        let (least_us, most_us) =
            (lead_over(reading.monotonic_after_us), lead_over(reading.monotonic_before_us));
        let error_us = self.lead_us.saturating_sub(most_us).max(least_us.saturating_sub(self.lead_us));
        let has_stepped = error_us >= SMALLEST_STEP_US;
        if has_stepped {
            self.lead_us = least_us;
        }
        self.now = self.at(reading.wall);
        has_stepped
    }

    /// Gives the steady time if the wall clock has not stepped since the last reading. It never goes back.
    pub fn at(&self, wall: Now) -> SteadyMs {
        let lead_ms = self.lead_us.div_euclid(1_000);
        self.now.max(SteadyMs(wall.ms.0.saturating_add_signed(lead_ms.saturating_neg())))
    }
}
