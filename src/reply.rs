//! The reply shapes that several commands, or a command and the wait queue, share.

use crate::rule::limiter::Verdict;
use crate::rule::time::Retry;
use crate::rule::{combined, idem, lock};
use crate::server::Context;
use crate::stats::{self, Verdicts};

#[inline]
pub fn retry(ctx: &Context, retry: Retry) {
    match retry {
        Retry::After(wait) => ctx.reply_count(wait.0),
        Retry::Never => ctx.reply_integer(-1),
    }
}

pub fn bytes_or_nil(ctx: &Context, bytes: Option<&[u8]>) {
    match bytes {
        Some(bytes) => ctx.reply_bytes(bytes),
        None => ctx.reply_nil(),
    }
}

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
pub fn verdict(ctx: &Context, counts: &Verdicts, verdict: &Verdict) {
    counts.count(verdict.allowed);
    verdict_in_array(ctx, 5, verdict);
}

/// The deciding verdict, then each rule's.
#[inline]
pub fn verdicts(ctx: &Context, counts: &Verdicts, verdicts: impl ExactSizeIterator<Item = Verdict> + Clone) {
    let Some(deciding) = combined::deciding(verdicts.clone()) else { return ctx.reply_nil() };
    counts.count(deciding.allowed);
    verdict_in_array(ctx, 6, &deciding);
    ctx.reply_array(verdicts.len());
    for verdict in verdicts {
        verdict_in_array(ctx, 5, &verdict);
    }
}

#[inline]
pub fn lock(ctx: &Context, outcome: lock::Outcome) {
    let elements = match outcome {
        lock::Outcome::Granted { fence, holds, lease_left } => [1, fence, holds as u64, lease_left.0],
        lock::Outcome::Refused { retry_after } => [0, 0, 0, retry_after.0],
    };
    stats::LOCK.count(elements[0] == 1);
    ctx.reply_array(elements.len());
    for element in elements {
        ctx.reply_count(element);
    }
}

/// `result` is shown only with `done`.
#[inline]
pub fn idem(ctx: &Context, idem::Outcome { status, attempt }: idem::Outcome, result: Option<&[u8]>) {
    stats::count_idem(status);
    ctx.reply_array(5);
    ctx.reply_integer(status.proceeds().into());
    ctx.reply_bytes(status.name().as_bytes());
    ctx.reply_count(attempt);
    retry(ctx, status.retry());
    bytes_or_nil(ctx, result.filter(|_| status == idem::Status::Done));
}
