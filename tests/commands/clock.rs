//! Waits across a step of the wall clock, which libfaketime makes.
//!
//! It hangs Debian's Redis 7.0. Valkey binds a module straight to the C library, so the module misses the step.

use std::fs;
use std::process::Command;

use crate::support::*;

fn start_on_a_fake_clock() -> (Server, Client) {
    let (mut server, _) = start();
    server.kill();
    let library =
        Command::new("faketime").args(["-m", "now", "printenv", "LD_PRELOAD"]).output().unwrap().stdout;
    server.environment = vec![
        ("LD_PRELOAD", String::from_utf8(library).unwrap().trim().into()),
        ("FAKETIME_TIMESTAMP_FILE", server.path("offset").display().to_string()),
        ("FAKETIME_NO_CACHE", "1".into()),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
    ];
    set_offset(&server, "+0");
    server.start();
    let client = server.client();
    (server, client)
}

fn set_offset(server: &Server, offset: &str) {
    fs::write(server.path("next"), offset).unwrap();
    fs::rename(server.path("next"), server.path("offset")).unwrap();
}

#[test]
#[ignore = "needs libfaketime and a newer Redis, which `make test-newest` brings"]
fn a_step_back_does_not_stretch_a_wait() {
    let (server, mut client) = start_on_a_fake_clock();
    client.expect("RL.LOCK k ann 1d", "1 ...");
    let mut waiter = client.park(server.client(), "RL.LOCK k bob 1h WAIT 2s");
    set_offset(&server, "-1h");
    assert!(waiter.receive().assert("0 ...").number(3) > 86_400_000);
}

#[test]
#[ignore = "needs libfaketime and a newer Redis, which `make test-newest` brings"]
fn a_step_forward_ends_windows_at_once_and_shortens_no_wait() {
    let (server, mut client) = start_on_a_fake_clock();
    client.script("RL.BUCKET k 2 2h COST 2 => 1 ...\n RL.LOCK job ann 1d => 1 ...");
    let mut granted = client.park(server.client(), "RL.BUCKET k 2 2h WAIT 1h");
    let mut patient = client.park(server.client(), "RL.LOCK job bob 1h WAIT 30m");
    set_offset(&server, "+1h");
    granted.receive().assert("1 ...");
    client.expect("RL.RELEASE job ann", "1");
    patient.receive().assert("1 ...");
}
