//! The driver connects the service to the real server: its keys, its timers and its blocked clients.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, TryLockError};

use lazy_static::lazy_static;

use super::agenda::Writes;
use super::call::Call;
use super::host::{Answered, Attachment, Effects, Host, Reading};
use super::queue::Digest;
use super::scheduler::Scheduler;
use super::service::Service;
use super::turn::Alarm;
use super::waiter::{Place, ReaderId};
use crate::core::error::{Error, Result};
use crate::core::sync::exclusive;
use crate::core::time::Now;
use crate::decide::any::{AnyAnswer, AnyRequest};
use crate::decide::describe::{MAX_LISTED, WaiterView, Waiters};
use crate::decide::limit::rule::{Limiter, Rule};
use crate::reply::{Reply, Tally, stats};
use crate::server::park::{self, Departure};
use crate::server::timer::{self, Purpose};
use crate::server::{Arg, Context, OpenKeys, OwnedArg, Rights, listen, report_bug, settings};

lazy_static! {
    pub(super) static ref SCHEDULER: Mutex<Scheduler> = Mutex::default();
}

/// While this is false, a call need not take the scheduler to learn that its keys have no queue.
static HAS_QUEUES: AtomicBool = AtomicBool::new(false);
/// All locks draw their fences from one sequence, so that a fence rises even after its key has gone.
static LAST_FENCE: AtomicU64 = AtomicU64::new(0);

#[inline]
pub(super) fn last_fence() -> u64 {
    LAST_FENCE.load(Relaxed)
}

/// Call this before the grant is written, since the write's events can run another lock's call.
#[inline]
pub(super) fn note_fence(fence: Option<u64>) {
    if let Some(fence) = fence {
        LAST_FENCE.store(last_fence().max(fence), Relaxed);
    }
}

/// The real server, as the service sees it during one event.
pub(super) struct Server<'a> {
    ctx: &'a mut Context,
    now: Now,
    /// The running command may write these keys. A timer or a departure has none.
    command_keys: &'a [Arg<'a>],
}

impl Host for Server<'_> {
    fn with_keys<T>(
        &mut self,
        call: &Call,
        decide: impl FnOnce(Reading) -> Result<(T, Effects)>,
    ) -> Result<T> {
        self.ctx.select_db(call.db);
        let names: Vec<_> = call.keys.iter().map(|key| OwnedArg::new(self.ctx, key)).collect();
        let mut keys = self.ctx.open_all(names.iter().map(OwnedArg::arg), self.now)?;
        if self.command_keys.is_empty() {
            // Outside a command, Redis 7.0 expires each key by a new reading of the clock. By our earlier
            // reading, the next window would begin before the last one had ended.
            self.now = keys.ctx().now();
            keys.advance_to(self.now);
        }
        let (result, effects) =
            keys.with_stored(|stored| decide(Reading { stored, now: self.now, last_fence: last_fence() }))?;
        note_fence(effects.fence);
        keys.apply_all(&effects.changes)?;
        Ok(result)
    }

    fn has_checked(&self, call: &Call) -> bool {
        call.keys.iter().all(|key| self.command_keys.iter().any(|checked| checked.bytes() == &**key))
            && self.check_rights(call).is_ok()
    }

    fn check_rights(&self, call: &Call) -> Result<()> {
        let Some(user_name) = &call.user_name else { return Ok(()) };
        let rights = Rights::of_user(self.ctx, user_name);
        // A user that another module has made is not in the ACL, so nothing is known against it.
        let may_write =
            |key| rights.may_write(OwnedArg::new(self.ctx, key).arg()).unwrap_or(!call.was_user_in_acl);
        if call.keys.iter().all(|key| may_write(key)) {
            return Ok(());
        }
        Err(Error::Unavailable("NOPERM this user has lost its right to one of the keys".into()))
    }

    fn check_writable(&mut self, call: &Call) -> Result<()> {
        self.check_rights(call)?;
        self.ctx.select_db(call.db);
        self.ctx.check_writable(&call.keys.iter().map(|key| &**key).collect::<Vec<_>>())
    }

    fn writes(&self) -> Writes {
        // The command that pauses writes may share a transaction with the running one.
        if self.command_keys.is_empty() && self.ctx.writes_are_paused() {
            Writes::Paused
        } else {
            Writes::Allowed
        }
    }

    fn digest(&mut self, db: i32, key: &[u8]) -> Option<Digest> {
        let name = OwnedArg::new(self.ctx, key);
        self.ctx.select_db(db);
        Some(Digest::of(self.ctx.open_unnoticed(name.arg(), self.now).ok()?.stored()))
    }

    fn count(&mut self, call: &Call, answer: &AnyAnswer) {
        let command = match call.request {
            AnyRequest::Limit(Rule { limiter: Limiter::Fixed(_), .. }) => &stats::FIXED,
            AnyRequest::Limit(Rule { limiter: Limiter::Slide(_), .. }) => &stats::SLIDE,
            AnyRequest::Limit(Rule { limiter: Limiter::Bucket(_), .. }) => &stats::BUCKET,
            AnyRequest::All(_) => &stats::ALL,
            AnyRequest::Reserve(_) => &stats::RESERVE,
            AnyRequest::Lock(_) => &stats::LOCK,
            AnyRequest::Idem(_) => &stats::IDEM,
        };
        self.ctx.select_db(call.db);
        answer.count(Tally { ctx: self.ctx, command, keys: &call.keys, now: self.now });
    }

    fn answer(&mut self, place: Place, answered: Result<Answered>) {
        park::answer(self.ctx, place.id, Box::new(move |ctx| send(ctx, answered)));
    }

    fn wake_reader(&mut self, reader: ReaderId) {
        listen::wake(self.ctx, reader);
    }

    fn max_waiters(&self) -> usize {
        settings::max_waiters()
    }

    fn set_timer(&mut self, number: usize, alarm: Alarm) {
        match alarm {
            Alarm::SetAfter(after) => timer::set(self.ctx, Purpose::Turn, number, after, on_timer),
            Alarm::Stop => timer::stop(self.ctx, Purpose::Turn, number),
        }
    }

    fn report_bug(&mut self, what: &'static str) {
        report_bug(what);
    }
}

pub(super) fn serve<T>(
    ctx: &mut Context,
    command_keys: &[Arg],
    now: Now,
    event: impl FnOnce(Service<Server>) -> T,
) -> T {
    let db = ctx.db();
    let result = event(Service::new(&SCHEDULER, &mut Server { ctx, now, command_keys }, now));
    // A waiter may be in another database than the client, which must stay in its own.
    ctx.select_db(db);
    HAS_QUEUES.store(exclusive(&SCHEDULER).queues.len() > 0, Relaxed);
    result
}

#[inline]
pub(super) fn has_queue(ctx: &Context, keys: &[Arg]) -> bool {
    HAS_QUEUES.load(Relaxed) && find_queue(ctx, keys)
}

#[inline(never)]
fn find_queue(ctx: &Context, keys: &[Arg]) -> bool {
    let (db, scheduler) = (ctx.db(), exclusive(&SCHEDULER));
    keys.iter().any(|key| scheduler.queues.find(db, key.bytes()).is_some())
}

pub(super) fn park(ctx: &mut Context, keys: &[Arg], place: Place) {
    park::park(ctx, keys, place.id, Box::new(move |ctx, departure| on_departure(ctx, place, departure)));
}

/// Serves those who wait at `keys`, after a command has changed them.
#[inline]
pub fn wake(ctx: &mut Context, keys: &[Arg], now: Now) {
    if has_queue(ctx, keys) {
        let db = ctx.db();
        serve(ctx, keys, now, |service| service.wake(db, keys.iter().map(|key| key.bytes())));
    }
}

fn on_timer(ctx: &mut Context, number: usize) {
    serve(ctx, &[], ctx.now(), |service| service.on_timer(number));
}

fn on_departure(ctx: &mut Context, place: Place, departure: Departure) {
    match departure {
        Departure::Gone => serve(ctx, &[], ctx.now(), |service| service.disconnect(place)),
        Departure::Dismissed => {
            let answered = serve(ctx, &[], ctx.now(), |service| service.dismiss(place));
            send(ctx, answered);
        }
    }
}

pub(super) fn send(ctx: &Context, answered: Result<Answered>) {
    match answered {
        Ok(Answered { answer, attachment, .. }) => {
            answer.send(ctx, attachment.as_ref().map(Attachment::bytes))
        }
        Err(error) => ctx.reply_error(&error),
    }
}

/// Gives the name and the value of each field that `INFO rl` has about waiting.
pub fn counts() -> Vec<(&'static str, u64)> {
    let read = |scheduler: &Scheduler| {
        vec![
            ("waiters", scheduler.waiters.len() as u64),
            ("wait_queues", scheduler.queues.len() as u64),
            ("inboxes", scheduler.inboxes.by_owner.len() as u64),
            ("wait_grants", scheduler.grants),
            ("wait_timeouts", scheduler.timeouts),
        ]
    };
    match SCHEDULER.try_lock() {
        Ok(scheduler) => read(&scheduler),
        Err(TryLockError::Poisoned(scheduler)) => read(&scheduler.into_inner()),
        // A crash report asks for these too, perhaps while the scheduler is held.
        Err(TryLockError::WouldBlock) => Vec::new(),
    }
}

pub fn waiters_at(ctx: &Context, key: Arg, now: Now) -> Result<Waiters> {
    if !has_queue(ctx, &[key]) {
        return Ok(Waiters::default());
    }
    let scheduler = exclusive(&SCHEDULER);
    let listed = scheduler.waiters_at(ctx.db(), key.bytes(), MAX_LISTED);
    if let Err(Error::Bug(what)) = listed {
        report_bug(what);
    }
    let (count, first) = listed?;
    let first = first.into_iter().map(|waiter| WaiterView {
        owner: waiter.call.request.terms().caller().map(|caller| caller.owner.to_vec()),
        client_id: waiter.call.client_id,
        waited: waiter.ticket.arrived_at.until(now.ms),
        priority: waiter.ticket.place.priority.0,
        inbox_name: waiter.call.address.as_ref().map(|address| address.name.to_vec()),
    });
    Ok(Waiters { count, first: first.collect() })
}
