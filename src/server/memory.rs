//! The module follows the server's settings for memory. It warns of an eviction policy, since an evicted key
//! is a lost lock, result or count.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use redis_module_macros::config_changed_event_handler;

use super::context::{Context, warn};
use super::panics::on_server_event;

static POLICY_EVICTS: AtomicBool = AtomicBool::new(false);
static MAX_BYTES: AtomicUsize = AtomicUsize::new(0);

/// Gives `maxmemory`, if that is set.
pub fn max_bytes() -> Option<usize> {
    Some(MAX_BYTES.load(Relaxed)).filter(|bytes| *bytes > 0)
}

pub fn policy_evicts() -> bool {
    POLICY_EVICTS.load(Relaxed)
}

#[config_changed_event_handler]
fn on_config_change(ctx: &redis_module::Context, _names: &[&str]) {
    on_server_event(ctx, "CONFIG SET", |ctx| check(ctx));
}

pub(super) fn check(ctx: &Context) {
    MAX_BYTES.store(
        ctx.info_field("memory", "maxmemory").and_then(|bytes| bytes.parse().ok()).unwrap_or(0),
        Relaxed,
    );
    let evicts = ctx.info_field("memory", "maxmemory_policy").is_some_and(|policy| policy != "noeviction");
    if !POLICY_EVICTS.swap(evicts, Relaxed) && evicts {
        warn("maxmemory-policy is not noeviction, so a full server can drop live locks, results and counts");
    }
}
