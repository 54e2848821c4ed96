//! Every call that can wait takes the same path: it opens its keys, decides, writes and replies.

use std::sync::Arc;

use super::driver::{self, Reply, Replying};
use super::waiter::{Call, KeyName};
use crate::core::error::Result;
use crate::core::time::{Millis, Now};
use crate::decide::request::{Decision, Mapped, Outcome, Request, Situation};
use crate::server::{Arg, Context, OpenKeys, OwnedArg};

/// Answers `request` through `reply`, now or after a wait.
///
/// A call that meets no queue and need not wait never reaches the scheduler. Any other may outlive its
/// arguments, so `into_owned` copies them.
#[inline(always)]
pub fn admit<R, Owned>(
    ctx: &mut Context,
    keys: &[Arg],
    request: R,
    into_owned: impl FnOnce(R) -> Owned,
    reply: impl Fn(Replying, &R::Answer) + Copy + Send + Sync + 'static,
) -> Result<()>
where
    R: Request<Answer: Send + 'static>,
    Owned: Request<Answer = R::Answer> + Send + Sync + 'static,
{
    let now = ctx.now();
    let is_answered = match keys {
        _ if driver::has_queue(ctx, keys) => false,
        [key] => answer_at_once(ctx.open(*key, now)?, keys, &request, reply, now)?,
        _ => answer_at_once(ctx.open_all(keys.iter().copied(), now)?, keys, &request, reply, now)?,
    };
    if is_answered {
        return Ok(());
    }
    join_queues(ctx, keys, into_owned(request), reply, now)
}

/// Gives false, having changed nothing, if the call would rather wait.
#[inline(always)]
fn answer_at_once<'a, R: Request>(
    keys: impl OpenKeys<'a>,
    names: &[Arg],
    request: &R,
    reply: impl Fn(Replying, &R::Answer),
    now: Now,
) -> Result<bool> {
    let ctx = keys.ctx();
    let Decision { answer, outcome, changes, attachment } = keys.with_stored(
        #[inline(always)]
        |stored| request.decide(stored, &Situation::alone(now)),
    )?;
    if matches!(outcome, Outcome::Waits(_)) {
        return Ok(false);
    }
    if attachment.is_some() {
        // It goes out straight from the key, which stays as it is.
        reply(Replying { ctx, keys: names, now, attachment }, &answer);
    } else {
        keys.apply_all(changes.as_ref())?;
        reply(Replying { ctx, keys: names, now, attachment: None }, &answer);
    }
    Ok(true)
}

#[inline(never)]
fn join_queues<R>(
    ctx: &mut Context,
    keys: &[Arg],
    request: R,
    reply: impl Fn(Replying, &R::Answer) + Copy + Send + Sync + 'static,
    now: Now,
) -> Result<()>
where
    R: Request<Answer: Send + 'static> + Send + Sync + 'static,
{
    let names: Arc<[KeyName]> = keys.iter().map(|key| key.bytes().into()).collect();
    let names_for_replies = Arc::clone(&names);
    let map = move |answer| -> Reply {
        let names = Arc::clone(&names_for_replies);
        Box::new(move |ctx, attachment| {
            let names = driver::owned_names(&names);
            let keys: Vec<Arg> = names.iter().map(OwnedArg::arg).collect();
            reply(Replying { ctx, keys: &keys, now: ctx.now(), attachment }, &answer);
        })
    };
    let may_wait = ctx.may_block() && (0..keys.len()).any(|key| request.wait(key) > Millis::ZERO);
    let user_name = may_wait.then(|| ctx.user_name()).flatten();
    let call = Call {
        db: ctx.db(),
        keys: names,
        request: Box::new(Mapped { request, map }),
        client_id: ctx.client_id(),
        user_name,
    };
    driver::arrive(ctx, keys, call, now)
}
