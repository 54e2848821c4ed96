//! Every call that can wait takes the same path: it opens its keys, decides, writes and replies.

use std::sync::Arc;

use super::host::{self, STATE};
use super::inboxes;
use crate::core::error::Result;
use crate::core::sync::exclusive;
use crate::core::time::{Millis, Now};
use crate::decide::any::AnyRequest;
use crate::decide::queueing::{InboxTag, Queueing};
use crate::decide::request::{Decision, Outcome, Request, Situation};
use crate::reply::stats::VerdictCounts;
use crate::reply::{Reply, Tally};
use crate::server::{Arg, Context, OpenKeys, Rights};
use crate::wait::call::{Address, Call, Share};
use crate::wait::service::State;
use crate::wait::service::arrivals::{Arrival, arrive};

/// Answers `request`, now or after a wait. A call that meets no queue, has a new tag and need not wait never reaches the
/// scheduler.
#[inline(always)]
pub fn admit<R>(
    ctx: &mut Context,
    keys: &[Arg],
    request: R,
    queueing: &Queueing,
    counts: &'static VerdictCounts,
) -> Result<()>
where
    R: Request<Answer: Reply> + Into<AnyRequest>,
{
    let now = ctx.now();
    let is_answered = match keys {
        _ if host::has_queue(ctx, keys) || queueing.inbox.is_some_and(may_know) => false,
        [key] => answer_at_once(ctx.open(*key, now)?, keys, &request, counts, now)?,
        _ => answer_at_once(ctx.open_all(keys.iter().copied(), now)?, keys, &request, counts, now)?,
    };
    if is_answered {
        return Ok(());
    }
    join_queues(ctx, keys, request.into(), queueing)
}

/// Gives false, having changed nothing, if the call would rather wait.
#[inline(always)]
fn answer_at_once<'a, R: Request<Answer: Reply>>(
    keys: impl OpenKeys<'a>,
    names: &[Arg],
    request: &R,
    counts: &'static VerdictCounts,
    now: Now,
) -> Result<bool> {
    let ctx = keys.ctx();
    let Decision { answer, outcome, changes, attachment, fence } = keys.with_stored(
        #[inline(always)]
        |stored| request.decide(stored, &Situation::alone(now, host::last_fence())),
    )?;
    if matches!(outcome, Outcome::Waits(_)) {
        return Ok(false);
    }
    if attachment.is_some() {
        // It goes out straight from the key, which stays as it is.
        answer.send(ctx, attachment);
    } else {
        host::note_fence(fence);
        keys.apply_all(changes.as_ref())?;
        answer.send(ctx, None);
    }
    answer.count(Tally { ctx, command: counts, keys: names, now });
    Ok(true)
}

#[inline(never)]
fn may_know(InboxTag { name, tag }: InboxTag) -> bool {
    exclusive(&STATE).mail.may_know(name, tag)
}

#[inline(never)]
fn join_queues(ctx: &mut Context, keys: &[Arg], request: AnyRequest, queueing: &Queueing) -> Result<()> {
    let may_wait = ctx.may_block() && (0..keys.len()).any(|key| request.terms().wait(key) > Millis::ZERO);
    let user_name = if may_wait || queueing.inbox.is_some() { ctx.user_name() } else { None };
    let was_user_in_acl = match &user_name {
        Some(name) if queueing.inbox.is_some() => Rights::of_user(ctx, name).is_in_acl(),
        _ => false,
    };
    let key_names: Box<[_]> = keys.iter().map(|key| key.bytes().into()).collect();
    let call = Call {
        db: ctx.db(),
        share: Share::of(queueing, &key_names, &request),
        keys: key_names,
        request,
        priority: queueing.priority,
        address: queueing.inbox.map(|tag| Arc::new(Address::new(user_name.clone(), tag))),
        client_id: ctx.client_id(),
        user_name,
        was_user_in_acl,
    };
    match host::serve(ctx, keys, |service| arrive(service, Arc::new(call), may_wait))? {
        Arrival::Answered(answered) => host::send(ctx, Ok(answered)),
        Arrival::Waits(id) => host::park(ctx, keys, id),
        Arrival::Queued { inbox, wait_left } => inboxes::send_queued(ctx, inbox, wait_left),
    }
    Ok(())
}

pub fn forget_all() {
    *exclusive(&STATE) = State::default();
    inboxes::forget_load_number();
}
