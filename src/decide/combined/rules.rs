//! Several rules are decided as one, each on its own key: all are charged, or none is.

use smallvec::SmallVec;

use super::answer::{Answers, MAX_RULES, Role, RuleAnswer};
use crate::core::USUAL_KEYS;
use crate::core::change::{Change, Stored};
use crate::core::error::{Error, Result};
use crate::core::time::{Millis, Now, Retry};
use crate::decide::claim::lock::{self, LastFence, Lock};
use crate::decide::claim::lock_request::LockRule;
use crate::decide::limit::meter::ChargeId;
use crate::decide::limit::rule::{Check, Mode, Rule, Verdict};
use crate::decide::limit::text;
use crate::decide::request::{Changes, Decision, Delay, KeyMask, Obstacle, Outcome, Request, Situation};

/// `AnyRule` is one rule of `RL.ALL` or `RL.RESERVE`, which is either a limiter or a lock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AnyRule {
    Limit(Rule),
    Lock(LockRule),
}

impl AnyRule {
    #[inline]
    pub fn parse(rule_text: &[u8]) -> Result<Self> {
        match text::split(rule_text)? {
            (name, words) if name.eq_ignore_ascii_case(b"LOCK") => LockRule::parse(words).map(Self::Lock),
            (name, words) => text::parse_named(name, words, rule_text).map(Self::Limit),
        }
    }

    /// Gives the rule as a resend must repeat it, since a resend may have less time left to wait.
    pub fn without_wait(&self) -> Self {
        match self {
            Self::Limit(rule) => Self::Limit(Rule { wait: Millis::ZERO, has_burst: false, ..rule.clone() }),
            Self::Lock(rule) => Self::Lock(LockRule { wait: Millis::ZERO, ..*rule }),
        }
    }

    pub fn is_lock(&self) -> bool {
        matches!(self, Self::Lock(_))
    }

    pub fn peeks(&self) -> bool {
        matches!(self, Self::Limit(Rule { mode: Mode::Peek, .. }))
    }
}

/// The lock owner holds the locks that a call takes. Its name is both the owner and the id of each hold.
#[derive(Clone, Copy)]
pub struct LockOwner<'a> {
    pub name: &'a [u8],
    pub last_fence: &'a LastFence,
}

/// A rule decision is what one rule would answer and write.
struct RuleDecision {
    answer: RuleAnswer,
    change: Change,
    charge_id: ChargeId,
    obstacle: Option<Obstacle>,
    takes: bool,
}

/// `Rules` holds the rules of one call. On their own they are a call of `RL.ALL`.
pub struct Rules {
    pub rules: SmallVec<[AnyRule; USUAL_KEYS]>,
    /// The first rule's key has this number. A receipt comes before it.
    pub first_key: usize,
}

impl Rules {
    #[inline]
    pub fn parse<'a>(texts: impl Iterator<Item = &'a [u8]>, first_key: usize) -> Result<Self> {
        let mut rules = SmallVec::new();
        for (number, text) in (1..=MAX_RULES).zip(texts) {
            rules.push(AnyRule::parse(text).map_err(|error| match error {
                Error::Invalid(cause) => Error::invalid(format_args!("rule {number}: {cause}")),
                other => other,
            })?);
        }
        Ok(Self { rules, first_key })
    }

    fn rule_of(&self, key: usize) -> Option<&AnyRule> {
        self.rules.get(key.checked_sub(self.first_key)?)
    }

    /// Decides the call for `owner`, which a `LOCK` rule needs. `charged` hears where each charge went.
    #[inline(always)]
    pub fn decide_for<'v>(
        &self,
        owner: Option<LockOwner>,
        stored: &[Option<Stored<'v>>],
        situation: &Situation,
        mut charged: impl FnMut(ChargeId),
    ) -> Result<Decision<'v, Answers>> {
        let (mut answer, mut changes) = (Answers::new(), Changes::new());
        (0..self.first_key).for_each(|_| changes.push(Change::Keep));
        for (rule, (key, stored_here)) in
            self.rules.iter().zip(stored.iter().enumerate().skip(self.first_key))
        {
            let decision = decide_rule(rule, owner, key, *stored_here, situation, true)?;
            if decision.obstacle.is_some() {
                return self.hold_up(owner, stored, situation);
            }
            answer.push(decision.answer);
            changes.push(decision.change);
            charged(decision.charge_id);
        }
        Ok(Decision { answer, outcome: Outcome::Granted, changes, attachment: None })
    }

    /// Decides a call that at least one rule holds up. Nothing is charged.
    #[inline(never)]
    fn hold_up<'v>(
        &self,
        owner: Option<LockOwner>,
        stored: &[Option<Stored<'v>>],
        situation: &Situation,
    ) -> Result<Decision<'v, Answers>> {
        let (mut answer, mut changes) = (Answers::new(), Changes::from_elem(Change::Keep, self.first_key));
        let (mut obstacles, mut takes) = (Vec::new(), KeyMask::default());
        for (rule, (key, stored)) in self.rules.iter().zip(stored.iter().enumerate().skip(self.first_key)) {
            let decision = decide_rule(rule, owner, key, *stored, situation, false)?;
            answer.push(decision.answer);
            changes.push(decision.change);
            obstacles.extend(decision.obstacle);
            takes = if decision.takes { takes.with(key) } else { takes };
        }
        let outcome = situation.wait_or_refuse(&obstacles, takes);
        if outcome != Outcome::Refused {
            // Only the final refusal starts bans. A counter gets its missing TTL now, or the wait would not end.
            for (rule, change) in self.rules.iter().zip(changes.iter_mut().skip(self.first_key)) {
                if matches!(rule, AnyRule::Limit(Rule { ban: Some(_), .. }))
                    && !matches!(change, Change::Expire(_))
                {
                    *change = Change::Keep;
                }
            }
        }
        Ok(Decision { answer, outcome, changes, attachment: None })
    }
}

#[inline(always)]
fn decide_rule(
    rule: &AnyRule,
    owner: Option<LockOwner>,
    key: usize,
    stored: Option<Stored>,
    situation: &Situation,
    charges: bool,
) -> Result<RuleDecision> {
    match (rule, owner) {
        (AnyRule::Limit(rule), _) => {
            let judgement =
                rule.check(Check { charges, ..Check::of(key, situation) }, stored, situation.now)?;
            Ok(RuleDecision {
                answer: RuleAnswer { verdict: judgement.verdict, role: Role::Limit },
                obstacle: (!judgement.verdict.allowed).then(|| rule.obstacle(key, &judgement)),
                change: judgement.change,
                charge_id: judgement.charge_id,
                takes: rule.takes(),
            })
        }
        (AnyRule::Lock(rule), Some(owner)) => decide_lock(rule, owner, key, stored, situation, charges),
        (AnyRule::Lock(_), None) => Err(Error::invalid("a LOCK rule needs an owner")),
    }
}

#[inline(never)]
fn decide_lock(
    rule: &LockRule,
    owner: LockOwner,
    key: usize,
    stored: Option<Stored>,
    situation: &Situation,
    charges: bool,
) -> Result<RuleDecision> {
    let mut lock = Lock::read(stored, owner.name, situation.now)?;
    let takes = lock.own.is_none();
    let obstacle = rule.obstacle(&lock, key, situation)?;
    let (mut fence, mut lease) = (0, Millis::ZERO);
    if obstacle.is_none()
        && charges
        && let lock::LockAnswer::Granted { fence: granted, lease_left, .. } =
            lock.acquire(owner.name, rule.terms, owner.last_fence)?
    {
        (fence, lease) = (granted, lease_left);
    }
    let verdict = Verdict {
        allowed: obstacle.is_none(),
        limit: rule.terms.permits.into(),
        remaining: lock.free_permits(rule.terms.permits).into(),
        retry: obstacle.map_or(Retry::NOW, |(_, retry_after)| Retry::After(retry_after)),
        reset_after: lease,
        is_shadow: false,
        is_peek: false,
    };
    Ok(RuleDecision {
        answer: RuleAnswer { verdict, role: Role::Lock { fence } },
        change: lock.change()?,
        charge_id: ChargeId::default(),
        obstacle: obstacle.map(|(obstacle, _)| obstacle),
        takes,
    })
}

impl Request for Rules {
    type Answer = Answers;
    type Changes = Changes;

    #[inline(always)]
    fn decide<'v>(
        &self,
        stored: &[Option<Stored<'v>>],
        situation: &Situation,
    ) -> Result<Decision<'v, Self::Answer>> {
        self.decide_for(None, stored, situation, |_| {})
    }

    fn wait(&self, key: usize) -> Millis {
        self.rule_of(key).map_or(Millis::ZERO, |rule| match rule {
            AnyRule::Limit(rule) => rule.wait,
            AnyRule::Lock(rule) => rule.wait,
        })
    }

    fn would_fit(&self, key: usize, stored: Option<Stored>, delay: Delay, now: Now) -> bool {
        let then = Now::from_unix_us(Millis(delay.ends_at.0).as_us().max(now.us));
        let counter = stored.filter(|stored| stored.expires_at.is_none_or(|expires_at| expires_at > then.ms));
        match self.rule_of(key) {
            Some(AnyRule::Limit(rule)) => {
                rule.check(Check::default(), counter, then).is_ok_and(|judgement| judgement.verdict.allowed)
            }
            // The lock that the call waits for can be free at any moment, so this one must be free now.
            Some(AnyRule::Lock(rule)) => {
                Lock::read(stored, &[], if delay.may_end_early { now } else { then })
                    .is_ok_and(|lock| lock.free_permits(rule.terms.permits) > 0)
            }
            None => true,
        }
    }

    /// A set-aside ends after the shortest lease. Otherwise the call could deadlock with a holder of one of
    /// its locks that asks for another.
    fn longest_set_aside(&self) -> Option<Millis> {
        let lease =
            |rule: &AnyRule| if let AnyRule::Lock(rule) = rule { Some(rule.terms.lease) } else { None };
        self.rules.iter().filter_map(lease).min()
    }
}
