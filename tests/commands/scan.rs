//! `RL.SCAN`, and what it and `RL.INFO` show of holders and waiters.

use crate::ONE_OF_EACH;
use crate::support::*;

/// Gives the keys in a reply of `RL.SCAN`. Each is followed by its map, which starts with `kind`.
fn keys_in(reply: &Reply) -> Vec<String> {
    (2..reply.0.len()).filter(|index| reply.0[*index] == b"kind").map(|index| reply.text(index - 2)).collect()
}

/// Walks to the end with `call`, in which `{}` is the cursor, and gives the keys in order.
pub fn walk(client: &mut Client, call: &str) -> String {
    let (mut cursor, mut keys) = ("0".to_owned(), std::collections::BTreeSet::new());
    loop {
        let reply = client.expect(&call.replace("{}", &cursor), "* [ ...");
        keys.extend(keys_in(&reply));
        cursor = reply.text(0);
        if cursor == "0" {
            return Vec::from_iter(keys).join(" ");
        }
    }
}

const ALL_KINDS: &str = "ban bucket fixed idem lock page receipt slide";

#[test]
fn it_shows_the_modules_keys_by_pattern_kind_and_status_also_on_a_replica() {
    let (primary, mut client) = start();
    client.script(ONE_OF_EACH);
    client.pipeline(["SET text hello EX 999", "SET number 7", "RPUSH list a", "SET empty '' EX 999"]);
    client.pipeline(["COPY lock damaged", "SETRANGE damaged 20 xyz", "RL.OVERRIDE override 5 1h"]);
    client.script("RL.IDEM open 1h OWNER a LEASE 1h => 1 ...");
    let replica = primary.replica(Server::with_module);
    let digest = client.run("DEBUG DIGEST");
    for client in [&mut client, &mut replica.client()] {
        let all = ALL_KINDS.replace("page", "open override page");
        for (options, keys) in [
            ("", &*all),
            ("COUNT 1", &all),
            ("count 1000", &all),
            ("MATCH b*", "ban bucket"),
            ("MATCH b* KIND BAN", "ban"),
            ("KIND idem", "idem open"),
            ("STATUS done", "idem"),
            ("STATUS busy KIND idem", "open"),
            ("STATUS busy KIND lock", ""),
        ] {
            assert_eq!(walk(client, &format!("RL.SCAN {{}} {options}")), keys, "{options}");
        }
        for kind in ["fixed", "slide", "bucket", "ban", "override", "receipt", "page", "lock"] {
            assert_eq!(walk(client, &format!("RL.SCAN {{}} KIND {kind}")), kind);
        }
        assert_eq!(walk(client, "EVAL_RO 'return redis.call(unpack(ARGV))' 0 RL.SCAN {}"), all);
        let fields = "kind fixed ttl_ms ~3600000 used 4 waiting 0 waiters [ ]";
        client.expect("RL.INFO fixed", fields);
        client.expect("RL.SCAN 0 MATCH fixed", &format!("0 [ [ fixed [ {fields} ] ] ]"));
        assert_eq!(client.run("DEBUG DIGEST"), digest);
    }
}

/// `RL_OTHER_KEYS` is how many other keys there are.
#[test]
fn it_finds_every_lock_and_unknown_request_among_other_keys() {
    let (_server, mut client) = start();
    let others = scale("RL_OTHER_KEYS", 4_000) / 4;
    for first in (0..others).step_by(500) {
        client.pipeline((first..first + 500).flat_map(|n| {
            ["SET text{} hello", "RL.FIXED f{} 9 1h", "RL.SLIDE s{} 9 1h", "RL.IDEM i{} 1h"]
                .map(|call| call.replace("{}", &n.to_string()))
        }));
    }
    let names = |prefix| Vec::from_iter((100..200).map(|n| format!("{prefix}{n}")));
    client.pipeline(names("lock").iter().map(|key| format!("RL.LOCK {key} a 1h")));
    client.pipeline(names("lost").iter().map(|key| format!("RL.IDEM {key} 1h OWNER a LEASE 1ms NOTAKEOVER")));
    client.until("RL.INFO lost199", "kind idem ttl_ms * status unknown ...");
    assert_eq!(walk(&mut client, "RL.SCAN {} KIND lock"), names("lock").join(" "));
    assert_eq!(walk(&mut client, "RL.SCAN {} STATUS unknown"), names("lost").join(" "));
}

#[test]
fn it_stops_early_on_large_keys_and_still_finds_them_all() {
    let (_server, mut client) = start();
    client.pipeline((0..2_000).map(|n| format!("RL.LOCK {} {n} 1h SHARED", 10 + n % 20)));
    assert!(keys_in(&client.run("RL.SCAN 0")).len() < 20);
    assert_eq!(walk(&mut client, "RL.SCAN {}"), Vec::from_iter((10..30).map(|n| n.to_string())).join(" "));
}

#[test]
fn it_walks_all_slots_of_a_cluster_node_and_of_its_replica() {
    let cluster = Cluster::start(true);
    let home = cluster.home_of("k");
    let (primary, replica) = (&cluster.nodes[home], &cluster.nodes[home + 3]);
    let mut client = primary.client();
    let mut keys = Vec::from_iter((100..160).map(|n| n.to_string()));
    keys.retain(|key| client.run(&format!("RL.LOCK {key} a 1h")).is("1 ..."));
    assert!(keys.len() > 5);
    client.expect("RL.FIXED k 0 1h", "0 ...");
    primary.await_replica(replica);
    for client in [&mut client, &mut replica.client()] {
        assert_eq!(walk(client, "RL.SCAN {} COUNT 5"), keys.join(" "));
    }
    client.expect("RL.TOP", "[ k 1 ]");
    assert!(replica.client().run("RL.TOP").0.is_empty());
}

#[test]
fn key_names_stay_bulk_strings() {
    let (_server, mut client) = start();
    let types = "EVAL \"local top, scan = redis.call('RL.TOP'), redis.call('RL.SCAN', 0) \
        return {type(top[1][1]), type(scan[1]), type(scan[2][1][1]), top[1][1], scan[2][1][1]}\" 0";
    for (key, refusals) in [(&b"42"[..], 1), (b"+OK\r\n\xff\0", 2), (b"", 3)] {
        client.run_bytes(&[b"RL.BAN", key, b"1h"]).assert("3600000");
        for _ in 0..refusals {
            client.run_bytes(&[b"RL.FIXED", key, b"1", b"1h"]).assert("0 ...");
        }
        assert_eq!(client.run(types).0, [b"string", b"string", b"string", key, key]);
        client.expect("FLUSHALL", "OK");
    }
}

#[test]
fn holders_and_waiters_are_shown_with_their_times() {
    let (server, mut client) = start();
    for (holding, waiting, owner) in [
        ("RL.LOCK k ann 1h", "RL.LOCK k bob 1h WAIT 2h", "bob"),
        ("RL.LOCK k ann 1h", "RL.RESERVE r 1h k 'LOCK 1h WAIT 2h'", "r"),
        ("RL.IDEM k 1h OWNER ann LEASE 1h", "RL.IDEM k 1h OWNER bob WAIT 2h", "bob"),
        ("RL.FIXED k 1 1h", "RL.FIXED k 1 1h WAIT 2h", "nil"),
        ("RL.SLIDE k 1 1h", "RL.ALL k 'SLIDE 1 1h WAIT 2h' b 'FIXED 9 1h'", "nil"),
        ("RL.BUCKET k 1 1h", "RL.BUCKET k 1 1h WAIT 2h", "nil"),
        ("RL.BAN k 1h", "RL.FIXED k 1 1h WAIT 2h", "nil"),
    ] {
        let (started_ms, mut waiter) = (client.now_ms(), server.client());
        client.pipeline(["FLUSHALL", holding]);
        let id = waiter.run("CLIENT ID");
        let mut waiter = client.park(waiter, waiting);
        let later_ms = client.now_ms() + 12;
        eventually("time has passed", || client.now_ms() >= later_ms);
        for call in ["RL.INFO k", "RL.SCAN 0 MATCH k"] {
            let info = client.run(call);
            let listed = format!("waiting 1 waiters [ [ owner {owner} client_id {id} waited_ms ");
            assert!(info.to_string().contains(&listed), "{waiting}: {info}");
            let times = [info.field("waited_ms"), info.field("held_ms")];
            assert_eq!(times[1].is_some(), holding.contains("LOCK"));
            assert!(
                times.iter().flatten().all(|ms| (10..=client.now_ms() - started_ms + 1).contains(ms)),
                "{info}"
            );
        }
        client.expect("DEL k", "1");
        waiter.receive().assert("1 ...");
    }
}

#[test]
fn it_changes_no_keys_idle_time_or_frequency() {
    for (policy, restore, question, least, most) in [
        ("noeviction", "IDLETIME 5000", "IDLETIME", 5_000, 5_100),
        ("allkeys-lfu", "FREQ 100", "FREQ", 100, 100),
    ] {
        let (_server, mut client) =
            start_with(&format!("maxmemory-policy {policy}\nlfu-log-factor 0\nlfu-decay-time 0"));
        client.script(ONE_OF_EACH);
        client.pipeline(["SET text hello", "SET short hello EX 999", "SET number 123456", "RPUSH list a"]);
        client.pipeline(["SET counter 123456 EX 999", "RL.BAN brief 1h"]);
        let keys = client.run("KEYS *").0;
        for key in &keys {
            let (value, ttl) =
                (client.run_bytes(&[b"DUMP", key]).0.remove(0), client.run_bytes(&[b"PTTL", key]));
            let ttl = ttl.number(0).max(0).to_string();
            let mut call = vec![&b"RESTORE"[..], key, ttl.as_bytes(), &value, b"REPLACE"];
            call.extend(restore.split(' ').map(str::as_bytes));
            client.run_bytes(&call).assert("OK");
        }
        // Some servers share small integers between keys, which then have no idle time of their own.
        client.expect("DEL fixed", "1");
        for _ in 0..3 {
            assert_eq!(
                walk(&mut client, "RL.SCAN {}"),
                "ban brief bucket counter idem lock page receipt slide"
            );
        }
        for key in client.run("KEYS *").to_string().split(' ') {
            let answer = client.run(&format!("OBJECT {question} {key}")).number(0);
            assert!((least..=most).contains(&answer), "{question} of {key} is {answer}");
        }
    }
}

/// A transaction or a script with a key is tied to that key's slot.
#[test]
fn a_caller_that_is_tied_to_one_slot_misses_no_key_silently() {
    let node = Cluster::lone_node();
    let mut client = node.client();
    client.script("RL.LOCK a ann 1h => 1 ...\n RL.LOCK b ann 1h => 1 ...");
    let in_script = client.run("EVAL 'return redis.call(unpack(ARGV))' 1 k RL.SCAN 0 COUNT 1000");
    let in_multi = client.pipeline(["MULTI", "EXISTS k", "RL.SCAN 0 COUNT 1000", "EXEC"]).remove(3);
    for reply in [in_script, in_multi] {
        assert!(keys_in(&reply).len() == 2 || reply.to_string().contains("-ERR"), "{reply}");
    }
}
