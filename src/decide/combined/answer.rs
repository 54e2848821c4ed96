//! A call with several rules gets an answer for each, and one of them also speaks for the whole call.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::choice::Choice;
use crate::core::USUAL_KEYS;
use crate::core::time::Retry;
use crate::decide::limit::rule::Verdict;

/// A call may have at most this many rules.
pub const MAX_RULES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Limit,
    /// The fence is 0 unless the whole call was granted.
    Lock {
        fence: u64,
    },
}

/// For a lock, the verdict counts permits and gives the lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RuleAnswer {
    pub verdict: Verdict,
    pub role: Role,
}

/// The answers are in the order of the call's rules.
pub type Answers = SmallVec<[RuleAnswer; USUAL_KEYS]>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CombinedAnswer<Rules = Answers> {
    pub rules: Rules,
    /// Only a call with choices has one: that of its grant, or else the one that would fit soonest.
    pub choice: Option<Box<Choice>>,
}

impl<Rules: AsRef<[RuleAnswer]>> CombinedAnswer<Rules> {
    /// The rules of other choices are only shown.
    #[inline]
    pub fn counts(&self, rule: usize) -> bool {
        self.choice.as_ref().is_none_or(|choice| choice.rules.has(rule))
    }

    /// Gives the rules that count, each with its number.
    #[inline]
    pub fn counting(&self) -> impl Iterator<Item = (usize, &RuleAnswer)> {
        self.rules.as_ref().iter().enumerate().filter(|(rule, _)| self.counts(*rule))
    }

    #[inline]
    pub fn is_grant(&self) -> bool {
        self.counting().all(|(_, answer)| answer.verdict.allowed)
    }

    #[inline]
    pub fn verdict(&self) -> Option<Verdict> {
        deciding(self.counting().map(|(_, answer)| answer))
    }
}

/// Picks the verdict that supplies the call's first five values. Ties go to the first.
///
/// That is the refusal with the longest wait. If all allow, it is the limiter with the least remaining,
/// or else a lock. A `SHADOW` rule decides only if all are, the longest would-be refusal first.
pub fn deciding<'a>(answers: impl IntoIterator<Item = &'a RuleAnswer>) -> Option<Verdict> {
    let rank = |answer: &RuleAnswer| match answer.role {
        Role::Limit if answer.verdict.is_shadow => (2, Reverse(answer.verdict.retry)),
        Role::Limit => (0, Reverse(Retry::NOW)),
        Role::Lock { .. } => (1, Reverse(Retry::NOW)),
    };
    let best = answers.into_iter().reduce(|best, next| {
        let next_decides = match (best.verdict.allowed, next.verdict.allowed) {
            (true, true) => (rank(next), next.verdict.remaining) < (rank(best), best.verdict.remaining),
            (false, false) => next.verdict.retry > best.verdict.retry,
            (best_allows, _) => best_allows,
        };
        if next_decides { next } else { best }
    });
    best.map(|answer| answer.verdict)
}
