//! The driver connects the service to the real server: its keys, its timers and its blocked clients.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use lazy_static::lazy_static;

use super::queue::{Alarm, Digest};
use super::scheduler::Scheduler;
use super::service::{Answered, Arrival, Host, Service, Timer};
use super::waiter::{Call, KeyName, Place};
use crate::core::change::Stored;
use crate::core::error::{Error, Result};
use crate::core::sync::exclusive;
use crate::core::time::Now;
use crate::decide::describe::{MAX_LISTED, WaiterView, Waiters};
use crate::decide::request::{Changes, Outcome};
use crate::server::park::{self, Departure};
use crate::server::timer::{self, Purpose};
use crate::server::{Arg, Context, OpenKeys, OwnedArg, Rights};

/// `Replying` has what a command needs, beside its answer, to write its reply.
#[derive(Clone, Copy)]
pub struct Replying<'a> {
    pub ctx: &'a Context,
    pub keys: &'a [Arg<'a>],
    pub now: Now,
    pub attachment: Option<&'a [u8]>,
}

/// A reply holds the answer of any command, and sends it.
pub type Reply = Box<dyn FnOnce(&Context, Option<&[u8]>) + Send>;

lazy_static! {
    static ref SCHEDULER: Mutex<Scheduler<Reply>> = Mutex::default();
}

/// While this is false, a call need not take the scheduler to learn that its keys have no queue.
static HAS_QUEUES: AtomicBool = AtomicBool::new(false);
static GRANTS: AtomicU64 = AtomicU64::new(0);
static TIMEOUTS: AtomicU64 = AtomicU64::new(0);

/// `Server` is the real server as the service sees it during one event.
struct Server<'a> {
    ctx: &'a mut Context,
    now: Now,
    /// The running command has these keys. A timer or a departure has none.
    command_keys: &'a [Arg<'a>],
}

pub(super) fn owned_names(keys: &[KeyName]) -> Vec<OwnedArg> {
    keys.iter().map(|key| OwnedArg::new(key)).collect()
}

fn has_rights(call: &Call<Reply>) -> bool {
    call.user_name.as_deref().map(Rights::of_user).is_none_or(|rights| {
        rights.are_unknown() || owned_names(&call.keys).iter().all(|key| rights.may_read_and_write(key.arg()))
    })
}

impl Host for Server<'_> {
    type Answer = Reply;

    fn with_keys<T>(
        &mut self,
        call: &Call<Reply>,
        decide: impl FnOnce(&[Option<Stored>], Now) -> Result<(T, Changes)>,
    ) -> Result<T> {
        self.ctx.select_db(call.db);
        let names = owned_names(&call.keys);
        let mut keys = self.ctx.open_all(names.iter().map(OwnedArg::arg), self.now)?;
        if self.command_keys.is_empty() {
            // Outside a command, Redis 7.0 expires each key by a new reading of the clock. By our earlier
            // reading, the next window would begin before the last one had ended.
            self.now = keys.ctx().now();
            keys.advance_to(self.now);
        }
        let (result, changes) = keys.with_stored(|stored| decide(stored, self.now))?;
        keys.apply_all(&changes)?;
        Ok(result)
    }

    fn has_checked(&self, call: &Call<Reply>) -> bool {
        call.keys.iter().all(|key| self.command_keys.iter().any(|checked| checked.bytes() == &**key))
            && has_rights(call)
    }

    fn check_writable(&mut self, call: &Call<Reply>) -> Result<()> {
        if !has_rights(call) {
            return Err(Error::Unavailable("NOPERM this user has lost its right to one of the keys".into()));
        }
        self.ctx.select_db(call.db);
        self.ctx.check_writable(&call.keys.iter().map(|key| &**key).collect::<Vec<_>>())
    }

    fn writes_are_paused(&self) -> bool {
        // The command that pauses writes may share a transaction with the running one.
        self.command_keys.is_empty() && self.ctx.writes_are_paused()
    }

    fn digest(&mut self, db: i32, key: &[u8]) -> Option<Digest> {
        let name = OwnedArg::new(key);
        self.ctx.select_db(db);
        Some(Digest::of(self.ctx.open_unnoticed(name.arg(), self.now).ok()?.stored()))
    }

    fn answer(&mut self, place: Place, answered: Result<Answered<Reply>>) {
        count_leaving(&answered);
        park::answer(self.ctx, place.id, Box::new(move |ctx| send(ctx, answered)));
    }

    fn set_timer(&mut self, timer: Timer, alarm: Alarm) {
        let (purpose, id, callback): (_, _, timer::Callback) = match timer {
            Timer::Queue(id) => (Purpose::Queue, id, |ctx, id| on_timer(ctx, Timer::Queue(id))),
            Timer::Watch => (Purpose::Watch, 0, |ctx, _| on_timer(ctx, Timer::Watch)),
        };
        match alarm {
            Alarm::Keep => {}
            Alarm::SetAfter(after) => timer::set(self.ctx, purpose, id, after, callback),
            Alarm::Stop => timer::stop(self.ctx, purpose, id),
        }
    }
}

fn serve<T>(
    ctx: &mut Context,
    command_keys: &[Arg],
    now: Now,
    event: impl FnOnce(Service<Server>) -> T,
) -> T {
    let result = event(Service::new(&SCHEDULER, &mut Server { ctx, now, command_keys }, now));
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

/// Answers a call that meets a queue or must wait, or else blocks its client.
pub(super) fn arrive(ctx: &mut Context, keys: &[Arg], call: Call<Reply>, now: Now) -> Result<()> {
    let may_block = ctx.may_block();
    match serve(ctx, keys, now, |service| service.arrive(Arc::new(call), may_block))? {
        Arrival::Answered(answered) => send(ctx, Ok(answered)),
        Arrival::Waits(place) => park::park(
            ctx,
            keys,
            place.id,
            Box::new(move |ctx, departure| on_departure(ctx, place, departure)),
        ),
    }
    Ok(())
}

/// Serves those who wait at `keys`, after a command has made room there.
///
/// `has_new_terms` says that a ban or an override has changed, which can also end a wait with a refusal.
#[inline]
pub fn wake(ctx: &mut Context, keys: &[Arg], has_new_terms: bool, now: Now) {
    if has_queue(ctx, keys) {
        let db = ctx.db();
        serve(ctx, keys, now, |service| service.wake(db, keys.iter().map(|key| key.bytes()), has_new_terms));
    }
}

fn on_timer(ctx: &mut Context, timer: Timer) {
    serve(ctx, &[], ctx.now(), |service| service.on_timer(timer));
}

fn on_departure(ctx: &mut Context, place: Place, departure: Departure) {
    match departure {
        Departure::Gone => serve(ctx, &[], ctx.now(), |service| service.disconnect(place)),
        Departure::Dismissed => {
            let answered = serve(ctx, &[], ctx.now(), |service| service.dismiss(place));
            count_leaving(&answered);
            send(ctx, answered);
        }
    }
}

fn send(ctx: &Context, answered: Result<Answered<Reply>>) {
    match answered {
        Ok(Answered { answer, attachment, .. }) => answer(ctx, attachment.as_deref()),
        Err(error) => ctx.reply_error(&error),
    }
}

fn count_leaving(answered: &Result<Answered<Reply>>) {
    match answered.as_ref().map(|answered| answered.outcome) {
        Ok(Outcome::Granted) => _ = GRANTS.fetch_add(1, Relaxed),
        Ok(Outcome::Refused) => _ = TIMEOUTS.fetch_add(1, Relaxed),
        Ok(Outcome::Informed | Outcome::Waits(_)) | Err(_) => {}
    }
}

/// Gives the name and the value of each field that `INFO rl` has about waiting.
pub fn counts() -> [(&'static str, u64); 4] {
    // A crash report asks for these too, perhaps while the scheduler is held.
    let sizes = SCHEDULER.try_lock().map(|scheduler| (scheduler.waiter_count(), scheduler.queues.len()));
    let (waiters, queues) = sizes.unwrap_or_default();
    let (grants, timeouts) = (GRANTS.load(Relaxed), TIMEOUTS.load(Relaxed));
    [
        ("waiters", waiters as u64),
        ("wait_queues", queues as u64),
        ("wait_grants", grants),
        ("wait_timeouts", timeouts),
    ]
}

pub fn waiters_at(ctx: &Context, key: Arg, now: Now) -> Waiters {
    if !has_queue(ctx, &[key]) {
        return Waiters::default();
    }
    let scheduler = exclusive(&SCHEDULER);
    let (count, first) = scheduler.waiters_at(ctx.db(), key.bytes(), MAX_LISTED);
    let first = first.into_iter().map(|waiter| WaiterView {
        owner: waiter.call.request.caller().map(|caller| caller.owner.to_vec()),
        client_id: waiter.call.client_id,
        waited: waiter.ticket.arrived_at.until(now.ms),
    });
    Waiters { count, first: first.collect() }
}

pub fn forget_all() {
    *exclusive(&SCHEDULER) = Scheduler::default();
}
