use std::fs;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

use crate::ONE_OF_EACH;
use crate::support::*;

#[test]
fn state_outlives_an_unload_and_the_library_is_really_gone() {
    let server = Server::without_module("");
    let (mut client, load) = (server.client(), format!("MODULE LOAD '{}'", module_path()));
    client.expect(&load, "OK");
    client.script(ONE_OF_EACH);
    client.script("RL.FIXED day 1 1d ALIGN Asia/Tokyo => 1 ...\n RL.LOCK lock b 1h WAIT 1ms => 0 ...");
    let before = client.dump();
    client.script("MODULE UNLOAD rl => OK\n RL.INFO lock => -ERR unknown command");
    // Otherwise loading a new build from the same path would run the old code.
    let mapped = fs::read_to_string(format!("/proc/{}/maps", server.pid())).unwrap_or_default();
    assert!(!mapped.contains("libredis_rl"));
    client.expect(&load, "OK");
    assert_eq!(client.dump(), before);
    client.script("RL.LOCK lock b 1h => 0 0 0 ~3600000\n RL.IDEM idem 1h => 0 done 1 -1 paid");
}

/// The server keeps pointers to the freed commands for them, and would crash on their next call.
#[test]
fn unloading_closes_every_ordinary_connection_but_the_callers() {
    let (server, mut admin) = start();
    let replica = server.replica(Server::without_module);
    let [mut recent, mut queued, mut blocked, mut idle, mut subscriber, mut monitor] =
        [(); 6].map(|()| server.client());
    recent.expect("RL.FIXED k 9 1h", "1 ...");
    queued.pipeline(["MULTI", "RL.FIXED k 9 1h", "PING"]);
    blocked.send_all(&[vec!["BLPOP", "list", "0"], vec!["RL.FIXED", "k", "9", "1h"]]).unwrap();
    let scripted = "EVAL \"return redis.call('RL.FIXED', KEYS[1], 9, '1h')\" 1 k";
    idle.expect(scripted, "1 ...");
    subscriber.run("SUBSCRIBE news");
    monitor.run("MONITOR");
    eventually("one is blocked", || admin.info("blocked_clients") == "1");

    let load = format!("MODULE LOAD '{}'", module_path());
    let swap = admin.pipeline(["MULTI", "MODULE UNLOAD rl", &load, "EXEC", "CLIENT LIST", "RPUSH list x"]);
    assert!(swap[3].is("OK OK"), "{swap:?}");
    assert!(recent.try_run("RL.FIXED k 9 1h").is_err() && queued.try_run("EXEC").is_err());
    assert!(blocked.try_receive().is_err() || blocked.try_receive().is_err());
    assert!(idle.try_run("PING").is_err() && subscriber.try_run("PING").is_err());
    eventually("the monitor is closed", || monitor.try_receive().is_err());
    admin.expect(scripted, "1 9 6 ...");
    server.assert_copied_to(&replica);
    assert_eq!(admin.info("sync_partial_ok"), "0");
}

#[test]
fn it_stays_loaded_where_it_could_not_close_those_connections() {
    let (server, mut client) = start_with("rename-command CLIENT ''");
    client.script("MODULE UNLOAD rl => -ERR\n RL.FIXED k 9 1h => 1 ...");
    assert!(server.log().contains("not unloaded"));
}

/// Redis aborts on such a rule.
#[test]
fn it_stays_loaded_while_an_acl_rule_would_be_left_without_its_command() {
    let (_server, mut client) = start();
    for rules in ["+rl.fixed", "+@all -RL.LOCK", "'(~a +rl.info)'"] {
        client.expect(&format!("ACL SETUSER api reset {rules}"), "OK");
        client.expect("MODULE UNLOAD rl", "-ERR");
    }
    client.script("ACL SETUSER api reset ~rl.* +@write => OK\n MODULE UNLOAD rl => OK");
    assert!(client.run("ACL LIST").to_string().contains("+@write"));
}

#[test]
fn a_command_behind_a_blocking_call_that_ends_with_the_unload_never_runs() {
    let (server, mut admin) = start();
    let load = format!("MODULE LOAD '{}'", module_path());
    for _ in 0..5 {
        let mut blocked = server.client();
        blocked.send_all(&[vec!["BLPOP", "q", "0"], vec!["RL.LOCK", "k", "a", "1h"]]).unwrap();
        eventually("it is blocked", || admin.info("blocked_clients") == "1");
        let replies = admin.pipeline(["LPUSH q x", "MODULE UNLOAD rl", &load]);
        assert!(replies[1].is("OK") && replies[2].is("OK"), "{replies:?}");
        assert!(blocked.try_receive().is_err() || blocked.try_receive().is_err());
        admin.expect("DBSIZE", "0");
    }
}

#[test]
fn reloading_under_pipelined_traffic_never_runs_another_command() {
    for config in ["", "io-threads 2\nio-threads-do-reads yes"] {
        let (server, mut admin) = start_with(config);
        let (stopped, answered, port) = (AtomicBool::new(false), AtomicU64::new(0), server.port);
        let calls = [
            ("RL.LOCK k a 1h ID 1", "1 * 1 3600000"),
            ("MULTI", "OK"),
            ("RL.FIXED n 1e9 1h", "QUEUED"),
            ("EXEC", "[ 1 1000000000 ..."),
            ("BLPOP q 0.001", "nil"),
        ];
        let batch: Vec<_> = calls.repeat(8).iter().map(|(call, _)| shlex::split(call).unwrap()).collect();
        let send_until_closed = || -> redis::RedisResult<()> {
            let mut client = Client::connect(port)?;
            while !stopped.load(SeqCst) {
                client.send_all(&batch)?;
                for (call, pattern) in calls.repeat(8) {
                    let reply = client.try_receive()?;
                    assert!(reply.is(pattern), "{call}: {reply}");
                    answered.fetch_add(1, SeqCst);
                }
            }
            Ok(())
        };
        thread::scope(|scope| {
            let _stop = SetOnDrop(&stopped);
            for _ in 0..6 {
                scope.spawn(|| {
                    while !stopped.load(SeqCst) {
                        drop(send_until_closed());
                    }
                });
            }
            let load = format!("MODULE LOAD '{}'", module_path());
            for _ in 0..scale("RL_RELOADS", 15) {
                let goal = answered.load(SeqCst) + 100;
                eventually("traffic flows", || answered.load(SeqCst) > goal);
                admin.pipeline(["MULTI", "MODULE UNLOAD rl", &load, "EXEC"]).remove(3).assert("OK OK");
            }
        });
    }
}
