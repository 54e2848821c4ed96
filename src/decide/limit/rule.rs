//! The one decision path of every limiter, alone or combined.

use crate::core::change::{Change, Stored};
use crate::core::codec::Kind;
use crate::core::error::Result;
use crate::core::time::{Millis, Now, Retry};
use crate::decide::limit::ban;
use crate::decide::limit::bucket::{Bucket, Rate};
use crate::decide::limit::fixed::{Counter, Window};
use crate::decide::limit::meter::{ChargeId, Meter, Usage};
use crate::decide::limit::slide::SlidingWindow;
use crate::decide::request::{Decision, KeyMask, Obstacle, Outcome, Request, Situation};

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
    /// The caller waits this long after its arrival for the rule to fit.
    pub wait: Millis,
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
pub struct Judgement {
    pub verdict: Verdict,
    pub change: Change,
    pub charge_id: ChargeId,
    /// This is when the limiter itself has room, leaving out a queue and a ban that the call starts.
    pub room: Retry,
}

/// An operation is a check or a settlement, written once for all three limiters.
trait Operation {
    type Answer;
    fn on_meter(self, rule: &Rule, meter: &impl Meter, now: Now) -> Result<Self::Answer>;
    fn during_ban(self, rule: &Rule, ban_left: Millis) -> Self::Answer;
}

impl Rule {
    /// Says whether the rule would take from its key, and so must not pass those who wait there.
    #[inline]
    pub fn takes(&self) -> bool {
        self.mode != Mode::Force && self.cost > 0
    }

    #[inline(always)]
    pub fn check(&self, check: Check, stored: Option<Stored>, now: Now) -> Result<Judgement> {
        self.apply(Check { ahead: check.ahead.filter(|_| self.takes()), ..check }, stored, now)
    }

    /// Describes a refusal of this rule on the call's key number `key`.
    pub fn obstacle(&self, key: usize, judgement: &Judgement) -> Obstacle {
        Obstacle { key, room: judgement.room, wait: self.wait, may_end_early: false }
    }

    /// Replaces this rule's cost, charged at `charge_id`, with `real_cost`.
    pub fn settle(
        &self,
        charge_id: ChargeId,
        real_cost: u64,
        stored: Option<Stored>,
        now: Now,
    ) -> Result<Change> {
        self.apply(Settle { charge_id, real_cost }, stored, now)
    }

    #[inline(always)]
    fn apply<O: Operation>(&self, operation: O, mut stored: Option<Stored>, now: Now) -> Result<O::Answer> {
        if let Some(found) = stored.take_if(|stored| Kind::of(stored.value) == Some(Kind::Ban)) {
            let ban_left = now.ms.until(ban::read_end(found.value)?);
            if ban_left > Millis::ZERO {
                return Ok(operation.during_ban(self, ban_left));
            }
        }
        match &self.limiter {
            Limiter::Fixed(window) => operation.on_meter(self, &Counter::read(stored, window, now.ms)?, now),
            Limiter::Slide(window) => {
                operation.on_meter(self, &SlidingWindow::read(stored, self.capacity, *window, now)?, now)
            }
            Limiter::Bucket(rate) => operation.on_meter(self, &Bucket::read(stored, *rate, now)?, now),
        }
    }

    fn judgement(&self, allowed: bool, retry: Retry, usage: Usage, change: Change) -> Judgement {
        let remaining = self.capacity.saturating_sub(usage.used);
        let verdict =
            Verdict { allowed, limit: self.capacity, remaining, retry, reset_after: usage.reset_after };
        Judgement { verdict, change, charge_id: ChargeId::default(), room: retry }
    }

    /// Whether the call may go ahead, and when.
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
}

impl Request for Rule {
    type Answer = Verdict;

    #[inline(always)]
    fn decide<'v>(
        &self,
        stored: &[Option<Stored<'v>>],
        situation: &Situation,
    ) -> Result<Decision<'v, Verdict>> {
        let check = Check::of(0, situation);
        let judgement = self.check(check, stored.first().copied().flatten(), situation.now)?;
        let outcome = match judgement.verdict.allowed {
            true => Outcome::Granted,
            false if self.wait == Millis::ZERO => Outcome::Refused,
            false => situation.wait_or_refuse(&[self.obstacle(0, &judgement)], KeyMask::of(0)),
        };
        Ok(Decision::of_one_key(judgement.verdict, outcome, judgement.change))
    }

    fn wait(&self, _key: usize) -> Millis {
        self.wait
    }
}

/// A check asks whether a rule's cost fits, and charges it if so.
#[derive(Clone, Copy, Default)]
pub struct Check {
    /// This is false when another rule of the call has refused, so that nothing is charged.
    pub charges: bool,
    /// Earlier callers hold the key up for at least this long.
    pub ahead: Option<Millis>,
    /// If this is true, `PEEK` too gives the change that a charge would make.
    pub rehearses: bool,
}

impl Check {
    #[inline]
    pub fn of(key: usize, situation: &Situation) -> Self {
        Self { charges: true, ahead: situation.ahead(key), rehearses: situation.rehearses }
    }

    /// Turns a judgement into that of a call which must not pass the earlier callers.
    #[cold]
    fn behind(ahead: Millis, mut judgement: Judgement) -> Judgement {
        if judgement.verdict.allowed {
            judgement.room = Retry::NOW;
        }
        judgement.verdict.allowed = false;
        judgement.verdict.retry = judgement.room.max(Retry::After(ahead));
        judgement
    }
}

impl Operation for Check {
    type Answer = Judgement;

    #[inline(always)]
    fn on_meter(self, rule: &Rule, meter: &impl Meter, now: Now) -> Result<Judgement> {
        let usage = meter.usage();
        let (allowed, retry) = rule.fits(meter, usage.used)?;
        let only_looks = (rule.mode == Mode::Peek && !self.rehearses) || rule.cost == 0;
        if let Some(ahead) = self.ahead {
            let change = if only_looks { Change::Keep } else { meter.repair() };
            return Ok(Self::behind(ahead, rule.judgement(allowed, retry, usage, change)));
        }
        if only_looks {
            return Ok(rule.judgement(allowed, retry, usage, Change::Keep));
        }
        if allowed && self.charges {
            let charge = meter.charge(rule.cost)?;
            let judgement = rule.judgement(true, retry, charge.usage, charge.change);
            return Ok(Judgement { charge_id: charge.charge_id, ..judgement });
        }
        match rule.ban {
            Some(ban) if !allowed && retry != Retry::Never => {
                let ban_left = ban.max(usage.reset_after);
                Ok(Judgement {
                    change: ban::until(now.ms.plus(ban_left)),
                    room: retry,
                    ..self.during_ban(rule, ban_left)
                })
            }
            _ => Ok(rule.judgement(allowed, retry, usage, meter.repair())),
        }
    }

    fn during_ban(self, rule: &Rule, ban_left: Millis) -> Judgement {
        let (allowed, retry) = match rule.mode {
            Mode::Force => (true, Retry::NOW),
            _ if rule.cost > rule.capacity => (false, Retry::Never),
            _ => (false, Retry::After(ban_left)),
        };
        rule.judgement(allowed, retry, Usage { used: rule.capacity, reset_after: ban_left }, Change::Keep)
    }
}

struct Settle {
    charge_id: ChargeId,
    real_cost: u64,
}

impl Operation for Settle {
    type Answer = Change;

    fn on_meter(self, rule: &Rule, meter: &impl Meter, _now: Now) -> Result<Change> {
        let difference = rule.cost.abs_diff(self.real_cost);
        match self.real_cost.cmp(&rule.cost) {
            std::cmp::Ordering::Greater => meter.surcharge(difference),
            std::cmp::Ordering::Less => meter.refund(self.charge_id, difference),
            std::cmp::Ordering::Equal => Ok(Change::Keep),
        }
    }

    fn during_ban(self, _rule: &Rule, _ban_left: Millis) -> Change {
        Change::Keep
    }
}
