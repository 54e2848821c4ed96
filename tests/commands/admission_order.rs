//! The four promises of order among calls that wait for limits.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

use crate::admission::LIMITERS;
use crate::support::*;
use crate::waiting::queue_up;

#[test]
fn equal_calls_are_served_in_order_of_arrival_while_they_move_between_keys() {
    let (server, mut client) = start();
    client.expect("RL.FIXED a 1 1h", "1 ...");
    let rules = "turn 'FIXED 100 1h' a 'FIXED 1 7ms WAIT 2h' b 'BUCKET 1 11ms WAIT 2h'";
    let mut waiters: Vec<_> =
        (0..30).map(|_| client.park(server.client(), &format!("RL.ALL {rules}"))).collect();
    client.expect("DEL a", "1");
    let left: Vec<_> = waiters.iter_mut().map(|waiter| waiter.receive().assert("1 ...").number(9)).collect();
    assert_eq!(left, Vec::from_iter((70..100).rev()));
}

#[test]
fn no_later_call_takes_from_the_key_at_which_one_waits() {
    let (server, mut client) = start();
    for kind in LIMITERS {
        let (limit, rule) = (format!("RL.{kind} k 10 1h"), format!("{kind} 10 1h"));
        client.script(&format!("FLUSHALL => OK\n RL.RESERVE r 1h k '{rule} COST 2' => 1 ..."));
        let [mut large, mut small] =
            queue_up(&server, [&format!("{limit} COST 10 WAIT 1d"), &format!("RL.ALL k '{rule} WAIT 1d'")]);
        let before = client.dump();
        for call in [
            limit.clone(),
            format!("{limit} PEEK"),
            format!("{limit} BAN 1d"),
            format!("{limit} WAIT 1ms"),
            format!("RL.ALL b '{rule}' k '{rule} BAN 1d'"),
            format!("RL.ALL b '{rule} PEEK' k '{rule} PEEK'"),
            format!("RL.RESERVE other 1h k '{rule}'"),
            format!("EVAL 'return redis.call(unpack(ARGV))' 0 {limit}"),
        ] {
            assert!((1..=3_600_000).contains(&client.expect(&call, "0 10 ...").number(3)), "{call}");
        }
        if kind == "BUCKET" {
            client.expect(&format!("{limit} MAXDELAY 1d"), "0 ...");
        }
        assert_eq!(client.dump(), before);
        client.script(&format!(
            "{limit} COST 11 => 0 10 * -1 *
            {limit} COST 0 => 1 10 8 0 *
            {limit} FORCE => 1 10 7 0 *
            RL.RESERVE r 1h k '{rule} COST 2' => 1 10 8 ...
            RL.SETTLE r k 4 => 1
            {limit} COST 0 => 1 10 5 0 *"
        ));
        // The queue has not yet noticed the deletion when the newcomer arrives.
        client.pipeline(["MULTI", "DEL k", &limit, "EXEC"]).remove(3).assert("1 [ 0 ...");
        large.receive().assert("1 10 0 ...");
        client.expect("DEL k", "1");
        small.receive().assert("1 10 9 ...");
    }
}

#[test]
fn one_tenants_backlog_leaves_a_shared_limit_to_the_others() {
    for shared in ["FIXED 20 1h", "SLIDE 20 1h", "BUCKET 20 1h", "BUCKET 200 1s BURST 1"] {
        let (server, mut client) = start();
        let call = |tenant: u32| format!("RL.ALL t{tenant} 'SLIDE 1 1h WAIT 2h' shared '{shared} WAIT 2h'");
        client.expect("RL.SLIDE t0 1 1h", "1 ...");
        let _backlog: Vec<_> = (0..100).map(|_| client.park(server.client(), &call(0))).collect();
        let mut others: Vec<_> = (1..=20).map(|_| server.client()).collect();
        others.iter_mut().zip(1..).for_each(|(other, tenant)| other.send(&call(tenant)));
        assert!(others.iter_mut().all(|other| other.receive().is("1 ...")), "{shared}");
        assert_eq!(client.info("rl_waiters"), "100");
    }
}

#[test]
fn a_backlog_that_keeps_moving_does_not_starve_other_tenants() {
    let (server, mut client) = start();
    let shared = "shared 'BUCKET 100 1s BURST 1 WAIT 2h'";
    client.expect("RL.FIXED t0 1 1h", "1 ...");
    let slow = format!("RL.ALL t0 'FIXED 1 1s WAIT 2h' {shared}");
    let mut backlog: Vec<_> = (0..100).map(|_| client.park(server.client(), &slow)).collect();
    client.expect("DEL t0", "1");
    for turn in 0..200 {
        client.expect(&format!("RL.ALL t{} 'FIXED 10 1h' {shared}", 1 + turn % 20), "1 ...");
    }
    backlog[1].receive().assert("1 ...");
    assert!(client.info("rl_waiters").parse::<u32>().unwrap() > 50, "the others waited for the backlog");
}

#[test]
fn a_waiter_that_is_passed_again_and_again_gets_room_set_aside() {
    let (server, mut client) = start();
    client.expect("RL.FIXED a 2 1h", "1 ...");
    let [mut large] =
        queue_up(&server, ["RL.ALL a 'FIXED 2 1h COST 2 WAIT 1d' b 'FIXED 2 1h COST 2 WAIT 1d'"]);
    let (mut full, mut free, mut passes) = ("a", "b", 0);
    loop {
        // Each window is longer than the last, so each small call would delay the waiter.
        let small = format!("RL.FIXED {free} 2 {}h", passes + 2);
        let foretold = client.run(&format!("{small} PEEK")).number(0);
        if client.expect(&format!("{small} BAN 1d"), &format!("{foretold} ...")).is("0 ...") {
            break;
        }
        client.expect(&format!("DEL {full}"), "1");
        (full, free, passes) = (free, full, passes + 1);
        assert!(passes < 10, "the waiter starves");
    }
    assert!(passes > 0);
    client.script(&format!(
        "EXISTS {free} => 0
        RL.FIXED {free} 2 1ms => 1 ...
        DEL {full} => 1"
    ));
    large.receive().assert("1 2 0 ...");
    client.script(&format!("DEL a b => 2\n RL.FIXED {free} 2 1d => 1 ..."));
}

#[test]
fn a_large_call_over_three_busy_keys_is_served() {
    for (kind, small_wait) in LIMITERS.into_iter().flat_map(|kind| [(kind, "0"), (kind, "1h")]) {
        let (server, mut client) = start();
        let (stopped, refusals) = (&AtomicBool::new(false), &AtomicU64::new(0));
        let keys = [("a", "70ms"), ("b", "110ms"), ("c", "130ms")];
        thread::scope(|scope| {
            let _stop = SetOnDrop(stopped);
            for (key, window) in keys {
                let mut small = server.client();
                scope.spawn(move || {
                    eventually("the large call is served", || {
                        let reply =
                            small.run(&format!("RL.{kind} {key} 10 {window} COST 4 WAIT {small_wait}"));
                        refusals.fetch_add(u64::from(reply.number(2) < 4), SeqCst);
                        stopped.load(SeqCst)
                    });
                });
            }
            eventually("the keys are busy", || refusals.load(SeqCst) >= 9);
            let rules = keys.map(|(key, window)| format!("{key} '{kind} 10 {window} COST 10 WAIT 1h'"));
            client.expect(&format!("RL.ALL {}", rules.join(" ")), "1 10 0 ...");
        });
    }
}

#[test]
fn room_set_aside_for_a_wait_of_an_hour_leaves_a_shared_limit_usable() {
    let (server, mut client) = start();
    let shared = "BUCKET 200 1s BURST 1";
    let call = |tenant: u32| format!("RL.ALL t{tenant} 'FIXED 1 1h WAIT 1d' shared '{shared} WAIT 1d'");
    client.expect("RL.FIXED t0 1 1h", "1 ...");
    let _backlog: Vec<_> = (0..100).map(|_| client.park(server.client(), &call(0))).collect();
    // The backlog is passed at each of its keys in turn, and ends up at the tenant's.
    client.script(
        "RL.BUCKET shared 200 1s BURST 1 COST 1000000 FORCE => 1 ...
        DEL t0 => 1
        RL.FIXED t0 1 1h => 1 ...
        DEL shared => 1",
    );
    (1..=20).for_each(|tenant| _ = client.expect(&call(tenant), "1 ..."));
    assert_eq!(client.info("rl_waiters"), "100");
}

#[test]
fn a_long_queue_that_fits_at_once_is_served_in_order_before_a_newcomer() {
    let (server, mut client) = start();
    client.expect("RL.RESERVE r 1h k 'FIXED 200 1h COST 200'", "1 ...");
    let calls = ["RL.FIXED k 200 1h WAIT 2h", "RL.ALL k 'FIXED 200 1h WAIT 3h' b 'FIXED 999 1h'"];
    let mut waiters: Vec<_> = (0..200).map(|turn| client.park(server.client(), calls[turn % 2])).collect();
    client.pipeline(["MULTI", "RL.SETTLE r k 0", "RL.FIXED k 200 1h", "EXEC"]).remove(3).assert("1 [ 0 ...");
    for (waiter, left) in waiters.iter_mut().zip((0..200).rev()) {
        waiter.receive().assert(&format!("1 200 {left} ..."));
    }
}

#[test]
fn a_call_with_the_most_rules_waits_at_its_last_key() {
    let (server, mut client) = start();
    client.expect("RL.LOCK 63 holder 1h", "1 ...");
    let rules: String = (0..64).map(|key| format!(" {key} 'LOCK 1h WAIT 1h'")).collect();
    let [mut waiter] = queue_up(&server, [&format!("RL.RESERVE r 1h{rules}")]);
    client.script("RL.LOCK 0 other 1h => 1 ...\n RL.RELEASE 63 holder => 1\n RL.RELEASE 0 other => 1");
    waiter.receive().assert("1 ...");
    client.expect("DBSIZE", "65");
}
