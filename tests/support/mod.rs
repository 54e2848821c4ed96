//! Real servers and real clients for the tests.
//!
//! `RL_SERVER` names the server program, `RL_MODULE` another build of the module, and
//! `RL_PROTOCOL` is `resp2` or `resp3`.

#![allow(dead_code, unused_imports, reason = "each test program uses a part")]

mod client;
mod cluster;
mod server;

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

pub use client::{Client, Reply};
pub use cluster::Cluster;
pub use server::{Server, free_port, meddler_path, module_path, server_program};

/// Far beyond what anything takes. It only keeps a failing test from hanging.
pub fn patience() -> Duration {
    Duration::from_secs(scale("RL_PATIENCE_S", 60))
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < patience(), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// A server with the module, and a client of it.
pub fn start() -> (Server, Client) {
    start_with("")
}

pub fn start_with(config: &str) -> (Server, Client) {
    let server = Server::with_module(config);
    let client = server.client();
    (server, client)
}

/// A size for a test, which the long forms raise through the environment.
pub fn scale(variable: &str, quick: u64) -> u64 {
    std::env::var(variable).map_or(quick, |value| value.parse().expect(variable))
}

/// Stops a test's threads also when the test fails.
pub struct SetOnDrop<'a>(pub &'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}
