//! These are the reply shapes that several commands share.

use super::stats::Verdicts;
use crate::core::time::Retry;
use crate::decide::combined::answer::{Role, RuleAnswer, deciding};
use crate::decide::limit::rule::Verdict;
use crate::server::Context;
use crate::wait::Replying;

#[inline]
pub fn retry(ctx: &Context, retry: Retry) {
    match retry {
        Retry::After(wait) => ctx.reply_count(wait.0),
        Retry::Never => ctx.reply_integer(-1),
    }
}

/// Starts an array of `length` elements with the five values of a verdict.
#[inline(always)]
fn verdict_in_array(ctx: &Context, length: usize, verdict: &Verdict) {
    ctx.reply_array(length);
    ctx.reply_integer(verdict.allowed.into());
    ctx.reply_count(verdict.limit);
    ctx.reply_count(verdict.remaining);
    retry(ctx, verdict.retry);
    ctx.reply_count(verdict.reset_after.0);
}

#[inline]
pub fn verdict(to: Replying, counts: &Verdicts, verdict: &Verdict) {
    counts.count(verdict.allowed);
    verdict_in_array(to.ctx, 5, verdict);
}

/// Sends the deciding verdict, and then each rule's.
#[inline]
pub fn rules(to: Replying, counts: &Verdicts, answers: &[RuleAnswer]) {
    let ctx = to.ctx;
    let Some(deciding) = deciding(answers) else { return ctx.reply_nil() };
    counts.count(deciding.allowed);
    verdict_in_array(ctx, 6, &deciding);
    ctx.reply_array(answers.len());
    for RuleAnswer { verdict, role } in answers {
        match role {
            Role::Limit => verdict_in_array(ctx, 5, verdict),
            Role::Lock { fence } => {
                verdict_in_array(ctx, 6, verdict);
                ctx.reply_count(*fence);
            }
        }
    }
}
