//! The `rl.*` settings, for `CONFIG` and as module arguments.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

use redis_module::raw::{self, RedisModuleString};

use super::OK;
use super::context::Context;
use super::string::Arg;
use crate::rule::codec::leading_digits;
use crate::rule::error::Quoted;

const MAX_RESULT_BYTES_NAME: &CStr = c"max-result-bytes";
const CL_THROTTLE_NAME: &CStr = c"cl-throttle";
const DEFAULT_RESULT_BYTES: i64 = 8 << 20;
/// Well inside the 512 MiB of a Redis string.
const MOST_RESULT_BYTES: i64 = 256 << 20;

static MAX_RESULT_BYTES: AtomicI64 = AtomicI64::new(DEFAULT_RESULT_BYTES);
static CL_THROTTLE: AtomicBool = AtomicBool::new(false);

pub fn max_result_bytes() -> usize {
    MAX_RESULT_BYTES.load(Relaxed) as usize
}

pub fn cl_throttle() -> bool {
    CL_THROTTLE.load(Relaxed)
}

/// Module arguments are the defaults, so an `rl.*` line of the configuration wins over them.
pub(super) fn register(ctx: &Context, args: &[Arg]) -> Result<(), String> {
    let (mut result_bytes, mut cl_throttle) = (DEFAULT_RESULT_BYTES, false);
    let mut words = args.iter().map(|arg| arg.bytes().to_ascii_lowercase());
    while let Some(name) = words.next() {
        let value = words.next().unwrap_or_default();
        let expected = |what| format!("{} must be {what}, not {}", Quoted(&name), Quoted(&value));
        match name.strip_prefix(b"rl.").unwrap_or(&name) {
            b"max-result-bytes" => {
                result_bytes = size(&value).ok_or_else(|| expected("a size up to 256mb"))?
            }
            b"cl-throttle" if value == b"yes" || value == b"no" => cl_throttle = value == b"yes",
            b"cl-throttle" => return Err(expected("yes or no")),
            _ => {
                return Err(format!(
                    "unknown argument {}; there are max-result-bytes and cl-throttle",
                    Quoted(&name)
                ));
            }
        }
    }
    // SAFETY: the module is loading, the names are static, and the callbacks use no private data.
    let statuses = unsafe {
        [
            api!(RedisModule_RegisterNumericConfig)(
                ctx.raw,
                MAX_RESULT_BYTES_NAME.as_ptr(),
                result_bytes,
                raw::REDISMODULE_CONFIG_MEMORY,
                0,
                MOST_RESULT_BYTES,
                Some(get_result_bytes),
                Some(set_result_bytes),
                None,
                ptr::null_mut(),
            ),
            // Commands can be registered only while the module loads.
            api!(RedisModule_RegisterBoolConfig)(
                ctx.raw,
                CL_THROTTLE_NAME.as_ptr(),
                cl_throttle.into(),
                raw::REDISMODULE_CONFIG_IMMUTABLE,
                Some(get_cl_throttle),
                Some(set_cl_throttle),
                None,
                ptr::null_mut(),
            ),
            api!(RedisModule_LoadConfigs)(ctx.raw),
        ]
    };
    if statuses == [OK; 3] { Ok(()) } else { Err("the server refused an rl.* setting".into()) }
}

/// A size with the units of `redis.conf`.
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

extern "C" fn get_result_bytes(_: *const c_char, _: *mut c_void) -> i64 {
    MAX_RESULT_BYTES.load(Relaxed)
}

extern "C" fn set_result_bytes(
    _: *const c_char,
    bytes: i64,
    _: *mut c_void,
    _: *mut *mut RedisModuleString,
) -> c_int {
    MAX_RESULT_BYTES.store(bytes, Relaxed);
    OK
}

extern "C" fn get_cl_throttle(_: *const c_char, _: *mut c_void) -> c_int {
    cl_throttle().into()
}

extern "C" fn set_cl_throttle(
    _: *const c_char,
    on: c_int,
    _: *mut c_void,
    _: *mut *mut RedisModuleString,
) -> c_int {
    CL_THROTTLE.store(on != 0, Relaxed);
    OK
}
