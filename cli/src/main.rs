//! The program `redis-rl`: it runs a command under a lock or with a server of its own, and shows what the limits do.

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
mod job;
mod link;
mod lock;
mod moment;
mod options;
mod sandbox;
mod sentinel;
mod server;
mod show;
mod text;
mod top;

use std::process::ExitCode;

use clap::Parser;

use failure::{Failure, Result};
use options::{Action, Options};

fn main() -> ExitCode {
    run(Options::parse()).unwrap_or_else(|failure| failure.report())
}

fn run(options: Options) -> Result<ExitCode> {
    let server = &options.server;
    match options.action {
        Action::Lock(lock) => block_on(lock::run(server, lock)),
        Action::Top(top) => block_on(top::run(server, top)),
        Action::Show(show) => block_on(show::run(server, show)),
        Action::Sandbox(sandbox) => block_on(sandbox::run(sandbox)),
        Action::Launch { parent_pid, program, arguments } => {
            Err(job::launch(parent_pid, &program, &arguments))
        }
        Action::Watch { orders_fd, report_fd, until, command } => {
            block_on(job::watch_over(orders_fd, report_fd, until, &command))
        }
        Action::Keep { server, module } => sandbox::keep(&server, &module),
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
