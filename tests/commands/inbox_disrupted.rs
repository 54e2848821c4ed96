//! Queued calls, while their client, an operator or the server disturbs them.

use crate::inbox::{await_told, queue};
use crate::support::*;

const CALL: &str = "RL.LOCK k bob 1h ID 1 WAIT 1h INBOX web t";

/// Gives a held lock with one queued call, and the id of its inbox.
fn contended(config: &str) -> (Server, Client, String) {
    let (server, mut client) = start_with(config);
    client.expect("RL.LOCK k ann 1h", "1 ...");
    let inbox = queue(&mut client, CALL);
    (server, client, inbox)
}

fn blocked_read(server: &Server, key: &str, inbox: &str) -> Client {
    let mut reader = server.client();
    reader.send(&format!("RL.INBOX {key} {inbox} 0 5s"));
    eventually("the read blocks", || server.client().info("blocked_clients") == "1");
    reader
}

#[test]
fn a_broken_read_closes_the_inbox_and_a_resend_gets_its_old_place() {
    let (server, mut client, inbox) = contended("");
    let _later = client.park(server.client(), "RL.LOCK k cy 1h WAIT 1h");
    let mut reader = server.client();
    reader.send(&format!("RL.INBOX k {inbox} 0 5s"));
    eventually("the read blocks", || client.info("blocked_clients") == "2");
    drop(reader);
    client.await_waiters(1);
    client.expect(&format!("RL.INBOX k {inbox} 0 5s"), "nil");
    assert_ne!(queue(&mut client, CALL), inbox);
    client.script(&format!("RL.RELEASE k ann => 1\n {CALL} => 1 ..."));
}

#[test]
fn an_inbox_that_nobody_reads_closes_and_its_waiters_are_not_granted() {
    let (_server, mut client, _) = contended("");
    client.await_waiters(0);
    assert_eq!(client.info("rl_inboxes"), "0");
    client.script("RL.RELEASE k ann => 1\n EXISTS k => 0");
}

#[test]
fn a_reader_that_is_killed_just_as_it_is_woken_harms_nothing() {
    let (server, mut client, inbox) = contended("");
    let _reader = blocked_read(&server, "k", &inbox);
    client.pipeline(["RL.RELEASE k ann", "CLIENT KILL TYPE normal"]);
    client.script(&format!("RL.INBOX k {inbox} 0 0 => 1 [ t ]\n {CALL} => 1 ..."));
    eventually("nobody is blocked", || client.info("blocked_clients") == "0");
}

#[test]
fn each_user_has_names_of_its_own() {
    let (server, mut client, inbox) = contended("user eve on nopass ~k +@all");
    let mut eve = server.client();
    eve.script(&format!(
        "AUTH eve any => OK
        RL.INBOX k {inbox} 0 5s => nil
        RL.INBOX secret {inbox} 0 0 => -NOPERM
        RL.CANCEL k web other => nil"
    ));
    assert_ne!(queue(&mut eve, "RL.LOCK k eve 1h ID 1 WAIT 1h INBOX web t"), inbox);
    eve.expect("RL.CANCEL k web t", "0 0 0 ~3600000");
    client.expect(CALL, &format!("0 queued {inbox} *"));
    queue(&mut client, "RL.LOCK k cy 1h ID 1 WAIT 1h INBOX web other");
}

#[test]
fn one_inbox_serves_two_databases_and_no_client_changes_its_own() {
    let (server, mut client, inbox) = contended("");
    let mut other = server.client();
    other.script("SELECT 1 => OK\n RL.LOCK k ann 1h => 1 ...\n SET mark 1 => OK");
    other.expect(CALL, "-ERR the INBOX tag is in use");
    assert_eq!(queue(&mut other, &format!("{CALL}1")), inbox);
    other.script("RL.CANCEL k web t => 0 0 0 ~3600000\n GET mark => 1\n RL.RELEASE k ann => 1");
    await_told(&mut client, "k", &inbox, "t t1");
    other.expect(&format!("{CALL}1"), "1 ...");
}

#[test]
fn reads_and_cancels_work_on_a_full_or_paused_server() {
    for (fault, cure) in [
        ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"),
        ("CLIENT PAUSE 3600000 WRITE", "CLIENT UNPAUSE"),
    ] {
        let (server, mut client, inbox) = contended("");
        let replica = server.replica(Server::without_module);
        let second = "RL.LOCK k cy 1h ID 1 WAIT 1h INBOX web second";
        queue(&mut client, CALL);
        queue(&mut client, second);
        client.script(&format!("RL.RELEASE k ann => 1\n {fault} => OK"));
        if fault.contains("maxmemory") {
            client.expect(CALL, "-OOM");
        }
        client.script(&format!(
            "RL.CANCEL k web t => 1 * 1 3600000
            RL.CANCEL k web second => 0 0 0 ~3600000
            RL.INBOX k {inbox} 0 1s => 2 [ t second ]
            RL.INBOX k {inbox} 2 10ms => 2 [ ]
            {cure} => OK"
        ));
        server.assert_copied_to(&replica);
    }
}

#[test]
fn wait_covers_a_grant_that_another_connection_collects() {
    let (server, mut client, _) = contended("");
    let _replica = server.replica(Server::without_module);
    let limited = "RL.FIXED n 1 1h WAIT 2h INBOX web n";
    client.script(&format!(
        "{CALL} => 0 queued ...
        RL.RESERVE r 1h n 'FIXED 1 1h' => 1 ...
        {limited} => 0 queued ...
        RL.SETTLE r n 0 => 1
        RL.RELEASE k ann => 1
        RL.EXTEND k bob 2h => 7200000"
    ));
    for call in [CALL, limited] {
        let offset = |client: &mut Client| client.info("master_repl_offset").parse::<u64>().unwrap();
        let before = offset(&mut client);
        server.client().script(&format!("{call} => 1 ...\n WAIT 1 0 => 1"));
        assert!(offset(&mut client) > before);
    }
}

#[test]
fn an_inbox_closes_when_its_reader_dies_between_two_reads() {
    let (server, mut client, inbox) = contended("");
    server.client().expect(&format!("RL.INBOX k {inbox} 0 0"), "0 [ ]");
    // These would keep an inbox open for ever, if its reader were alive.
    eventually("the inbox has closed", || queue(&mut client, CALL) != inbox);
}

#[test]
fn a_long_pause_closes_no_inbox() {
    let (server, mut client, inbox) = contended("");
    let mut later = client.park(server.client(), "RL.LOCK k cy 1h WAIT 1h");
    client.script(&format!(
        "CLIENT PAUSE 5500 ALL => OK\n RL.INBOX k {inbox} 0 0 => 0 [ ]\n RL.RELEASE k ann => 1"
    ));
    client.script(&format!("{CALL} => 1 ...\n RL.RELEASE k bob => 1"));
    later.receive().assert("1 ...");
}

#[test]
fn a_failover_closes_every_inbox_and_the_call_starts_afresh() {
    let (server, mut client, _) = contended("");
    let successor = server.replica(Server::with_module);
    let inbox = queue(&mut client, CALL);
    let mut reader = blocked_read(&server, "k", &inbox);
    client.expect("FAILOVER", "OK");
    assert!(reader.try_receive().is_ok_and(|reply| reply.is("nil") || reply.is("-UNBLOCKED")));
    client.await_waiters(0);
    client.expect(&format!("RL.INBOX k {inbox} 0 5s"), "nil");
    let mut client = successor.client();
    client.until(CALL, "0 queued ...");
    client.script(&format!("RL.INBOX k {inbox} 0 5s => nil\n RL.RELEASE k ann => 1\n {CALL} => 1 ..."));
}

#[test]
fn when_a_slot_moves_its_calls_are_told_and_the_others_wait_on() {
    let cluster = Cluster::start(false);
    let ways = if cluster.migrates_atomically() { &[false, true][..] } else { &[false] };
    for atomically in ways {
        let moved = format!("moved-{atomically}");
        let home = cluster.home_of(&moved);
        let staying =
            (0..).map(|number| format!("{atomically}{number}")).find(|key| cluster.home_of(key) == home);
        let (staying, mut client) = (staying.unwrap(), cluster.nodes[home].client());
        let call = |key: &str| format!("RL.LOCK {key} bob 1h ID 1 WAIT 1h INBOX web-{atomically} {key}");
        let mut inbox = String::new();
        for key in [&moved, &staying] {
            client.expect(&format!("RL.LOCK {key} ann 1h"), "1 ...");
            inbox = queue(&mut client, &call(key));
        }
        let mut reader = blocked_read(&cluster.nodes[home], &moved, &inbox);
        cluster.move_slot(&moved, *atomically);
        reader.receive().assert("* [ ...");
        await_told(&mut client, &staying, &inbox, &moved);
        client.expect(&call(&moved), "-MOVED");
        assert_ne!(queue(&mut cluster.nodes[(home + 1) % 3].client(), &call(&moved)), inbox);
        client.script(&format!("RL.RELEASE {staying} ann => 1\n {} => 1 ...", call(&staying)));
    }
}

#[test]
fn a_cancel_may_name_any_key_of_the_node() {
    let node = Cluster::lone_node();
    node.client().script(&format!(
        "RL.LOCK k ann 1h => 1 ...\n {CALL} => 0 queued ...\n RL.CANCEL elsewhere web t => 0 0 0 ~3600000"
    ));
}

#[test]
fn the_module_stays_loaded_until_all_is_forgotten_and_then_gives_new_ids() {
    let (_server, mut client, inbox) = contended("");
    client.script("MODULE UNLOAD rl => -ERR\n RL.CANCEL k web t => 0 ...\n MODULE UNLOAD rl => -ERR");
    eventually("the answer is forgotten", || {
        std::thread::sleep(std::time::Duration::from_millis(200));
        client.run("MODULE UNLOAD rl").is("OK")
    });
    client.expect(&format!("MODULE LOAD {}", module_path()), "OK");
    assert_ne!(queue(&mut client, CALL), inbox);
}

#[test]
fn a_user_who_has_been_deleted_or_has_lost_the_key_gets_no_grant_and_no_result() {
    let (server, mut admin) = start();
    admin.script("RL.LOCK k ann 1h => 1 ...\n RL.IDEM pay 1h OWNER ann => 1 ...");
    let [mut deleted, mut demoted] = ["deleted", "demoted"].map(|user| {
        let mut client = server.client();
        client.script(&format!("ACL SETUSER {user} on nopass ~* +@all => OK\n AUTH {user} any => OK"));
        client
    });
    queue(&mut deleted, CALL);
    queue(&mut demoted, "RL.IDEM pay 1h OWNER bob WAIT 1h INBOX web t");
    admin.script(
        "ACL DELUSER deleted => 1
        ACL SETUSER demoted resetkeys ~own => OK
        RL.RELEASE k ann => 1
        EXISTS k => 0
        RL.COMMIT pay ann RESULT secret => 1",
    );
    demoted.expect("RL.CANCEL own web t", "-NOPERM");
}

#[test]
fn duplicates_that_are_resent_after_their_inbox_closed_keep_no_copy_of_the_result() {
    let (server, mut client) = start();
    client.expect("RL.IDEM pay 1h OWNER ann LEASE 1h", "1 ...");
    let calls: Vec<_> =
        (0..100).map(|n| format!("RL.IDEM pay 1h OWNER o{n} WAIT 1h INBOX web t{n}")).collect();
    let inboxes: Vec<_> = calls.iter().map(|call| queue(&mut client, call)).collect();
    drop(blocked_read(&server, "pay", &inboxes[0]));
    client.await_waiters(0);
    client.expect(&format!("RL.COMMIT pay ann RESULT {}", "x".repeat(100_000)), "1");
    let used_bytes = |client: &mut Client| client.info("used_memory").parse::<i64>().unwrap();
    let before_bytes = used_bytes(&mut client);
    for call in &calls {
        client.expect(call, "0 done ...");
    }
    assert!(used_bytes(&mut client) - before_bytes < 2_000_000);
}
