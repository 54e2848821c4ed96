//! Waiters for several keys, while an operator, the server or another module disturbs them.

use crate::support::*;
use crate::waiting::queue_up;

const FILL: &str = "RL.RESERVE {t}holder 1h {t}k 'FIXED 1 1h'";

fn call(receipt: &str) -> String {
    format!(
        "RL.RESERVE {{t}}{receipt} 1h {{t}}k 'FIXED 1 1h WAIT 2h' {{t}}slots 'LOCK 1h PERMITS 5' {{t}}n 'FIXED 9 1h'"
    )
}

/// Gives a full limit with two waiters, each of which also wants a slot and a count.
fn contended(config: &str) -> (Server, Client, [Client; 2]) {
    let (server, mut client) = start_with(config);
    client.expect(FILL, "1 ...");
    let waiters = queue_up(&server, [&call("first"), &call("second")]);
    (server, client, waiters)
}

#[test]
fn when_the_key_goes_the_first_waiter_and_no_other_is_granted() {
    for removal in ["DEL {t}k", "RENAME {t}k x", "MOVE {t}k 1", "PEXPIRE {t}k 1", "FLUSHALL", "SWAPDB 0 1"] {
        let (_server, mut client, [mut first, _second]) = contended("");
        client.run(removal);
        first.receive().assert("1 1 0 ...");
        client.script("MGET {t}k {t}n {t}second => 1 1 nil\n EXISTS {t}first {t}slots => 2");
    }
}

#[test]
fn a_waiter_whose_other_key_or_receipt_is_overwritten_is_told_and_charged_nothing() {
    for key in ["{t}k", "{t}slots", "{t}n", "{t}first"] {
        let (_server, mut client, [mut first, second]) = contended("");
        drop(second);
        client.await_waiters(1);
        client.pipeline(["MULTI", "DEL {t}k {t}holder", &format!("RPUSH {key} x"), "EXEC"]);
        first.receive().assert("-WRONGTYPE");
        client.expect("KEYS *", key);
    }
}

#[test]
fn each_waiter_is_granted_in_its_own_database() {
    let server = Server::with_module("");
    let replica = server.replica(Server::without_module);
    let in_database = |db: usize| {
        let mut client = server.client();
        client.expect(&format!("SELECT {db}"), "OK");
        client
    };
    let mut clients = [0, 1, 2].map(in_database);
    let mut waiters = [0, 1, 2].map(|db| {
        clients[db].expect(FILL, "1 ...");
        clients[db].park(in_database(db), &call(&format!("r{db}")))
    });
    for db in [1, 0, 2] {
        clients[db].expect("DEL {t}k", "1");
        waiters[db].receive().assert("1 ...");
        clients[db].script(&format!("MGET {{t}}k {{t}}n => 1 1\n EXISTS {{t}}r{db} => 1\n DBSIZE => 5"));
    }
    server.await_replica(&replica);
    assert_eq!(replica.client().run("DEBUG DIGEST"), clients[0].run("DEBUG DIGEST"));
}

#[test]
fn an_unblocked_or_killed_waiter_is_charged_nothing() {
    for (command, reply) in [
        ("UNBLOCK {}", Some("0 1 0 ~3600000 ...")),
        ("UNBLOCK {} ERROR", Some("-UNBLOCKED")),
        ("KILL ID {}", None),
    ] {
        // The waiter is first in its queue, or stands behind an equal call.
        for names in [["ended", "other"], ["other", "ended"]] {
            let (server, mut client) = start();
            client.expect(FILL, "1 ...");
            let mut waiters = names.map(|name| {
                let mut waiter = server.client();
                (waiter.run("CLIENT ID").to_string(), client.park(waiter, &call(name)))
            });
            waiters.rotate_left(usize::from(names[0] == "other"));
            let [(id, mut ended), (_, mut other)] = waiters;
            client
                .pipeline([&format!("CLIENT {}", command.replace("{}", &id)), "RL.SETTLE {t}holder {t}k 0"]);
            other.receive().assert("1 ...");
            match reply {
                Some(reply) => _ = ended.receive().assert(reply),
                None => assert!(ended.try_receive().is_err()),
            }
            client.await_waiters(0);
            client.expect("MGET {t}n {t}ended", "1 nil");
        }
    }
}

#[test]
fn while_writes_are_paused_nothing_is_granted_and_time_outs_come() {
    let (server, mut client, [mut first, _second]) = contended("");
    let replica = server.replica(Server::without_module);
    let [mut brief] = queue_up(&server, ["RL.ALL {t}k 'FIXED 2 1h WAIT 1500ms' {t}n 'FIXED 9 1h'"]);
    client.pipeline(["MULTI", "DEL {t}k", "CLIENT PAUSE 3600000 WRITE", "EXEC"]);
    brief.receive().assert("0 ...");
    client.script("KEYS * => {t}holder\n CLIENT UNPAUSE => OK");
    first.receive().assert("1 ...");
    server.assert_copied_to(&replica);
}

#[test]
fn a_node_that_may_no_longer_write_grants_nothing() {
    let successor = Server::with_module("");
    for change in
        [format!("REPLICAOF 127.0.0.1 {}", successor.port), "CONFIG SET min-replicas-to-write 1".into()]
    {
        let (_server, mut client, waiters) = contended("");
        client.pipeline(["MULTI", "DEL {t}k", &change, "EXEC"]);
        for mut waiter in waiters {
            let reply = waiter.receive();
            assert!(reply.is("-UNBLOCKED") || reply.is("-READONLY") || reply.is("-NOREPLICAS"), "{reply}");
        }
        client.until("EXISTS {t}k {t}n {t}slots", "0");
        client.await_waiters(0);
    }
}

#[test]
fn a_full_server_takes_no_new_waiter_and_serves_those_it_has() {
    let (_server, mut client, [mut first, mut second]) = contended("");
    client.script(&format!("CONFIG SET maxmemory 1 => OK\n {} => -OOM", call("third")));
    client.expect("RL.SETTLE {t}holder {t}k 0", "1");
    first.receive().assert("1 ...");
    client.expect("DEL {t}k", "1");
    second.receive().assert("1 ...");
    client.script("RL.SETTLE {t}first {t}slots 0 => 1\n GET {t}n => 2");
}

#[test]
fn a_waiter_is_not_granted_when_some_of_its_keys_have_moved() {
    let cluster = Cluster::start(false);
    let home = cluster.home_of("{t}");
    let (source, target) = (&cluster.nodes[home], &cluster.nodes[(home + 1) % 3]);
    let (mut client, mut importer) = (source.client(), target.client());
    let slot = client.run("CLUSTER KEYSLOT {t}");
    let (source_id, target_id) = (client.run("CLUSTER MYID"), importer.run("CLUSTER MYID"));
    importer.expect(&format!("CLUSTER SETSLOT {slot} IMPORTING {source_id}"), "OK");
    for (moved, freeing) in [("{t}n", "RL.SETTLE {t}holder {t}k 0"), ("{t}n", "DEL {t}k"), ("{t}k", "PING")] {
        client.script(&format!(
            "CLUSTER SETSLOT {slot} STABLE => OK\n FLUSHALL => OK\n {FILL} => 1 ...\n RL.FIXED {{t}}n 9 1h => 1 ..."
        ));
        let waiters =
            queue_up(source, [&call("first"), "RL.ALL {t}k 'FIXED 1 1h WAIT 2h' {t}n 'FIXED 9 1h'"]);
        client.expect(&format!("CLUSTER SETSLOT {slot} MIGRATING {target_id}"), "OK");
        client.expect(&format!("MIGRATE 127.0.0.1 {} {moved} 0 9000 REPLACE", target.port), "OK");
        assert!(!client.run(freeing).is("-"));
        for mut waiter in waiters {
            let reply = waiter.receive();
            assert!(reply.is("-TRYAGAIN") || reply.is("-ASK"), "{moved}, {freeing}: {reply}");
        }
        let left = client.run("KEYS *").to_string();
        assert!([moved, "first", "slots"].iter().all(|key| !left.contains(key)), "{left}");
    }
}

#[test]
fn a_grant_reaches_the_replica_and_the_aof_as_one_transaction() {
    let config = "appendonly yes\nappendfsync always";
    let (mut primary, mut client) = start_with(config);
    let replica = primary.replica(Server::without_module);
    client.expect(FILL, "1 ...");
    let [mut first, mut second] = queue_up(&primary, [&call("first"), &call("second")]);
    for (freeing, waiter, receipt) in
        [("RL.SETTLE {t}holder {t}k 0", &mut first, "{t}first"), ("DEL {t}k", &mut second, "{t}second")]
    {
        client.expect(freeing, "1");
        waiter.receive().assert("1 ...");
        let commands = primary.aof_commands();
        let last = commands.rsplit(|words| words[0] == "MULTI").next().unwrap();
        assert_eq!(last.iter().position(|words| words[0] == "EXEC"), Some(last.len() - 1));
        for key in [receipt, "{t}k", "{t}slots", "{t}n"] {
            assert!(last.iter().any(|words| words.get(1).is_some_and(|word| word == key)), "{key}: {last:?}");
        }
    }
    second.expect("WAIT 1 0", "1");
    let granted = client.dump();
    assert_eq!(replica.client().dump(), granted);
    primary.kill();
    primary.start();
    assert_eq!(primary.client().dump(), granted);
}

#[test]
fn another_module_may_change_a_waiters_keys_in_the_event_of_a_grant() {
    let config = format!("loadmodule \"{}\"", meddler_path());
    for meddling in ["DEL {t}k {t}slots", "RL.SETTLE {t}first {t}k 0 {t}slots 0"] {
        for freeing in ["DEL {t}k", "RL.SETTLE {t}holder {t}k 0"] {
            let (_server, mut client, waiters) = contended(&config);
            client.script(&format!("MEDDLE set {{t}}first {meddling} => OK\n {freeing} => 1"));
            for mut waiter in waiters {
                waiter.receive().assert("1 ...");
            }
            client
                .script("MGET {t}k {t}n => 1 2\n RL.INFO {t}slots => kind lock ttl_ms * holder_count 1 ...");
        }
    }
}

#[test]
fn a_call_of_another_module_in_the_middle_of_a_grant_does_not_pass_the_queue() {
    let (_server, mut client, [mut first, _second]) =
        contended(&format!("loadmodule \"{}\"", meddler_path()));
    client.script("MEDDLE keymiss {t}n RL.FIXED {t}k 1 1h => OK\n DEL {t}k => 1");
    first.receive().assert("1 ...");
    client.expect("MGET {t}k {t}n {t}second", "1 1 nil");
}
