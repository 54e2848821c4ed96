//! The jobs that people write by hand.

use crate::support::*;

const LUA_LIMITER: &str = "local used = tonumber(redis.call('GET', KEYS[1]) or 0) if used >= 2 then return 0 end \
    if redis.call('INCR', KEYS[1]) == 1 then redis.call('EXPIRE', KEYS[1], 100) end return 1";

#[test]
fn two_requests_for_each_device_and_route() {
    start().1.script(
        "RL.FIXED d1:/pay 2 10 => 1 2 1 0 10000
        RL.FIXED d1:/pay 2 10 => 1 2 0 0 ~10000
        RL.FIXED d1:/pay 2 10 => 0 2 0 ~10000 ~10000
        RL.FIXED d1:/cart 2 10 => 1 2 1 0 10000
        RL.FIXED d2:/pay 2 10 PEEK => 1 2 2 0 0
        GET d1:/pay => 2
        EXISTS d2:/pay => 0",
    );
}

#[test]
fn a_lua_counter_carries_on_and_back() {
    start().1.script(&format!(
        "EVAL \"{LUA_LIMITER}\" 1 k => 1
        RL.FIXED k 2 1h => 1 2 0 0 ~100000
        EVAL \"{LUA_LIMITER}\" 1 k => 0
        RL.FIXED k 2 1h => 0 2 0 ~100000 ~100000
        PERSIST k => 1
        RL.FIXED k 2 1h PEEK => 0 ...
        PTTL k => -1
        RL.FIXED k 2 1h => 0 2 0 3600000 3600000
        PTTL k => ~3600000"
    ));
}

#[test]
fn no_span_holds_more_than_the_limit() {
    let (_server, mut client) = start();
    let mut admitted_at_ms = Vec::new();
    eventually("several windows have passed", || {
        let replies = client.pipeline(["MULTI", "RL.SLIDE k 5 40ms", "PEXPIRETIME k", "EXEC"]);
        if replies[3].is("[ 1 ...") {
            admitted_at_ms.push(replies[3].number(7) - 40);
        }
        admitted_at_ms.len() == 25
    });
    assert!(admitted_at_ms.windows(6).all(|six| six[5] - six[0] >= 40), "{admitted_at_ms:?}");
}

#[test]
fn an_export_serves_each_page_once_in_order_and_only_on_success() {
    let (_server, mut client) = start();
    client.expect("RL.PAGE app 10 0 1h MAXLIMIT 100 OWNER a", "1 ok 1 0 0 3600000");
    let window_end = client.run("PEXPIRETIME app").to_string();
    client.script(&format!(
        "RL.PAGE app 10 0 1h MAXLIMIT 100 OWNER b => 0 busy 1 0 ~30000 ~3600000
        RL.RELEASE app a => 1
        RL.COMMIT app a => 0
        RL.PAGE app 10 5 1h MAXLIMIT 100 OWNER b => 0 ahead 1 0 -1 ~3600000
        RL.PAGE app 1000000 0 1h MAXLIMIT 100 OWNER b => 0 oversize 1 0 -1 ~3600000
        RL.PAGE app 10 0 1h MAXLIMIT 100 OWNER b => 1 ok 1 0 0 ~3600000
        RL.EXTEND app b 5m => 300000
        RL.COMMIT app b => 1
        RL.COMMIT app b => 1
        RL.PAGE app 10 0 1h MAXLIMIT 100 OWNER b => 0 repeat 1 10 ~3600000 ~3600000
        RL.PAGE app 10 5 1h MAXLIMIT 100 OWNER c => 0 repeat 1 10 ~3600000 ~3600000
        RL.PAGE app 10 10 2h MAXLIMIT 100 => 1 ok 2 20 0 ~3600000
        RL.PAGE app 10 10 2h MAXLIMIT 100 REPEATS 1 => 1 ok 2 20 0 ~3600000
        RL.PAGE app 10 10 2h MAXLIMIT 100 REPEATS 1 => 0 repeat ...
        PEXPIRETIME app => {window_end}"
    ));
}

#[test]
fn an_export_in_any_order_starts_over_after_its_window() {
    let (_server, mut client) = start();
    client.script(
        "RL.PAGE app 10 20 1h ANYORDER => 1 ok 3 0 0 3600000
        RL.PAGE app 10 0 1h ANYORDER => 1 ok 1 10 0 ~3600000
        RL.PAGE app 10 15 1h ANYORDER => 0 repeat 2 10 ~3600000 ~3600000
        RL.PAGE app 10 10 1h ANYORDER => 1 ok 2 30 0 ~3600000
        RL.PAGE brief 10 0 20ms => 1 ok ...",
    );
    client.until("RL.PAGE brief 10 0 20ms", "1 ok 1 10 0 20");
}

#[test]
fn a_repeated_timestamp_is_refused_for_30_seconds() {
    start().1.script(
        "RL.IDEM u7:1700000000123 30 => 1 new 1 0 nil
        RL.IDEM u7:1700000000123 30 => 0 done 1 -1 nil
        PTTL u7:1700000000123 => ~30000",
    );
}

#[test]
fn one_request_at_a_time_for_a_url() {
    start().1.script(
        "RL.LOCK u7:/checkout r1 30 ID 1 => 1 * 1 30000
        RL.LOCK u7:/checkout r2 30 ID 1 => 0 0 0 ~30000
        RL.RELEASE u7:/checkout r1 ID 1 => 1
        RL.LOCK u7:/checkout r2 30 ID 1 => 1 * 1 30000",
    );
}

#[test]
fn a_clients_token_replays_the_stored_response() {
    start().1.script(
        "RL.IDEM token 1d FINGERPRINT f OWNER a => 1 new 1 0 nil
        RL.IDEM token 1d FINGERPRINT f OWNER a => 1 new 1 0 nil
        RL.IDEM token 1d FINGERPRINT f OWNER b => 0 busy 1 ~30000 nil
        RL.COMMIT token b RESULT wrong => 0
        RL.COMMIT token a RESULT created => 1
        RL.COMMIT token a RESULT changed => 1
        RL.RELEASE token a => 0
        RL.IDEM token 1d FINGERPRINT f OWNER b => 0 done 1 -1 created
        RL.IDEM token 1d FINGERPRINT g OWNER b => 0 mismatch 1 -1 nil
        PTTL token => ~86400000",
    );
}

#[test]
fn a_request_id_is_refused_only_in_flight() {
    start().1.script(
        "RL.IDEM id 1m OWNER a => 1 new 1 0 nil
        RL.IDEM id 1m OWNER b => 0 busy 1 ~30000 nil
        RL.RELEASE id a => 1
        EXISTS id => 0
        RL.IDEM id 1m OWNER b => 1 new 1 0 nil",
    );
}

#[test]
fn a_dead_workers_request_is_recovered_or_left_to_a_person() {
    let (_server, mut client) = start();
    client.script("RL.IDEM k 1h OWNER a LEASE 1ms => 1 new ...\n RL.IDEM pay 1h OWNER a LEASE 1ms NOTAKEOVER => 1 new ...");
    client.until("RL.IDEM pay 1h PEEK", "0 unknown 1 -1 nil");
    client.script(
        "RL.IDEM k 1h OWNER b TAKEOVER => 1 recovered 2 0 nil
        RL.COMMIT k a => 0
        RL.IDEM pay 1h OWNER b => 0 unknown 1 -1 nil
        RL.INFO pay => kind idem ttl_ms ~3600001 status unknown owner a attempt 1 ...
        RL.COMMIT pay a RESULT late => 1
        RL.IDEM pay 1h OWNER b => 0 done 1 -1 late",
    );
}

#[test]
fn a_lock_is_exclusive_reentrant_and_owned() {
    let (_server, mut client) = start();
    let fence = client.expect("RL.LOCK k a 1h ID outer", "1 * 1 3600000").number(1);
    client.script(&format!(
        "RL.LOCK k a 1m ID inner => 1 {fence} 2 ~3600000
        RL.LOCK k a 1m ID inner => 1 {fence} 2 ~3600000
        RL.LOCK k b 1m ID outer => 0 0 0 ~3600000
        RL.RELEASE k b ID outer => 0
        RL.EXTEND k b 2h => 0
        RL.EXTEND k a 2h => 7200000
        RL.RELEASE k a ID inner => 1
        RL.RELEASE k a ID inner => 0
        RL.INFO k => kind lock ttl_ms ~7200000 holder_count 1 holders [ [ owner a fence {fence} lease_ms ~7200000 holds 1 permits 1 held_ms * cost 1 ] ] waiting 0 waiters [ ]
        RL.RELEASE k a => 1
        RL.INFO k => nil"
    ));
}

#[test]
fn a_database_that_checks_the_fence_refuses_a_holder_whose_lease_ran_out() {
    let (mut server, mut client) = start();
    let write = |fence| {
        let script = "if tonumber(ARGV[1]) < tonumber(redis.call('GET', KEYS[1]) or 0) then return 0 end \
            redis.call('SET', KEYS[1], ARGV[1]) return 1";
        format!("EVAL \"{script}\" 1 row {fence}")
    };
    let mut fences = vec![client.expect("RL.LOCK k slow 5ms ID 1", "1 ...").number(1)];
    client.until("RL.EXTEND k slow 1ms", "0");
    fences.push(client.expect("RL.LOCK k next 1h ID 1", "1 ...").number(1));
    client.expect(&write(fences[1]), "1");
    client.expect(&write(fences[0]), "0");

    for reset in ["DEL k", "FLUSHALL"] {
        client.run(reset);
        fences.push(client.expect("RL.LOCK k next 1h ID 1", "1 ...").number(1));
    }
    server.kill();
    server.start();
    fences.push(server.client().expect("RL.LOCK k next 1h ID 1", "1 ...").number(1));
    assert!(fences.is_sorted_by(|earlier, later| earlier < later), "{fences:?}");
}

#[test]
fn commands_work_in_multi_and_lua() {
    start().1.script(
        "MULTI => OK
        RL.FIXED f 1 1h => QUEUED
        RL.LOCK l a 1h => QUEUED
        RL.LOCK l b 1h WAIT 1h => QUEUED
        EXEC => [ 1 1 0 0 3600000 ] [ 1 * 1 3600000 ] [ 0 0 0 ~3600000 ]
        EVAL \"return redis.call('RL.LOCK', KEYS[1], 'b', 10, 'WAIT', 3600)\" 1 l => 0 0 0 ~3600000
        EVAL \"return redis.call('RL.SLIDE', KEYS[1], '9007199254740991', 0.5)\" 1 s => 1 9007199254740991 9007199254740990 0 500",
    );
}
