//! One rule of a call with several is read and decided here.

use super::answer::{Role, RuleAnswer};
use crate::core::change::{Change, Stored};
use crate::core::error::{Error, Result};
use crate::core::time::{Millis, Retry};
use crate::decide::claim::lock::{self, Lock};
use crate::decide::claim::lock_request::LockRule;
use crate::decide::labels::Labels;
use crate::decide::limit::meter::ChargeId;
use crate::decide::limit::rule::{Check, Mode, Rule, Verdict};
use crate::decide::limit::text;
use crate::decide::queueing::Within;
use crate::decide::request::{Obstacle, Situation};

/// `AnyRule` is one rule of `RL.ALL` or `RL.RESERVE`, which is either a limiter or a lock.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum AnyRule {
    Limit(Rule),
    Lock(LockRule),
}

impl AnyRule {
    pub fn parse(rule_text: &[u8]) -> Result<Self> {
        Self::parse_in_call(rule_text, Millis::ZERO, &mut Labels::default())
    }

    #[inline]
    pub fn parse_in_call<'a>(
        rule_text: &'a [u8],
        call_wait: Millis,
        labels: &mut Labels<'a>,
    ) -> Result<Self> {
        let within = Within::Rule { call_wait, labels };
        match text::split(rule_text)? {
            (name, words) if name.eq_ignore_ascii_case(b"LOCK") => {
                LockRule::parse(words, within).map(Self::Lock)
            }
            (name, words) => text::parse_named(name, words, rule_text, within).map(Self::Limit),
        }
    }

    /// Says whether two texts are one rule with the same labels. A resend may have less time left to wait.
    pub fn are_alike(first_text: &[u8], second_text: &[u8]) -> bool {
        let read = |text| {
            let mut labels = Labels::default();
            let rule = Self::parse_in_call(text, Millis::ZERO, &mut labels).ok()?;
            Some((rule.without_wait(), labels.tenant(), labels.choice))
        };
        first_text == second_text || read(first_text).is_some_and(|first| Some(first) == read(second_text))
    }

    pub fn without_wait(&self) -> Self {
        match self {
            Self::Limit(rule) => Self::Limit(rule.without_wait()),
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

/// A rule decision is what one rule would answer and write.
pub struct RuleDecision {
    pub answer: RuleAnswer,
    pub change: Change,
    pub charge_id: ChargeId,
    pub obstacle: Option<Obstacle>,
    /// It is `None` if the rule takes nothing, and so passes those who wait at its key.
    pub taken_key: Option<usize>,
    pub starts_ban: bool,
}

#[inline(always)]
pub fn decide_rule(
    rule: &AnyRule,
    owner: Option<&[u8]>,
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
                taken_key: rule.takes().then_some(key),
                starts_ban: judgement.starts_ban,
            })
        }
        (AnyRule::Lock(rule), Some(owner)) => decide_lock(rule, owner, key, stored, situation, charges),
        (AnyRule::Lock(_), None) => Err(Error::invalid("a LOCK rule needs an owner")),
    }
}

#[inline(never)]
fn decide_lock(
    rule: &LockRule,
    owner: &[u8],
    key: usize,
    stored: Option<Stored>,
    situation: &Situation,
    charges: bool,
) -> Result<RuleDecision> {
    let mut lock = Lock::read(stored, owner, situation.now)?;
    let taken_key = lock.own.is_none().then_some(key);
    let obstacle = rule.obstacle(&lock, key, situation)?;
    let (mut fence, mut lease) = (0, Millis::ZERO);
    if obstacle.is_none()
        && charges
        && let lock::LockAnswer::Granted { fence: granted, lease_left, .. } =
            lock.acquire(owner, rule.terms, situation.last_fence)?
    {
        (fence, lease) = (granted, lease_left);
    }
    let verdict = Verdict {
        allowed: obstacle.is_none(),
        limit: lock.permits_of(rule.terms.share).into(),
        remaining: lock.free_permits(rule.terms.share).into(),
        retry: obstacle.map_or(Retry::NOW, |(_, retry)| retry),
        reset_after: lease,
        is_shadow: false,
        is_peek: false,
    };
    Ok(RuleDecision {
        answer: RuleAnswer { verdict, role: Role::Lock { fence } },
        change: lock.change()?,
        charge_id: ChargeId::default(),
        obstacle: obstacle.map(|(obstacle, _)| obstacle),
        taken_key,
        starts_ban: false,
    })
}
