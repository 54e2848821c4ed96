//! The program, against real servers.

#[path = "../../../tests/support/mod.rs"]
mod support;

mod cluster;
mod connecting;
mod lock;
mod lock_disrupted;
mod lock_options;
mod lock_taking;
mod proxy;
mod run;
mod sandbox;
mod sentinel;
mod show;
mod terminal;
mod top;
