//! Every call to the module API goes through `api!`, so that loading can check that the server has each
//! function.

use std::ffi::c_int;

use linkme::distributed_slice;

pub(super) const OK: c_int = redis_module::raw::REDISMODULE_OK as c_int;
pub(super) const ERR: c_int = redis_module::raw::REDISMODULE_ERR as c_int;

/// Each use of `api!` adds an entry, which gives the function's name if the server lacks it.
#[distributed_slice]
pub(super) static REQUIRED: [fn() -> Option<&'static str>];

/// Gives a function of the module API, and adds it to those without which the module will not load.
macro_rules! api {
    ($name:ident) => {{
        #[linkme::distributed_slice($crate::server::api::REQUIRED)]
        static ENTRY: fn() -> Option<&'static str> = || {
            // SAFETY: the API table is not written after loading has started.
            unsafe { redis_module::raw::$name }.is_none().then_some(stringify!($name))
        };
        // Every caller is in an `unsafe` block, and runs only after loading has found the function.
        redis_module::raw::$name.unwrap_unchecked()
    }};
}

/// Names a function that this crate calls and the server lacks.
pub(super) fn missing_function() -> Option<&'static str> {
    REQUIRED.iter().filter_map(|if_missing| if_missing()).min()
}
