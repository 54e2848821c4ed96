//! redis-rl is a Redis module that offers rate limits, export paging, idempotency and locks as atomic
//! commands.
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
mod core;
mod decide;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
#[cfg(test)]
mod layers;
mod reply;
#[allow(unsafe_code)]
mod server;
mod wait;

use server::{Module, Registrar};

/// `RedisRl` stands for the whole module when the server loads or unloads it.
struct RedisRl;

impl Module for RedisRl {
    fn register(registrar: &Registrar) -> Result<(), String> {
        command::enabled().try_for_each(|command| registrar.add(command))
    }

    fn free_statics() {
        wait::forget_all();
        reply::refusals::forget_all();
        jiff::tz::db().reset();
    }
}

server::entry_points!(RedisRl);
