//! Moments and spans.

/// A span of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Millis(pub u64);

impl Millis {
    pub const ZERO: Self = Self(0);
    pub const DAY: Self = Self(86_400_000);
    pub const WEEK: Self = Self(7 * Self::DAY.0);
    /// The longest duration that a caller may give.
    pub const MAX: Self = Self(3_650 * Self::DAY.0);

    pub fn as_us(self) -> u64 {
        self.0.saturating_mul(1_000)
    }

    pub fn covering_us(us: u64) -> Self {
        Self(us.div_ceil(1_000))
    }
}

/// A moment. A deadline has passed from its own millisecond on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct UnixMs(pub u64);

impl UnixMs {
    /// In the year 6429. It keeps every span in a reply below 2^53.
    pub const MAX: Self = Self(1 << 47);

    pub fn plus(self, span: Millis) -> Self {
        Self(self.0.saturating_add(span.0)).min(Self::MAX)
    }

    /// Zero if `later` has passed.
    pub fn until(self, later: Self) -> Millis {
        Millis(later.0.saturating_sub(self.0))
    }
}

/// One reading of the server's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Now {
    pub us: u64,
    pub ms: UnixMs,
}

impl Now {
    pub fn from_unix_us(us: u64) -> Self {
        Self { us, ms: UnixMs(us / 1_000) }
    }
}

/// When to ask again. `Never` sorts as the longest wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Retry {
    After(Millis),
    Never,
}

impl Retry {
    pub const NOW: Self = Self::After(Millis::ZERO);
}
