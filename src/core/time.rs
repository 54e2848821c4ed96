//! Moments and spans of time have types of their own, so that one cannot be taken for the other.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Millis(pub u64);

impl Millis {
    pub const ZERO: Self = Self(0);
    pub const DAY: Self = Self(86_400_000);
    pub const WEEK: Self = Self(7 * Self::DAY.0);
    /// A caller may give no longer duration than this.
    pub const MAX: Self = Self(3_650 * Self::DAY.0);

    pub fn as_us(self) -> u64 {
        self.0.saturating_mul(1_000)
    }

    pub fn covering_us(us: u64) -> Self {
        Self(us.div_ceil(1_000))
    }
}

/// A deadline has passed from its own millisecond on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct UnixMs(pub u64);

impl UnixMs {
    /// No moment is later than this one, in the year 6429. That keeps every span in a reply below 2^53.
    pub const MAX: Self = Self(1 << 47);

    pub fn plus(self, span: Millis) -> Self {
        Self(self.0.saturating_add(span.0)).min(Self::MAX)
    }

    /// Gives the time from this moment to `later`, or zero if `later` has passed.
    pub fn until(self, later: Self) -> Millis {
        Millis(later.0.saturating_sub(self.0))
    }
}

/// Both fields come from one reading of the server's clock, so they never disagree.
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

/// The order of the variants matters: `Never` must sort as the longest wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Retry {
    After(Millis),
    Never,
}

impl Retry {
    pub const NOW: Self = Self::After(Millis::ZERO);
}
