//! A listener is a client that is blocked on no key, until the module wakes it.
//!
//! A cluster does not redirect it, and `CLIENT UNBLOCK` does not end it. The server frees its handle only after
//! the module has unblocked it, which must happen exactly once, also if the client has gone.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Mutex;

use redis_module::raw::{RedisModuleBlockedClient, RedisModuleCtx, RedisModuleString};

use super::api::OK;
use super::context::Context;
use super::panics::catch_panic;
use crate::core::sync::exclusive;

pub trait Listener: Send {
    /// Writes the reply, some time after the wake.
    fn reply(&self, ctx: &mut Context);

    /// The connection has ended before the wake.
    fn on_disconnect(&self, ctx: &mut Context);
}

struct Listeners {
    /// These have not been unblocked. The value is the address of the handle.
    handles: BTreeMap<usize, usize>,
    ids_by_handle: BTreeMap<usize, usize>,
    listeners: BTreeMap<usize, Box<dyn Listener>>,
}

impl Listeners {
    const NONE: Self =
        Self { handles: BTreeMap::new(), ids_by_handle: BTreeMap::new(), listeners: BTreeMap::new() };
}

static LISTENERS: Mutex<Listeners> = Mutex::new(Listeners::NONE);

/// Blocks the client of the running command, which `may_block`, under an id above 0 that is never reused.
pub fn block(ctx: &mut Context, id: usize, listener: Box<dyn Listener>) {
    // SAFETY: the context is live, and so is the handle that it has just given.
    let handle = unsafe {
        let handle = api!(RedisModule_BlockClient)(ctx.raw, Some(on_reply), None, Some(on_free), 0);
        api!(RedisModule_SetDisconnectCallback)(handle, Some(on_disconnect));
        handle.expose_provenance()
    };
    let mut all = exclusive(&LISTENERS);
    all.handles.insert(id, handle);
    all.ids_by_handle.insert(handle, id);
    all.listeners.insert(id, listener);
}

/// Does nothing if the listener has been woken already, or has gone.
pub fn wake(_: &Context, id: usize) {
    let mut all = exclusive(&LISTENERS);
    let Some(handle) = all.handles.remove(&id) else { return };
    all.ids_by_handle.remove(&handle);
    drop(all);
    // SAFETY: the handle was still listed, so it has not been unblocked. The data is a number, never followed.
    unsafe {
        api!(RedisModule_UnblockClient)(
            ptr::with_exposed_provenance_mut(handle),
            ptr::without_provenance_mut(id),
        )
    };
}

unsafe extern "C" fn on_reply(raw: *mut RedisModuleCtx, _: *mut *mut RedisModuleString, _: c_int) -> c_int {
    // SAFETY: the server passes the context of a blocked client, which lives until this returns.
    let (mut ctx, id) =
        unsafe { (Context::new(raw), api!(RedisModule_GetBlockedClientPrivateData)(raw).addr()) };
    let replied = catch_panic("answering a read", || {
        let listener = exclusive(&LISTENERS).listeners.remove(&id)?;
        listener.reply(&mut ctx);
        Some(())
    });
    if replied.flatten().is_none() {
        ctx.reply_bug();
    }
    OK
}

unsafe extern "C" fn on_disconnect(raw: *mut RedisModuleCtx, handle: *mut RedisModuleBlockedClient) {
    // SAFETY: the server passes a context that lives until this returns.
    let mut ctx = unsafe { Context::new(raw) };
    catch_panic("a reader's disconnection", || {
        let Some(id) = exclusive(&LISTENERS).ids_by_handle.get(&handle.addr()).copied() else { return };
        let listener = exclusive(&LISTENERS).listeners.remove(&id);
        wake(&ctx, id);
        if let Some(listener) = listener {
            listener.on_disconnect(&mut ctx);
        }
    });
}

/// A client that has gone between its wake and its reply leaves its listener behind.
unsafe extern "C" fn on_free(_: *mut RedisModuleCtx, data: *mut c_void) {
    catch_panic("freeing a reader", || exclusive(&LISTENERS).listeners.remove(&data.addr()));
}

pub(super) fn forget_all() {
    *exclusive(&LISTENERS) = Listeners::NONE;
}
