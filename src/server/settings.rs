//! The `rl.*` settings can be given through `CONFIG` or as module arguments.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

use redis_module::configuration::{
    ConfigurationFlags, register_bool_configuration, register_i64_configuration,
};

use super::api::OK;
use super::context::Context;
use super::string::Arg;
use crate::core::codec::leading_digits;
use crate::core::error::Quoted;

const DEFAULT_RESULT_BYTES: i64 = 8 << 20;
/// The largest result stays well inside the 512 MiB of a Redis string.
const MOST_RESULT_BYTES: i64 = 256 << 20;
const DEFAULT_WAITERS: i64 = 400_000;
const MOST_WAITERS: i64 = 100_000_000;

static MAX_RESULT_BYTES: AtomicI64 = AtomicI64::new(DEFAULT_RESULT_BYTES);
static MAX_WAITERS: AtomicI64 = AtomicI64::new(DEFAULT_WAITERS);
static CL_THROTTLE: AtomicBool = AtomicBool::new(false);

pub fn max_result_bytes() -> usize {
    MAX_RESULT_BYTES.load(Relaxed) as usize
}

pub fn max_waiters() -> usize {
    MAX_WAITERS.load(Relaxed) as usize
}

pub fn cl_throttle() -> bool {
    CL_THROTTLE.load(Relaxed)
}

/// Module arguments are the defaults, so an `rl.*` line of the configuration wins over them.
pub(super) fn register(ctx: &Context, args: &[Arg]) -> Result<(), String> {
    let mut result_bytes = DEFAULT_RESULT_BYTES;
    let mut max_waiters = DEFAULT_WAITERS;
    let mut cl_throttle = false;
    let mut words = args.iter().map(|arg| arg.bytes().to_ascii_lowercase());
    while let Some(name) = words.next() {
        let value = words.next().unwrap_or_default();
        let expected = |what| format!("{} must be {what}, not {}", Quoted(&name), Quoted(&value));
        match name.strip_prefix(b"rl.").unwrap_or(&name) {
            b"max-result-bytes" => {
                result_bytes = size(&value).ok_or_else(|| expected("a size up to 256mb"))?
            }
            b"max-waiters" => {
                let count = str::from_utf8(&value).ok().and_then(|text| text.parse().ok());
                let count = count.filter(|count| (0..=MOST_WAITERS).contains(count));
                max_waiters = count.ok_or_else(|| expected("a whole number up to 100000000"))?;
            }
            b"cl-throttle" if value == b"yes" || value == b"no" => cl_throttle = value == b"yes",
            b"cl-throttle" => return Err(expected("yes or no")),
            _ => {
                return Err(format!(
                    "unknown argument {}; there are max-result-bytes, max-waiters and cl-throttle",
                    Quoted(&name)
                ));
            }
        }
    }
    let (loading, in_bytes) = (ctx.for_the_crate(), ConfigurationFlags::MEMORY);
    register_i64_configuration(
        &loading,
        "max-result-bytes",
        &MAX_RESULT_BYTES,
        result_bytes,
        0,
        MOST_RESULT_BYTES,
        in_bytes,
        None,
    );
    register_i64_configuration(
        &loading,
        "max-waiters",
        &MAX_WAITERS,
        max_waiters,
        0,
        MOST_WAITERS,
        ConfigurationFlags::DEFAULT,
        None,
    );
    // Commands can be registered only while the module loads.
    register_bool_configuration(
        &loading,
        "cl-throttle",
        &CL_THROTTLE,
        cl_throttle,
        ConfigurationFlags::IMMUTABLE,
        None,
    );
    // SAFETY: the module is loading.
    match unsafe { api!(RedisModule_LoadConfigs)(ctx.raw) } {
        OK => Ok(()),
        _ => Err("the server refused an rl.* setting".into()),
    }
}

/// Reads a size in bytes, with the units of `redis.conf`.
fn size(text: &[u8]) -> Option<i64> {
    let (number, unit) = leading_digits(text);
    let unit_bytes = match unit {
        b"" | b"b" => 1,
        b"k" => 1_000,
        b"kb" => 1 << 10,
        b"m" => 1_000_000,
        b"mb" => 1 << 20,
        _ => return None,
    };
    let bytes = i64::try_from(number).ok()?.checked_mul(unit_bytes)?;
    (unit.len() < text.len() && bytes <= MOST_RESULT_BYTES).then_some(bytes)
}
