//! `INFO rl` gathers the counters of every layer.

use redis_module::{InfoContext, RedisResult};
use redis_module_macros::info_command_handler;

use crate::reply::stats;
use crate::server::{caught_panics, memory};
use crate::wait;

#[info_command_handler]
fn report(ctx: &InfoContext, _for_crash_report: bool) -> RedisResult<()> {
    let mut section = ctx.builder().add_section("stats");
    for (name, value) in stats::all() {
        section = section.field(&name, value)?;
    }
    for (name, value) in wait::counts() {
        section = section.field(name, value)?;
    }
    section = section.field("caught_panics", caught_panics())?;
    section = section.field("eviction_risk", u64::from(memory::policy_evicts()))?;
    section.build_section()?.build_info()?;
    Ok(())
}
