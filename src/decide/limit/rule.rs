//! A rule is one limiter with the options of one call. It is checked and settled in the same way whichever
//! limiter it has.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

use super::bucket::{Bucket, Rate};
use super::controls::{ControlledKey, Controls, has_controls};
use super::fixed::{Counter, Window};
use super::meter::{ChargeId, Meter, Override, Usage};
use super::slide::{SlidingWindow, Span};
use crate::core::change::{Change, Stored};
use crate::core::codec::Kind;
use crate::core::error::Result;
use crate::core::time::{Millis, Now, Retry};
use crate::decide::request::{Decision, Obstacle, OneKeyDecision, Outcome, Request, Situation, Waitable};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Limiter {
    Fixed(Window),
    Slide(Span),
    Bucket(Rate),
}

impl Limiter {
    /// Gives the kind of value that this limiter stores. A counter has no envelope, and so no kind.
    fn kind(&self) -> Option<Kind> {
        match self {
            Self::Fixed(_) => None,
            Self::Slide(_) => Some(Kind::Slide),
            Self::Bucket(_) => Some(Kind::Bucket),
        }
    }
}

/// The mode says whether a call is charged if it fits, never, or always.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    Charge,
    Peek,
    Force,
}

/// On its own, a rule is a call of `RL.FIXED`, `RL.SLIDE` or `RL.BUCKET`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rule {
    pub limiter: Limiter,
    /// The capacity is the limit, or a bucket's burst.
    pub capacity: u64,
    /// An override leaves the capacity of a call with `BURST` alone.
    pub has_burst: bool,
    pub cost: u64,
    pub mode: Mode,
    pub is_shadow: bool,
    pub ban: Option<Millis>,
    pub max_delay: Millis,
    /// The caller waits this long after its arrival for the rule to fit.
    pub wait: Millis,
}

/// A verdict has the five values of a limiter's reply, and what the statistics need to know about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub allowed: bool,
    pub limit: u64,
    pub remaining: u64,
    pub retry: Retry,
    pub reset_after: Millis,
    pub is_shadow: bool,
    pub is_peek: bool,
}

impl Verdict {
    /// Says whether this is a `SHADOW` rule that would have refused.
    pub fn would_refuse(&self) -> bool {
        self.is_shadow && self.retry != Retry::NOW
    }
}

/// The caller sees only the verdict. The rest is for writing the key, for a receipt and for waiting.
#[derive(Debug)]
pub struct Judgement {
    pub verdict: Verdict,
    pub change: Change,
    pub charge_id: ChargeId,
    /// The limiter itself has room after this time, leaving out a queue and a ban that the call starts.
    pub room: Retry,
    /// The change starts the ban of the `BAN` option, and holds the key's controls already.
    pub starts_ban: bool,
}

/// These are the circumstances of one check, which the rule itself cannot know.
#[derive(Clone, Copy, Default)]
pub struct Check {
    /// The key has this number in its call.
    pub key: usize,
    /// Nothing is charged if this is false, as when another rule of the call has refused.
    pub charges: bool,
    /// Earlier callers or a pause keep the call from the key for at least this long.
    pub held_for: Option<Millis>,
    /// A ban that stands on the key keeps the call out for this long.
    pub banned_for: Option<Millis>,
    /// If this is true, `PEEK` too gives the change that a charge would make.
    pub rehearses: bool,
}

impl Check {
    #[inline]
    pub fn of(key: usize, situation: &Situation) -> Self {
        Self {
            key,
            charges: true,
            held_for: situation.held_for(key),
            banned_for: None,
            rehearses: situation.rehearses,
        }
    }
}

/// Reads the rule's limiter from `$usage` as `$meter`, and evaluates `$body`. Each limiter gets its own code.
macro_rules! with_meter {
    ($rule:expr, $usage:expr, $limit:expr, $key:expr, $now:expr, |$meter:ident| $body:expr) => {
        match &$rule.limiter {
            Limiter::Fixed(window) => {
                let $meter = &Counter::read($usage, window, $now.ms)?;
                $body
            }
            Limiter::Slide(span) => {
                let $meter = &SlidingWindow::read($usage, $rule.capacity, *span, $key, $now)?;
                $body
            }
            Limiter::Bucket(rate) => {
                let $meter = &Bucket::read($usage, *rate, $limit, $now)?;
                $body
            }
        }
    };
}

impl Rule {
    /// Says whether the rule would take from its key, and so must not pass those who wait there.
    #[inline]
    pub fn takes(&self) -> bool {
        self.mode != Mode::Force && self.cost > 0 && !self.is_shadow
    }

    /// Gives the rule as a resend must repeat it, since a resend may have less time left to wait.
    pub fn without_wait(&self) -> Self {
        Self { wait: Millis::ZERO, has_burst: false, ..self.clone() }
    }

    #[inline(always)]
    pub fn check(&self, check: Check, stored: Option<Stored>, now: Now) -> Result<Judgement> {
        let check = if self.takes() { check } else { Check { held_for: None, ..check } };
        if has_controls(stored) {
            return self.check_under_controls(check, stored, now);
        }
        with_meter!(self, stored, Override::default(), check.key, now, |meter| self
            .check_meter(check, meter, stored, now))
    }

    /// Replaces this rule's cost, charged at `charge_id`, with `real_cost`.
    pub fn settle(
        &self,
        charge_id: ChargeId,
        real_cost: u64,
        stored: Option<Stored>,
        now: Now,
    ) -> Result<Change> {
        let key = has_controls(stored).then(|| ControlledKey::read(stored, now)).transpose()?;
        let (controls, usage) =
            key.as_ref().map_or((Controls::default(), stored), |key| (key.controls, key.usage));
        if controls.drops_charges(now.ms) {
            return Ok(Change::Keep);
        }
        let rule = self.under(&controls, now);
        let difference = self.cost.abs_diff(real_cost);
        let change = with_meter!(rule, usage, controls.limit_override, 0, now, |meter| match real_cost
            .cmp(&self.cost)
        {
            Ordering::Greater => meter.surcharge(difference)?,
            Ordering::Less => meter.refund(charge_id, difference)?,
            Ordering::Equal => Change::Keep,
        });
        Ok(match key {
            Some(key) => key.wrap(change),
            None => change,
        })
    }

    /// Describes a refusal of this rule on the call's key number `key`.
    pub fn obstacle(&self, key: usize, judgement: &Judgement) -> Obstacle {
        Obstacle { key, room: judgement.room, soonest: judgement.room, wait: self.wait, may_end_early: false }
    }

    #[inline]
    fn judgement(&self, allowed: bool, retry: Retry, usage: Usage, change: Change) -> Judgement {
        let verdict = Verdict {
            allowed: allowed || self.is_shadow,
            limit: self.capacity,
            remaining: self.capacity.saturating_sub(usage.used),
            retry,
            reset_after: usage.reset_after,
            is_shadow: self.is_shadow,
            is_peek: self.mode == Mode::Peek,
        };
        Judgement { verdict, change, charge_id: ChargeId::default(), room: retry, starts_ban: false }
    }

    /// Says whether the call may go ahead, and when.
    #[inline(always)]
    fn fits(&self, meter: &impl Meter, used: u64) -> Result<(bool, Retry)> {
        if self.mode == Mode::Force {
            return Ok((true, Retry::NOW));
        }
        let Some(room) = self.capacity.checked_sub(self.cost) else { return Ok((false, Retry::Never)) };
        if used <= room {
            return Ok((true, Retry::NOW));
        }
        let wait = meter.time_to_fall_to(room)?;
        Ok(match wait.0.checked_sub(self.max_delay.0) {
            Some(beyond_delay_ms @ 1..) => (false, Retry::After(Millis(beyond_delay_ms))),
            _ => (true, Retry::After(wait)),
        })
    }

    /// Checks the rule against its meter. `stored` is the whole key, whose usage a new ban must keep.
    #[inline(always)]
    fn check_meter(
        &self,
        check: Check,
        meter: &impl Meter,
        stored: Option<Stored>,
        now: Now,
    ) -> Result<Judgement> {
        let usage = meter.usage();
        let (allowed, retry) = self.fits(meter, usage.used)?;
        let only_looks = (self.mode == Mode::Peek && !check.rehearses) || self.cost == 0;
        let unchanged = || if only_looks { Change::Keep } else { meter.repair() };
        if let Some(kept_out_for) = check.held_for.max(check.banned_for) {
            let room = if allowed { Retry::NOW } else { retry };
            return Ok(Judgement {
                room,
                ..self.judgement(false, room.max(Retry::After(kept_out_for)), usage, unchanged())
            });
        }
        if allowed && check.charges && !only_looks {
            let charge = meter.charge(self.cost)?;
            return Ok(Judgement {
                charge_id: charge.charge_id,
                ..self.judgement(true, retry, charge.usage, charge.change)
            });
        }
        match self.ban {
            Some(ban) if !allowed && !only_looks && retry != Retry::Never => {
                Ok(Judgement { room: retry, ..self.start_ban(ban.max(usage.reset_after), stored, now)? })
            }
            _ => Ok(self.judgement(allowed, retry, usage, unchanged())),
        }
    }

    #[cold]
    fn start_ban(&self, length: Millis, stored: Option<Stored>, now: Now) -> Result<Judgement> {
        let key = ControlledKey::read(stored, now)?;
        let change =
            key.with_controls(Controls { option_ban_ends_at: now.ms.plus(length), ..key.controls })?;
        let usage = Usage { used: self.capacity, reset_after: length };
        Ok(Judgement { starts_ban: true, ..self.judgement(false, Retry::After(length), usage, change) })
    }

    /// Gives the rule as the controls make it: with the override's limit, and starting no second ban.
    fn under(&self, controls: &Controls, now: Now) -> Self {
        let capacity =
            controls.standing_override(now.ms).map_or(self.capacity, |Override { limit, .. }| {
                match self.limiter {
                    Limiter::Fixed(_) | Limiter::Slide(_) => limit,
                    Limiter::Bucket(Rate { window, .. }) => {
                        let capacity = if self.has_burst { self.capacity } else { limit };
                        if limit > 0 && Rate::filling(capacity, limit, window).is_ok() { capacity } else { 0 }
                    }
                }
            });
        let ban = if controls.ban_left(now.ms) == Millis::ZERO { self.ban } else { None };
        Self { capacity, ban, ..self.clone() }
    }

    #[inline(never)]
    fn check_under_controls(&self, check: Check, stored: Option<Stored>, now: Now) -> Result<Judgement> {
        let key = ControlledKey::read(stored, now)?;
        let controls = key.controls;
        let rule = self.under(&controls, now);
        let ban_left = controls.ban_left(now.ms);
        let drops_charges = controls.drops_charges(now.ms);
        // The option's ban refuses the calls of every limiter, whichever one's usage lies beneath it.
        let usage = key.usage.filter(|usage| !drops_charges || Kind::of(usage.value) == self.limiter.kind());
        let is_banned = ban_left > Millis::ZERO && self.mode != Mode::Force;
        let held = Check {
            banned_for: is_banned.then_some(ban_left),
            charges: check.charges && !drops_charges,
            ..check
        };
        let (mut judgement, own_room) =
            with_meter!(rule, usage, controls.limit_override, check.key, now, |meter| {
                let (fits, retry) = self.fits(meter, meter.usage().used)?;
                (rule.check_meter(held, meter, stored, now)?, if fits { Retry::NOW } else { retry })
            });
        let Judgement { verdict, room, starts_ban, .. } = &mut judgement;
        if !verdict.allowed || verdict.would_refuse() {
            *room = (*room).max(Retry::After(ban_left));
            let override_left =
                controls.standing_override(now.ms).map(|limit| Retry::After(now.ms.until(limit.ends_at)));
            // If the override ends first, the call's own limit decides from then on.
            if let Some(override_left) = override_left.filter(|left| *room != Retry::Never && *room >= *left)
            {
                *room = own_room.max(override_left).max(Retry::After(ban_left));
            }
            if !*starts_ban {
                verdict.retry = (*room).max(Retry::After(check.held_for.unwrap_or_default()));
            }
        }
        if ban_left > Millis::ZERO {
            verdict.remaining = 0;
            verdict.reset_after = verdict.reset_after.max(ban_left);
        }
        if judgement.starts_ban {
            return Ok(judgement);
        }
        Ok(Judgement { change: key.wrap(judgement.change), ..judgement })
    }
}

impl Request for Rule {
    type Answer = Verdict;
    type Changes = [Change; 1];

    #[inline(always)]
    fn decide<'v>(
        &self,
        stored: &[Option<Stored<'v>>],
        situation: &Situation,
    ) -> Result<OneKeyDecision<'v, Verdict>> {
        let judgement =
            self.check(Check::of(0, situation), stored.first().copied().flatten(), situation.now)?;
        let outcome = match judgement.verdict.allowed {
            true => Outcome::Granted,
            false if self.wait == Millis::ZERO => Outcome::Refused,
            false => situation.wait_or_refuse(self.obstacle(0, &judgement)),
        };
        Ok(Decision::of_one_key(judgement.verdict, outcome, judgement.change))
    }
}

impl Waitable for Rule {
    fn hash_terms(&self, mut hasher: &mut dyn Hasher) {
        self.without_wait().hash(&mut hasher);
    }

    fn cost(&self, _key: usize) -> u64 {
        self.cost
    }

    fn wait(&self, _key: usize) -> Millis {
        self.wait
    }
}
