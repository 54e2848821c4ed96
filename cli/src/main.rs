//! The program `redis-rl`: it runs a command under a lock, and shows what the limits are doing.

#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

// This is the module's own code, so that both read durations in exactly the same way.
#[path = "../../src/core/mod.rs"]
#[allow(
    dead_code,
    unused_imports,
    reason = "the program uses only the reader of durations and the bound on names"
)]
mod core;
mod failure;
mod link;
mod lock;
mod options;
mod server;
mod text;
mod top;

use std::process::ExitCode;

use clap::Parser;

use failure::{Failure, Result};
use options::{Action, Options};
use server::Server;

fn main() -> ExitCode {
    run(Options::parse()).unwrap_or_else(|failure| failure.report())
}

fn run(options: Options) -> Result<ExitCode> {
    let server = || Server::new(&options.server);
    match options.action {
        Action::Lock(lock) => block_on(lock::run(server()?, lock)),
        Action::Top(top) => block_on(top::run(server()?, top)),
        Action::Launch { wrapper_pid, program, arguments } => {
            Err(lock::launch(wrapper_pid, &program, &arguments))
        }
        Action::Watch { mark } => Ok(lock::watch(mark)),
    }
}

/// All work stays on the main thread, because Linux ties a child's death signal to the thread that started it.
fn block_on(work: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(Failure::system("start"))?;
    let outcome = runtime.block_on(work);
    // A name lookup that hangs must not keep the program alive.
    runtime.shutdown_background();
    outcome
}
