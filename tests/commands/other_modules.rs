//! Calls during whose keyspace events another module writes and deletes their keys.

use crate::support::*;

fn beside_the_meddler() -> (Server, Client) {
    start_with(&format!("loadmodule \"{}\"", meddler_path()))
}

#[test]
fn a_key_that_is_deleted_in_the_event_of_another_was_written_and_closed_before() {
    let (_server, mut client) = beside_the_meddler();
    let rules = "a 'FIXED 5 1h' b 'BUCKET 10 1h'";
    for call in
        [format!("RL.ALL {rules}"), format!("RL.RESERVE new 1h {rules}"), "RL.SETTLE r a 2 b 2".into()]
    {
        client
            .script(&format!("FLUSHALL => OK\n RL.RESERVE r 1h {rules} => 1 ...\n MEDDLE set a DEL b => OK"));
        client.expect(&call, "1 ...");
        client.script("MEDDLE.LEFT => 0\n GET a => 2\n EXISTS b => 0");
    }
}

#[test]
fn no_key_is_open_while_another_is_expired_or_created() {
    let (_server, mut client) = beside_the_meddler();
    client.expect("DEBUG SET-ACTIVE-EXPIRE 0", "OK");
    let call = "RL.ALL a 'BUCKET 10 1h' b 'FIXED 5 1h' c 'BUCKET 10 1h'";
    // Redis 7.0 expires the key before any is opened, and later servers when the others have been closed.
    let left_after_expiry = if client.info("redis_version").starts_with("7.0") { "3" } else { "1" };
    for (event, left) in [("expired", left_after_expiry), ("new", "1")] {
        client.script(&format!("FLUSHALL => OK\n {call} => 1 ..."));
        // A TTL that ends while PEXPIRE still runs deletes the key, with no `expired` event.
        client.expect(if event == "expired" { "PEXPIRE b 200" } else { "DEL b" }, "1");
        let expires_at_ms = client.now_ms() + 200;
        eventually("b has ended", || client.now_ms() > expires_at_ms);
        client.script(&format!("MEDDLE {event} b DEL a c => OK\n {call} => 1 5 4 ..."));
        client.script(&format!("MEDDLE.LEFT => 0\n DBSIZE => {left}"));
    }
}

#[test]
fn another_module_may_call_this_one_in_the_event_of_a_grant() {
    let (server, mut client) = beside_the_meddler();
    client.expect("RL.LOCK k holder 1h", "1 ...");
    let mut first = client.park(server.client(), "RL.LOCK k first 1h WAIT 1h");
    let mut second = client.park(server.client(), "RL.LOCK k second 1h WAIT 1h");
    client.script("MEDDLE set k RL.RELEASE k first => OK\n RL.RELEASE k holder => 1");
    assert!(first.receive().assert("1 ...").number(1) < second.receive().assert("1 ...").number(1));
    client.expect("RL.RELEASE k second", "1");
}

#[test]
fn a_window_that_ends_during_a_slow_event_is_not_overlapped_by_the_next() {
    let (server, mut client) = beside_the_meddler();
    client.expect("RL.ALL a 'FIXED 2 1h COST 2' b 'FIXED 2 1h'", "1 ...");
    let _first = client.park(server.client(), "RL.FIXED a 2 1h WAIT 2h");
    let mut second = client.park(server.client(), "RL.ALL a 'FIXED 2 1h WAIT 2h' b 'FIXED 2 1h'");
    let end_ms = client.now_ms() + 200;
    client.script(&format!("MEDDLE set a DEBUG SLEEP 0.3 => OK\n PEXPIREAT b {end_ms} => 1\n DEL a => 1"));
    second.receive().assert("1 ...");
    client.expect("MEDDLE.LEFT", "0");
    assert!(client.run("PEXPIRETIME b").number(0) >= end_ms + 3_600_000);
}
