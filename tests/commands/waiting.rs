use crate::support::*;

pub fn queue_up<const N: usize>(server: &Server, lines: [&str; N]) -> [Client; N] {
    let mut watcher = server.client();
    lines.map(|line| watcher.park(server.client(), line))
}

#[test]
fn the_lock_is_handed_over_in_order_inside_the_release() {
    let (server, mut client) = start();
    client.expect("RL.LOCK k a 1h", "1 ...");
    let [mut b, mut c, mut d] =
        queue_up(&server, ["RL.LOCK k b 1h WAIT 1h", "RL.LOCK k c 1h WAIT 1h", "RL.LOCK k d 1h WAIT 1h"]);
    client.expect("RL.LOCK k a 1h", "1 * 2 ...");

    let replies = client.pipeline(["RL.RELEASE k a", "RL.RELEASE k a", "RL.LOCK k a 1h"]);
    assert!(replies[2].is("0 0 0 ~3600000"));
    b.receive().assert("1 * 1 3600000");

    client.script(
        "MULTI => OK
        RL.RELEASE k b => QUEUED
        RL.LOCK k b 1h WAIT 1h => QUEUED
        RL.INFO k => QUEUED
        EXEC => 1 [ 0 0 0 ~3600000 ] [ kind lock ttl_ms * holder_count 1 holders [ [ owner c ...",
    );
    c.receive().assert("1 * 1 3600000");

    let lua = "redis.call('RL.RELEASE', KEYS[1], 'c') return redis.call('RL.LOCK', KEYS[1], 'c', 10)";
    client.expect(&format!("EVAL \"{lua}\" 1 k"), "0 0 0 ~3600000");
    d.receive().assert("1 * 1 3600000");
}

#[test]
fn readers_wait_behind_a_writer_and_then_get_in_together() {
    let (server, mut client) = start();
    client.expect("RL.LOCK k r1 1h SHARED", "1 ...");
    let [mut writer, mut r2, mut r3, _last] = queue_up(
        &server,
        [
            "RL.LOCK k w 1h WAIT 1h",
            "RL.LOCK k r2 1h SHARED WAIT 1h",
            "RL.LOCK k r3 1h SHARED WAIT 1h",
            "RL.LOCK k w2 1h WAIT 1h",
        ],
    );
    client.script(
        "RL.LOCK k r4 1h SHARED => 0 0 0 ~3600000
        RL.LOCK k r1 1h => -ERR the owner holds this lock with other PERMITS
        RL.RELEASE k r1 => 1",
    );
    writer.receive().assert("1 ...");
    let info = client.pipeline(["RL.RELEASE k w", "RL.INFO k"]).remove(1);
    assert_eq!((info.field("holder_count"), info.field("waiting")), (Some(2), Some(1)));
    assert!(r2.receive().assert("1 ...").number(1) < r3.receive().assert("1 ...").number(1));
}

#[test]
fn readers_get_in_when_the_writer_before_them_times_out() {
    let (server, mut client) = start();
    client.expect("RL.LOCK k r1 1h SHARED", "1 ...");
    let started_ms = client.now_ms();
    let [mut writer] = queue_up(&server, ["RL.LOCK k w 1h WAIT 500ms"]);
    let fence = client.expect("RL.LOCK k r2 1h SHARED WAIT 1h", "1 ...").number(1);
    assert!(fence / 1_000 >= started_ms + 500);
    writer.receive().assert("0 0 0 ~3600000");
}

#[test]
fn a_semaphore_lets_in_as_many_as_it_has_permits() {
    let (server, mut client) = start();
    client.script("RL.LOCK k a 1h PERMITS 2 => 1 ...\n RL.LOCK k b 1m PERMITS 3 => 1 ...\n RL.LOCK k c 1h PERMITS 3 => 0 0 0 ~60000");
    let [mut c, mut d] =
        queue_up(&server, ["RL.LOCK k c 1h PERMITS 3 WAIT 1h", "RL.LOCK k d 1h PERMITS 3 WAIT 1h"]);
    client.expect("RL.RELEASE k a", "1");
    assert!(c.receive().is("1 ...") && d.receive().is("1 ..."));
}

#[test]
fn a_dead_holders_lock_passes_on_at_the_end_of_its_extended_lease() {
    let (server, mut client) = start_with("hz 1\ndynamic-hz no");
    client.expect("RL.LOCK k dead 700ms", "1 ...");
    let [mut waiter] = queue_up(&server, ["RL.LOCK k next 1h WAIT 1h"]);
    client.expect("RL.EXTEND k dead 900ms", "900");
    let lease_end_ms = client.run("PEXPIRETIME k").number(0);
    // A fence is the time of the grant.
    let granted_ms = waiter.receive().assert("1 * 1 3600000").number(1) / 1_000;
    assert!(granted_ms >= lease_end_ms);
    client.expect("PEXPIRETIME k", &(granted_ms + 3_600_000).to_string());
}

#[test]
fn a_grant_and_a_time_out_at_once_give_one_reply_that_is_true() {
    let (_server, mut client) = start();
    for round in 0..150 {
        let wait = format!("RL.LOCK {round} b 1h WAIT {}ms", 2 + round % 3);
        let replies = client.pipeline([
            &format!("RL.LOCK {round} a 3ms"),
            &wait,
            &format!("RL.RELEASE {round} b"),
            "ECHO end",
        ]);
        assert!(replies[1].number(0) == replies[2].number(0) && replies[3].is("end"), "{replies:?}");
        assert!(replies[1].number(3) > 0);
    }
}

#[test]
fn killed_waiters_delay_nobody() {
    let (server, mut client) = start();
    client.expect("RL.LOCK k holder 1h", "1 ...");
    let lines = [1, 2, 3, 4, 5, 6].map(|owner| format!("RL.LOCK k {owner} 1h ID 1 WAIT 1h"));
    let [killed @ .., mut sixth] = queue_up(&server, lines.each_ref().map(String::as_str));
    drop(killed);
    client.await_waiters(1);
    client
        .pipeline(["RL.RELEASE k holder", "RL.INFO k"])
        .remove(1)
        .assert("kind lock ttl_ms * holder_count 1 holders [ [ owner 6 ...");
    sixth.receive().assert("1 ...");
}

#[test]
fn a_waiter_that_reconnects_keeps_its_place_and_deadline() {
    let (server, mut client) = start();
    client.expect("RL.LOCK k holder 1h", "1 ...");
    let [first, brief, _second] = queue_up(
        &server,
        ["RL.LOCK k a 1h ID 1 WAIT 1h", "RL.LOCK k c 1h ID 1 WAIT 1s", "RL.LOCK k b 1h ID 1 WAIT 1h"],
    );
    drop((first, brief));
    client.await_waiters(1);
    let [mut first] = queue_up(&server, ["RL.LOCK k a 1h ID 1 WAIT 1h"]);
    client.script("RL.LOCK k c 1h ID 1 WAIT 1h => 0 0 0 ~3600000\n RL.RELEASE k holder => 1");
    first.receive().assert("1 * 1 3600000");
}

#[test]
fn grants_by_timers_reach_the_replica_and_the_aof() {
    let (mut primary, mut client) = start_with("appendonly yes\nappendfsync always");
    let replica = primary.replica(Server::without_module);
    client.script(
        "RL.LOCK lock dead 50ms => 1 ...
        RL.LOCK lock next 1h WAIT 1h => 1 ...
        RL.IDEM idem 1h OWNER dead LEASE 50ms => 1 new ...
        RL.IDEM idem 1h OWNER next LEASE 1h WAIT 1h TAKEOVER => 1 recovered 2 0 nil
        WAIT 1 0 => 1",
    );
    let granted = client.dump();
    assert_eq!((granted.len(), &replica.client().dump()), (2, &granted));
    primary.kill();
    primary.start();
    assert_eq!(primary.client().dump(), granted);
}

fn duplicates(server: &Server) -> Vec<Client> {
    let send = |owner| {
        let mut duplicate = server.client();
        duplicate.send(&format!("RL.IDEM k 1h OWNER {owner} LEASE 1h WAIT 1h TAKEOVER"));
        server.client().until(
            "RL.INFO k",
            &format!(
                "kind idem ttl_ms * status * owner * attempt * lease_ms * result_bytes nil note nil waiting {owner} ..."
            ),
        );
        duplicate
    };
    (1..=100).map(send).collect()
}

#[test]
fn a_hundred_duplicates_get_the_one_result() {
    let (server, mut client) = start();
    client.expect("RL.IDEM k 1h OWNER worker LEASE 1h", "1 new ...");
    let mut waiting = duplicates(&server);
    client.script(
        "RL.IDEM k 1h OWNER late WAIT 5ms => 0 busy 1 ~3600000 nil
        RL.IDEM k 1h OWNER other FINGERPRINT x WAIT 1h => 0 mismatch 1 -1 nil
        RL.RELEASE k worker => 1",
    );
    waiting.remove(0).receive().assert("1 new 1 0 nil");
    client.pipeline(["MULTI", "RL.COMMIT k 1 RESULT paid", "DEL k", "EXEC"]);
    assert!(waiting.iter_mut().all(|duplicate| duplicate.receive().is("0 done 1 -1 paid")));
}

#[test]
fn when_the_worker_dies_exactly_one_duplicate_recovers() {
    let (server, mut client) = start();
    client.script("RL.IDEM dying 1h OWNER worker LEASE 1ms => 1 new ...\n RL.IDEM k 1h OWNER worker LEASE 1h => 1 new ...");
    let mut waiting = duplicates(&server);
    // The worker's lease ends, at a moment of the test's choosing.
    client.expect("RENAME dying k", "OK");
    waiting.remove(0).receive().assert("1 recovered 2 0 nil");
    assert_eq!([client.info("rl_waiters"), client.info("rl_takeovers")], ["99", "1"]);
    client.script("RL.COMMIT k worker RESULT stale => 0\n RL.COMMIT k 1 RESULT paid => 1");
    assert!(waiting.iter_mut().all(|duplicate| duplicate.receive().is("0 done 2 -1 paid")));
}

#[test]
fn nothing_is_left_after_the_waiters_have_gone() {
    let (server, mut client) = start_with("latency-tracking no\nslowlog-log-slower-than -1");
    let mut round = |first_key: u32| {
        let mut waiter = server.client();
        for key in (first_key..first_key + 500).map(|key| format!("{key:0200}")) {
            client.expect(&format!("RL.LOCK {key} a 1h"), "1 ...");
            waiter.send(&format!("RL.LOCK {key} b 1h WAIT 1h"));
            while client.run(&format!("RL.INFO {key}")).field("waiting") == Some(0) {}
            if key.ends_with('0') {
                waiter = server.client();
            } else {
                client.expect(&format!("RL.RELEASE {key} a"), "1");
                waiter.receive().assert("1 ...");
            }
        }
        drop(waiter);
        client.expect("FLUSHALL SYNC", "OK");
        eventually("every queue has gone", || client.info("rl_wait_queues") == "0");
        assert_eq!([client.info("rl_waiters"), client.info("blocked_clients")], ["0", "0"]);
        let [used, of_clients] =
            ["used_memory", "mem_clients_normal"].map(|field| client.info(field).parse::<i64>().unwrap());
        used - of_clients
    };
    let (warm, later) = (round(0), round(500));
    assert!(later - warm < 64_000, "{warm} bytes grew to {later}");
    // The server refuses this while a timer or a blocked client is left.
    client.expect("MODULE UNLOAD rl", "OK");
}
