//! The token bucket counts in integers, which never round while the rate stays the same.
//!
//! Usage is held in parts: a token is `window_us` parts, and each microsecond refills `limit` parts.

use std::num::NonZeroU128;

use crate::core::change::{Change, Stored};
use crate::core::codec::{Kind, Reader, Writer, intact};
use crate::core::error::{Error, Result};
use crate::core::time::{Millis, Now, UnixMs};
use crate::decide::limit::meter::{Charge, ChargeId, Meter, Override, Usage};

/// Usage saturates at this much refill: the longest fill plus the longest `MAXDELAY`.
const HORIZON: Millis = Millis(2 * Millis::MAX.0);

/// A rate says how many tokens a bucket regains in each window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rate {
    pub limit: u64,
    pub window: Millis,
}

impl Rate {
    /// Gives the rate of a bucket that holds `capacity` tokens, unless it would take too long to fill.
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

    /// Gives the same usage in the parts of `other`, rounded up.
    fn convert(self, parts: u128, other: Self) -> u128 {
        if self.window == other.window {
            return parts;
        }
        let from = self.parts_per_token();
        let to = other.parts_per_token().get();
        let fraction = (parts % from).saturating_mul(to).div_ceil(from.get());
        (parts / from).saturating_mul(to).saturating_add(fraction)
    }
}

/// The level says how far below full a bucket is.
#[derive(Clone, Copy)]
pub struct Level {
    /// The rate is that of the last charge. It holds until the next, since a refusal writes nothing.
    pub rate: Rate,
    used_parts: u128,
    /// The level is as of this moment, which is ahead of the clock if the clock has stepped back.
    as_of_us: u64,
    busy_since_us: u64,
    /// Until the override ends, the bucket regains its limit in each window. It is stored with the key's
    /// controls.
    limit_override: Override,
}

impl Level {
    /// Reads the level and refills it up to now. It gives `None` once the bucket is full again.
    #[inline(always)]
    pub fn read(value: &[u8], limit_override: Override, now: Now) -> Result<Option<Self>> {
        let mut fields = Reader::open(Kind::Bucket, value)?;
        let rate = Rate { limit: fields.count()?, window: fields.duration()? };
        let used_parts = fields.u128()?;
        let as_of_us = fields.count()?;
        let busy_since_us = fields.u64()?;
        fields.finish()?;
        let mut level = Self { rate, used_parts, as_of_us, busy_since_us, limit_override };
        intact(used_parts <= level.most_parts())?;
        if let Some((overridden, lasts_us)) = level.overridden() {
            let elapsed_us = now.us.saturating_sub(as_of_us).min(lasts_us);
            level.refill(overridden, elapsed_us);
            level.saturate();
        }
        level.refill(rate, now.us.saturating_sub(level.as_of_us));
        Ok((level.used_parts > 0).then_some(level))
    }

    #[inline]
    fn refill(&mut self, rate: Rate, elapsed_us: u64) {
        self.used_parts = self.used_parts.saturating_sub(rate.refill(elapsed_us));
        self.as_of_us = self.as_of_us.saturating_add(elapsed_us);
    }

    /// Gives the rate of an override that still stands, and for how many more microseconds it does.
    #[inline]
    fn overridden(&self) -> Option<(Rate, u64)> {
        let ends_at = self.limit_override.ends_at;
        if ends_at.0 == 0 {
            return None;
        }
        let lasts_us = Millis(ends_at.0).as_us().saturating_sub(self.as_of_us);
        (lasts_us > 0).then_some((Rate { limit: self.limit_override.limit.max(1), ..self.rate }, lasts_us))
    }

    #[inline]
    fn most_parts(&self) -> u128 {
        let fastest = self.overridden().map_or(0, |(rate, _)| rate.limit).max(self.rate.limit);
        Rate { limit: fastest, ..self.rate }.refill(HORIZON.as_us())
    }

    /// Cuts the usage down to the horizon, which voids the refunds of all earlier charges.
    #[inline]
    fn saturate(&mut self) {
        if self.used_parts > self.most_parts() {
            self.used_parts = self.most_parts();
            self.busy_since_us = self.busy_since_us.saturating_add(1);
        }
    }

    /// Gives the same level under another override.
    pub fn under(self, limit_override: Override) -> Self {
        let mut level = Self { limit_override, ..self };
        level.saturate();
        level
    }

    #[inline]
    pub fn full_at(&self) -> UnixMs {
        UnixMs(0).plus(Millis::covering_us(self.falls_to_at_us(0)))
    }

    #[inline(always)]
    pub fn write(&self) -> Change {
        if self.used_parts == 0 {
            return Change::Delete;
        }
        let mut fields = Writer::new(Kind::Bucket, 48);
        fields.u64(self.rate.limit).u64(self.rate.window.0).u128(self.used_parts);
        fields.u64(self.as_of_us).u64(self.busy_since_us);
        Change::Put { value: fields.seal(), expires_at: self.full_at() }
    }

    #[inline]
    fn falls_to_at_us(&self, used: u64) -> u64 {
        match self.overridden() {
            None => self.falls_at_rate(self.rate, used),
            Some((overridden, lasts_us)) => self.falls_under_override(overridden, lasts_us, used),
        }
    }

    #[inline]
    fn falls_at_rate(&self, rate: Rate, used: u64) -> u64 {
        self.as_of_us.saturating_add(rate.us_to_refill(self.used_parts.saturating_sub(rate.parts(used))))
    }

    /// What the override has not refilled by its end, the bucket's own rate does.
    #[cold]
    fn falls_under_override(mut self, overridden: Rate, lasts_us: u64, used: u64) -> u64 {
        let at_us = self.falls_at_rate(overridden, used);
        self.refill(overridden, lasts_us);
        self.saturate();
        if at_us <= self.as_of_us { at_us } else { self.falls_at_rate(self.rate, used) }
    }

    #[inline]
    fn time_to_fall_to(&self, used: u64, now: Now) -> Millis {
        Millis::covering_us(self.falls_to_at_us(used).saturating_sub(now.us))
    }

    #[inline(always)]
    pub fn usage(&self, now: Now) -> Usage {
        let used = self.used_parts.div_ceil(self.rate.parts_per_token().get());
        Usage { used: used.try_into().unwrap_or(u64::MAX), reset_after: self.time_to_fall_to(0, now) }
    }

    fn charge_id(&self) -> ChargeId {
        ChargeId { busy_since_us: self.busy_since_us, counts_until: UnixMs::MAX }
    }
}

/// The stored level keeps its old rate until a charge stores `next_rate`.
pub struct Bucket {
    level: Level,
    next_rate: Rate,
    now: Now,
}

impl Bucket {
    #[inline(always)]
    pub fn read(stored: Option<Stored>, rate: Rate, limit_override: Override, now: Now) -> Result<Self> {
        let level = match stored {
            Some(stored) => Level::read(stored.value, limit_override, now)?,
            None => None,
        };
        let full = Level { rate, used_parts: 0, as_of_us: now.us, busy_since_us: now.us, limit_override };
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
        let charge_id = level.charge_id();
        level.saturate();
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
