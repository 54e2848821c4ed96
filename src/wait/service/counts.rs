//! `INFO rl` shows how waits have ended.

use crate::core::time::Millis;

/// Each counts the waits of at most this length that ended in a grant.
const BUCKETS: [(&str, Millis); 5] = [
    ("wait_le_10ms", Millis(10)),
    ("wait_le_100ms", Millis(100)),
    ("wait_le_1s", Millis(1_000)),
    ("wait_le_10s", Millis(10_000)),
    ("wait_le_1m", Millis(60_000)),
];

#[derive(Default)]
pub struct Counts {
    grants: u64,
    timeouts: u64,
    full: u64,
    waited_ms_sum: u64,
    buckets: [u64; BUCKETS.len()],
}

impl Counts {
    pub fn note_grant(&mut self, waited: Millis) {
        self.grants = self.grants.wrapping_add(1);
        self.waited_ms_sum = self.waited_ms_sum.wrapping_add(waited.0);
        for (count, (_, longest)) in self.buckets.iter_mut().zip(BUCKETS) {
            *count = count.wrapping_add((waited <= longest).into());
        }
    }

    pub fn note_timeout(&mut self) {
        self.timeouts = self.timeouts.wrapping_add(1);
    }

    pub fn note_full(&mut self) {
        self.full = self.full.wrapping_add(1);
    }

    pub fn fields(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let totals = [
            ("wait_grants", self.grants),
            ("wait_timeouts", self.timeouts),
            ("wait_full", self.full),
            ("wait_ms_sum", self.waited_ms_sum),
        ];
        totals.into_iter().chain(BUCKETS.map(|(name, _)| name).into_iter().zip(self.buckets))
    }
}
