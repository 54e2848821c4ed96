//! `lock` with `--cost`, `--priority`, `--tenant` and `--leave-running`.

use nix::sys::signal::Signal;

use crate::run::{HOLD, is_alive, signal, start};
use crate::support::{self, eventually};

const WITH_AND_WITHOUT_LIMITS: [&str; 2] = ["", "--limit runs 'FIXED 100 1h'"];

#[test]
fn a_cost_takes_several_permits() {
    let (server, mut client) = support::start();
    for limit in WITH_AND_WITHOUT_LIMITS {
        let lock = |options: &str| start(&server, &format!("lock gpu --permits 10 {limit} {options}"));
        let mut holder = lock(&format!("--cost 6 -- {HOLD}"));
        holder.printed_pid();
        lock("--cost 5 -- true").fails(75, "is held by another");
        lock("--cost 4 -- true").exits(0);
        lock("--cost 11 --wait 1h -- true").fails(75, "too few permits for a cost of 11");
        holder.finish().exits(0);
    }
    client.expect("GET runs", "2");
}

#[test]
fn a_higher_priority_goes_first() {
    let (server, mut client) = support::start();
    for limit in WITH_AND_WITHOUT_LIMITS {
        client.expect("RL.LOCK job ann 1h", "1 ...");
        let mut runs = Vec::new();
        for priority in ["--priority -1", "", "--priority 5"] {
            runs.push(start(&server, &format!("lock job --wait 1h {limit} {priority} -- printenv RL_FENCE")));
            client.await_waiters(runs.len() as u64);
        }
        client.expect("RL.RELEASE job ann", "1");
        let fences: Vec<u64> = runs.iter_mut().map(|run| run.exits(0).trim().parse().unwrap()).collect();
        assert!(fences.iter().rev().is_sorted(), "{fences:?}");
    }
}

#[test]
fn a_tenant_with_more_weight_goes_before_a_backlog() {
    let (server, mut client) = support::start();
    for limit in WITH_AND_WITHOUT_LIMITS {
        client.expect("RL.LOCK job ann 1h", "1 ...");
        let mut runs = Vec::new();
        for tenant in ["acme", "acme", "'Müller & Co' --weight 3"] {
            let options = format!("--wait 1h {limit} --tenant {tenant}");
            runs.push(start(&server, &format!("lock job {options} -- printenv RL_FENCE")));
            client.await_waiters(runs.len() as u64);
        }
        let digest = "31e1d79a63ba5cb86a7f87f7cd79be27d4410074d02a03fcde366ea7beade20e";
        let table = start(&server, "show job").exits(0);
        assert!(table.contains(&format!("  3 (acme 2, {digest} 1)  ")), "{table}");
        client.expect("RL.RELEASE job ann", "1");
        let fences: Vec<u64> = runs.iter_mut().map(|run| run.exits(0).trim().parse().unwrap()).collect();
        assert!(fences[2] < fences[0] && fences[0] < fences[1], "{fences:?}");
    }
    assert_eq!(start(&server, "lock job --weight 2 -- true").status().code(), Some(2));
    assert_eq!(start(&server, "lock job --tenant '' -- true").status().code(), Some(2));
}

#[test]
fn leave_running_releases_at_the_commands_own_end() {
    let (server, mut client) = support::start();
    let mut run = start(&server, "lock job --leave-running -- sh -c 'sleep 60 & echo $!; exit 3'");
    let worker = run.printed_pid();
    run.exits(3);
    client.expect("EXISTS job", "0");
    start(&server, "lock job -- true").exits(0);
    assert!(is_alive(worker));
    signal(worker, Signal::SIGKILL);
}

#[test]
fn leave_running_still_stops_everything_when_the_lock_is_lost() {
    let (server, mut client) = support::start();
    let mut run = start(&server, "lock job --leave-running --lease 3s -- sh -c 'sleep 60 & echo $!; cat'");
    let worker = run.printed_pid();
    client.expect("DEL job", "1");
    run.fails(76, "was lost");
    eventually("the worker has gone", || !is_alive(worker));
}
