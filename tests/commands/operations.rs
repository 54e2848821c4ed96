use crate::ONE_OF_EACH;
use crate::support::*;
use crate::waiting::queue_up;

#[test]
fn info_counts_what_happened() {
    let (server, mut client) = start();
    client.script(ONE_OF_EACH);
    client.pipeline([
        "RL.IDEM idem 1h",
        "RL.IDEM idem 1h FINGERPRINT x",
        "RL.LOCK lock b 1h WAIT 1ms",
        "RL.FIXED k x 1",
    ]);
    let _waiters = queue_up(&server, ["RL.LOCK lock c 1h WAIT 1h", "RL.LOCK lock d 1h WAIT 1h"]);
    client.expect("RL.RELEASE lock a", "1");
    let expected = "fixed_allowed:2 fixed_refused:1 slide_allowed:1 bucket_allowed:1 reserve_allowed:1 lock_allowed:2 \
        lock_refused:1 page_allowed:1 idem_allowed:1 idem_refused:2 idem_new:1 idem_done:1 idem_mismatch:1 waiters:1 \
        wait_queues:1 wait_grants:1 wait_timeouts:1 wait_le_1m:1";
    let depends_on_speed =
        |line: &str| ["wait_ms", "wait_le_10", "wait_le_1s"].iter().any(|field| line.starts_with(field));
    let report = client.run("INFO rl").to_string();
    let counted = report
        .lines()
        .filter_map(|line| line.strip_prefix("rl_"))
        .filter(|line| !line.ends_with(":0") && !depends_on_speed(line));
    assert_eq!(counted.collect::<Vec<_>>().join(" "), expected);
    assert!(report.contains("rl_caught_panics:0"));
}

#[test]
fn out_of_memory_nothing_is_granted_but_everything_can_be_finished() {
    let (server, mut client) = start_with("rl.cl-throttle yes");
    client.script(ONE_OF_EACH);
    client.expect("RL.IDEM open 1h OWNER a", "1 ...");
    let [mut waiter] = queue_up(&server, ["RL.LOCK lock b 1h WAIT 1h"]);
    client.script(
        "CONFIG SET maxmemory 1 => OK
        RL.FIXED k 1 1 => -OOM
        RL.SLIDE k 1 1 => -OOM
        RL.BUCKET k 1 1 => -OOM
        CL.THROTTLE k 1 1 1 => -OOM
        RL.ALL k 'FIXED 1 1' => -OOM
        RL.RESERVE r 1 k 'FIXED 1 1' => -OOM
        RL.PAGE k 1 0 1 => -OOM
        RL.IDEM k 1 => -OOM
        RL.LOCK k a 1 => -OOM
        RL.EXTEND lock a 2h => 7200000
        RL.COMMIT open a RESULT kept => 1
        RL.COMMIT page a => 1
        RL.SETTLE receipt fixed 5 => 1
        RL.RELEASE lock a => 1
        RL.INFO fixed => kind fixed ttl_ms ~3600000 used 8 waiting 0 waiters [ ]",
    );
    waiter.receive().assert("1 ...");
}

#[test]
fn an_eviction_policy_is_warned_of_at_the_start_and_after_config_set() {
    let (server, mut client) = start_with("maxmemory-policy volatile-lru");
    for (policy, risk, warnings) in
        [("volatile-ttl", "1", 1), ("noeviction", "0", 1), ("allkeys-lru", "1", 2)]
    {
        client.expect(&format!("CONFIG SET maxmemory-policy {policy}"), "OK");
        assert_eq!(client.info("rl_eviction_risk"), risk);
        assert_eq!(server.log().matches("can drop live locks").count(), warnings);
    }
}

#[test]
fn changes_are_announced_everywhere_and_refusals_nowhere() {
    let (server, mut client) = start_with("notify-keyspace-events KA");
    client.script(ONE_OF_EACH);
    let mut listener = server.client();
    listener.run("PSUBSCRIBE __keyspace@0__:*");
    for (call, event) in [
        ("RL.FIXED fixed 4 1h", None),
        ("RL.FIXED fixed 9 1h PEEK", None),
        ("RL.SLIDE slide 9 1h COST 0", None),
        ("RL.SLIDE slide 3 1h", None),
        ("RL.BUCKET bucket 3 1h", None),
        ("RL.FIXED ban 9 1h FORCE", None),
        ("RL.ALL fixed 'FIXED 9 1h' slide 'SLIDE 3 1h'", None),
        ("RL.RESERVE receipt 1h fixed 'FIXED 10 1h'", None),
        ("RL.PAGE page 10 0 1h", None),
        ("RL.IDEM idem 1h OWNER b", None),
        ("RL.COMMIT idem a", None),
        ("RL.LOCK lock b 1h WAIT 30ms", None),
        ("RL.RELEASE lock b", None),
        ("RL.EXTEND lock a 1ms", None),
        ("RL.SLIDE lock 1 1", None),
        ("RL.FIXED fixed 9 1h", Some("set")),
        ("RL.SLIDE slide 9 1h", Some("set")),
        ("RL.BUCKET bucket 9 1h", Some("set")),
        ("RL.COMMIT page a", Some("set")),
        ("RL.EXTEND lock a 2h", Some("set")),
        ("RL.RELEASE lock a", Some("del")),
    ] {
        let key = call.split(' ').nth(1).unwrap();
        let (mut watcher, mut tracker) = (server.client(), Client::connect_as(server.port, "resp3").unwrap());
        watcher.script(&format!("WATCH {key} => OK\n MULTI => OK\n PING => QUEUED"));
        tracker.pipeline(["CLIENT TRACKING on", &format!("RL.INFO {key}")]);
        let changes_before = client.info("rdb_changes_since_last_save");

        client.run(call);
        let is_resend =
            ["RL.RESERVE receipt", "RL.COMMIT idem", "RL.EXTEND"].iter().any(|start| call.starts_with(start));
        let is_replicated = client.info("rdb_changes_since_last_save") != changes_before;
        assert_eq!(is_replicated, event.is_some() || is_resend, "{call}");
        watcher.expect("EXEC", if event.is_some() { "nil" } else { "PONG" });
        tracker.expect("PING", &event.map_or("PONG".into(), |_| format!("[ {key} ]")));
        client.run("PUBLISH __keyspace@0__:end end");
        for ending in event.map(|event| format!(":{key} {event}")).into_iter().chain([":end end".into()]) {
            assert!(listener.receive().to_string().ends_with(&ending), "{call}");
        }
    }
}

#[test]
fn the_least_privileged_user_of_the_docs_can_do_that_and_no_more() {
    let (server, mut admin) = start();
    let docs = include_str!("../../docs/operations.md");
    let examples: Vec<&str> = docs
        .split("```")
        .filter_map(|block| block.strip_prefix("text\n"))
        .filter(|block| block.starts_with("ACL SETUSER"))
        .collect();
    let (version, is_valkey) = (admin.info("redis_version"), !admin.info("valkey_version").is_empty());
    let has_category = admin.run("ACL CAT").0.contains(&b"rl".to_vec());
    assert_eq!((examples.len(), has_category), (2, is_valkey || version.as_str() >= "7.4"));
    for example in examples.iter().filter(|example| has_category || !example.contains("@rl")) {
        admin.run("ACL DELUSER api");
        for line in example.lines() {
            admin.expect(line, "OK");
        }
        server.client().script(
            "AUTH api secret => OK
            RL.ALL api:a 'FIXED 9 1h' api:b 'FIXED 9 1h' => 1 ...
            RL.LOCK api:lock a 20ms => 1 ...
            RL.LOCK api:lock b 1h WAIT 1m => 1 ...
            RL.RELEASE api:lock b => 1
            WAIT 0 0 => 0
            SELECT 1 => OK
            DEL api:a => -NOPERM
            SET api:a 0 => -NOPERM
            RL.FIXED other 9 1h => -NOPERM
            RL.ALL api:a 'FIXED 9 1h' other 'FIXED 9 1h' => -NOPERM
            RL.RESERVE other 1h api:a 'FIXED 9 1h' => -NOPERM
            RL.RESERVE api:r 1h api:a 'FIXED 9 1h' other 'FIXED 9 1h' => -NOPERM
            RL.SETTLE api:r api:a 1 other 1 => -NOPERM",
        );
    }
    admin.expect("ACL SETUSER reader on nopass ~* +@all -@write", "OK");
    let mut reader = server.client();
    reader.script("AUTH reader any => OK\n RL.INFO k => nil");
    reader.expect("RL.FIXED k 1 1", if version.starts_with("7.0") { "1 ..." } else { "-NOPERM" });
}
