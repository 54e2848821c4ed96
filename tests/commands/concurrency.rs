use std::sync::Barrier;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::thread;

use crate::support::*;

/// Runs `racer` on 32 connections at once, and collects what they return.
fn race<T: Send>(racer: impl Fn(&mut Client, usize) -> Vec<T> + Sync) -> Vec<T> {
    let (server, start_line) = (Server::with_module(""), Barrier::new(32));
    thread::scope(|scope| {
        let (racer, start_line) = (&racer, &start_line);
        let spawn = |number| {
            let mut client = server.client();
            scope.spawn(move || {
                start_line.wait();
                racer(&mut client, number)
            })
        };
        let racers: Vec<_> = (0..32).map(spawn).collect();
        racers.into_iter().flat_map(|racer| racer.join().unwrap()).collect()
    })
}

fn sorted(mut numbers: Vec<i64>) -> Vec<i64> {
    numbers.sort_unstable();
    numbers
}

#[test]
fn exactly_the_limit_is_admitted() {
    for limiter in ["FIXED", "SLIDE", "BUCKET"] {
        let remaining = race(|client, _| {
            let replies = (0..20).map(|_| client.run(&format!("RL.{limiter} k 100 30d")));
            replies.filter(|reply| reply.is("1 ...")).map(|reply| reply.number(2)).collect()
        });
        assert_eq!(sorted(remaining), Vec::from_iter(0..100), "{limiter}");
    }
}

#[test]
fn each_page_is_served_once() {
    let offsets = race(|client, racer| {
        let (mut served, mut offset) = (Vec::new(), 0);
        while offset < 500 {
            let reply = client.run(&format!("RL.PAGE k 10 {offset} 1h OWNER {racer}:{offset}"));
            if reply.is("1 ok ...") {
                client.expect(&format!("RL.COMMIT k {racer}:{offset}"), "1");
                served.push(offset);
            }
            offset = reply.number(3);
        }
        served
    });
    assert_eq!(sorted(offsets), Vec::from_iter((0..500).step_by(10)));
}

#[test]
fn each_request_runs_once() {
    let ran = race(|client, racer| {
        let runs = |request: &i64| {
            let proceeds = client.run(&format!("RL.IDEM {request} 1h OWNER {racer}")).is("1 ...");
            client.expect(&format!("RL.COMMIT {request} {racer}"), if proceeds { "1" } else { "0" });
            proceeds
        };
        (0..20).filter(runs).collect()
    });
    assert_eq!(sorted(ran), Vec::from_iter(0..20));
}

#[test]
fn a_lock_never_has_more_holders_than_permits() {
    for (options, permits) in [("", 1), ("WAIT 1h", 1), ("WAIT 1h PERMITS 3", 3)] {
        let holders = AtomicI64::new(0);
        let mut fences = sorted(race(|client, racer| {
            let hold = |turn| {
                let mut reply = Reply(Vec::new());
                eventually("the lock is granted", || {
                    reply = client.run(&format!("RL.LOCK k {racer} 1h ID {turn} {options}"));
                    reply.is("1 ...")
                });
                assert!(holders.fetch_add(1, SeqCst) < permits);
                client.run("PING");
                holders.fetch_sub(1, SeqCst);
                client.expect(&format!("RL.RELEASE k {racer} ID {turn}"), "1");
                reply.number(1)
            };
            (0..5).map(hold).collect()
        }));
        fences.dedup();
        assert_eq!(fences.len(), 160);
    }
}
