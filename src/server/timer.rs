//! The module sets and stops the server's timers here. A callback must select the database that it needs.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr;
use std::sync::Mutex;

use redis_module::raw::{RedisModuleCtx, RedisModuleTimerID};
use strum::EnumCount;

use super::context::Context;
use super::panics::catch_panic;
use crate::core::sync::exclusive;
use crate::core::time::Millis;

/// A callback gets the id that its timer was set with.
pub type Callback = fn(&mut Context, usize);

/// The purpose says who set a timer. There is at most one timer for each purpose and id.
#[derive(Clone, Copy, EnumCount)]
pub enum Purpose {
    Turn,
    DeferredAnswer,
    DuplicateLoad,
}

/// A timer is here until it starts to fire. Stopping one that has would free it twice.
static PENDING: Mutex<BTreeMap<usize, (RedisModuleTimerID, Callback)>> = Mutex::new(BTreeMap::new());

/// Packs a purpose and an id into the one word that the server keeps for a timer.
fn pack(purpose: Purpose, id: usize) -> usize {
    id.wrapping_mul(Purpose::COUNT).wrapping_add(purpose as usize)
}

pub fn set(ctx: &Context, purpose: Purpose, id: usize, after: Millis, callback: Callback) {
    stop(ctx, purpose, id);
    let (after_ms, data) = (after.min(Millis::MAX).0 as i64, ptr::without_provenance_mut(pack(purpose, id)));
    // SAFETY: the context is live, and `data` is a number that is never followed.
    let timer = unsafe { api!(RedisModule_CreateTimer)(ctx.raw, after_ms, Some(fire), data) };
    exclusive(&PENDING).insert(data.addr(), (timer, callback));
}

pub fn stop(ctx: &Context, purpose: Purpose, id: usize) {
    if let Some((timer, _)) = exclusive(&PENDING).remove(&pack(purpose, id)) {
        // SAFETY: the context is live, and the timer is pending.
        unsafe { api!(RedisModule_StopTimer)(ctx.raw, timer, ptr::null_mut()) };
    }
}

unsafe extern "C" fn fire(raw: *mut RedisModuleCtx, data: *mut c_void) {
    // SAFETY: the server passes a context that lives until this returns.
    let mut ctx = unsafe { Context::new(raw) };
    catch_panic("a timer", || {
        let pending = exclusive(&PENDING).remove(&data.addr());
        if let Some((_, callback)) = pending {
            callback(&mut ctx, data.addr().checked_div(Purpose::COUNT).unwrap_or(0));
        }
    });
}

pub(super) fn forget_all() {
    exclusive(&PENDING).clear();
}
