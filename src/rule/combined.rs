//! Several rules decided as one: all are charged, or none.

use super::change::Stored;
use super::error::Result;
use super::limiter::{Decision, Rule, Verdict};
use super::time::Now;

pub const MAX_RULES: usize = 64;

/// Decides each rule against its own key's value.
#[inline(always)]
pub fn decide<'a>(
    rules: impl ExactSizeIterator<Item = (&'a Rule, Option<Stored<'a>>)> + Clone,
    now: Now,
) -> Result<Vec<Decision>> {
    let mut decisions = Vec::with_capacity(rules.len());
    for (rule, stored) in rules.clone() {
        let decision = rule.decide(stored, now)?;
        if !decision.verdict.allowed {
            return rules.map(|(rule, stored)| rule.decide_uncharged(stored, now)).collect();
        }
        decisions.push(decision);
    }
    Ok(decisions)
}

/// The refusal with the longest wait or, if all allow, the least remaining. Ties go to the first.
pub fn deciding(verdicts: impl Iterator<Item = Verdict>) -> Option<Verdict> {
    verdicts.reduce(|best, next| {
        let next_decides = match (best.allowed, next.allowed) {
            (true, true) => next.remaining < best.remaining,
            (false, false) => next.retry > best.retry,
            (best_allows, _) => best_allows,
        };
        if next_decides { next } else { best }
    })
}
