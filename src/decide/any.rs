//! The calls of all commands share the wait queues, so there each request and each answer has one type.

use super::claim::idem_request::{IdemAnswer, IdemRequest};
use super::claim::lock::LockAnswer;
use super::claim::lock_request::LockRequest;
use super::combined::answer::{Answers, CombinedAnswer, RuleAnswer};
use super::combined::reservation::Reservation;
use super::combined::rules::Rules;
use super::limit::rule::{Rule, Verdict};
use super::request::{Changes, Decision, Outcome, Request, Situation, Waitable};
use crate::core::change::{Change, Stored};
use crate::core::error::{Error, Result};
use crate::core::time::Now;

/// It owns its arguments, since a waiter outlives the command that brought them.
pub enum AnyRequest {
    Limit(Rule),
    All(Box<Rules>),
    Reserve(Box<Reservation<'static>>),
    Lock(LockRequest<'static>),
    Idem(IdemRequest<'static>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AnyAnswer {
    Limit(Verdict),
    Rules(CombinedAnswer<Box<[RuleAnswer]>>),
    Lock(LockAnswer),
    Idem(IdemAnswer),
}

impl AnyRequest {
    pub fn decide<'v>(
        &self,
        stored: &[Option<Stored<'v>>],
        situation: &Situation,
    ) -> Result<Decision<'v, AnyAnswer>> {
        Ok(match self {
            Self::Limit(rule) => widen(rule.decide(stored, situation)?, AnyAnswer::Limit),
            Self::All(rules) => widen(rules.decide(stored, situation)?, of_rules),
            Self::Reserve(reservation) => widen(reservation.decide(stored, situation)?, of_rules),
            Self::Lock(request) => widen(request.decide(stored, situation)?, AnyAnswer::Lock),
            Self::Idem(request) => widen(request.decide(stored, situation)?, AnyAnswer::Idem),
        })
    }

    /// Repeats a grant for the client that comes to collect it. It renews what is still held, and takes nothing.
    pub fn collect<'v>(
        &self,
        granted: &AnyAnswer,
        stored: &[Option<Stored<'v>>],
        now: Now,
    ) -> Result<Decision<'v, AnyAnswer>> {
        let first = stored.first().copied().flatten();
        Ok(match (self, granted) {
            (Self::Limit(_) | Self::All(_), _) => {
                widen(Decision::of_one_key(granted.clone(), Outcome::Granted, Change::Confirm), |answer| {
                    answer
                })
            }
            (Self::Reserve(reservation), AnyAnswer::Rules(CombinedAnswer { rules, choice })) => {
                let answer = CombinedAnswer { rules: Answers::from_slice(rules), choice: choice.clone() };
                widen(reservation.collect(answer, stored, now)?, of_rules)
            }
            (Self::Lock(request), AnyAnswer::Lock(LockAnswer::Granted { fence, .. })) => {
                widen(request.collect(*fence, first, now)?, AnyAnswer::Lock)
            }
            (Self::Idem(request), AnyAnswer::Idem(answer)) => {
                widen(request.collect(*answer, first, now)?, AnyAnswer::Idem)
            }
            _ => return Err(Error::bug("a call collects the grant of another command")),
        })
    }

    pub fn terms(&self) -> &dyn Waitable {
        match self {
            Self::Limit(rule) => rule,
            Self::All(rules) => &**rules,
            Self::Reserve(reservation) => &**reservation,
            Self::Lock(request) => request,
            Self::Idem(request) => request,
        }
    }
}

impl AnyAnswer {
    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Rules(answer) => size_of_val(&*answer.rules),
            Self::Limit(_) | Self::Lock(_) | Self::Idem(_) => 0,
        }
    }
}

fn of_rules(CombinedAnswer { rules, choice }: CombinedAnswer) -> AnyAnswer {
    AnyAnswer::Rules(CombinedAnswer { rules: rules.into_boxed_slice(), choice })
}

fn widen<A, C: IntoIterator<Item = Change>>(
    decision: Decision<'_, A, C>,
    wrap: impl FnOnce(A) -> AnyAnswer,
) -> Decision<'_, AnyAnswer> {
    let Decision { answer, outcome, changes, attachment, fence } = decision;
    Decision { answer: wrap(answer), outcome, changes: Changes::from_iter(changes), attachment, fence }
}

impl From<Rule> for AnyRequest {
    fn from(rule: Rule) -> Self {
        Self::Limit(rule)
    }
}

impl From<Rules> for AnyRequest {
    fn from(rules: Rules) -> Self {
        Self::All(Box::new(rules))
    }
}

impl From<Reservation<'_>> for AnyRequest {
    fn from(reservation: Reservation) -> Self {
        Self::Reserve(Box::new(reservation.into_owned()))
    }
}

impl From<LockRequest<'_>> for AnyRequest {
    fn from(request: LockRequest) -> Self {
        Self::Lock(request.into_owned())
    }
}

impl From<IdemRequest<'_>> for AnyRequest {
    fn from(request: IdemRequest) -> Self {
        Self::Idem(request.into_owned())
    }
}
