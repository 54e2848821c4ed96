use std::fs;

use crate::ONE_OF_EACH;
use crate::support::*;

/// Makes every kind of change that the module replicates.
fn churn(client: &mut Client) {
    client.script(ONE_OF_EACH);
    eventually("a log has wrapped around", || {
        client
            .pipeline(["RL.SLIDE long 999 1h", "RL.FIXED count 999 1h"])
            .iter()
            .all(|reply| reply.number(2) < 920)
    });
    client.script(&format!(
        "RL.RESERVE r 1h long 'SLIDE 999 1h COST 9' count 'FIXED 999 1h COST 90' b 'BUCKET 9 1d COST 9' => 1 ...
        RL.SETTLE r long 1 count 1 b 0 => 1
        SET bare 5 => OK
        RL.FIXED bare 5 1h => 0 ...
        RL.IDEM large 1h OWNER a => 1 ...
        RL.COMMIT large a RESULT {} => 1
        RL.LOCK freed a 1h => 1 ...
        RL.RELEASE freed a => 1
        RL.EXTEND lock a 2h => 7200000",
        "x".repeat(10_000)
    ));
}

#[test]
fn a_replica_without_the_module_ends_the_same() {
    let (primary, mut client) = start();
    let replica = primary.replica(Server::without_module);
    churn(&mut client);
    primary.assert_copied_to(&replica);
    assert_eq!(replica.client().dump().len(), 13);
}

#[test]
fn a_replica_with_the_module_describes_but_does_not_decide() {
    let (primary, mut client) = start();
    client.script(ONE_OF_EACH);
    let replica = primary.replica(Server::with_module);
    replica
        .client()
        .script("RL.INFO fixed => kind fixed ttl_ms ~3600000 used 4 waiting 0 waiters [ ]\n RL.FIXED fixed 10 1h => -READONLY");
}

#[test]
fn state_survives_a_restart_and_what_ended_meanwhile_stays_ended() {
    let aof = |preamble| format!("appendonly yes\nappendfsync always\naof-use-rdb-preamble {preamble}");
    for (config, save) in [
        (String::new(), "SAVE"),
        (aof("yes"), "PING"),
        (aof("yes"), "BGREWRITEAOF"),
        (aof("no"), "BGREWRITEAOF"),
    ] {
        let (mut server, mut client) = start_with(&config);
        churn(&mut client);
        let kept = client.dump();
        client.pipeline(["RL.FIXED brief 9 300ms", "RL.SLIDE log 9 300ms", "RL.LOCK lease a 300ms", save]);
        eventually("the rewrite ends", || client.info("aof_rewrite_in_progress") == "0");
        // After a rewrite these are changes to what it wrote.
        client.pipeline(["RL.FIXED brief 9 300ms", "RL.SLIDE log 9 300ms"]);
        let ended_at_ms = client.now_ms() + 300;
        server.kill();
        eventually("the brief keys have ended", || jiff::Timestamp::now().as_millisecond() > ended_at_ms);

        server.start();
        assert_eq!(server.client().dump(), kept, "{config} {save}");
        server.client().script("RL.LOCK lease b 1h => 1 ...\n RL.LOCK lock b 1h => 0 ...\n DEL lease => 1");
        server.kill();
        server.configure(&config);
        server.start();
        assert_eq!(server.client().dump(), kept, "without the module: {config} {save}");
    }
}

/// Starts a server on a fixture. `tests/fixtures/README.md` lists what made each.
fn opened(fixture: &str) -> Server {
    let (mut server, _) = start_with("rl.cl-throttle yes");
    server.kill();
    fs::copy(format!("{}/tests/fixtures/{fixture}", env!("CARGO_MANIFEST_DIR")), server.path("dump.rdb"))
        .unwrap();
    server.start();
    server
}

#[test]
fn format_version_1_opens_whole() {
    let server = opened("format-1.rdb");
    server.client().script(
        "DBSIZE => 11
        RL.FIXED fixed 10 1h PEEK => 1 10 3 ...
        RL.SLIDE slide 10 1h PEEK => 1 10 1 ...
        RL.INFO slide => kind slide ttl_ms * used 9 entries 3 waiting 0 waiters [ ]
        RL.INFO bucket => kind bucket ttl_ms * used 7 refill 10 window_ms 2592000000 waiting 0 waiters [ ]
        RL.SLIDE ban 10 1h => 0 10 0 ...
        CL.THROTTLE throttle 4 1 60 => 1 5 0 ...
        RL.RESERVE receipt 1h fixed 'FIXED 10 1h COST 4' slide 'SLIDE 10 1h COST 4' bucket 'BUCKET 10 30d COST 4' => 1 10 1 ...
        RL.SETTLE receipt fixed 1 slide 1 bucket 1 => 1
        RL.ALL fixed 'FIXED 10 1h PEEK' slide 'SLIDE 10 1h PEEK' bucket 'BUCKET 10 30d PEEK' => 1 10 4 0 * [ [ 1 10 6 0 * ] [ 1 10 4 0 * ] [ 1 10 6 0 * ] ]
        RL.SETTLE settled gone 2 => 1
        RL.SETTLE settled gone 3 => -ERR the receipt was already settled
        RL.PAGE page 10 30 1h ANYORDER => 0 repeat 4 10 ...
        RL.PAGE page 10 10 1h => 0 busy ...
        RL.COMMIT page ann => 1
        RL.COMMIT page bob => 1
        RL.PAGE page 10 20 1h => 1 ok 3 40 ...
        RL.IDEM done 1h FINGERPRINT sha => 0 done 1 -1 paid
        RL.IDEM open 1h OWNER bob => 0 busy 1 ...
        RL.COMMIT open ann => 1
        RL.LOCK lock cat 1h PERMITS 2 => 0 ...
        RL.INFO lock => kind lock ttl_ms * holder_count 2 holders [ [ owner ann fence * lease_ms * holds 2 permits 2 held_ms 0 cost 1 ] [ owner bob ...
        RL.RELEASE lock bob ID 1 => 1",
    );
}

#[test]
fn a_ban_of_version_1_can_be_lifted_and_has_no_usage_beneath_it() {
    opened("format-1.rdb").client().script("RL.UNBAN ban => 1\n EXISTS ban => 0");
}

#[test]
fn a_long_lock_of_version_1_keeps_its_holders_and_fences_as_a_table() {
    let server = opened("lock-list-1.rdb");
    let (replica, mut client) = (server.replica(Server::without_module), server.client());
    let fences = |client: &mut Client| {
        let info = client.run("RL.INFO readers").to_string();
        Vec::from_iter(
            info.split("owner ").skip(1).map(|holder| holder.split(" lease_ms").next().unwrap().to_string()),
        )
    };
    let before = fences(&mut client);
    client.script("RL.RELEASE readers reader-1 ID 1 => 1\n GETRANGE readers 3 3 => T\n RL.RELEASE readers reader-2 ID 1 => 1");
    assert_eq!((before.len(), fences(&mut client)), (80, before[2..].to_vec()));
    server.assert_copied_to(&replica);
}

#[test]
fn format_version_2_opens_whole() {
    let rules = "slot 'LOCK 1h PERMITS 2' tokens 'FIXED 10 1h COST 4' never 'FIXED 0 1h SHADOW' trial 'FIXED 9 1h COST 4 SHADOW'";
    opened("format-2.rdb").client().script(&format!(
        "DBSIZE => 10
        RL.FIXED fixed 10 1h => 0 10 0 ...
        RL.UNBAN fixed => 1
        GET fixed => 3
        RL.SLIDE slide 10 1h PEEK => 1 20 17 ...
        RL.INFO bucket => kind ban ttl_ms * used 3 refill 10 window_ms 2592000000 reset_after_ms * banned_ms * override [ limit 20 ...
        RL.FIXED bare 10 1h => 1 5 4 ...
        RL.UNBAN banned => 1
        GET banned => 1
        RL.RESERVE receipt 1h {rules} => 1 10 6 0 * [ [ 1 2 1 0 3600000 * ] [ 1 10 6 0 * ] [ 1 0 0 -1 0 ] [ 1 9 5 0 * ] ]
        RL.SETTLE receipt slot 0 tokens 1 never 5 trial 2 => 1
        MGET slot tokens never trial => nil 1 nil 2
        RL.INFO table => kind lock ttl_ms * holder_count 79 holders [ [ owner reader-1 fence * lease_ms * holds 2 permits 4096 held_ms 0 cost 1 ] [ owner reader-3 ...
        RL.RELEASE table reader-2 => 0
        RL.RELEASE table reader-80 ID 1 => 1"
    ));
}

#[test]
fn format_version_3_opens_whole() {
    opened("format-3.rdb").client().script(
        "DBSIZE => 6
        RL.INFO weighted => kind lock ttl_ms * holder_count 2 holders [ [ owner ann fence * lease_ms * holds 1 permits 10 held_ms 0 cost 6 ] ...
        RL.LOCK weighted cy 1h PERMITS 10 COST 2 => 0 ...
        RL.SETTLE receipt weighted 0 => 1
        RL.LOCK weighted cy 1h PERMITS 10 COST 4 => 1 ...
        RL.RESERVE r 1h table 'LOCK 1h PERMITS 4096 COST 17' => 0 4096 16 ...
        RL.RELEASE table heavy => 1
        RL.RESERVE r 1h table 'LOCK 1h PERMITS 4096 COST 17' => 1 4096 3999 ...
        RL.LOCK drained bob 1h PERMITS 2 => 0 ...
        RL.UNBAN drained => 1
        RL.RESERVE s 1h drained 'LOCK 1h PERMITS 2' => 1 5 3 ...
        RL.RESERVE t 1h raised 'LOCK 1h PERMITS 2' => 1 100 19 ...
        RL.INFO noted => kind idem ttl_ms * status busy owner ann attempt 1 lease_ms * result_bytes nil note order-42 ...
        RL.COMMIT noted ann RESULT paid => 1",
    );
}

#[test]
fn format_version_4_opens_whole() {
    opened("format-4.rdb").client().script(
        "DBSIZE => 5
        RL.INFO receipt => kind receipt ttl_ms * settled 0 rules [ [ key common rule SLIDE 10 1h COST 4 TENANT acme ...
        RL.RESERVE receipt 1h common 'SLIDE 10 1h COST 4 TENANT acme' never 'FIXED 0 1h CHOICE a' \
            full 'FIXED 1 1h CHOICE b' tokens 'FIXED 10 1h COST 4 CHOICE c' slot 'LOCK 1h CHOICE c' \
            spare 'LOCK 1h CHOICE d' => 1 10 6 0 3600000 [ [ 1 10 6 0 3600000 ] [ 0 0 0 -1 0 ] [ 0 1 0 3600000 3600000 ] \
            [ 1 10 6 0 3600000 ] [ 1 1 0 0 3600000 * ] [ 1 1 1 0 0 0 ] ] c
        RL.SETTLE receipt full 1 => -ERR cost must be 0
        RL.SETTLE receipt tokens 1 slot 0 full 0 spare 0 => 1
        MGET tokens full slot => 1 1 nil",
    );
}

#[test]
fn a_replica_follows_a_lock_as_it_grows_and_shrinks() {
    let (primary, mut client) = start();
    let replica = primary.replica(Server::without_module);
    for (call, holders) in [
        ("RL.LOCK k reader-{} 1h SHARED ID {}", 900),
        ("RL.EXTEND k reader-{} 2h", 100),
        ("RL.RELEASE k reader-{}", 890),
    ] {
        let replies = client.pipeline((0..holders).map(|holder| call.replace("{}", &holder.to_string())));
        assert!(replies.iter().all(|reply| reply.number(0) > 0), "{call}");
        primary.assert_copied_to(&replica);
    }
    client.script("RL.INFO k => kind lock ttl_ms ~3600000 holder_count 10 ...\n SETRANGE k 30 x => *\n RL.RELEASE k reader-899 => -WRONGTYPE");
}
