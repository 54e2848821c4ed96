//! This is the answer to a call with several rules, and the choice of the rule that speaks for all.

use crate::decide::limit::rule::Verdict;

/// A call may have at most this many rules.
pub const MAX_RULES: usize = 64;

/// The role says what part a rule plays in its call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Limit,
    /// The fence is 0 unless the whole call was granted.
    Lock {
        fence: u64,
    },
}

/// This is one rule's part of the answer. For a lock, the verdict counts permits and gives the lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RuleAnswer {
    pub verdict: Verdict,
    pub role: Role,
}

/// Picks the verdict that supplies the call's first five values. Ties go to the first.
///
/// That is the refusal with the longest wait. If all allow, it is the limiter with the least remaining,
/// and a lock only if the call has no limiter.
pub fn deciding(answers: &[RuleAnswer]) -> Option<Verdict> {
    let rank = |answer: &RuleAnswer| match answer.role {
        Role::Limit => 0,
        Role::Lock { .. } => 1,
    };
    let best = answers.iter().reduce(|best, next| {
        let next_decides = match (best.verdict.allowed, next.verdict.allowed) {
            (true, true) => (rank(next), next.verdict.remaining) < (rank(best), best.verdict.remaining),
            (false, false) => next.verdict.retry > best.verdict.retry,
            (best_allows, _) => best_allows,
        };
        if next_decides { next } else { best }
    });
    best.map(|answer| answer.verdict)
}
