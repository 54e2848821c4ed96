//! `INFO rl` shows these counters, which start from 0 at each load.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use redis_module::{InfoContext, RedisResult};
use redis_module_macros::info_command_handler;

use crate::decide::claim::idem::Status;
use crate::server::{caught_panics, eviction};
use crate::wait;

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

/// `VerdictCounts` counts how often one command has allowed a call, and how often it has refused one.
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
static IDEM: VerdictCounts = VerdictCounts::new();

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
    IDEM.count(status.proceeds());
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

#[info_command_handler]
fn report(ctx: &InfoContext, _for_crash_report: bool) -> RedisResult<()> {
    let mut section = ctx.builder().add_section("stats");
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
        section = section.field(&format!("{command}_allowed"), verdicts.allowed.get())?;
        section = section.field(&format!("{command}_refused"), verdicts.refused.get())?;
    }
    for (name, value) in [
        ("idem_new", IDEM_NEW.get()),
        ("idem_recovered", IDEM_RECOVERED.get()),
        ("idem_busy", IDEM_BUSY.get()),
        ("idem_done", IDEM_DONE.get()),
        ("idem_mismatch", IDEM_MISMATCH.get()),
        ("idem_unknown", IDEM_UNKNOWN.get()),
        ("takeovers", TAKEOVERS.get()),
    ]
    .into_iter()
    .chain(wait::counts())
    .chain([("caught_panics", caught_panics()), ("eviction_risk", eviction::policy_evicts().into())])
    {
        section = section.field(name, value)?;
    }
    section.build_section()?.build_info()?;
    Ok(())
}
