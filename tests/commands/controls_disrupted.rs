//! Bans and overrides with waiters, and through restarts, replication and slot moves.

use crate::admission::LIMITERS;
use crate::support::*;
use crate::waiting::queue_up;

fn put_controls(client: &mut Client) {
    for kind in LIMITERS {
        client.script(&format!(
            "RL.RESERVE {{t}}r{kind} 1h {{t}}{kind} '{kind} 5 100d COST 4' => 1 ...
            RL.OVERRIDE {{t}}{kind} 10 1d => 1
            RL.{kind} {{t}}{kind} 5 100d COST 2 => 1 10 4 ...
            RL.BAN {{t}}{kind} 1h => 3600000
            RL.{kind} {{t}}{kind} 5 100d FORCE => 1 ..."
        ));
    }
}

fn lift_controls(client: &mut Client) {
    for kind in LIMITERS {
        client.script(&format!(
            "RL.{kind} {{t}}{kind} 5 100d => 0 10 0 ~3600000 *
            RL.SETTLE {{t}}r{kind} {{t}}{kind} 0 => 1
            RL.UNBAN {{t}}{kind} => 1
            RL.{kind} {{t}}{kind} 5 100d => 1 10 6 ...
            RL.OVERRIDE {{t}}{kind} OFF => 1
            RL.{kind} {{t}}{kind} 5 100d => 1 5 0 ..."
        ));
    }
}

#[test]
fn controls_reach_a_replica_without_the_module_and_outlive_a_restart() {
    let (mut primary, mut client) = start_with("appendonly yes\nappendfsync always");
    let replica = primary.replica(Server::without_module);
    put_controls(&mut client);
    client.expect("DEBUG RELOAD", "OK");
    primary.assert_copied_to(&replica);
    replica.client().script(&format!("REPLICAOF NO ONE => OK\n MODULE LOAD '{}' => OK", module_path()));
    lift_controls(&mut replica.client());
    primary.kill();
    primary.start();
    let replica = primary.replica(Server::without_module);
    lift_controls(&mut primary.client());
    primary.assert_copied_to(&replica);
}

#[test]
fn controls_move_with_their_slot() {
    let cluster = Cluster::start(false);
    put_controls(&mut cluster.nodes[cluster.home_of("{t}")].client());
    cluster.move_slot("{t}", false);
    cluster.move_slot("{t}", cluster.migrates_atomically());
    lift_controls(&mut cluster.nodes[cluster.home_of("{t}")].client());
}

#[test]
fn a_ban_pauses_waiters_and_they_go_on_in_order_when_it_ends() {
    let (server, mut client) = start_with("hz 1\ndynamic-hz no");
    for kind in LIMITERS {
        client.script(&format!("FLUSHALL => OK\n RL.RESERVE r 1h k '{kind} 9 1d COST 9' => 1 ..."));
        let call = format!("RL.{kind} k 9 1d WAIT 2d");
        let waiters = queue_up(&server, [&call, &format!("RL.ALL k '{kind} 9 1d WAIT 2d'"), &call]);
        let started_ms = client.now_ms();
        client.script("RL.BAN k 150ms => 150\n RL.SETTLE r k 0 => 1");
        for (mut waiter, remaining) in waiters.into_iter().zip([8, 7, 6]) {
            waiter.receive().assert(&format!("1 9 {remaining} 0 ..."));
            assert!(client.now_ms() >= started_ms + 150, "{kind}");
        }
    }
}

#[test]
fn an_override_or_a_lifted_ban_serves_waiters_inside_that_command() {
    let (server, mut client) = start();
    for kind in LIMITERS {
        for (obstacle, freeing) in [
            ("RL.BAN k 1h", "RL.UNBAN k"),
            (&*format!("RL.{kind} k 9 1d COST 9 BAN 1h"), "RL.UNBAN k"),
            ("RL.OVERRIDE k 1 1h", "RL.OVERRIDE k OFF"),
            ("RL.OVERRIDE k 1 1h", "RL.OVERRIDE k 9 1h"),
        ] {
            client.script(&format!("FLUSHALL => OK\n RL.{kind} k 9 1d => 1 ..."));
            client.run(obstacle);
            let call = format!("RL.ALL k '{kind} 9 1d WAIT 2d' n 'FIXED 99 1d'");
            let waiters = queue_up(&server, [&call, &call]);
            client.pipeline(["MULTI", freeing, "GET n", "EXEC"]).remove(3).assert("1 2");
            for (mut waiter, remaining) in waiters.into_iter().zip([7, 6]) {
                waiter.receive().assert(&format!("1 9 {remaining} 0 ..."));
            }
        }
    }
}

#[test]
fn a_waiter_goes_on_when_a_lower_override_ends() {
    let (_server, mut client) = start_with("hz 1\ndynamic-hz no");
    for kind in LIMITERS {
        let started_ms = client.now_ms();
        client.script(&format!(
            "RL.{kind} {kind} 9 9d => 1 ...\n RL.OVERRIDE {kind} 1 50ms => 1\n RL.{kind} {kind} 9 9d WAIT 1m => 1 9 7 ..."
        ));
        assert!(client.now_ms() >= started_ms + 50);
    }
}

#[test]
fn waiters_that_a_control_makes_hopeless_are_refused_at_once() {
    let (server, mut client) = start();
    for kind in LIMITERS {
        for (control, refusal) in [("RL.BAN k 1d", "0 1 0 ~86400000 *"), ("RL.OVERRIDE k 0 1d", "0 0 0 -1 *")]
        {
            client.script(&format!("FLUSHALL => OK\n RL.{kind} k 1 1h => 1 ..."));
            let call = format!("RL.{kind} k 1 1h WAIT 2h");
            let waiters = queue_up(&server, [&call, &call]);
            client.run(control);
            for mut waiter in waiters {
                waiter.receive().assert(refusal);
            }
        }
    }
}
