//! The module survives a configuration that names its file in two `loadmodule` lines.
//!
//! `CONFIG REWRITE` copies the line of an included file into the main file. A server does not start
//! if a load fails, so the second load succeeds as an empty module with another name. The real module
//! then unloads the empty one, which the next rewrite would otherwise write down as well.

use std::ffi::{CString, c_int};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use redis_module::raw;
use redis_module::server_events::ModuleChangeSubevent;
use redis_module_macros::module_changed_event_handler;

use super::call::Checks;
use super::context::{Context, warn};
use super::panics::catch_panic;
use super::timer::{self, Purpose};
use crate::core::time::Millis;

/// Two loads of one file share their statics, so the real module can count the empty ones.
static COUNT: AtomicU32 = AtomicU32::new(0);
static IS_UNLOADING: AtomicBool = AtomicBool::new(false);

fn name(number: u32) -> String {
    format!("rl-duplicate-{number}")
}

/// Registers the empty module. `MODULE LOAD` on a running server stays an error.
pub(super) fn load(ctx: &Context, version: c_int) -> Result<(), String> {
    if ctx.info_field("clients", "connected_clients").is_none_or(|count| count != "0") {
        return Err("it is loaded already".into());
    }
    let name = CString::new(name(COUNT.fetch_add(1, Relaxed))).unwrap_or_default();
    // SAFETY: the context is that of a load, and the server copies the name.
    unsafe {
        api!(RedisModule_SetModuleAttribs)(
            ctx.raw,
            name.as_ptr(),
            version,
            raw::REDISMODULE_APIVER_1 as c_int,
        )
    };
    warn("a second loadmodule line is ignored, with its arguments; keep the one in the main file");
    Ok(())
}

/// Says whether the module that the server is unloading is an empty one.
pub(super) fn is_unloading() -> bool {
    IS_UNLOADING.load(Relaxed)
}

/// A module cannot be unloaded from inside its own load, so a timer does it.
#[module_changed_event_handler]
fn on_module_change(ctx: &redis_module::Context, _: ModuleChangeSubevent) {
    if COUNT.load(Relaxed) > 0 {
        let set_timer = || timer::set(&Context::of(ctx), Purpose::DuplicateLoad, 0, Millis::ZERO, unload_all);
        catch_panic("another module's load", set_timer);
    }
}

fn unload_all(ctx: &mut Context, _timer: usize) {
    IS_UNLOADING.store(true, Relaxed);
    for name in (0..COUNT.swap(0, Relaxed)).map(name) {
        if let Err(cause) = ctx.call(c"MODULE", &[b"UNLOAD", name.as_bytes()], Checks::None) {
            warn(&format!("the empty module {name} stays loaded: {cause}"));
        }
    }
    IS_UNLOADING.store(false, Relaxed);
}
