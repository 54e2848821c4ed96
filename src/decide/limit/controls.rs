//! Controls are the bans and the override of a limiter's or a lock's key. They are stored in that key, around its
//! usage. The usage of a lock is its holders.

use super::bucket::Level;
use super::fixed;
use super::meter::Override;
use super::slide::Hits;
use crate::core::change::{Change, Stored};
use crate::core::codec::{self, Kind, Reader, Writer, intact};
use crate::core::error::{Error, Result};
use crate::core::time::{Millis, Now, UnixMs};
use crate::decide::claim::lock::stored as stored_lock;

/// Each control stands until its end. Nothing clears it then, so a reader must compare it with the clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Controls {
    /// `RL.BAN` sets this.
    pub ban_ends_at: UnixMs,
    /// A refusal of a call with the `BAN` option sets this.
    pub option_ban_ends_at: UnixMs,
    /// The override is kept after its end, because a bucket refilled at its rate until then.
    pub limit_override: Override,
}

impl Controls {
    pub fn ban_left(&self, now: UnixMs) -> Millis {
        now.until(self.ban_ends_at.max(self.option_ban_ends_at))
    }

    /// During the ban of the `BAN` option nothing is recorded, unless `RL.BAN` has banned the key too.
    pub fn drops_charges(&self, now: UnixMs) -> bool {
        self.option_ban_ends_at > now && self.ban_ends_at <= now
    }

    pub fn standing_override(&self, now: UnixMs) -> Option<Override> {
        if self.limit_override.ends_at > now { Some(self.limit_override) } else { None }
    }

    pub fn ends_at(&self) -> UnixMs {
        self.ban_ends_at.max(self.option_ban_ends_at).max(self.limit_override.ends_at)
    }
}

/// The key is taken apart, so that a limiter can read its usage as if there were no controls.
pub struct ControlledKey<'a> {
    pub controls: Controls,
    /// The usage is the value and the TTL that the key would have without controls.
    pub usage: Option<Stored<'a>>,
    value_bytes: usize,
    now: Now,
}

/// Says whether a value has controls, or had them when it was written.
#[inline]
pub fn has_controls(stored: Option<Stored>) -> bool {
    stored.is_some_and(|stored| {
        Kind::Ban.is_claimed_by(stored.value) || Kind::Controlled.is_claimed_by(stored.value)
    })
}

impl<'a> ControlledKey<'a> {
    /// Reads a missing key or that of any limiter or lock, with or without controls.
    pub fn read(stored: Option<Stored<'a>>, now: Now) -> Result<Self> {
        let value = stored.map_or(&[][..], |stored| stored.value);
        let mut controls = Controls::default();
        let mut usage = stored;
        if Kind::of(value) == Some(Kind::Ban) {
            let mut fields = Reader::open(Kind::Ban, value)?;
            controls.option_ban_ends_at = fields.moment()?;
            usage = None;
            fields.finish()?;
        } else if let Some(kind @ (Kind::Controlled | Kind::ControlledLock)) = Kind::of(value) {
            let (mut fields, tail) = Reader::open_with_tail(kind, value)?;
            controls.ban_ends_at = fields.moment()?;
            controls.option_ban_ends_at = fields.moment()?;
            controls.limit_override = Override { limit: fields.count()?, ends_at: fields.moment()? };
            let counter = fields.bytes()?;
            let counter_ends_at = fields.moment()?;
            let has_tail = fields.flag()?;
            fields.finish()?;
            intact(
                has_tail != tail.is_empty()
                    && (counter.is_empty() || !has_tail)
                    && kind_around(tail) == Some(kind),
            )?;
            let expires_at = if counter_ends_at.0 > 0 { Some(counter_ends_at) } else { None };
            let value = if has_tail { tail } else { counter };
            usage = if value.is_empty() { None } else { Some(Stored { value, expires_at }) };
        }
        let usage = usage.map_or(Ok(None), |usage| with_its_end(usage, controls.limit_override, now))?;
        Ok(Self { controls, usage, value_bytes: value.len(), now })
    }

    /// Turns a change of the usage into a change of the whole key. Controls that have ended are dropped.
    pub fn wrap(&self, change: Change) -> Change {
        let ends_at = self.controls.ends_at();
        let head_bytes = self.value_bytes.saturating_sub(self.usage.map_or(0, |usage| usage.value.len()));
        let in_key = |offset: usize| offset.saturating_add(head_bytes);
        let ttl_of_key = |expires_at: Option<UnixMs>| expires_at.map(|expires_at| expires_at.max(ends_at));
        match change {
            Change::Keep | Change::Confirm => change,
            Change::Patch { offset, bytes, expires_at } if ends_at > self.now.ms => {
                Change::Patch { offset: in_key(offset), bytes, expires_at: ttl_of_key(expires_at) }
            }
            Change::Patches { patches, expires_at } if ends_at > self.now.ms => {
                let patches = patches.into_iter().map(|(offset, bytes)| (in_key(offset), bytes)).collect();
                Change::Patches { patches, expires_at: ttl_of_key(expires_at) }
            }
            _ => write(self.controls, change.applied_to(self.usage), self.now.ms),
        }
    }

    /// Gives the key other controls. A bucket keeps what it has refilled under the old ones.
    pub fn with_controls(&self, controls: Controls) -> Result<Change> {
        let mut usage = Change::Keep;
        if let Some(bucket) = self.usage.filter(|usage| Kind::of(usage.value) == Some(Kind::Bucket)) {
            let level = Level::read(bucket.value, self.controls.limit_override, self.now)?;
            usage = level.map_or(Change::Delete, |level| level.under(controls.limit_override).write());
        }
        Ok(write(controls, usage.applied_to(self.usage), self.now.ms))
    }

    /// Decides `RL.BAN`, and gives the time for which the key is banned.
    pub fn ban(&self, duration: Millis) -> Result<(Millis, Change)> {
        let ban_ends_at = self.controls.ban_ends_at.max(self.now.ms.plus(duration));
        let controls = Controls { ban_ends_at, ..self.controls };
        let change = if controls == self.controls { Change::Confirm } else { self.with_controls(controls)? };
        Ok((controls.ban_left(self.now.ms), change))
    }

    /// Decides `RL.UNBAN`, and says whether there was a ban.
    pub fn unban(&self) -> Result<(bool, Change)> {
        if self.controls.ban_left(self.now.ms) == Millis::ZERO {
            return Ok((false, Change::Keep));
        }
        Ok((
            true,
            self.with_controls(Controls {
                limit_override: self.controls.limit_override,
                ..Controls::default()
            })?,
        ))
    }

    /// Decides `RL.OVERRIDE`, where `None` is `OFF`. It gives false if there was nothing to turn off.
    pub fn set_override(&self, limit: Option<Override>) -> Result<(bool, Change)> {
        if limit.or(self.controls.standing_override(self.now.ms)).is_none() {
            return Ok((false, Change::Keep));
        }
        Ok((
            true,
            self.with_controls(Controls { limit_override: limit.unwrap_or_default(), ..self.controls })?,
        ))
    }
}

/// Gives the kind of the value that can have this tail.
fn kind_around(tail: &[u8]) -> Option<Kind> {
    match Kind::of(tail) {
        Some(Kind::ControlledLock) => None,
        Some(kind) if kind.is_lock() => Some(Kind::ControlledLock),
        Some(Kind::Slide | Kind::Bucket) => Some(Kind::Controlled),
        _ => tail.is_empty().then_some(Kind::Controlled),
    }
}

/// Gives the error for a page, a request or a receipt whose key could not be opened.
#[cold]
pub fn explain(error: Error, stored: Stored, now: UnixMs) -> Error {
    match ControlledKey::read(Some(stored), Now::from_unix_us(Millis(now.0).as_us())) {
        Ok(ControlledKey { controls, usage: None, .. }) if controls.ends_at() > now => Error::OnlyControls {
            has_ban: controls.ban_left(now) > Millis::ZERO,
            has_override: controls.standing_override(now).is_some(),
        },
        _ => error,
    }
}

/// Checks that `usage` is a limiter's or a lock, and gives it with its TTL unless that has passed.
fn with_its_end(usage: Stored<'_>, limit: Override, now: Now) -> Result<Option<Stored<'_>>> {
    let expires_at = match Kind::of(usage.value) {
        Some(Kind::Slide) => Some(Hits::read(usage.value, now.ms)?.map_or(now.ms, |hits| hits.expires_at())),
        Some(kind) if kind.is_lock() => Some(stored_lock::expires_at(usage.value, now.ms)?),
        Some(Kind::Bucket) => {
            Some(Level::read(usage.value, limit, now)?.map_or(now.ms, |level| level.full_at()))
        }
        _ if fixed::read_count(usage.value).is_ok() => usage.expires_at,
        _ => return Err(codec::why_unknown(usage.value)),
    };
    let has_ended = expires_at.is_some_and(|expires_at| expires_at <= now.ms);
    Ok(if has_ended { None } else { Some(Stored { expires_at, ..usage }) })
}

fn write(controls: Controls, usage: Option<(Vec<u8>, Option<UnixMs>)>, now: UnixMs) -> Change {
    let (usage, usage_ends_at) = usage.unwrap_or_default();
    if controls.ends_at() <= now {
        return match usage_ends_at {
            Some(expires_at) => Change::Put { value: usage, expires_at },
            // A counter that had no TTL gets one from the next call, which knows how long its window is.
            None if !usage.is_empty() => Change::PutWithoutTtl { value: usage },
            None => Change::Delete,
        };
    }
    // A counter has no checksum of its own, so it goes among the fields.
    let has_tail = Kind::of(&usage).is_some();
    let (counter, tail) = if has_tail { (&[][..], &usage[..]) } else { (&usage[..], &[][..]) };
    let mut fields =
        Writer::new(kind_around(tail).unwrap_or(Kind::Controlled), usage.len().saturating_add(48));
    fields.u64(controls.ban_ends_at.0).u64(controls.option_ban_ends_at.0);
    fields.u64(controls.limit_override.limit).u64(controls.limit_override.ends_at.0);
    let counter_ends_at = if has_tail { UnixMs(0) } else { usage_ends_at.unwrap_or_default() };
    fields.bytes(counter).u64(counter_ends_at.0).u8(has_tail.into());
    let mut value = fields.seal();
    value.extend_from_slice(tail);
    Change::Put { value, expires_at: controls.ends_at().max(usage_ends_at.unwrap_or_default()) }
}
