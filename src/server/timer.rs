//! Timers, at most one for each token. One runs in the database in which it was set.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr;
use std::sync::Mutex;

use redis_module::raw::{RedisModuleCtx, RedisModuleTimerID};

use super::context::Context;
use super::guard::guard;
use super::lock;
use crate::rule::time::Millis;

pub type Callback = fn(&mut Context, usize);

/// Only timers that have not started to fire: stopping one that has would free it twice.
static PENDING: Mutex<BTreeMap<usize, (RedisModuleTimerID, Callback)>> = Mutex::new(BTreeMap::new());

pub fn set(ctx: &Context, token: usize, after: Millis, callback: Callback) {
    stop(ctx, token);
    let (after_ms, data) = (after.min(Millis::MAX).0 as i64, ptr::without_provenance_mut(token));
    // SAFETY: the context is live, and `data` is a number that is never followed.
    let id = unsafe { api!(RedisModule_CreateTimer)(ctx.raw, after_ms, Some(fire), data) };
    lock(&PENDING).insert(token, (id, callback));
}

pub fn stop(ctx: &Context, token: usize) {
    if let Some((id, _)) = lock(&PENDING).remove(&token) {
        // SAFETY: the context is live, and the timer is pending.
        unsafe { api!(RedisModule_StopTimer)(ctx.raw, id, ptr::null_mut()) };
    }
}

unsafe extern "C" fn fire(raw: *mut RedisModuleCtx, data: *mut c_void) {
    // SAFETY: the server passes a context that lives until this returns.
    let mut ctx = unsafe { Context::new(raw) };
    guard("a timer", || {
        let pending = lock(&PENDING).remove(&data.addr());
        if let Some((_, callback)) = pending {
            callback(&mut ctx, data.addr());
        }
    });
}

pub(super) fn forget_all() {
    lock(&PENDING).clear();
}
