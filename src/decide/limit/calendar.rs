//! An aligned window follows the wall clock of a time zone.

use std::hash::{Hash, Hasher};

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};

use crate::core::error::{Error, Result};
use crate::core::time::{Millis, UnixMs};

/// Weeks are counted from Monday, 5 January 1970.
const FIRST_MONDAY_MS: i64 = 4 * Millis::DAY.0 as i64;

/// A month is not a span, because months vary in length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Period {
    Every(Millis),
    Month,
}

/// A calendar says where the windows of one period end in one time zone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Calendar {
    zone: TimeZone,
    period: Period,
}

impl Hash for Calendar {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        // A zone is either named, or a fixed offset.
        (self.zone.iana_name(), self.zone.to_fixed_offset().ok(), self.period).hash(hasher);
    }
}

impl Calendar {
    pub fn new(zone: TimeZone, period: Period) -> Result<Self> {
        match period {
            Period::Every(length)
                if length != Millis::WEEK && Millis::DAY.0.checked_rem(length.0) != Some(0) =>
            {
                Err(Error::invalid("with ALIGN, window must divide a day evenly, or be 1w or 1mo"))
            }
            _ => Ok(Self { zone, period }),
        }
    }

    pub fn window_end(&self, now: UnixMs) -> Result<UnixMs> {
        self.next_boundary_ms(now)
            .and_then(|end_ms| u64::try_from(end_ms).ok())
            .map(UnixMs)
            .ok_or_else(|| Error::invalid("the server's clock is outside the calendar"))
    }

    fn next_boundary_ms(&self, now: UnixMs) -> Option<i64> {
        let now = Timestamp::from_millisecond(now.0.try_into().ok()?).ok()?;
        let mut offset_ms = in_ms(self.zone.to_offset(now));
        let wall_end_ms = self.next_on_wall_clock_ms(now.as_millisecond().checked_add(offset_ms)?)?;
        let mut end_ms = wall_end_ms.checked_sub(offset_ms)?;

        for change in self.zone.following(now) {
            let change_ms = change.timestamp().as_millisecond();
            if change_ms > end_ms {
                break;
            }
            let set_back_ms = offset_ms.checked_sub(in_ms(change.offset()))?;
            // An hour that happens twice is two hourly windows, but part of one daily window.
            if matches!(self.period, Period::Every(length) if length.0 as i64 <= set_back_ms) {
                return Some(change_ms);
            }
            offset_ms = in_ms(change.offset());
            // A boundary that the clocks jump over falls on the jump.
            end_ms = wall_end_ms.checked_sub(offset_ms)?.max(change_ms);
        }
        Some(end_ms)
    }

    /// Gives the next boundary. Both times count milliseconds on the wall clock, as if the zone were UTC.
    fn next_on_wall_clock_ms(&self, wall_ms: i64) -> Option<i64> {
        match self.period {
            Period::Every(length) => {
                let length_ms = i64::try_from(length.0).ok()?;
                let gone_ms = wall_ms.checked_sub(FIRST_MONDAY_MS)?.checked_rem_euclid(length_ms)?;
                wall_ms.checked_sub(gone_ms)?.checked_add(length_ms)
            }
            Period::Month => {
                let today = Offset::UTC.to_datetime(Timestamp::from_millisecond(wall_ms).ok()?);
                let first = today.date().last_of_month().tomorrow().ok()?;
                Some(Offset::UTC.to_timestamp(first.into()).ok()?.as_millisecond())
            }
        }
    }
}

fn in_ms(offset: Offset) -> i64 {
    i64::from(offset.seconds()).saturating_mul(1_000)
}
