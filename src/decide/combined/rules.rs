//! Several rules are decided as one, each on its own key: all are charged, or none is.

use std::hash::{Hash, Hasher};

use smallvec::SmallVec;

use super::answer::{Answers, CombinedAnswer, Role, deciding};
use super::any_rule::{AnyRule, RuleDecision, decide_rule};
use super::choice::{Choice, ChoiceList};
use crate::core::USUAL_KEYS;
use crate::core::change::{Change, Stored};
use crate::core::error::{Error, Result};
use crate::core::time::{Millis, Now};
use crate::decide::claim::lock::Lock;
use crate::decide::labels::Labels;
use crate::decide::limit::meter::ChargeId;
use crate::decide::limit::rule::Check;
use crate::decide::queueing::CallOptions;
use crate::decide::request::{Changes, Decision, Delay, Mask, Outcome, Request, Situation, Waitable};

/// `Rules` holds the rules of one call. On their own they are a call of `RL.ALL`.
pub struct Rules {
    pub rules: SmallVec<[AnyRule; USUAL_KEYS]>,
    pub choices: Vec<Choice>,
    /// The first rule's key has this number. A receipt comes before it.
    pub first_key: usize,
}

/// This is all that a decision needs beside the rules.
#[derive(Clone, Copy)]
pub struct Case<'a, 'v> {
    /// It is both the owner and the id of each lock.
    pub owner: Option<&'a [u8]>,
    pub stored: &'a [Option<Stored<'v>>],
    pub situation: &'a Situation<'a>,
}

impl Rules {
    /// The rule with `TENANT`, if there is one, leaves its labels in `options`.
    #[inline]
    pub fn parse<'a>(
        texts: impl Iterator<Item = &'a [u8]>,
        first_key: usize,
        options: &mut CallOptions<'a>,
    ) -> Result<Self> {
        let (mut rules, mut choices) = (SmallVec::new(), ChoiceList::default());
        for (number, text) in texts.enumerate() {
            let in_this_rule = |error| match error {
                Error::Invalid(cause) => {
                    Error::invalid(format_args!("rule {}: {cause}", number.saturating_add(1)))
                }
                other => other,
            };
            let mut labels = Labels::default();
            rules.push(AnyRule::parse_in_call(text, options.wait, &mut labels).map_err(in_this_rule)?);
            if let Some(name) = labels.choice {
                choices.add(name, number)?;
            }
            if labels.tenant().is_some() {
                options.queueing.share_by(first_key.saturating_add(number), labels).map_err(in_this_rule)?;
            }
        }
        Ok(Self { choices: choices.finish(rules.len()), rules, first_key })
    }

    fn rule_of(&self, key: usize) -> Option<&AnyRule> {
        self.rules.get(key.checked_sub(self.first_key)?)
    }

    /// Gives each rule with the number and the value of its key.
    #[inline(always)]
    fn with_keys<'v>(
        &self,
        stored: &[Option<Stored<'v>>],
    ) -> impl Iterator<Item = (&AnyRule, (usize, Option<Stored<'v>>))> {
        self.rules.iter().zip(stored.iter().copied().enumerate().skip(self.first_key))
    }

    /// Decides the call. `charged` hears the number of each rule that is charged, and where the charge went.
    #[inline(always)]
    pub fn decide_case<'v>(
        &self,
        case: Case<'_, 'v>,
        mut charged: impl FnMut(usize, ChargeId),
    ) -> Result<Decision<'v, CombinedAnswer>> {
        if !self.choices.is_empty() {
            return self.decide_choices(case, &mut charged);
        }
        match self.grant(case, None, charged)? {
            Some(grant) => Ok(grant),
            None => Ok(self.hold_up(self.judge(case)?, case.situation)),
        }
    }

    #[inline(never)]
    fn decide_choices<'v>(
        &self,
        case: Case<'_, 'v>,
        charged: &mut dyn FnMut(usize, ChargeId),
    ) -> Result<Decision<'v, CombinedAnswer>> {
        let mut remaining =
            self.choices.iter().enumerate().filter(|(number, _)| case.situation.remains(*number));
        // The first choice usually fits, and each rule is then read only once.
        if let Some((_, first)) = remaining.next()
            && let Some(grant) = self.grant(case, Some(first), &mut *charged)?
        {
            return Ok(grant);
        }
        let judged = self.judge(case)?;
        match remaining.find(|(_, choice)| among(&judged, choice.rules).all(|rule| rule.obstacle.is_none())) {
            Some((_, choice)) => self
                .grant(case, Some(choice), charged)?
                .ok_or_else(|| Error::bug("a choice fits, but cannot be charged")),
            None => Ok(self.hold_up(judged, case.situation)),
        }
    }

    /// Charges the rules of `choice`, or all if the call has no choices. Gives `None` if one holds the call up.
    #[inline(always)]
    fn grant<'v>(
        &self,
        Case { owner, stored, situation }: Case<'_, 'v>,
        choice: Option<&Choice>,
        mut charged: impl FnMut(usize, ChargeId),
    ) -> Result<Option<Decision<'v, CombinedAnswer>>> {
        let (mut answers, mut changes) = (Answers::new(), Changes::new());
        for _ in 0..self.first_key {
            changes.push(Change::Keep);
        }
        let mut fence: Option<u64> = None;
        for (number, (rule, (key, stored))) in self.with_keys(stored).enumerate() {
            let is_chosen = choice.is_none_or(|choice| choice.rules.has(number));
            let here = Situation { last_fence: situation.last_fence.max(fence.unwrap_or(0)), ..*situation };
            let decision = decide_rule(rule, owner, key, stored, &here, is_chosen)?;
            answers.push(decision.answer);
            if !is_chosen {
                changes.push(Change::Keep);
                continue;
            }
            if decision.obstacle.is_some() {
                return Ok(None);
            }
            if let Role::Lock { fence: granted } = decision.answer.role {
                fence = fence.max(Some(granted));
            }
            changes.push(decision.change);
            charged(number, decision.charge_id);
        }
        let answer = CombinedAnswer { rules: answers, choice: choice.cloned().map(Box::new) };
        Ok(Some(Decision { answer, outcome: Outcome::Granted, changes, attachment: None, fence }))
    }

    /// Decides each rule, and charges none.
    #[inline(never)]
    fn judge(&self, Case { owner, stored, situation }: Case) -> Result<Vec<RuleDecision>> {
        let mut judged = Vec::with_capacity(self.rules.len());
        for (rule, (key, stored)) in self.with_keys(stored) {
            judged.push(decide_rule(rule, owner, key, stored, situation, false)?);
        }
        Ok(judged)
    }

    /// Decides a call of which no remaining choice fits. It waits with each choice that is worth waiting for.
    #[inline(never)]
    fn hold_up<'v>(&self, judged: Vec<RuleDecision>, situation: &Situation) -> Decision<'v, CombinedAnswer> {
        let mut delays = Vec::new();
        for choice in (0..self.choice_count()).filter(|choice| situation.remains(*choice)) {
            let rules = || among(&judged, self.choices.get(choice).map_or(Mask::ALL, |choice| choice.rules));
            let obstacles: Vec<_> = rules().filter_map(|rule| rule.obstacle).collect();
            let takes = rules().filter_map(|rule| rule.taken_key).fold(Mask::default(), Mask::with);
            delays.extend(situation.delay_of(choice, &obstacles, takes));
        }
        let outcome = if delays.is_empty() { Outcome::Refused } else { Outcome::Waits(delays.into()) };
        let rules: Answers = judged.iter().map(|rule| rule.answer).collect();
        let refusals = self.choices.iter().filter_map(|choice| {
            let verdict = deciding(among(&rules, choice.rules))?;
            (!verdict.allowed).then_some((verdict.retry, choice))
        });
        let soonest = refusals.min_by_key(|(retry, _)| *retry).map(|(_, choice)| Box::new(choice.clone()));
        let mut changes = Changes::from_elem(Change::Keep, self.first_key);
        for rule in judged {
            // Only the final refusal starts bans. A counter gets its missing TTL now, or the wait would not end.
            let is_too_early = rule.starts_ban && outcome != Outcome::Refused;
            changes.push(if is_too_early { Change::Keep } else { rule.change });
        }
        let answer = CombinedAnswer { rules, choice: soonest };
        Decision { answer, outcome, changes, attachment: None, fence: None }
    }
}

fn among<T>(of_each_rule: &[T], rules: Mask) -> impl Iterator<Item = &T> {
    of_each_rule.iter().enumerate().filter(move |(number, _)| rules.has(*number)).map(|(_, item)| item)
}

impl Request for Rules {
    type Answer = CombinedAnswer;
    type Changes = Changes;

    #[inline(always)]
    fn decide<'v>(
        &self,
        stored: &[Option<Stored<'v>>],
        situation: &Situation,
    ) -> Result<Decision<'v, Self::Answer>> {
        self.decide_case(Case { owner: None, stored, situation }, |_, _| {})
    }
}

impl Waitable for Rules {
    fn hash_terms(&self, mut hasher: &mut dyn Hasher) {
        for rule in &self.rules {
            rule.without_wait().hash(&mut hasher);
        }
        self.choices.hash(&mut hasher);
    }

    fn cost(&self, key: usize) -> u64 {
        self.rule_of(key).map_or(0, |rule| match rule {
            AnyRule::Limit(rule) => rule.cost,
            AnyRule::Lock(rule) => rule.terms.share.cost.into(),
        })
    }

    fn choice_count(&self) -> usize {
        self.choices.len().max(1)
    }

    fn heap_bytes(&self) -> usize {
        let rule_bytes =
            if self.rules.spilled() { self.rules.capacity().saturating_mul(size_of::<AnyRule>()) } else { 0 };
        size_of::<Self>().saturating_add(rule_bytes).saturating_add(size_of_val(&*self.choices))
    }

    fn wait(&self, key: usize) -> Millis {
        self.rule_of(key).map_or(Millis::ZERO, |rule| match rule {
            AnyRule::Limit(rule) => rule.wait,
            AnyRule::Lock(rule) => rule.wait,
        })
    }

    fn would_fit(&self, key: usize, stored: Option<Stored>, delay: Delay, now: Now) -> bool {
        let then = Now::from_unix_us(Millis(now.ms.plus(delay.length).0).as_us().max(now.us));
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
