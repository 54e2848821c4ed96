//! Rate limits, export paging, idempotency and locks as atomic Redis commands.
//!
//! `docs/architecture.md` is the map of this crate.

#![deny(unsafe_code, clippy::undocumented_unsafe_blocks)]
#![cfg_attr(
    not(any(test, fuzzing)),
    deny(
        clippy::arithmetic_side_effects,
        clippy::expect_used,
        clippy::indexing_slicing,
        clippy::panic,
        clippy::unwrap_used
    )
)]

mod command;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod reply;
mod rule;
#[allow(unsafe_code)]
mod server;
mod stats;
mod wait;

use server::{Registrar, settings};

fn register(registrar: &Registrar) -> Result<(), String> {
    registrar.command::<command::Fixed>()?;
    registrar.command::<command::Slide>()?;
    registrar.command::<command::Bucket>()?;
    registrar.command::<command::All>()?;
    registrar.command::<command::Reserve>()?;
    registrar.command::<command::Settle>()?;
    registrar.command::<command::Lock>()?;
    registrar.command::<command::Idem>()?;
    registrar.command::<command::Page>()?;
    registrar.command::<command::Extend>()?;
    registrar.command::<command::Release>()?;
    registrar.command::<command::Commit>()?;
    registrar.command::<command::Info>()?;
    if settings::cl_throttle() {
        registrar.command::<command::Throttle>()?;
    }
    Ok(())
}

/// The server frees nothing that a module's statics own.
fn unload() {
    wait::forget_all();
    jiff::tz::db().reset();
}
