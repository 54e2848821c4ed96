//! Several commands share the shapes of their replies, which are written here.

use super::refusals;
use super::stats::{self, VerdictCounts};
use crate::core::time::Retry;
use crate::decide::combined::answer::{Role, RuleAnswer, deciding};
use crate::decide::describe::{Field, Value};
use crate::decide::limit::rule::Verdict;
use crate::server::{Arg, Context};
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

/// Counts a rule's refusal, or its would-be refusal, against its key.
#[inline]
fn count_by_key(to: Replying, key: Option<&Arg>, verdict: &Verdict) {
    let Some(key) = key.filter(|_| (!verdict.allowed || verdict.is_shadow) && !verdict.is_peek) else {
        return;
    };
    if !verdict.is_shadow {
        return refusals::ENFORCED.count(to.ctx, *key, to.now);
    }
    stats::SHADOW.count(!verdict.would_refuse());
    if verdict.would_refuse() {
        refusals::SHADOW.count(to.ctx, *key, to.now);
    }
}

#[inline(always)]
pub fn verdict(to: Replying, counts: &VerdictCounts, verdict: &Verdict) {
    counts.count(verdict.allowed);
    count_by_key(to, to.keys.first(), verdict);
    verdict_in_array(to.ctx, 5, verdict);
}

/// Sends the deciding verdict, and then each rule's.
#[inline]
pub fn rules(to: Replying, counts: &VerdictCounts, answers: &[RuleAnswer]) {
    let ctx = to.ctx;
    let Some(deciding) = deciding(answers) else { return ctx.reply_nil() };
    counts.count(deciding.allowed);
    verdict_in_array(ctx, 6, &deciding);
    ctx.reply_array(answers.len());
    // The rules' keys come last, after a receipt if there is one.
    let mut keys = to.keys.iter().skip(to.keys.len().saturating_sub(answers.len()));
    for RuleAnswer { verdict, role } in answers {
        count_by_key(to, keys.next(), verdict);
        match role {
            Role::Limit => verdict_in_array(ctx, 5, verdict),
            Role::Lock { fence } => {
                verdict_in_array(ctx, 6, verdict);
                ctx.reply_count(*fence);
            }
        }
    }
}

/// Sends a key's description as a map.
pub fn fields(ctx: &Context, description: &[Field]) {
    ctx.reply_map(description.len());
    for (name, value) in description {
        ctx.reply_bytes(name.as_bytes());
        match value {
            Value::Nil => ctx.reply_nil(),
            Value::Integer(number) => ctx.reply_integer(*number),
            Value::Bytes(bytes) => ctx.reply_bytes(bytes),
            Value::Map(inner) => fields(ctx, inner),
            Value::List(items) => {
                ctx.reply_array(items.len());
                items.iter().for_each(|item| fields(ctx, item));
            }
        }
    }
}
