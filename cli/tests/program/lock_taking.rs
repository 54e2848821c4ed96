//! `lock` when something goes wrong before the command has started.

use nix::sys::signal::Signal;

use crate::proxy::Proxy;
use crate::run::{signal, start, start_at, url};
use crate::support::{self, eventually};

/// A plain lock, and the manual's cron job.
const LIMITS: [&str; 2] = ["", "--limit ran 'FIXED 1 12h'"];

#[test]
fn a_lost_grant_is_asked_for_again_even_without_a_wait() {
    for limit in LIMITS {
        let (server, mut client) = support::start();
        let proxy = Proxy::before(&server);
        proxy.lose_next_grant();
        assert_eq!(start_at(&proxy.url(), &format!("lock job {limit} -- echo ran")).exits(0), "ran\n");
        assert!(proxy.has_lost_it());
        client.expect("EXISTS job", "0");
        client.expect("GET ran", if limit.is_empty() { "nil" } else { "1" });
    }
}

#[test]
fn a_signal_gives_back_the_limits_of_a_grant_that_was_on_its_way() {
    let (server, mut client) = support::start();
    let proxy = Proxy::before(&server);
    client.expect("RL.LOCK job ann 1h", "1 ...");
    let mut run = start_at(&proxy.url(), &format!("lock job --wait 1h {} -- echo ran", LIMITS[1]));
    client.await_waiters(1);
    proxy.silence_open_connections();
    client.script("RL.RELEASE job ann => 1\nGET ran => 1");
    signal(run.pid(), Signal::SIGTERM);
    assert_eq!(run.exits(143), "");
    client.script("EXISTS job => 0\nRL.FIXED ran 1 12h => 1 ...");
}

#[test]
fn a_wait_notices_a_silent_connection() {
    for limit in LIMITS {
        let (server, mut client) = support::start();
        let proxy = Proxy::before(&server);
        client.expect("RL.LOCK job ann 1h", "1 ...");
        let mut run = start_at(&proxy.url(), &format!("lock job --wait 1h --lease 6s {limit} -- echo ran"));
        client.await_waiters(1);
        proxy.silence_open_connections();
        client.expect("RL.RELEASE job ann", "1");
        assert_eq!(run.exits(0), "ran\n");
        client.expect("EXISTS job", "0");
    }
}

#[test]
fn a_wait_keeps_its_place_on_each_new_connection() {
    let (server, mut client) = support::start();
    client.expect("RL.LOCK job ann 1h", "1 ...");
    let mut run = start(&server, "lock job --wait 1h --lease 3s -- echo ran");
    client.await_waiters(1);
    let mut later = client.park(server.client(), "RL.LOCK job bob 1h WAIT 1h");
    eventually("the call is sent again", || client.info("rl_waiters") == "3");
    client.await_waiters(2);
    client.expect("RL.RELEASE job ann", "1");
    assert_eq!(run.exits(0), "ran\n");
    later.receive().assert("1 ...");
}

#[test]
fn a_wrapper_that_froze_across_its_grant_goes_on_waiting() {
    for limit in LIMITS {
        let (server, mut client) = support::start();
        client.expect("RL.LOCK job ann 1h", "1 ...");
        let mut run = start(&server, &format!("lock job --wait 1h --lease 1s {limit} -- echo ran"));
        client.await_waiters(1);
        signal(run.pid(), Signal::SIGSTOP);
        client.script("RL.RELEASE job ann => 1\nRL.LOCK job bob 1h WAIT 1m => 1 ...");
        signal(run.pid(), Signal::SIGCONT);
        client.await_waiters(1);
        client.expect("RL.RELEASE job bob", "1");
        assert_eq!(run.exits(0), "ran\n");
        client.expect("GET ran", if limit.is_empty() { "nil" } else { "1" });
    }
}

#[test]
fn a_busy_server_does_not_end_a_wait_in_another_database() {
    let (server, mut client) = support::start_with("busy-reply-threshold 1");
    let mut script = server.client();
    script.send("EVAL 'while true do end' 0");
    client.until("PING", "-BUSY");
    let url = format!("{}/2", url(&server));
    let mut run = start_at(&url, "lock job --wait 1h -- echo ran");
    start_at(&url, "lock job -- echo ran").fails(69, "BUSY");
    client.expect("SCRIPT KILL", "OK");
    assert_eq!(run.exits(0), "ran\n");
}
