//! The one decision path of every limiter, alone or combined.

use super::ban;
use super::bucket::{Bucket, Rate};
use super::change::{Change, Stored};
use super::codec::Kind;
use super::error::Result;
use super::fixed::{Counter, Window};
use super::meter::{Mark, Meter, Usage};
use super::slide::Slider;
use super::time::{Millis, Now, Retry};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Limiter {
    Fixed(Window),
    Slide(Millis),
    Bucket(Rate),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Charge,
    Peek,
    Force,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub limiter: Limiter,
    /// The limit, or a bucket's burst.
    pub capacity: u64,
    pub cost: u64,
    pub mode: Mode,
    pub ban: Option<Millis>,
    pub max_delay: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub allowed: bool,
    pub limit: u64,
    pub remaining: u64,
    pub retry: Retry,
    pub reset_after: Millis,
}

#[derive(Debug)]
pub struct Decision {
    pub verdict: Verdict,
    pub change: Change,
    pub mark: Mark,
}

/// What is asked of a key, whichever limiter it holds.
trait Question {
    type Answer;
    fn of_meter(self, rule: &Rule, meter: &impl Meter, now: Now) -> Result<Self::Answer>;
    fn of_ban(self, rule: &Rule, ban_left: Millis) -> Self::Answer;
}

impl Rule {
    #[inline(always)]
    pub fn decide(&self, stored: Option<Stored>, now: Now) -> Result<Decision> {
        self.ask(Admit { charges: true }, stored, now)
    }

    /// Decides for a call that another rule has refused: nothing is charged.
    pub fn decide_uncharged(&self, stored: Option<Stored>, now: Now) -> Result<Decision> {
        self.ask(Admit { charges: false }, stored, now)
    }

    /// Replaces this rule's cost, charged at `mark`, with `real_cost`.
    pub fn settle(&self, mark: Mark, real_cost: u64, stored: Option<Stored>, now: Now) -> Result<Change> {
        self.ask(Settle { mark, real_cost }, stored, now)
    }

    #[inline(always)]
    fn ask<Q: Question>(&self, question: Q, mut stored: Option<Stored>, now: Now) -> Result<Q::Answer> {
        if let Some(found) = stored.take_if(|stored| Kind::of(stored.value) == Some(Kind::Ban)) {
            let ban_left = now.ms.until(ban::read_end(found.value)?);
            if ban_left > Millis::ZERO {
                return Ok(question.of_ban(self, ban_left));
            }
        }
        match &self.limiter {
            Limiter::Fixed(window) => question.of_meter(self, &Counter::read(stored, window, now.ms)?, now),
            Limiter::Slide(window) => {
                question.of_meter(self, &Slider::read(stored, self.capacity, *window, now)?, now)
            }
            Limiter::Bucket(rate) => question.of_meter(self, &Bucket::read(stored, *rate, now)?, now),
        }
    }

    fn decision(&self, allowed: bool, retry: Retry, usage: Usage, change: Change) -> Decision {
        let remaining = self.capacity.saturating_sub(usage.used);
        let verdict =
            Verdict { allowed, limit: self.capacity, remaining, retry, reset_after: usage.reset_after };
        Decision { verdict, change, mark: Mark::default() }
    }

    /// Whether the call may go ahead, and when.
    #[inline(always)]
    fn judge(&self, meter: &impl Meter, used: u64) -> Result<(bool, Retry)> {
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
}

struct Admit {
    charges: bool,
}

impl Question for Admit {
    type Answer = Decision;

    #[inline(always)]
    fn of_meter(self, rule: &Rule, meter: &impl Meter, now: Now) -> Result<Decision> {
        let usage = meter.usage();
        let (allowed, retry) = rule.judge(meter, usage.used)?;
        if rule.mode == Mode::Peek || rule.cost == 0 {
            return Ok(rule.decision(allowed, retry, usage, Change::Keep));
        }
        if allowed && self.charges {
            let charge = meter.charge(rule.cost)?;
            let decision = rule.decision(true, retry, charge.usage, charge.change);
            return Ok(Decision { mark: charge.mark, ..decision });
        }
        match rule.ban {
            Some(ban) if !allowed && retry != Retry::Never => {
                let ban_left = ban.max(usage.reset_after);
                Ok(Decision { change: ban::until(now.ms.plus(ban_left)), ..self.of_ban(rule, ban_left) })
            }
            _ => Ok(rule.decision(allowed, retry, usage, meter.repair())),
        }
    }

    fn of_ban(self, rule: &Rule, ban_left: Millis) -> Decision {
        let (allowed, retry) = match rule.mode {
            Mode::Force => (true, Retry::NOW),
            _ if rule.cost > rule.capacity => (false, Retry::Never),
            _ => (false, Retry::After(ban_left)),
        };
        rule.decision(allowed, retry, Usage { used: rule.capacity, reset_after: ban_left }, Change::Keep)
    }
}

struct Settle {
    mark: Mark,
    real_cost: u64,
}

impl Question for Settle {
    type Answer = Change;

    fn of_meter(self, rule: &Rule, meter: &impl Meter, _now: Now) -> Result<Change> {
        let difference = rule.cost.abs_diff(self.real_cost);
        match self.real_cost.cmp(&rule.cost) {
            std::cmp::Ordering::Greater => meter.surcharge(difference),
            std::cmp::Ordering::Less => meter.refund(self.mark, difference),
            std::cmp::Ordering::Equal => Ok(Change::Keep),
        }
    }

    fn of_ban(self, _rule: &Rule, _ban_left: Millis) -> Change {
        Change::Keep
    }
}
