//! The answer of each call that can wait is counted and sent here.

use super::refusals::{self, Refusals};
use super::stats::{self, VerdictCounts};
use crate::core::time::{Now, Retry};
use crate::decide::any::AnyAnswer;
use crate::decide::claim::idem::Standing;
use crate::decide::claim::idem_request::IdemAnswer;
use crate::decide::claim::lock::LockAnswer;
use crate::decide::combined::answer::{CombinedAnswer, Role, RuleAnswer};
use crate::decide::limit::rule::Verdict;
use crate::server::Context;

/// An answer is counted once for each call, however often it is sent.
pub trait Reply {
    fn count<K: AsRef<[u8]>>(&self, tally: Tally<K>);

    fn send(&self, ctx: &Context, attachment: Option<&[u8]>);
}

/// A tally says under which command and which keys an answer counts.
pub struct Tally<'a, K> {
    pub ctx: &'a Context,
    pub command: &'static VerdictCounts,
    pub keys: &'a [K],
    pub now: Now,
}

impl<K: AsRef<[u8]>> Tally<'_, K> {
    #[inline]
    fn count_refusal(&self, refusals: &Refusals, key: usize) {
        if let Some(key) = self.keys.get(key) {
            refusals.count(self.ctx, key.as_ref(), self.now);
        }
    }

    /// Counts a rule's refusal, or its would-be refusal, against its key.
    #[inline]
    fn count_rule(&self, key: usize, verdict: &Verdict) {
        if (verdict.allowed && !verdict.is_shadow) || verdict.is_peek {
            return;
        }
        if !verdict.is_shadow {
            return self.count_refusal(&refusals::ENFORCED, key);
        }
        stats::SHADOW.count(!verdict.would_refuse());
        if verdict.would_refuse() {
            self.count_refusal(&refusals::SHADOW, key);
        }
    }
}

#[inline]
pub fn retry(ctx: &Context, retry: Retry) {
    match retry {
        Retry::After(wait) => ctx.reply_count(wait.0),
        Retry::Never => ctx.reply_integer(-1),
    }
}

/// Starts an array of `length` elements with the five values of a verdict.
#[inline]
fn verdict_in_array(ctx: &Context, length: usize, verdict: &Verdict) {
    ctx.reply_array(length);
    ctx.reply_integer(verdict.allowed.into());
    ctx.reply_count(verdict.limit);
    ctx.reply_count(verdict.remaining);
    retry(ctx, verdict.retry);
    ctx.reply_count(verdict.reset_after.0);
}

impl Reply for Verdict {
    #[inline]
    fn count<K: AsRef<[u8]>>(&self, tally: Tally<K>) {
        tally.command.count(self.allowed);
        tally.count_rule(0, self);
    }

    #[inline]
    fn send(&self, ctx: &Context, _: Option<&[u8]>) {
        verdict_in_array(ctx, 5, self);
    }
}

impl<Rules: AsRef<[RuleAnswer]>> Reply for CombinedAnswer<Rules> {
    #[inline]
    fn count<K: AsRef<[u8]>>(&self, tally: Tally<K>) {
        tally.command.count(self.is_grant());
        // The rules' keys come last, after a receipt if there is one.
        let first_key = tally.keys.len().saturating_sub(self.rules.as_ref().len());
        for (rule, answer) in self.counting() {
            tally.count_rule(first_key.saturating_add(rule), &answer.verdict);
        }
    }

    /// Sends the deciding verdict, then each rule's, and last the choice.
    #[inline]
    fn send(&self, ctx: &Context, _: Option<&[u8]>) {
        let Some(deciding) = self.verdict() else { return ctx.reply_nil() };
        verdict_in_array(ctx, if self.choice.is_some() { 7 } else { 6 }, &deciding);
        ctx.reply_array(self.rules.as_ref().len());
        for RuleAnswer { verdict, role } in self.rules.as_ref() {
            match role {
                Role::Limit => verdict_in_array(ctx, 5, verdict),
                Role::Lock { fence } => {
                    verdict_in_array(ctx, 6, verdict);
                    ctx.reply_count(*fence);
                }
            }
        }
        match &self.choice {
            Some(choice) if deciding.allowed => ctx.reply_bytes(&choice.name),
            Some(_) => ctx.reply_nil(),
            None => {}
        }
    }
}

impl Reply for LockAnswer {
    #[inline]
    fn count<K: AsRef<[u8]>>(&self, tally: Tally<K>) {
        let is_granted = matches!(self, Self::Granted { .. });
        tally.command.count(is_granted);
        if !is_granted {
            tally.count_refusal(&refusals::ENFORCED, 0);
        }
    }

    #[inline]
    fn send(&self, ctx: &Context, _: Option<&[u8]>) {
        let ([held, fence, holds], time) = match *self {
            Self::Granted { fence, holds, lease_left } => {
                ([1, fence, holds as u64], Retry::After(lease_left))
            }
            Self::Refused { retry_after } => ([0; 3], Retry::After(retry_after)),
            Self::Never => ([0; 3], Retry::Never),
        };
        ctx.reply_array(4);
        ctx.reply_count(held);
        ctx.reply_count(fence);
        ctx.reply_count(holds);
        retry(ctx, time);
    }
}

impl Reply for IdemAnswer {
    #[inline]
    fn count<K: AsRef<[u8]>>(&self, tally: Tally<K>) {
        tally.command.count(self.outcome.status.proceeds());
        stats::count_idem(self.outcome.status, self.took_over);
    }

    #[inline]
    fn send(&self, ctx: &Context, attachment: Option<&[u8]>) {
        let Standing { status, attempt } = self.outcome;
        ctx.reply_array(5);
        ctx.reply_integer(status.proceeds().into());
        ctx.reply_bytes(status.name().as_bytes());
        ctx.reply_count(attempt);
        retry(ctx, status.retry());
        match attachment {
            Some(result) => ctx.reply_bytes(result),
            None => ctx.reply_nil(),
        }
    }
}

impl Reply for AnyAnswer {
    fn count<K: AsRef<[u8]>>(&self, tally: Tally<K>) {
        match self {
            Self::Limit(verdict) => verdict.count(tally),
            Self::Rules(answers) => answers.count(tally),
            Self::Lock(answer) => answer.count(tally),
            Self::Idem(answer) => answer.count(tally),
        }
    }

    fn send(&self, ctx: &Context, attachment: Option<&[u8]>) {
        match self {
            Self::Limit(verdict) => verdict.send(ctx, attachment),
            Self::Rules(answers) => answers.send(ctx, attachment),
            Self::Lock(answer) => answer.send(ctx, attachment),
            Self::Idem(answer) => answer.send(ctx, attachment),
        }
    }
}
