//! A neighbour is another module on the same server. On Redis 7.0, looking a key up can run a neighbour's
//! code.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use redis_module::raw;
use redis_module::server_events::ModuleChangeSubevent;
use redis_module_macros::module_changed_event_handler;

use super::context::Context;

/// From Redis 7.2 on, a lookup with these modes sends no keyspace event. Redis 7.0 ignores them.
pub(super) const WITHOUT_EVENTS: c_int =
    (raw::REDISMODULE_OPEN_KEY_NONOTIFY | raw::REDISMODULE_OPEN_KEY_NOEXPIRE) as c_int;

static HAS_NEIGHBOURS: AtomicBool = AtomicBool::new(false);

/// Notes the modules that were loaded before this one, which the server does not list yet.
pub(super) fn look_around(ctx: &Context) {
    HAS_NEIGHBOURS.store(ctx.info_field("modules", "module").is_some(), Relaxed);
}

/// The server tells a module of the loads of all others, and not of its own.
#[module_changed_event_handler]
fn on_module_change(_: &redis_module::Context, _: ModuleChangeSubevent) {
    HAS_NEIGHBOURS.store(true, Relaxed);
}

/// Says whether a lookup that misses can run another module's code, even if it asks for no events.
#[inline]
pub(super) fn can_act_on_a_miss() -> bool {
    // SAFETY: the API table is not written after loading has started.
    HAS_NEIGHBOURS.load(Relaxed) && unsafe { raw::RedisModule_GetOpenKeyModesAll }.is_none()
}
