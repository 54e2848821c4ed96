//! The real server is a host for the service: it has the keys, the timers and the blocked clients.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use lazy_static::lazy_static;
use redis_module_macros::cron_event_handler;

use crate::core::error::{Error, Result};
use crate::core::sync::exclusive;
use crate::decide::any::{AnyAnswer, AnyRequest};
use crate::decide::limit::rule::{Limiter, Rule};
use crate::reply::{Reply, Tally, stats};
use crate::server::park::{self, Departure};
use crate::server::timer::{self, Purpose};
use crate::server::{
    Arg, Context, OpenKeys, OwnedArg, Rights, listen, memory, on_server_event, report_bug, settings,
};
use crate::wait::answer::{Answered, Attachment};
use crate::wait::call::{Call, CallId};
use crate::wait::clock::ClockReading;
use crate::wait::inbox::{ReaderId, Size};
use crate::wait::order::Digest;
use crate::wait::service::{Alarm, Effects, Host, Keys, Service, State, Writes, timers};

lazy_static! {
    pub(super) static ref STATE: Mutex<State> = Mutex::default();
}

/// Queued calls get a quarter of `maxmemory`, or this much if that is not set.
const DEFAULT_ROOM_BYTES: usize = 1 << 30;

/// While this is false, a call need not take the state to learn that its keys have no queue.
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
    clocks: ClockReading,
    /// The running command may write these keys. A timer or a departure has none.
    command_keys: &'a [Arg<'a>],
}

fn read_clocks(ctx: &Context) -> ClockReading {
    let monotonic_before_us = ctx.monotonic_us();
    let wall = ctx.now();
    ClockReading { wall, monotonic_before_us, monotonic_after_us: ctx.monotonic_us() }
}

impl Host for Server<'_> {
    fn clocks(&self) -> ClockReading {
        self.clocks
    }

    fn with_keys<T>(&mut self, call: &Call, decide: impl FnOnce(Keys) -> Result<(T, Effects)>) -> Result<T> {
        self.ctx.select_db(call.db);
        let names: Vec<_> = call.keys.iter().map(|key| OwnedArg::new(self.ctx, key)).collect();
        let mut keys = self.ctx.open_all(names.iter().map(OwnedArg::arg), self.clocks.wall)?;
        if self.command_keys.is_empty() {
            // Outside a command, Redis 7.0 expires each key by a new reading of the clock. By our earlier
            // reading, the next window would begin before the last one had ended.
            self.clocks = read_clocks(keys.ctx());
            keys.advance_to(self.clocks.wall);
        }
        let (result, effects) = keys
            .with_stored(|stored| decide(Keys { stored, clocks: self.clocks, last_fence: last_fence() }))?;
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
        Some(Digest::of(self.ctx.open_unnoticed(name.arg(), self.clocks.wall).ok()?.stored()))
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
        answer.count(Tally { ctx: self.ctx, command, keys: &call.keys, now: self.clocks.wall });
    }

    fn answer(&mut self, id: CallId, answered: Result<Answered>) {
        park::answer(self.ctx, id, Box::new(move |ctx| send(ctx, answered)));
    }

    fn wake_reader(&mut self, reader: ReaderId) {
        listen::wake(self.ctx, reader);
    }

    fn room(&self) -> Size {
        let bytes = memory::max_bytes().map_or(DEFAULT_ROOM_BYTES, |bytes| bytes / 4);
        Size { calls: settings::max_waiters(), bytes }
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
    event: impl FnOnce(&mut Service<Server>) -> Result<T>,
) -> Result<T> {
    let (db, clocks) = (ctx.db(), read_clocks(ctx));
    let result = Service::run(&STATE, &mut Server { ctx, clocks, command_keys }, event);
    // A waiter may be in another database than the client, which must stay in its own.
    ctx.select_db(db);
    HAS_QUEUES.store(exclusive(&STATE).scheduler.queues().len() > 0, Relaxed);
    result
}

/// Runs an event that owes nobody a reply. It can fail only by a bug, which the service has reported.
pub(super) fn notify(ctx: &mut Context, event: impl FnOnce(&mut Service<Server>) -> Result<()>) {
    let _ = serve(ctx, &[], event);
}

#[inline]
pub(super) fn has_any_queue() -> bool {
    HAS_QUEUES.load(Relaxed)
}

#[inline]
pub(super) fn has_queue(ctx: &Context, keys: &[Arg]) -> bool {
    has_any_queue() && find_queue(ctx, keys)
}

#[inline(never)]
fn find_queue(ctx: &Context, keys: &[Arg]) -> bool {
    let (db, state) = (ctx.db(), exclusive(&STATE));
    keys.iter().any(|key| state.scheduler.queues().find(db, key.bytes()).is_some())
}

pub(super) fn park(ctx: &mut Context, keys: &[Arg], id: CallId) {
    park::park(ctx, keys, id, Box::new(move |ctx, departure| on_departure(ctx, id, departure)));
}

/// Serves those who wait at `keys`, after a command has changed them.
#[inline]
pub fn wake(ctx: &mut Context, keys: &[Arg]) {
    if has_queue(ctx, keys) {
        let db = ctx.db();
        let _ = serve(ctx, keys, |service| service.serve_keys(db, keys.iter().map(|key| key.bytes())));
    }
}

fn on_timer(ctx: &mut Context, number: usize) {
    notify(ctx, |service| timers::on_timer(service, number));
}

/// The server keeps a module's timers on the wall clock, so none fires after a step back. Its own cycle goes on.
#[cron_event_handler]
fn on_cron(ctx: &redis_module::Context, _hz: u64) {
    on_server_event(ctx, "the server's cycle", |ctx| {
        if exclusive(&STATE).turn.has_timers() {
            notify(ctx, |_| Ok(()));
        }
    });
}

fn on_departure(ctx: &mut Context, id: CallId, departure: Departure) {
    match departure {
        Departure::Gone => notify(ctx, |service| service.disconnect(id)),
        Departure::Dismissed => {
            let answered = serve(ctx, &[], |service| service.dismiss(id, true));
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
