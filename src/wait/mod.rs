//! Waiting for a lock or an idempotency record: what drives the queues.
//!
//! A key is handed over inside the command that freed it, or by its queue's timer. The outcome is
//! written first and sent afterwards, so nothing can come between.

mod lines;
mod queue;
mod turn;

#[cfg(test)]
mod tests;

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use lazy_static::lazy_static;

use self::lines::{Address, Alarm, Lines};
pub use self::queue::Terms;
use self::queue::{Identity, Place, Seniority, Waiter};
pub use self::turn::Answer;
use self::turn::Turn;
use crate::rule::change::{Change, Stored};
use crate::rule::error::{Error, Result};
use crate::rule::lock::LastFence;
use crate::rule::time::{Millis, Now};
use crate::server::park::{self, Departure};
use crate::server::{Arg, Context, OwnedArg, lock, timer};
use crate::{reply, stats};

lazy_static! {
    static ref LINES: Mutex<Lines> = Mutex::default();
}

const RETRY_WHILE_PAUSED: Millis = Millis(5);

static LAST_FENCE: AtomicU64 = AtomicU64::new(0);

#[inline]
pub fn with_last_fence<T>(grant: impl FnOnce(&mut LastFence) -> T) -> T {
    let mut last = LastFence(LAST_FENCE.load(Relaxed));
    let granted = grant(&mut last);
    LAST_FENCE.store(last.0, Relaxed);
    granted
}

/// A call that could wait.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub owner: &'a [u8],
    /// A lock's id, or a request's fingerprint.
    pub tag: &'a [u8],
    pub terms: Terms,
    pub wait: Millis,
}

impl Caller<'_> {
    fn identity(&self) -> Identity {
        Identity { owner: self.owner.into(), tag: self.tag.into() }
    }
}

/// What a caller finds at a key once those before it have been served.
#[derive(Default)]
pub struct Arrival {
    /// If others wait: until what keeps the first of them out ends.
    pub queued_for: Option<Millis>,
    seniority: Option<Seniority>,
}

#[inline]
fn find(ctx: &Context, key: Arg) -> Option<usize> {
    if stats::WAIT_QUEUES.get() == 0 {
        return None;
    }
    lock(&LINES).find(&Address { db: ctx.db(), key: key.bytes().into() })
}

pub fn waiting_for(ctx: &Context, key: Arg) -> usize {
    find(ctx, key).and_then(|token| lock(&LINES).get(token).map(|line| line.queue.len())).unwrap_or(0)
}

/// Offers `key` to its waiters. Commands call this after they free it, and before they take it,
/// since a lease can end before its timer fires.
#[inline]
pub fn serve(ctx: &mut Context, key: Arg, now: Now) {
    if let Some(token) = find(ctx, key) {
        serve_line(ctx, token, key, now);
    }
}

#[inline]
pub fn arrive(ctx: &mut Context, key: Arg, caller: &Caller, now: Now) -> Arrival {
    let Some(token) = find(ctx, key) else { return Arrival::default() };
    let seniority = lock(&LINES).get(token).and_then(|line| line.queue.reclaim(&caller.identity(), now.ms));
    serve_line(ctx, token, key, now);
    Arrival { queued_for: lock(&LINES).get(token).and_then(|line| line.queue.held_up_for(now.ms)), seniority }
}

impl Arrival {
    /// Sends `answer`, unless it is a refusal that the caller would rather wait out.
    #[inline]
    pub fn answer_or_wait(self, ctx: &mut Context, key: Arg, caller: &Caller, answer: &Answer, now: Now) {
        let has_time = caller.wait > Millis::ZERO && self.seniority.is_none_or(|old| old.deadline > now.ms);
        let Some(obstacle) = answer.obstacle(now.ms).filter(|_| has_time && ctx.may_block()) else {
            return send(ctx, answer);
        };
        let waiter =
            Waiter { identity: caller.identity(), terms: caller.terms, deadline: now.ms.plus(caller.wait) };
        let mut lines = lock(&LINES);
        let waiter_token = lines.new_token();
        let (token, line) = lines.find_or_open(Address { db: ctx.db(), key: key.bytes().into() });
        let place = line.queue.join(waiter_token, waiter, self.seniority, obstacle);
        drop(lines);
        stats::WAITERS.add_one();
        park::park(
            ctx,
            key,
            waiter_token,
            Box::new(move |ctx, departure| on_departure(ctx, token, place, departure)),
        );
        // Back in its old place, it may be the first and free to go.
        schedule(ctx, token, now, self.seniority.map(|_| Millis::ZERO));
    }
}

#[inline]
fn send(ctx: &Context, answer: &Answer) {
    match answer {
        Answer::Lock(outcome) => reply::lock(ctx, *outcome),
        Answer::Idem(outcome, result) => reply::idem(ctx, *outcome, result.as_deref()),
        Answer::Failed(error) => ctx.reply_error(error),
    }
}

fn plan(token: usize, stored: Result<Option<Stored>>, now: Now) -> Turn {
    let mut lines = lock(&LINES);
    lines
        .get(token)
        .map_or_else(Turn::idle, |line| with_last_fence(|last| Turn::plan(&line.queue, stored, now, last)))
}

/// Only where the server allows a write: in a command, or after the timer's checks.
fn serve_line(ctx: &mut Context, token: usize, name: Arg, now: Now) {
    // The waiters leave the queue before the write, whose event lets other modules call us.
    let served = ctx.open(name, now).and_then(|key| {
        let mut turn = plan(token, Ok(key.stored()), now);
        let change = std::mem::replace(&mut turn.change, Change::Keep);
        conclude(key.ctx, token, turn, now);
        key.apply(&change)
    });
    if let Err(error) = served {
        conclude(ctx, token, plan(token, Err(error), now), now);
    }
    schedule(ctx, token, now, None);
}

fn conclude(ctx: &Context, token: usize, turn: Turn, now: Now) {
    if turn.took_over {
        stats::TAKEOVERS.add_one();
    }
    let answers = lock(&LINES).get(token).map(|line| turn.conclude(&mut line.queue, now.ms));
    for (place, answer) in answers.unwrap_or_default() {
        count_leaving(Some(&answer), now);
        park::answer(ctx, place.token, Box::new(move |ctx| send(ctx, &answer)));
    }
}

fn count_leaving(answer: Option<&Answer>, now: Now) {
    stats::WAITERS.set(stats::WAITERS.get().saturating_sub(1));
    match answer {
        Some(answer) if answer.grants() => stats::WAIT_GRANTS.add_one(),
        Some(answer) if answer.obstacle(now.ms).is_some() => stats::WAIT_TIMEOUTS.add_one(),
        _ => {}
    }
}

fn schedule(ctx: &Context, token: usize, now: Now, offer_after: Option<Millis>) {
    let mut lines = lock(&LINES);
    let alarm = lines.schedule(token, now.ms, offer_after);
    stats::WAIT_QUEUES.set(lines.len() as u64);
    drop(lines);
    match alarm {
        Alarm::Keep => {}
        Alarm::SetAfter(after) => timer::set(ctx, token, after, on_timer),
        Alarm::Stop => timer::stop(ctx, token),
    }
}

fn on_timer(ctx: &mut Context, token: usize) {
    let now = ctx.now();
    let Some(name) = lock(&LINES).get(token).map(|line| {
        line.wakes_at = None;
        OwnedArg::new(&line.address.key)
    }) else {
        return;
    };
    if ctx.writes_are_paused() {
        conclude(ctx, token, Turn::idle(), now);
        return schedule(ctx, token, now, Some(RETRY_WHILE_PAUSED));
    }
    let planned = if ctx.is_primary() {
        ctx.open(name.arg(), now).map(|key| plan(token, Ok(key.stored()), now))
    } else {
        Err(Error::Unavailable("READONLY this node is no longer the primary".into()))
    };
    let turn = match planned {
        Ok(turn) if turn.change == Change::Keep => Ok(turn),
        Ok(_) => match ctx.check_writable(name.arg()) {
            Ok(()) => return serve_line(ctx, token, name.arg(), now),
            Err(error) => Err(error),
        },
        Err(error) => Err(error),
    };
    conclude(ctx, token, turn.unwrap_or_else(|error| plan(token, Err(error), now)), now);
    schedule(ctx, token, now, None);
}

/// The server may be unable to write now, so those behind are left to the timer.
fn on_departure(ctx: &Context, token: usize, place: Place, departure: Departure) {
    let now = ctx.now();
    let refusal = lock(&LINES).get(token).and_then(|line| match departure {
        Departure::Dismissed => {
            Some(Answer::refusal(line.queue.remove(place)?.terms, line.queue.obstacle, now.ms))
        }
        Departure::Gone => {
            line.queue.disconnect(place, now.ms);
            None
        }
    });
    count_leaving(refusal.as_ref(), now);
    schedule(ctx, token, now, Some(Millis::ZERO));
    if let Some(refusal) = refusal {
        send(ctx, &refusal);
    }
}

pub fn forget_all() {
    *lock(&LINES) = Lines::default();
}
