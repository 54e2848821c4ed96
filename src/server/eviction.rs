//! Warns of an eviction policy, since an evicted key is a lost lock, result or count.

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use redis_module::raw::{self, RedisModuleCtx, RedisModuleEvent};

use super::context::{Context, warn};
use super::guard::guard;

static POLICY_EVICTS: AtomicBool = AtomicBool::new(false);

pub fn policy_evicts() -> bool {
    POLICY_EVICTS.load(Relaxed)
}

pub(super) fn watch(ctx: &Context) {
    let event = RedisModuleEvent { id: raw::REDISMODULE_EVENT_CONFIG, dataver: 1 };
    // SAFETY: the context is live, and the server ends the subscription when it unloads the module.
    unsafe { api!(RedisModule_SubscribeToServerEvent)(ctx.raw, event, Some(on_config_change)) };
    check(ctx);
}

unsafe extern "C" fn on_config_change(raw: *mut RedisModuleCtx, _: RedisModuleEvent, _: u64, _: *mut c_void) {
    // SAFETY: the server passes a context that lives until this returns.
    let ctx = unsafe { Context::new(raw) };
    guard("CONFIG SET", || check(&ctx));
}

fn check(ctx: &Context) {
    let evicts = ctx.info_field(c"memory", c"maxmemory_policy").is_some_and(|policy| policy != "noeviction");
    if !POLICY_EVICTS.swap(evicts, Relaxed) && evicts {
        warn("maxmemory-policy is not noeviction, so a full server can drop live locks, results and counts");
    }
}
