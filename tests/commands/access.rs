//! Who may use the operator's commands, and which keys those show.

use crate::scan::walk;
use crate::support::*;

const OPERATORS: [&str; 4] = ["RL.UNBAN k", "RL.OVERRIDE k 5 1h", "RL.TOP", "RL.SCAN 0"];

#[test]
fn an_applications_user_does_not_gain_the_operators_commands() {
    let (server, mut admin) = start();
    let has_rl = admin.run("ACL CAT").0.contains(&b"rl".to_vec());
    let has_categories = !admin.info("redis_version").starts_with("7.0");
    for (rules, is_known, may_operate) in [
        ("+@rl", has_rl, false),
        ("+@write +@read +@fast +@slow +@blocking +@keyspace +@string -@admin", true, false),
        ("+@write", true, false),
        ("+@read", true, false),
        ("+@fast", true, false),
        ("+@all -@admin", true, !has_categories),
        ("+@all -@dangerous", true, !has_categories),
        ("+@all -rl.unban -rl.override -rl.top -rl.scan", true, false),
        ("+@admin", true, has_categories),
        ("+@all -@write", true, true),
        ("+rl.unban +rl.override +rl.top +rl.scan", true, true),
    ] {
        if !is_known {
            continue;
        }
        admin.expect(&format!("ACL SETUSER app reset on nopass ~* {rules} +eval"), "OK");
        let mut app = server.client();
        app.expect("AUTH app any", "OK");
        for call in OPERATORS {
            assert_eq!(app.run(call).is("-NOPERM"), !may_operate, "{rules}: {call}");
            let scripted = app.run(&format!("EVAL 'return redis.call(unpack(ARGV))' 0 {call}"));
            assert_eq!(scripted.is("-"), !may_operate, "{rules}: {call}: {scripted}");
        }
        if rules == "+@rl" {
            app.script("RL.BAN k 1h => 3600000\n RL.HELP ban => RL.BAN ...");
        }
    }
}

#[test]
fn only_keys_that_the_caller_may_read_are_shown() {
    let (server, mut admin) = start();
    for (key, refusals) in [("secret", 4), ("written", 3), ("read", 2), ("own", 1)] {
        admin.expect(&format!("RL.BAN {key} 1h"), "3600000");
        for option in ["", "SHADOW"] {
            admin.pipeline(vec![format!("RL.FIXED {key} 1 1h {option}"); refusals]);
        }
    }
    let function = "redis.register_function('run', function(_, args) return redis.call(unpack(args)) end)";
    admin.run_bytes(&[b"FUNCTION", b"LOAD", format!("#!lua name=l\n{function}").as_bytes()]).assert("l");
    // The user may run neither `SCAN` nor `PING`.
    let commands = "+rl.top +rl.scan +rl.ban +rl.unban +rl.override +eval +fcall +multi +exec";
    admin.expect(&format!("ACL SETUSER app on nopass ~own %R~read %W~written {commands}"), "OK");
    let mut app = server.client();
    app.expect("AUTH app any", "OK");
    for way in ["", "EVAL 'return redis.call(unpack(ARGV))' 0", "FCALL run 0"] {
        assert_eq!(walk(&mut app, &format!("{way} RL.SCAN {{}}")), "own read", "{way}");
        app.expect(&format!("{way} RL.TOP"), "[ read 2 ] [ own 1 ]");
        app.expect(&format!("{way} RL.TOP SHADOW COUNT 1"), "[ read 2 ]");
    }
    app.pipeline(["MULTI", "RL.TOP", "RL.SCAN 0 MATCH secret", "EXEC"])
        .remove(3)
        .assert("[ [ read 2 ] [ own 1 ] ] [ 0 [ ] ]");
    app.script("RL.BAN read 1h => -NOPERM\n RL.UNBAN secret => -NOPERM\n RL.OVERRIDE read OFF => -NOPERM");
    admin.expect("ACL SETUSER app resetkeys", "OK");
    app.expect("RL.SCAN 0", "0 [ ]");
    assert!(app.run("RL.TOP").0.is_empty());
}

#[test]
fn a_full_server_can_still_be_inspected_and_a_replica_takes_no_controls() {
    let (primary, mut client) = start();
    client.script("RL.BAN k 1h => 3600000\n RL.FIXED k 1 1h => 0 ...");
    let replica = primary.replica(Server::with_module);
    replica
        .client()
        .script("RL.BAN k 1h => -READONLY\n RL.UNBAN k => -READONLY\n RL.OVERRIDE k OFF => -READONLY");
    client.script(
        "CONFIG SET maxmemory 1 => OK
        RL.BAN other 1h => -OOM
        RL.TOP => [ k 1 ]
        RL.SCAN 0 => 0 [ [ k [ kind ban ...
        RL.HELP ban => RL.BAN ...",
    );
}

/// Another module calls without a user, as it does when it runs `SCAN`.
#[test]
fn another_module_sees_every_key() {
    let (_server, mut client) = start_with(&format!("loadmodule \"{}\"", meddler_path()));
    client.script("RL.BAN secret 1h => 3600000\n RL.FIXED secret 1 1h => 0 ...");
    client.expect("ACL SETUSER app on nopass ~own +meddle.call", "OK");
    for _user in ["default", "app"] {
        assert_eq!(walk(&mut client, "MEDDLE.CALL RL.SCAN {}"), "secret");
        client.script("MEDDLE.CALL RL.TOP => [ secret 1 ]\n AUTH app any => OK");
    }
}

#[test]
fn a_waiter_whose_user_has_lost_one_of_its_keys_is_not_granted() {
    let (server, mut admin) = start();
    admin.script("ACL SETUSER api on nopass ~a ~b +@all => OK\n RL.FIXED a 1 1h => 1 ...");
    let [mut loser, mut keeper] = ["RL.ALL a 'FIXED 1 1h WAIT 2h' b 'FIXED 1 1h'", "RL.FIXED a 1 1h WAIT 2h"]
        .map(|call| {
            let mut waiter = server.client();
            waiter.expect("AUTH api any", "OK");
            admin.park(waiter, call)
        });
    admin.script("ACL SETUSER api resetkeys ~a => OK\n RL.OVERRIDE a 9 1h => 1\n EXISTS b => 0");
    assert!(loser.receive().is("-NOPERM") && keeper.receive().is("1 9 7 ..."));
}
