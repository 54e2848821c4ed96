//! These tests use one key through several kinds of call at once.

use crate::support::{eventually, start};

#[test]
fn a_long_log_stays_readable_when_calls_name_it_at_different_positions() {
    let (_server, mut client) = start();
    client.expect("RL.RESERVE receipt 1h log 'SLIDE 10000 1h COST 5'", "1 ...");
    let mut used = 0;
    // Both hits of a round mostly share an entry. By 1,400 entries the log was copied twice as a long one.
    eventually("the log is long", || {
        let replies = client.pipeline([
            "RL.SLIDE log 10000 1h",
            "RL.ALL other 'FIXED 1 1h COST 0' log 'SLIDE 10000 1h'",
            "RL.INFO log",
        ]);
        used += 2;
        replies[2].field("entries") > Some(1_400)
    });
    client.expect("RL.SETTLE receipt log 0", "1");
    assert_eq!(client.run("RL.INFO log").field("used"), Some(used));
}

#[test]
fn a_waiter_starts_the_window_of_a_counter_without_a_ttl_under_an_override() {
    let (_server, mut client) = start();
    client.expect("SET count 5", "OK");
    client.expect("RL.OVERRIDE count 5 1h", "1");
    client.expect("RL.ALL count 'FIXED 10 50ms WAIT 5s'", "1 5 4 ...");
}

#[test]
fn a_resend_that_is_granted_on_arrival_lets_its_owners_other_calls_in() {
    let (server, mut client) = start();
    client.expect("RL.LOCK job ann 1h PERMITS 2", "1 ...");
    client.expect("RL.LOCK job bob 1h PERMITS 2", "1 ...");
    let first = client.park(server.client(), "RL.LOCK job eve 1h PERMITS 2 ID 1 WAIT 1h");
    let _writer = client.park(server.client(), "RL.LOCK job writer 1h WAIT 1h");
    let mut second = client.park(server.client(), "RL.LOCK job eve 1h PERMITS 2 ID 2 WAIT 1h");
    drop(first);
    client.await_waiters(2);

    let replies = client.pipeline(["RL.RELEASE job bob", "RL.LOCK job eve 1h PERMITS 2 ID 1 WAIT 1h"]);
    assert!(replies[1].is("1 ..."), "the resend has lost its place");
    assert_eq!(second.receive().number(2), 2);
}
