//! A small safe layer over the module API, and the only `unsafe` in the crate.
//!
//! Every type here is created inside a call from the server and holds raw pointers, so none can
//! reach another thread.

#[macro_use]
mod api;
mod context;
mod duplicate;
pub mod eviction;
mod guard;
mod key;
mod key_set;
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

/// Locks process-wide state, also after a caught panic. Hold it across no call that can call back.
pub fn lock<T>(state: &Mutex<T>) -> MutexGuard<'_, T> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}
