//! The module is loaded and unloaded here. The `redis_module!` macro would abort an old server before the
//! module could refuse it.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use redis_module::raw::{self, RedisModuleCtx, RedisModuleInfoCtx, RedisModuleString};

use super::api::{self, ERR, OK};
use super::context::{Context, warn};
use super::panics::catch_panic;
use super::register::{self, Registrar};
use super::string::Arg;
use super::{connections, duplicate, listen, memory, neighbours, park, replicate, settings, timer, unload};

/// The crate root implements this, so that this layer need not know the commands above it.
pub trait Module {
    fn register(registrar: &Registrar) -> Result<(), String>;

    /// The server frees nothing that a module's statics own, so this runs before an unload.
    fn free_statics();
}

/// Exports the two functions through which the server loads and unloads a `Module`.
macro_rules! entry_points {
    ($module:ty) => {
        #[allow(unsafe_code)]
        const _: () = {
            use redis_module::raw::{RedisModuleCtx, RedisModuleString};

            #[unsafe(export_name = "RedisModule_OnLoad")]
            unsafe extern "C" fn on_load(
                raw: *mut RedisModuleCtx,
                argv: *mut *mut RedisModuleString,
                argc: i32,
            ) -> i32 {
                // SAFETY: these are the server's own arguments.
                unsafe { $crate::server::load::on_load::<$module>(raw, argv, argc) }
            }

            #[unsafe(export_name = "RedisModule_OnUnload")]
            unsafe extern "C" fn on_unload(raw: *mut RedisModuleCtx) -> i32 {
                // SAFETY: this is the server's own argument.
                unsafe { $crate::server::load::on_unload::<$module>(raw) }
            }
        };
    };
}
pub(crate) use entry_points;

/// Gives the crate's version as `MODULE LIST` shows it, where 1.2.3 is 10203.
fn version() -> c_int {
    let parts =
        [env!("CARGO_PKG_VERSION_MAJOR"), env!("CARGO_PKG_VERSION_MINOR"), env!("CARGO_PKG_VERSION_PATCH")];
    parts
        .into_iter()
        .fold(0, |version: c_int, part| version.saturating_mul(100).saturating_add(part.parse().unwrap_or(0)))
}

/// Before Redis 7.0.12, `WAIT` can confirm a waiter's grant that no replica has. The number is in the form of
/// `RedisModule_GetServerVersion`.
const FIRST_WITH_TRUE_WAIT: c_int = 0x07_00_0C;

static IS_LOADED: AtomicBool = AtomicBool::new(false);

/// # Safety
/// The arguments must be those of the server's call to `RedisModule_OnLoad`.
pub unsafe fn on_load<M: Module>(
    raw: *mut RedisModuleCtx,
    argv: *mut *mut RedisModuleString,
    argc: c_int,
) -> c_int {
    // SAFETY: the server passes a live context. Nothing allocates before this has found the allocator.
    let has_name = unsafe {
        raw::Export_RedisModule_Init(raw, c"rl".as_ptr(), version(), raw::REDISMODULE_APIVER_1 as c_int) == OK
    };
    // SAFETY: the context and the arguments live until this returns.
    let (ctx, args) = unsafe { (Context::new(raw), Arg::all(argv, argc)) };
    let loaded = catch_panic("loading", || {
        let outcome = match (has_name, IS_LOADED.load(Relaxed)) {
            (true, _) => load::<M>(&ctx, args),
            (false, true) => duplicate::load(&ctx, version()),
            (false, false) => Err("a module named rl is loaded already, from another file".into()),
        };
        if let Err(cause) = outcome {
            warn(&format!("not loaded: {cause}"));
            return ERR;
        }
        OK
    });
    loaded.unwrap_or(ERR)
}

fn load<M: Module>(ctx: &Context, args: &[Arg]) -> Result<(), String> {
    if let Some(function) = api::missing_function() {
        return Err(format!("it needs Redis 7.0.12 or later, or Valkey; this server has no {function}"));
    }
    // SAFETY: it takes no argument.
    if unsafe { api!(RedisModule_GetServerVersion)() } < FIRST_WITH_TRUE_WAIT {
        return Err(
            "it needs Redis 7.0.12 or later, or Valkey; this server's WAIT can confirm falsely".into()
        );
    }
    if let Some(command) = replicate::renamed_command(ctx) {
        return Err(format!("it replicates through {command:?}, which rename-command has taken away"));
    }
    ctx.set_options();
    // SAFETY: the context is live.
    unsafe { api!(RedisModule_RegisterInfoFunc)(ctx.raw, Some(on_info)) };
    settings::register(ctx, args)?;
    M::register(&Registrar::new(ctx))?;
    // Events come last, because Redis 7.0 keeps the subscriptions of a module that failed to load.
    redis_module::server_events::register_server_events(&ctx.for_the_crate())
        .map_err(|error| error.to_string())?;
    memory::check(ctx);
    neighbours::look_around(ctx);
    IS_LOADED.store(true, Relaxed);
    Ok(())
}

extern "C" fn on_info(raw: *mut RedisModuleInfoCtx, _for_crash_report: c_int) {
    catch_panic("INFO", || {
        redis_module::basic_info_command_handler(&redis_module::InfoContext::new(raw), false)
    });
}

/// The server calls this only when no client is parked and no timer is set.
///
/// # Safety
/// `raw` must be the context of the server's call to `RedisModule_OnUnload`.
pub unsafe fn on_unload<M: Module>(raw: *mut RedisModuleCtx) -> c_int {
    if duplicate::is_unloading() {
        return OK;
    }
    // SAFETY: the server passes a context that lives until this returns.
    let mut ctx = unsafe { Context::new(raw) };
    let unloaded = catch_panic("unloading", || {
        if let Err(cause) = unload::prepare(&mut ctx) {
            warn(&format!("not unloaded: {cause}"));
            return ERR;
        }
        IS_LOADED.store(false, Relaxed);
        M::free_statics();
        park::forget_all();
        listen::forget_all();
        connections::forget_all();
        register::forget_all();
        timer::forget_all();
        replicate::forget_all();
        OK
    });
    unloaded.unwrap_or(ERR)
}
