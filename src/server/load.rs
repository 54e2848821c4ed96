//! Loading and unloading. The crate's `redis_module!` would abort an old server before it could be refused.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use redis_module::raw::{self, RedisModuleCtx, RedisModuleInfoCtx, RedisModuleString};

use super::context::{Context, warn};
use super::guard::guard;
use super::register::Registrar;
use super::string::Arg;
use super::{ERR, OK, api, duplicate, eviction, park, replicate, settings, timer, unload};

/// 0.1.0, as `MODULE LIST` shows it.
const VERSION: c_int = 100;
/// Redis 7.0.12, as `RedisModule_GetServerVersion` gives it.
const FIRST_WITH_TRUE_WAIT: c_int = 0x07_00_0C;

static IS_LOADED: AtomicBool = AtomicBool::new(false);

#[unsafe(export_name = "RedisModule_OnLoad")]
unsafe extern "C" fn on_load(
    raw: *mut RedisModuleCtx,
    argv: *mut *mut RedisModuleString,
    argc: c_int,
) -> c_int {
    // SAFETY: the server passes a live context. Nothing allocates before this has found the allocator.
    let has_name = unsafe {
        raw::Export_RedisModule_Init(raw, c"rl".as_ptr(), VERSION, raw::REDISMODULE_APIVER_1 as c_int) == OK
    };
    // SAFETY: the context and the arguments live until this returns.
    let (ctx, args) = unsafe { (Context::new(raw), Arg::all(argv, argc)) };
    let loaded = guard("loading", || {
        match (has_name, IS_LOADED.load(Relaxed)) {
            (true, _) => load(&ctx, args),
            (false, true) => duplicate::load(&ctx, VERSION),
            (false, false) => Err("a module named rl is loaded already, from another file".into()),
        }
        .map_err(|cause| warn(&format!("not loaded: {cause}")))
    });
    if loaded == Some(Ok(())) { OK } else { ERR }
}

fn load(ctx: &Context, args: &[Arg]) -> Result<(), String> {
    if let Some(function) = api::missing_function() {
        return Err(format!("it needs Redis 7.0.12 or later, or Valkey; this server has no {function}"));
    }
    // SAFETY: it takes no argument.
    if unsafe { api!(RedisModule_GetServerVersion)() } < FIRST_WITH_TRUE_WAIT {
        warn("before Redis 7.0.12, WAIT can confirm a waiter's grant that no replica has; please upgrade");
    }
    if let Some(command) = replicate::renamed_command(ctx) {
        return Err(format!("it replicates through {command:?}, which rename-command has taken away"));
    }
    ctx.signal_on_close(false);
    // SAFETY: the context is live.
    unsafe { api!(RedisModule_RegisterInfoFunc)(ctx.raw, Some(on_info)) };
    settings::register(ctx, args)?;
    crate::register(&Registrar::new(ctx))?;
    // Last, because Redis 7.0 keeps the subscriptions of a module that failed to load.
    eviction::watch(ctx);
    duplicate::watch(ctx);
    IS_LOADED.store(true, Relaxed);
    Ok(())
}

extern "C" fn on_info(raw: *mut RedisModuleInfoCtx, _for_crash_report: c_int) {
    guard("INFO", || redis_module::basic_info_command_handler(&redis_module::InfoContext::new(raw), false));
}

/// The server calls this only when no client is parked and no timer is set.
#[unsafe(export_name = "RedisModule_OnUnload")]
unsafe extern "C" fn on_unload(raw: *mut RedisModuleCtx) -> c_int {
    if duplicate::is_unloading() {
        return OK;
    }
    // SAFETY: the server passes a context that lives until this returns.
    let mut ctx = unsafe { Context::new(raw) };
    let unloaded = guard("unloading", || {
        unload::prepare(&mut ctx).map_err(|cause| warn(&format!("not unloaded: {cause}")))?;
        IS_LOADED.store(false, Relaxed);
        crate::unload();
        park::forget_all();
        timer::forget_all();
        replicate::forget_all();
        Ok::<(), ()>(())
    });
    if unloaded == Some(Ok(())) { OK } else { ERR }
}
