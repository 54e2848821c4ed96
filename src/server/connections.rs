//! The module can hear of each connection that ends. The `redis-module` crate does not deliver that event.

use std::ffi::c_void;
use std::sync::Mutex;

use redis_module::raw::{self, RedisModuleClientInfoV1, RedisModuleCtx, RedisModuleEvent};

use super::context::Context;
use super::panics::catch_panic;
use crate::core::sync::exclusive;

/// A callback gets the id of the client that has gone.
pub type Callback = fn(&mut Context, u64);

static CALLBACK: Mutex<Option<Callback>> = Mutex::new(None);

/// The event makes each connection a little slower to open and close, so ask for it only once it is needed.
pub fn hear_of_ends(ctx: &Context, callback: Callback) {
    if exclusive(&CALLBACK).replace(callback).is_none() {
        let event = RedisModuleEvent { id: raw::REDISMODULE_EVENT_CLIENT_CHANGE, dataver: 1 };
        // SAFETY: the context is live, and version 1 of the event's data is what `on_change` reads.
        unsafe { api!(RedisModule_SubscribeToServerEvent)(ctx.raw, event, Some(on_change)) };
    }
}

unsafe extern "C" fn on_change(
    raw: *mut RedisModuleCtx,
    _: RedisModuleEvent,
    change: u64,
    data: *mut c_void,
) {
    if change != raw::REDISMODULE_SUBEVENT_CLIENT_CHANGE_DISCONNECTED {
        return;
    }
    // SAFETY: the server passes a context and the client's description, which live until this returns.
    let (mut ctx, client) = unsafe { (Context::new(raw), data.cast::<RedisModuleClientInfoV1>().as_ref()) };
    catch_panic("the end of a connection", || {
        let callback = *exclusive(&CALLBACK);
        if let (Some(callback), Some(client)) = (callback, client) {
            callback(&mut ctx, client.id);
        }
    });
}

/// The server ends the subscription when it unloads the module.
pub(super) fn forget_all() {
    *exclusive(&CALLBACK) = None;
}
