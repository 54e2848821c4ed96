//! Calls that take one of several choices.

use crate::inbox::{await_told, queue};
use crate::support::*;

const RULES: &str = "{p}:user 'SLIDE 600 1h' {p}:a 'FIXED 1 1h CHOICE a' {p}:a:slots 'LOCK 1h CHOICE a' \
    {p}:b 'FIXED 2 2h CHOICE b' {p}:b:slots 'LOCK 1h CHOICE b'";

fn reserve(receipt: &str, options: &str) -> String {
    format!("RL.RESERVE {{p}}:{receipt} 1h {RULES} '{options}'")
}

#[track_caller]
fn assert_granted(reply: Reply, choice: &str) {
    let text = reply.assert("1 ...").to_string();
    assert!(text.ends_with(&format!("] ] {choice}")), "{text}");
}

#[test]
fn the_first_choice_that_fits_is_granted_and_a_refusal_is_that_of_the_soonest() {
    let (_server, mut client) = start();
    client.script(
        "RL.ALL a 'FIXED 1 2h CHOICE x' b 'FIXED 1 1h choice y' => 1 1 0 0 7200000 [ [ 1 1 0 0 7200000 ] [ 1 1 1 0 0 ] ] x
        RL.ALL a 'FIXED 1 2h CHOICE x PEEK' b 'FIXED 1 1h CHOICE y PEEK' => 1 1 1 0 0 [ [ 0 * * * * ] [ 1 1 1 0 0 ] ] y
        RL.ALL a 'FIXED 1 2h CHOICE x' b 'FIXED 1 1h CHOICE y' => 1 1 0 0 3600000 [ [ 0 * * * * ] [ 1 * * * * ] ] y
        RL.ALL c 'FIXED 0 1h CHOICE z' a 'FIXED 1 2h CHOICE x' b 'FIXED 1 1h CHOICE y' => 0 1 0 ~3600000 * [ [ 0 0 0 -1 0 ] \
            [ 0 * * * * ] [ 0 * * * * ] ] nil
        RL.ALL c 'FIXED 0 1h CHOICE z' d 'FIXED 0 1h CHOICE y' => 0 0 0 -1 ...
        RL.ALL c 'FIXED 5 1h' => 1 5 4 0 3600000 [ [ 1 5 4 0 3600000 ] ]",
    );
    assert_eq!(["rl_all_allowed", "rl_all_refused"].map(|field| client.info(field)), ["4", "2"]);
}

#[test]
fn a_ban_takes_a_choice_out_and_a_caller_that_lost_its_reply_can_give_all_back() {
    let (_server, mut client) = start();
    client.expect("RL.BAN {p}:a 1h", "*");
    let first = client.run(&reserve("r", "WAIT 0"));
    client.expect("RL.UNBAN {p}:a", "1");
    assert_eq!(client.run(&reserve("r", "WAIT 1s")).to_string(), first.to_string());
    assert_granted(first, "b");
    assert!(client.run("RL.INFO {p}:r").to_string().ends_with("choice b"));
    client.script(
        "EXISTS {p}:a {p}:a:slots => 0
        RL.SETTLE {p}:r {p}:a 1 => -ERR cost must be 0 for '{p}:a', whose choice was not granted
        RL.SETTLE {p}:r {p}:user 0 {p}:a 0 {p}:a:slots 0 {p}:b 0 {p}:b:slots 0 => 1
        RL.FIXED {p}:b 2 2h PEEK => 1 2 2 ...
        EXISTS {p}:b:slots => 0",
    );
    assert!(client.expect(&reserve("r", "WAIT 0"), "0 * * -1 ...").to_string().ends_with("] ] nil"));
}

/// Takes the slots of both choices.
fn occupy(client: &mut Client) {
    client.script("RL.LOCK {p}:a:slots ann 1h => 1 ...\n RL.LOCK {p}:b:slots ann 1h => 1 ...");
}

#[test]
fn a_blocked_call_takes_whichever_choice_frees_first() {
    let (server, mut client) = start();
    occupy(&mut client);
    let [mut first, mut second] =
        ["r1", "r2"].map(|receipt| client.park(server.client(), &reserve(receipt, "WAIT 1h")));
    for (waiter, choice) in [(&mut first, "b"), (&mut second, "a")] {
        client.expect(&format!("RL.RELEASE {{p}}:{choice}:slots ann"), "1");
        assert_granted(waiter.receive(), choice);
    }
    client.expect("RL.SLIDE {p}:user 600 1h PEEK", "1 600 598 ...");
    assert_eq!(["rl_wait_queues", "rl_reserve_allowed"].map(|field| client.info(field)), ["0", "2"]);
}

#[test]
fn a_failover_between_the_grant_and_its_collection_keeps_the_choice() {
    let (server, mut client) = start();
    let successor = server.replica(Server::with_module);
    occupy(&mut client);
    let call = reserve("r", "WAIT 1h INBOX web t");
    let inbox = queue(&mut client, &call);
    client.expect("RL.RELEASE {p}:b:slots ann", "1");
    await_told(&mut client, "k", &inbox, "t");
    client.script("RL.RELEASE {p}:a:slots ann => 1\n FAILOVER => OK");
    let mut client = successor.client();
    client.until(&call, "1 ...");
    assert_granted(client.run(&call), "b");
    client.expect("MGET {p}:a {p}:b", "nil 1");
}

#[test]
fn a_call_whose_slot_moves_is_sent_on_and_leaves_nothing_behind() {
    let cluster = Cluster::start(false);
    let home = cluster.home_of("{p}");
    let mut client = cluster.nodes[home].client();
    occupy(&mut client);
    let call = reserve("r", "WAIT 1h INBOX web t");
    let inbox = queue(&mut client, &call);
    let mut reader = cluster.nodes[home].client();
    reader.send(&format!("RL.INBOX {{p}} {inbox} 0 5s"));
    eventually("the read blocks", || client.info("blocked_clients") == "1");
    cluster.move_slot("{p}", false);
    reader.receive().assert("1 [ t ]");
    assert_eq!(["rl_waiters", "rl_wait_queues"].map(|field| client.info(field)), ["0", "0"]);

    let mut client = cluster.nodes[(home + 1) % 3].client();
    queue(&mut client, &call);
    client.expect("RL.RELEASE {p}:b:slots ann", "1");
    assert_granted(client.run(&call), "b");
}

#[test]
fn mistakes_are_named() {
    let (_server, mut client) = start();
    let choices = |count: usize| {
        (0..count).map(|name| format!("k{name} 'FIXED 1 1h CHOICE {name}' ")).collect::<String>()
    };
    client.script(&format!(
        "RL.FIXED k 1 1h CHOICE a => -ERR CHOICE works only in a rule
        RL.LOCK k ann 1h CHOICE a => -ERR CHOICE works only in a rule
        RL.ALL k 'FIXED 1 1h CHOICE a BAN 1h' => -ERR rule 1: CHOICE and BAN cannot
        RL.ALL k 'FIXED 1 1h CHOICE' => -ERR rule 1: CHOICE needs a value
        RL.ALL k 'FIXED 1 1h CHOICE {}' => -ERR rule 1: CHOICE must be 1 to 64 bytes
        RL.ALL k 'FIXED 1 1h CHOICE a' k 'FIXED 1 1h CHOICE b' => -ERR
        RL.ALL {} => -ERR a call may have at most 16 choices
        DBSIZE => 0
        RL.ALL {} => 1 ...",
        "x".repeat(65),
        choices(17),
        choices(16)
    ));
}
