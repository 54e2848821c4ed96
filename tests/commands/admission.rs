//! `WAIT` on limiters and rules: when a call waits, what it is charged, and when it is refused.

use std::thread;

use crate::support::*;
use crate::waiting::queue_up;

pub const LIMITERS: [&str; 3] = ["FIXED", "SLIDE", "BUCKET"];

#[test]
fn a_call_waits_until_it_fits_and_is_charged_then() {
    let (_server, mut client) = start_with("hz 1\ndynamic-hz no");
    for kind in LIMITERS {
        let started_ms = client.now_ms();
        client.expect(&format!("RL.{kind} {kind} 2 200ms COST 2 WAIT 1h"), "1 2 0 0 200");
        client.expect(&format!("RL.{kind} {kind} 2 200ms wait 1h COST 2"), "1 2 0 0 200");
        client.expect(
            &format!("RL.ALL {kind} '{kind} 2 200ms COST 2 WAIT 1h'"),
            "1 2 0 0 200 [ [ 1 2 0 0 200 ] ]",
        );
        assert!(client.now_ms() >= started_ms + 400, "{kind}");
    }
}

#[test]
fn a_call_that_cannot_fit_in_time_is_refused_at_once() {
    let (_server, mut client) = start();
    for kind in LIMITERS {
        client.script(&format!(
            "FLUSHALL => OK
            RL.{kind} k 1 1h => 1 ...
            RL.{kind} k 1 1h WAIT 30m => 0 1 0 ~3600000 ~3600000
            RL.{kind} k 1 1h WAIT 0 => 0 1 0 ~3600000 ~3600000
            RL.{kind} k 1 1h WAIT 1d COST 2 => 0 1 0 -1 ~3600000
            RL.{kind} k 1 1h WAIT 1d COST 0 => 1 1 0 0 ~3600000
            RL.{kind} day 1 1d => 1 ...
            RL.ALL k '{kind} 1 1h WAIT 2h' day '{kind} 1 1d' => 0 1 0 ~86400000 ...
            RL.RESERVE r 1h k '{kind} 1 1h' day '{kind} 1 1d WAIT 2d' => 0 1 0 ~86400000 ...
            RL.ALL k '{kind} 1 1h WAIT 2h' other '{kind} 0 1h WAIT 2h' => 0 0 0 -1 ...
            DBSIZE => 2"
        ));
    }
    assert_eq!(client.info("rl_wait_queues"), "0");
}

#[test]
fn wrong_waits_are_errors_that_name_the_cause() {
    let (_server, mut client) = start();
    for (options, causes) in [
        ("WAIT 1s PEEK", &["WAIT", "PEEK"][..]),
        ("FORCE WAIT 1s", &["WAIT", "FORCE"]),
        ("WAIT 1s BAN 1s", &["WAIT", "BAN"]),
        ("WAIT 0 BAN 1s", &["WAIT", "BAN"]),
        ("WAIT 1s MAXDELAY 1s", &["MAXDELAY"]),
        ("WAIT 1s WAIT 1s", &["WAIT"]),
        ("WAIT", &["WAIT"]),
        ("WAIT -1", &["WAIT", "duration"]),
        ("WAIT soon", &["WAIT", "duration"]),
        ("WAIT 3651d", &["WAIT", "3650d"]),
    ] {
        for kind in LIMITERS {
            for call in [
                format!("RL.{kind} k 5 1h {options}"),
                format!("RL.ALL k '{kind} 5 1h {options}'"),
                format!("RL.RESERVE r 1h a 'FIXED 5 1h' k '{kind} 5 1h {options}'"),
            ] {
                let error = client.expect(&call, "-ERR").to_string();
                assert!(causes.iter().all(|cause| error.contains(cause)), "{call}: {error}");
            }
        }
    }
    client.script(
        "DBSIZE => 0\n RL.ALL a 'FIXED 5 1h WAIT 1s' b 'FIXED 5 1h BAN 1s' c 'FIXED 0 1h FORCE' => 1 ...",
    );
}

#[test]
fn nothing_is_charged_during_the_wait_and_everything_at_the_grant() {
    let (server, mut client) = start();
    client.expect("RL.FIXED a 1 1h", "1 ...");
    let [mut waiter] = queue_up(
        &server,
        ["RL.RESERVE r 1m a 'FIXED 1 1h WAIT 2h' b 'SLIDE 5 1h COST 2' c 'FIXED 1 1h COST 3 FORCE'"],
    );
    client.expect("KEYS *", "a");
    let freed_ms = client.now_ms() + 5;
    eventually("the waiter has waited", || client.now_ms() >= freed_ms);
    client.expect("DEL a", "1");
    waiter
        .receive()
        .assert("1 1 0 0 3600000 [ [ 1 1 0 0 3600000 ] [ 1 5 3 0 3600000 ] [ 1 1 0 0 3600000 ] ]");
    client.expect("MGET a c", "1 3");
    assert!(client.run("PEXPIRETIME r").number(0) >= freed_ms + 60_000, "the ttl starts at the grant");
}

#[test]
fn a_refund_serves_waiters_inside_the_settlement() {
    let (server, mut client) = start();
    for kind in LIMITERS {
        client.script(&format!("FLUSHALL => OK\n RL.RESERVE r 1h k '{kind} 9 1h COST 9' => 1 ..."));
        let [mut single, mut combined] = queue_up(
            &server,
            [
                &format!("RL.{kind} k 9 1h COST 4 WAIT 2h"),
                &format!("RL.ALL k '{kind} 9 1h COST 3 WAIT 2h' b 'FIXED 5 1h'"),
            ],
        );
        client.pipeline(["MULTI", "RL.SETTLE r k 1", "GET b", "EXEC"]).remove(3).assert("1 1");
        single.receive().assert("1 9 4 0 *");
        combined.receive().assert("1 9 1 0 ...");
    }
}

#[test]
fn other_rules_are_judged_when_the_key_has_room_and_only_that_refusal_bans() {
    let (server, mut client) = start();
    client.expect("RL.FIXED a 1 1h", "1 ...");
    let [mut waiter] = queue_up(&server, ["RL.ALL a 'FIXED 1 1h WAIT 2h' b 'FIXED 1 1h BAN 1d'"]);
    // The second call on `a` makes the server look at the waiter, whose own key is still full.
    client.script("RL.FIXED b 1 1h => 1 ...\n RL.FIXED a 1 1h => 0 ...\n RL.INFO b => kind fixed ...");
    assert_eq!(client.info("rl_waiters"), "1");
    client.expect("DEL a", "1");
    waiter.receive().assert("0 1 0 86400000 86400000 [ [ 1 1 1 0 0 ] [ 0 1 0 86400000 86400000 ] ]");
    client.script("RL.INFO b => kind ban ...\n EXISTS a => 0");
}

#[test]
fn a_wait_counts_from_the_arrival_for_each_rule() {
    let (server, mut client) = start();
    for (b_wait, reply) in [("1ms", "0 1 0 * * [ [ 1 1 1 0 0 ] [ 0 ..."), ("1h", "1 ...")] {
        client.script("FLUSHALL => OK\n RL.FIXED a 1 1h => 1 ...");
        let [mut waiter] =
            queue_up(&server, [&format!("RL.ALL a 'FIXED 1 1h WAIT 2h' b 'FIXED 1 1s WAIT {b_wait}'")]);
        client.pipeline(["MULTI", "RL.FIXED b 1 1s", "DEL a", "RL.FIXED a 1 1h PEEK", "EXEC"]);
        waiter.receive().assert(reply);
    }
}

#[test]
fn a_waiter_behind_another_times_out_and_is_charged_nothing() {
    let (server, mut client) = start();
    client.expect("RL.FIXED k 5 1h", "1 ...");
    let _first = queue_up(&server, ["RL.FIXED k 5 1h COST 5 WAIT 2h"]);
    let before = client.dump();
    for call in
        ["RL.FIXED k 5 1h WAIT 50ms", "RL.RESERVE r 1h b 'SLIDE 5 1h' l 'LOCK 1h' k 'FIXED 5 1h WAIT 50ms'"]
    {
        let started_ms = client.now_ms();
        assert!(client.expect(call, "0 5 ...").number(3) >= 1);
        assert!(client.now_ms() >= started_ms + 50);
    }
    assert_eq!(client.dump(), before);
}

#[test]
fn waiters_that_left_are_charged_nothing_and_delay_nobody() {
    let (server, mut client) = start();
    client.expect("RL.FIXED k 5 1h", "1 ...");
    let [gone @ .., mut last] = queue_up(
        &server,
        [
            "RL.FIXED k 5 1h COST 5 WAIT 2h",
            "RL.ALL k 'FIXED 5 1h WAIT 2h' b 'FIXED 5 1h'",
            "RL.RESERVE r 1h k 'FIXED 5 1h COST 5 WAIT 2h' l 'LOCK 1h'",
            "RL.FIXED k 5 1h COST 2 WAIT 2h",
        ],
    );
    let [first, others @ ..] = gone;
    drop(others);
    client.await_waiters(2);
    drop(first);
    last.receive().assert("1 5 2 0 *");
    client.script("KEYS * => k\n RL.FIXED k 5 1h => 1 5 1 0 *");
}

#[test]
fn a_counter_without_a_ttl_does_not_hold_a_waiter_for_ever() {
    start().1.script(
        "MSET a 1 b 1 => OK
        RL.FIXED a 1 30ms WAIT 1h => 1 1 0 0 30
        RL.ALL b 'FIXED 1 30ms WAIT 1h' c 'FIXED 5 1h' => 1 1 0 0 30 ...",
    );
}

#[test]
fn in_multi_scripts_and_other_modules_wait_counts_as_zero() {
    let (_server, mut client) = start_with(&format!("loadmodule \"{}\"", meddler_path()));
    client.script("RL.FIXED k 1 1h => 1 ...\n RL.LOCK l holder 1h => 1 ...");
    for call in [
        "RL.FIXED k 1 1h WAIT 2h",
        "RL.ALL k 'FIXED 1 1h WAIT 2h'",
        "RL.RESERVE r 1h b 'FIXED 5 1h' l 'LOCK 1h WAIT 2h'",
    ] {
        client.pipeline(["MULTI", call, "EXEC"]).remove(2).assert("[ 0 1 0 ~3600000 ...");
        client.expect(&format!("EVAL 'return redis.call(unpack(ARGV))' 0 {call}"), "0 1 0 ~3600000 ...");
        client.expect(&format!("MEDDLE.CALL {call}"), "0 1 0 ~3600000 ...");
    }
    assert_eq!([client.run("DBSIZE").text(0), client.info("rl_wait_queues")], ["2", "0"]);
}

#[test]
fn a_user_without_blocking_commands_keeps_the_limiters() {
    let (_server, mut client) = start();
    client.script(
        "ACL SETUSER app on nopass ~* +@all -@blocking => OK
        AUTH app any => OK
        RL.FIXED a 1 20ms => 1 ...
        RL.FIXED a 1 20ms WAIT 1h => 1 ...
        RL.SLIDE b 5 1h => 1 ...
        RL.BUCKET c 5 1h => 1 ...
        RL.ALL a 'FIXED 1 20ms WAIT 1h' => 1 ...
        RL.RESERVE r 1h l 'LOCK 1h' => 1 ...
        RL.SETTLE r l 0 => 1",
    );
}

#[test]
fn calls_that_take_nothing_wait_for_their_own_bans() {
    let (server, mut client) = start();
    for key in ["a", "b"] {
        client.script(&format!("RL.FIXED {key} 1 1h => 1 ...\n RL.FIXED {key} 1 1h BAN 1h => 0 ..."));
    }
    let [_at_a, mut at_b] =
        queue_up(&server, ["RL.ALL a 'FIXED 1 1h COST 0 WAIT 2h'", "RL.ALL b 'FIXED 1 1h COST 0 WAIT 2h'"]);
    client.expect("DEL b", "1");
    at_b.receive().assert("1 1 1 ...");
}

#[test]
fn no_mix_of_calls_gets_more_than_the_limit() {
    const CALLS: [&str; 6] = [
        "RL.FIXED k 5 40ms",
        "RL.FIXED k 5 40ms WAIT 1h",
        "RL.FIXED k 5 40ms WAIT 15ms",
        "EVAL 'return redis.call(unpack(ARGV))' 0 RL.FIXED k 5 40ms WAIT 1h",
        "RL.ALL k 'FIXED 5 40ms WAIT 1h' b 'BUCKET 1 9ms WAIT 30ms'",
        "RL.RESERVE {} 1h b 'BUCKET 1 9ms WAIT 1h' k 'FIXED 5 40ms WAIT 1h' l 'LOCK 3ms WAIT 1h'",
    ];
    let (server, mut client) = start_with("appendonly yes\nappendfsync always");
    let started_ms = client.now_ms();
    let work = |worker: usize| {
        let mut client = server.client();
        let call = |turn: usize| CALLS[(worker + turn) % 6].replace("{}", &format!("r{worker}.{turn}"));
        (0..24).map(|turn| client.run(&call(turn)).number(0)).sum::<i64>()
    };
    let admitted: i64 = thread::scope(|scope| {
        let workers: Vec<_> = (0..8).map(|worker| scope.spawn(move || work(worker))).collect();
        workers.into_iter().map(|worker| worker.join().unwrap()).sum()
    });
    assert!((64..=5 * ((client.now_ms() - started_ms) / 40 + 1)).contains(&admitted), "{admitted}");
    // The AOF has each charge, and the end of each window.
    let (mut charges, mut used, mut window_end_ms) = (0, 0, 0);
    for words in server.aof_commands().iter().filter(|words| words.get(1).is_some_and(|key| key == "k")) {
        match Vec::from_iter(words.iter().map(String::as_str))[..] {
            ["DEL" | "UNLINK", _] => continue,
            ["SET", _, "1", "PXAT", end_ms] => {
                assert!(end_ms.parse::<i64>().unwrap() >= window_end_ms + 40, "a window began early");
                (used, window_end_ms) = (1, end_ms.parse().unwrap());
            }
            _ => used += 1,
        }
        charges += 1;
        assert!(used <= 5, "{words:?}");
    }
    assert_eq!(charges, admitted);
}
