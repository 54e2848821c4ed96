//! Several rules are decided as one, each on its own key: all are charged, or none is.

use std::hash::{Hash, Hasher};

use smallvec::SmallVec;

use super::answer::{Answers, MAX_RULES, Role, RuleAnswer};
use crate::core::USUAL_KEYS;
use crate::core::change::{Change, Stored};
use crate::core::error::{Error, Result};
use crate::core::time::{Millis, Now, Retry};
use crate::decide::claim::lock::{self, Lock};
use crate::decide::claim::lock_request::LockRule;
use crate::decide::limit::meter::ChargeId;
use crate::decide::limit::rule::{Check, Mode, Rule, Verdict};
use crate::decide::limit::text;
use crate::decide::request::{
    Changes, Decision, Delay, KeyMask, Obstacle, Outcome, Request, Situation, Waitable,
};

/// `AnyRule` is one rule of `RL.ALL` or `RL.RESERVE`, which is either a limiter or a lock.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum AnyRule {
    Limit(Rule),
    Lock(LockRule),
}

impl AnyRule {
    pub fn parse(rule_text: &[u8]) -> Result<Self> {
        Self::parse_in_call(rule_text, Millis::ZERO)
    }

    #[inline]
    fn parse_in_call(rule_text: &[u8], call_wait: Millis) -> Result<Self> {
        match text::split(rule_text)? {
            (name, words) if name.eq_ignore_ascii_case(b"LOCK") => {
                LockRule::parse(words, call_wait).map(Self::Lock)
            }
            (name, words) => text::parse_named(name, words, rule_text, call_wait).map(Self::Limit),
        }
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
struct RuleDecision {
    answer: RuleAnswer,
    change: Change,
    charge_id: ChargeId,
    obstacle: Option<Obstacle>,
    takes: bool,
    starts_ban: bool,
}

/// `Rules` holds the rules of one call. On their own they are a call of `RL.ALL`.
pub struct Rules {
    pub rules: SmallVec<[AnyRule; USUAL_KEYS]>,
    /// The first rule's key has this number. A receipt comes before it.
    pub first_key: usize,
}

impl Rules {
    #[inline]
    pub fn parse<'a>(
        texts: impl Iterator<Item = &'a [u8]>,
        first_key: usize,
        call_wait: Millis,
    ) -> Result<Self> {
        let mut rules = SmallVec::new();
        for (number, text) in (1..=MAX_RULES).zip(texts) {
            rules.push(AnyRule::parse_in_call(text, call_wait).map_err(|error| match error {
                Error::Invalid(cause) => Error::invalid(format_args!("rule {number}: {cause}")),
                other => other,
            })?);
        }
        Ok(Self { rules, first_key })
    }

    fn rule_of(&self, key: usize) -> Option<&AnyRule> {
        self.rules.get(key.checked_sub(self.first_key)?)
    }

    /// Decides the call. `owner` is both the owner and the id of each lock. `charged` hears where each charge went.
    #[inline(always)]
    pub fn decide_for<'v>(
        &self,
        owner: Option<&[u8]>,
        stored: &[Option<Stored<'v>>],
        situation: &Situation,
        mut charged: impl FnMut(ChargeId),
    ) -> Result<Decision<'v, Answers>> {
        let (mut answer, mut changes) = (Answers::new(), Changes::new());
        for _ in 0..self.first_key {
            changes.push(Change::Keep);
        }
        let mut fence: Option<u64> = None;
        for (rule, (key, stored_here)) in
            self.rules.iter().zip(stored.iter().enumerate().skip(self.first_key))
        {
            let here = Situation { last_fence: situation.last_fence.max(fence.unwrap_or(0)), ..*situation };
            let decision = decide_rule(rule, owner, key, *stored_here, &here, true)?;
            if decision.obstacle.is_some() {
                return self.hold_up(owner, stored, situation);
            }
            if let Role::Lock { fence: granted } = decision.answer.role {
                fence = fence.max(Some(granted));
            }
            answer.push(decision.answer);
            changes.push(decision.change);
            charged(decision.charge_id);
        }
        Ok(Decision { answer, outcome: Outcome::Granted, changes, attachment: None, fence })
    }

    /// Decides a call that at least one rule holds up. Nothing is charged.
    #[inline(never)]
    fn hold_up<'v>(
        &self,
        owner: Option<&[u8]>,
        stored: &[Option<Stored<'v>>],
        situation: &Situation,
    ) -> Result<Decision<'v, Answers>> {
        let mut decisions = Vec::with_capacity(self.rules.len());
        let mut takes = KeyMask::default();
        for (rule, (key, stored)) in self.rules.iter().zip(stored.iter().enumerate().skip(self.first_key)) {
            let decision = decide_rule(rule, owner, key, *stored, situation, false)?;
            if decision.takes {
                takes = takes.with(key);
            }
            decisions.push(decision);
        }
        let obstacles: Vec<_> = decisions.iter().filter_map(|decision| decision.obstacle).collect();
        let outcome = situation.wait_or_refuse(&obstacles, takes);
        let answer = decisions.iter().map(|decision| decision.answer).collect();
        let mut changes = Changes::from_elem(Change::Keep, self.first_key);
        for decision in decisions {
            // Only the final refusal starts bans. A counter gets its missing TTL now, or the wait would not end.
            let is_too_early = decision.starts_ban && outcome != Outcome::Refused;
            changes.push(if is_too_early { Change::Keep } else { decision.change });
        }
        Ok(Decision { answer, outcome, changes, attachment: None, fence: None })
    }
}

#[inline(always)]
fn decide_rule(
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
                takes: rule.takes(),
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
    let takes = lock.own.is_none();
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
        takes,
        starts_ban: false,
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
}

impl Waitable for Rules {
    fn hash_terms(&self, mut hasher: &mut dyn Hasher) {
        for rule in &self.rules {
            rule.without_wait().hash(&mut hasher);
        }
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
                    .is_ok_and(|lock| lock.free_permits(rule.terms.share) >= rule.terms.share.cost)
            }
            None => true,
        }
    }

    fn shortest_lease(&self) -> Option<Millis> {
        let lease =
            |rule: &AnyRule| if let AnyRule::Lock(rule) = rule { Some(rule.terms.lease) } else { None };
        self.rules.iter().filter_map(lease).min()
    }
}
