//! A small safe layer over the module API, and the only `unsafe` in the crate.
//!
//! Every type here is created inside a call from the server and holds raw pointers, so none can
//! reach another thread.

/// A function of the module API. Loading has checked for Redis 7.0, which has all that this takes.
macro_rules! api {
    ($name:ident) => {
        match redis_module::raw::$name {
            Some(function) => function,
            None => $crate::server::missing(stringify!($name)),
        }
    };
}

mod context;
pub mod eviction;
mod guard;
mod key;
mod load;
pub mod park;
mod register;
mod replicate;
mod respond;
pub mod settings;
pub mod spec;
mod string;
pub mod timer;
mod unload;

pub use context::Context;
pub use guard::caught_panics;
pub use key::Key;
pub use register::{Command, Registrar};
pub use string::{Arg, OwnedArg};

use std::ffi::c_int;
use std::sync::{Mutex, MutexGuard, PoisonError};

const OK: c_int = redis_module::raw::REDISMODULE_OK as c_int;
const ERR: c_int = redis_module::raw::REDISMODULE_ERR as c_int;

/// So that `maxmemory` and `INFO memory` count what the module allocates.
#[cfg(not(any(test, fuzzing)))]
#[global_allocator]
static ALLOCATOR: redis_module::alloc::RedisAlloc = redis_module::alloc::RedisAlloc;

#[cold]
#[allow(clippy::panic, reason = "a bug, which the guard turns into an error reply")]
fn missing(function: &str) -> ! {
    panic!("the server has no {function}")
}

/// Locks process-wide state, also after a caught panic. Hold it across no call that can call back.
pub fn lock<T>(state: &Mutex<T>) -> MutexGuard<'_, T> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}
