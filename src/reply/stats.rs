//! `INFO rl` shows these counters, which start from 0 at each load.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::decide::claim::idem::Status;

struct Counter(AtomicU64);

impl Counter {
    const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// Only the server's main thread counts, so this needs no locked instruction.
    #[inline]
    fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline]
    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline]
    fn add_one(&self) {
        self.set(self.get().wrapping_add(1));
    }
}

pub struct VerdictCounts {
    allowed: Counter,
    refused: Counter,
}

impl VerdictCounts {
    const fn new() -> Self {
        Self { allowed: Counter::new(), refused: Counter::new() }
    }

    #[inline]
    pub fn count(&self, allowed: bool) {
        if allowed { &self.allowed } else { &self.refused }.add_one();
    }
}

pub static FIXED: VerdictCounts = VerdictCounts::new();
pub static SLIDE: VerdictCounts = VerdictCounts::new();
pub static BUCKET: VerdictCounts = VerdictCounts::new();
pub static ALL: VerdictCounts = VerdictCounts::new();
pub static RESERVE: VerdictCounts = VerdictCounts::new();
pub static THROTTLE: VerdictCounts = VerdictCounts::new();
pub static LOCK: VerdictCounts = VerdictCounts::new();
pub static PAGE: VerdictCounts = VerdictCounts::new();
pub static SHADOW: VerdictCounts = VerdictCounts::new();
pub static IDEM: VerdictCounts = VerdictCounts::new();

static IDEM_NEW: Counter = Counter::new();
static IDEM_RECOVERED: Counter = Counter::new();
static IDEM_BUSY: Counter = Counter::new();
static IDEM_DONE: Counter = Counter::new();
static IDEM_MISMATCH: Counter = Counter::new();
static IDEM_UNKNOWN: Counter = Counter::new();
static TAKEOVERS: Counter = Counter::new();

pub fn count_idem(status: Status, took_over: bool) {
    if took_over {
        TAKEOVERS.add_one();
    }
    match status {
        Status::New => &IDEM_NEW,
        Status::Recovered => &IDEM_RECOVERED,
        Status::Busy { .. } => &IDEM_BUSY,
        Status::Done => &IDEM_DONE,
        Status::Mismatch => &IDEM_MISMATCH,
        Status::Unknown => &IDEM_UNKNOWN,
    }
    .add_one();
}

/// Gives the name and the value of each counter.
pub fn all() -> Vec<(String, u64)> {
    let mut counters = Vec::new();
    for (command, verdicts) in [
        ("fixed", &FIXED),
        ("slide", &SLIDE),
        ("bucket", &BUCKET),
        ("all", &ALL),
        ("reserve", &RESERVE),
        ("throttle", &THROTTLE),
        ("lock", &LOCK),
        ("page", &PAGE),
        ("idem", &IDEM),
        ("shadow", &SHADOW),
    ] {
        counters.push((format!("{command}_allowed"), verdicts.allowed.get()));
        counters.push((format!("{command}_refused"), verdicts.refused.get()));
    }
    for (name, counter) in [
        ("idem_new", &IDEM_NEW),
        ("idem_recovered", &IDEM_RECOVERED),
        ("idem_busy", &IDEM_BUSY),
        ("idem_done", &IDEM_DONE),
        ("idem_mismatch", &IDEM_MISMATCH),
        ("idem_unknown", &IDEM_UNKNOWN),
        ("takeovers", &TAKEOVERS),
    ] {
        counters.push((name.into(), counter.get()));
    }
    counters
}
