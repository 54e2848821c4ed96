//! A waiter's client is parked, which means that it is blocked until the module answers it.
//!
//! The client is blocked on its key, so that a cluster redirects it when the slot moves, and with
//! no time-out of the server's, which could race a grant. It is answered from the time-out
//! callback, which unblocking runs: at once on some servers, later on others.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Mutex;

use redis_module::raw::{RedisModuleBlockedClient, RedisModuleCtx, RedisModuleString};

use super::api::{ERR, OK};
use super::context::Context;
use super::panics::catch_panic;
use super::string::Arg;
use super::timer::{self, Purpose};
use crate::core::sync::exclusive;
use crate::core::time::Millis;

/// A departure says why a parked client stopped waiting before the module answered it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Departure {
    /// `CLIENT UNBLOCK` has ended the wait, and the client is owed a reply.
    Dismissed,
    /// The client has disconnected, or the server has sent it an error or a redirection.
    Gone,
}

type OnDeparture = Box<dyn FnOnce(&mut Context, Departure) + Send>;
type Reply = Box<dyn FnOnce(&Context) + Send>;

struct Handle(*mut RedisModuleBlockedClient);

// SAFETY: a handle is used only beside a `Context`, which keeps it on the server's main thread.
unsafe impl Send for Handle {}

/// `Parked` says how far a blocked client is on the way to its reply.
enum Parked {
    /// The server frees a handle only after a callback that removes this entry.
    Waiting(Handle, OnDeparture),
    /// Its answer waits for a timer, and the handle is as live as that of a waiting client.
    Deferred(Handle, Reply),
    Answered(Reply),
    /// The server still counts the client as blocked, until it frees the handle.
    Replied {
        client_id: u64,
    },
}

static PARKED: Mutex<BTreeMap<usize, Parked>> = Mutex::new(BTreeMap::new());

/// Blocks the client of the running command, which `may_block`, under an id that is never reused.
pub fn park(ctx: &mut Context, keys: &[Arg], id: usize, on_departure: OnDeparture) {
    // All of a call's keys share a slot, so the first is enough.
    let Some(key) = keys.first() else { return };
    let (mut keys, data) = ([key.raw], ptr::without_provenance_mut(id));
    // SAFETY: the context and the key are live, and `data` is a number that is never followed.
    let handle = unsafe {
        let block = api!(RedisModule_BlockClientOnKeys);
        let handle = block(
            ctx.raw,
            Some(on_key_ready),
            Some(on_unblock),
            Some(on_free),
            0,
            keys.as_mut_ptr(),
            1,
            data,
        );
        api!(RedisModule_SetDisconnectCallback)(handle, Some(on_disconnect));
        handle
    };
    exclusive(&PARKED).insert(id, Parked::Waiting(Handle(handle), on_departure));
}

/// Answers a parked client. Inside a script or a transaction the reply waits for a timer. A slow script lets
/// the server write to its clients, and Redis 7.0 would then send a grant that is not yet in the AOF.
pub fn answer(ctx: &Context, id: usize, reply: Reply) {
    let mut parked = exclusive(&PARKED);
    let Some(entry @ &mut Parked::Waiting(Handle(handle), _)) = parked.get_mut(&id) else { return };
    *entry = Parked::Deferred(Handle(handle), reply);
    drop(parked);
    if ctx.is_in_transaction() {
        timer::set(ctx, Purpose::DeferredAnswer, id, Millis::ZERO, |_, id| unblock(id));
    } else {
        unblock(id);
    }
}

fn unblock(id: usize) {
    let mut parked = exclusive(&PARKED);
    let Some(entry) = parked.remove(&id) else { return };
    let Parked::Deferred(Handle(handle), reply) = entry else {
        parked.insert(id, entry);
        return;
    };
    parked.insert(id, Parked::Answered(reply));
    drop(parked);
    // SAFETY: the entry was still there, so the handle is live and has not been unblocked.
    unsafe { api!(RedisModule_UnblockClient)(handle, ptr::null_mut()) };
}

fn waiter_id(ctx: &Context) -> usize {
    // SAFETY: the context is that of a blocked client's callback.
    unsafe { api!(RedisModule_GetBlockedClientPrivateData)(ctx.raw) }.addr()
}

fn take(ctx: &Context) -> Option<Parked> {
    exclusive(&PARKED).remove(&waiter_id(ctx))
}

/// Granting here would let `MULTI` and Lua jump the queue, so the client stays blocked.
extern "C" fn on_key_ready(_: *mut RedisModuleCtx, _: *mut *mut RedisModuleString, _: c_int) -> c_int {
    ERR
}

unsafe extern "C" fn on_unblock(raw: *mut RedisModuleCtx, _: *mut *mut RedisModuleString, _: c_int) -> c_int {
    // SAFETY: the server passes a context that lives until this returns.
    let mut ctx = unsafe { Context::new(raw) };
    let replied = catch_panic("answering a waiter", || match take(&ctx) {
        Some(Parked::Answered(reply) | Parked::Deferred(_, reply)) => {
            let client_id = ctx.client_id();
            exclusive(&PARKED).insert(waiter_id(&ctx), Parked::Replied { client_id });
            reply(&ctx);
        }
        Some(Parked::Waiting(_, on_departure)) => on_departure(&mut ctx, Departure::Dismissed),
        Some(Parked::Replied { .. }) | None => {}
    });
    if replied.is_none() {
        ctx.reply_bug();
    }
    OK
}

unsafe extern "C" fn on_disconnect(raw: *mut RedisModuleCtx, _: *mut RedisModuleBlockedClient) {
    // SAFETY: the server passes a context that lives until this returns.
    let mut ctx = unsafe { Context::new(raw) };
    catch_panic("a waiter's disconnection", || {
        if let Some(Parked::Waiting(_, on_departure)) = take(&ctx) {
            on_departure(&mut ctx, Departure::Gone);
        }
    });
}

/// If the server ended the wait after our reply, it may have added a redirection or an error, and the
/// client would take each later reply for that of its next call. Closing makes it resend instead.
unsafe extern "C" fn on_free(raw: *mut RedisModuleCtx, data: *mut c_void) {
    catch_panic("freeing a waiter", || {
        let Some(Parked::Replied { client_id }) = exclusive(&PARKED).remove(&data.addr()) else { return };
        // SAFETY: the server passes a context that lives until this returns, and looks the id up.
        unsafe {
            if api!(RedisModule_BlockedClientDisconnected)(raw) != 0 {
                api!(RedisModule_DeauthenticateAndCloseClient)(raw, client_id);
            }
        }
    });
}

pub(super) fn forget_all() {
    exclusive(&PARKED).clear();
}
