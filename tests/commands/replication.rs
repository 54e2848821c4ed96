//! What `WAIT`, replicas and the AOF can be trusted for.

use std::fs;
use std::process::Command;

use crate::ONE_OF_EACH;
use crate::support::*;

fn signal(server: &Server, name: &str) {
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -{name} {}", server.pid())])
            .status()
            .unwrap()
            .success()
    );
}

#[test]
fn after_a_resend_on_a_new_connection_wait_covers_the_first_sending() {
    let (primary, mut client) = start();
    let replica = primary.replica(Server::without_module);
    client.script(ONE_OF_EACH);
    client.script("RL.IDEM open 1h OWNER a => 1 ...\n WAIT 1 0 => 1");
    for call in [
        "RL.EXTEND open a 2h",
        "RL.EXTEND open a 1h",
        "RL.COMMIT open a RESULT paid",
        "RL.EXTEND lock a 1m",
        "RL.EXTEND page a 1m",
        "RL.COMMIT page a",
        "RL.RESERVE r 1h fixed 'FIXED 10 1h'",
        "RL.EXTEND r r 2h",
        "RL.EXTEND r r 1ms",
        "RL.SETTLE r fixed 2",
        "RL.LOCK lock a 1m ID 2",
        "RL.IDEM other 1h OWNER a",
        "RL.PAGE export 10 0 1h OWNER a",
    ] {
        signal(&replica, "STOP");
        client.run(call);
        let mut resender = primary.client();
        assert!(resender.run(call).number(0) > 0, "{call}");
        assert!(resender.run("WAIT 1 20").is("0"), "{call}");
        signal(&replica, "CONT");
        resender.expect("WAIT 1 0", "1");
    }
    primary.assert_copied_to(&replica);
}

#[test]
fn any_user_of_the_module_can_count_the_replicas_that_are_online() {
    let (primary, mut client) = start();
    client.script(
        "ACL SETUSER app on >secret ~k +rl.replicas => OK\n AUTH app secret => OK\n RL.REPLICAS k => 0",
    );
    let mut replicas = [(); 2].map(|()| primary.replica(Server::without_module));
    client.until("RL.REPLICAS k", "2");
    replicas[0].kill();
    client.until("RL.REPLICAS k", "1");

    let mut operator = primary.client();
    operator.expect("CONFIG SET repl-diskless-sync-delay 3600", "OK");
    let _unsynchronised = Server::without_module(&format!("replicaof 127.0.0.1 {}", primary.port));
    eventually("it has connected", || operator.info("connected_slaves") == "2");
    operator.script("CONFIG SET maxmemory 1 => OK\n CLIENT PAUSE 3600000 WRITE => OK");
    client.expect("RL.REPLICAS k", "1");
}

#[test]
fn a_negative_counter_reads_as_unused_and_a_charge_replaces_it_on_replicas_too() {
    let (primary, mut client) = start();
    let replica = primary.replica(Server::without_module);
    client.script(
        "RL.FIXED k 2 1h => 1 ...
        DECRBY k 2 => -1
        RL.INFO k => kind fixed ttl_ms ~3600000 used 0 waiting 0 waiters [ ]
        RL.FIXED k 2 1m => 1 2 1 0 ~3600000
        SET least -9223372036854775808 EX 3600 => OK
        RL.FIXED least 2 1m COST 2 => 1 2 0 0 ~3600000
        DECR bare => -1
        RL.FIXED bare 2 1m => 1 2 1 0 60000
        MGET k least bare => 1 2 1",
    );
    primary.assert_copied_to(&replica);
}

#[test]
fn a_replica_may_load_beside_its_old_keys() {
    let (primary, mut client) = start();
    client.script(ONE_OF_EACH);
    let replica =
        primary.replica(|config| Server::with_module(&format!("repl-diskless-load swapdb\n{config}")));
    primary.assert_copied_to(&replica);
    assert!(replica.log().contains("Swapping active DB with loaded DB"), "{}", replica.log());
}

#[test]
fn a_waiter_hears_of_a_scripts_grant_only_once_the_aof_has_it() {
    let (server, mut client) = start_with("appendonly yes\nappendfsync always\nbusy-reply-threshold 10");
    client.expect("RL.LOCK k holder 1h", "1 ...");
    let mut waiter = client.park(server.client(), "RL.LOCK k next-owner 1h WAIT 1h");
    // The script cannot wait for a time, since its clock stands still on some servers.
    let slow = "for _ = 1, 3e7 do end";
    client.send(&format!("EVAL \"redis.call('RL.RELEASE', KEYS[1], 'holder') {slow}\" 1 k"));
    waiter.receive().assert("1 ...");
    let aof = fs::read(server.path("appendonlydir/appendonly.aof.1.incr.aof")).unwrap();
    assert!(String::from_utf8_lossy(&aof).contains("next-owner"));
}

#[test]
fn a_counter_without_a_ttl_does_not_keep_that_of_a_lifted_ban() {
    let (primary, mut client) = start();
    let replica = primary.replica(Server::without_module);
    client.script("SET k 5 => OK\n RL.BAN k 1000d => *\n RL.UNBAN k => 1\n PTTL k => -1");
    primary.assert_copied_to(&replica);
    client.expect("RL.FIXED k 5 1h", "0 5 0 3600000 3600000");
}
