//! The server layer wraps the module API in safe types. It has the only `unsafe` in the crate.
//!
//! Every type here is created inside a call from the server and holds raw pointers, so none can
//! reach another thread.

#[macro_use]
mod api;
mod acl;
mod call;
pub mod connections;
mod context;
mod duplicate;
mod key;
mod key_set;
pub mod listen;
pub mod load;
pub mod memory;
mod neighbours;
mod panics;
pub mod park;
mod register;
mod replicate;
mod respond;
mod scan;
pub mod settings;
pub mod spec;
mod string;
pub mod timer;
mod unload;

pub use acl::Rights;
pub use context::Context;
pub use key::OpenKeys;
pub use load::Module;
pub(crate) use load::entry_points;
pub use panics::on_server_event;
pub use panics::{caught_panics, report_bug};
pub use register::{Command, Registrar, Registration, registered_specs};
pub use string::{Arg, OwnedArg};

/// The module uses the server's allocator, so that `maxmemory` and `INFO memory` count its memory.
#[cfg(not(any(test, fuzzing)))]
#[global_allocator]
static ALLOCATOR: redis_module::alloc::RedisAlloc = redis_module::alloc::RedisAlloc;
