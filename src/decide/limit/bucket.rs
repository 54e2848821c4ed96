//! The token bucket, in integers that never round while the rate stays the same.
//!
//! Usage is held in parts: a token is `window_us` parts, and each microsecond refills `limit` parts.

use std::num::NonZeroU128;

use crate::core::change::{Change, Stored};
use crate::core::codec::{Kind, Reader, Writer, intact};
use crate::core::error::{Error, Result};
use crate::core::time::{Millis, Now, UnixMs};
use crate::decide::limit::meter::{Charge, ChargeId, Meter, Usage};

/// Usage saturates at this much refill: the longest fill plus the longest `MAXDELAY`.
const HORIZON: Millis = Millis(2 * Millis::MAX.0);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub limit: u64,
    pub window: Millis,
}

impl Rate {
    /// The rate of a bucket that holds `capacity` tokens.
    pub fn filling(capacity: u64, limit: u64, window: Millis) -> Result<Self> {
        // A limit of 0 admits nothing, but what `FORCE` charges must still drain.
        let rate = Self { limit: limit.max(1), window };
        if rate.parts(capacity) > rate.refill(Millis::MAX.as_us()) {
            return Err(Error::invalid(
                "the bucket would take over 3650 days to fill; lower BURST or raise the rate",
            ));
        }
        Ok(rate)
    }

    fn parts_per_token(self) -> NonZeroU128 {
        NonZeroU128::new(self.window.as_us().into()).unwrap_or(NonZeroU128::MIN)
    }

    fn parts(self, tokens: u64) -> u128 {
        u128::from(tokens).saturating_mul(self.window.as_us().into())
    }

    fn refill(self, elapsed_us: u64) -> u128 {
        u128::from(elapsed_us).saturating_mul(self.limit.into())
    }

    fn us_to_refill(self, parts: u128) -> u64 {
        parts.div_ceil(self.limit.max(1).into()).try_into().unwrap_or(u64::MAX)
    }

    /// The same usage in the parts of `other`, rounded up.
    fn convert(self, parts: u128, other: Self) -> u128 {
        if self.window == other.window {
            return parts;
        }
        let (from, to) = (self.parts_per_token(), other.parts_per_token().get());
        let fraction = (parts % from).saturating_mul(to).div_ceil(from.get());
        (parts / from).saturating_mul(to).saturating_add(fraction)
    }
}

/// How far below full a bucket is.
#[derive(Clone, Copy)]
pub struct Level {
    /// That of the last charge. It holds until the next, since a refusal writes nothing.
    pub rate: Rate,
    used_parts: u128,
    /// Ahead of the clock if that stepped back.
    as_of_us: u64,
    busy_since_us: u64,
}

impl Level {
    /// `None` once the bucket is full again.
    #[inline(always)]
    pub fn read(value: &[u8], now: Now) -> Result<Option<Self>> {
        let mut fields = Reader::open(Kind::Bucket, value)?;
        let rate = Rate { limit: fields.count()?, window: fields.duration()? };
        let (used_parts, as_of_us, busy_since_us) = (fields.u128()?, fields.count()?, fields.u64()?);
        fields.finish()?;
        intact(used_parts <= rate.refill(HORIZON.as_us()))?;

        let used_parts = used_parts.saturating_sub(rate.refill(now.us.saturating_sub(as_of_us)));
        let level = Self { rate, used_parts, as_of_us: as_of_us.max(now.us), busy_since_us };
        Ok((used_parts > 0).then_some(level))
    }

    #[inline(always)]
    fn write(&self) -> Change {
        if self.used_parts == 0 {
            return Change::Delete;
        }
        let mut fields = Writer::new(Kind::Bucket, 48);
        fields.u64(self.rate.limit).u64(self.rate.window.0).u128(self.used_parts);
        fields.u64(self.as_of_us).u64(self.busy_since_us);
        let full_at = UnixMs(0).plus(Millis::covering_us(self.falls_to_at_us(0)));
        Change::Put { value: fields.seal(), expires_at: full_at }
    }

    fn falls_to_at_us(&self, used: u64) -> u64 {
        let excess_parts = self.used_parts.saturating_sub(self.rate.parts(used));
        self.as_of_us.saturating_add(self.rate.us_to_refill(excess_parts))
    }

    fn time_to_fall_to(&self, used: u64, now: Now) -> Millis {
        Millis::covering_us(self.falls_to_at_us(used).saturating_sub(now.us))
    }

    #[inline]
    pub fn usage(&self, now: Now) -> Usage {
        let used = self.used_parts.div_ceil(self.rate.parts_per_token().get());
        Usage { used: used.try_into().unwrap_or(u64::MAX), reset_after: self.time_to_fall_to(0, now) }
    }

    fn charge_id(&self) -> ChargeId {
        ChargeId { busy_since_us: self.busy_since_us, counts_until: UnixMs::MAX }
    }
}

pub struct Bucket {
    level: Level,
    next_rate: Rate,
    now: Now,
}

impl Bucket {
    #[inline(always)]
    pub fn read(stored: Option<Stored>, rate: Rate, now: Now) -> Result<Self> {
        let level = stored.map_or(Ok(None), |stored| Level::read(stored.value, now))?;
        let full = Level { rate, used_parts: 0, as_of_us: now.us, busy_since_us: now.us };
        Ok(Self { level: level.unwrap_or(full), next_rate: rate, now })
    }
}

impl Meter for Bucket {
    #[inline]
    fn usage(&self) -> Usage {
        self.level.usage(self.now)
    }

    fn time_to_fall_to(&self, used: u64) -> Result<Millis> {
        Ok(self.level.time_to_fall_to(used, self.now))
    }

    #[inline(always)]
    fn charge(&self, cost: u64) -> Result<Charge> {
        let rate = self.next_rate;
        let used_parts = self.level.rate.convert(self.level.used_parts, rate);
        let mut level = Level { rate, used_parts: used_parts.saturating_add(rate.parts(cost)), ..self.level };
        let (charge_id, most_parts) = (level.charge_id(), rate.refill(HORIZON.as_us()));
        if level.used_parts > most_parts {
            level.used_parts = most_parts;
            level.busy_since_us = level.busy_since_us.saturating_add(1);
        }
        Ok(Charge { change: level.write(), usage: level.usage(self.now), charge_id })
    }

    fn surcharge(&self, cost: u64) -> Result<Change> {
        Ok(Self { next_rate: self.level.rate, ..*self }.charge(cost)?.change)
    }

    fn refund(&self, charge_id: ChargeId, amount: u64) -> Result<Change> {
        if self.level.used_parts == 0 || charge_id != self.level.charge_id() {
            return Ok(Change::Keep);
        }
        let used_parts = self.level.used_parts.saturating_sub(self.level.rate.parts(amount));
        Ok(Level { used_parts, ..self.level }.write())
    }
}
