use std::fs;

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
fn unloading_closes_the_connections_that_refer_to_its_commands() {
    let (server, mut admin) = start();
    let replica = server.replica(Server::without_module);
    let [mut recent, mut queued, mut blocked, mut idle] = [(); 4].map(|()| server.client());
    recent.expect("RL.FIXED k 9 1h", "1 ...");
    queued.pipeline(["MULTI", "RL.FIXED k 9 1h", "PING"]);
    blocked.send_all(&[vec!["BLPOP", "list", "0"], vec!["RL.FIXED", "k", "9", "1h"]]).unwrap();
    let scripted = "EVAL \"return redis.call('RL.FIXED', KEYS[1], 9, '1h')\" 1 k";
    idle.expect(scripted, "1 ...");
    eventually("one is blocked", || admin.info("blocked_clients") == "1");

    let load = format!("MODULE LOAD '{}'", module_path());
    let swap = admin.pipeline(["MULTI", "MODULE UNLOAD rl", &load, "EXEC", "CLIENT LIST", "RPUSH list x"]);
    assert!(swap[3].is("OK OK"), "{swap:?}");
    assert!(recent.try_run("RL.FIXED k 9 1h").is_err() && queued.try_run("EXEC").is_err());
    assert!(blocked.try_receive().is_err() || blocked.try_receive().is_err());
    idle.expect(scripted, "1 9 6 ...");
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
fn a_server_shuts_down_cleanly_with_a_waiter() {
    let (server, mut client) = start();
    client.expect("RL.LOCK k a 1h", "1 ...");
    let _waiter = client.park(server.client(), "RL.LOCK k b 1h WAIT 1h");
    assert!(client.try_run("SHUTDOWN").is_err());
    eventually("it has said goodbye", || server.log().contains("ready to exit"));
}

fn refusal_log(program: &str, config: &str) -> String {
    let mut server = Server::stopped(program);
    server.configure(config);
    assert!(!server.try_start(&[]));
    server.log()
}

#[test]
#[ignore = "needs RL_OLD_SERVER, which `make test-servers` sets"]
fn an_old_server_gets_a_clear_refusal() {
    let log =
        refusal_log(&std::env::var("RL_OLD_SERVER").unwrap(), &format!("loadmodule \"{}\"", module_path()));
    assert!(log.contains("needs Redis 7.0 or later"), "{log}");
}

#[test]
fn it_will_not_load_where_it_could_not_replicate() {
    let log =
        refusal_log(&server_program(), &format!("rename-command DEL ''\nloadmodule \"{}\"", module_path()));
    assert!(log.contains("\"DEL\", which rename-command has taken away"), "{log}");
}

#[test]
fn settings_come_from_arguments_the_configuration_and_config_set() {
    let server = Server::without_module("");
    let (mut client, load) = (server.client(), format!("MODULE LOAD '{}'", module_path()));
    for (args, cause) in [
        ("cl-throttle", "must be yes or no"),
        ("max-result-bytes 257mb", "up to 256mb"),
        ("colour red", "unknown argument 'colour'"),
    ] {
        client.expect(&format!("{load} {args}"), "-ERR");
        assert!(server.log().contains(cause), "{args}");
    }
    client.script(&format!(
        "{load} MAX-RESULT-BYTES 1kb cl-throttle YES => OK
        CONFIG GET rl.max-result-bytes => rl.max-result-bytes 1024
        CL.THROTTLE t 1 1 1 => 0 ...
        CONFIG SET rl.cl-throttle no => -ERR
        CONFIG SET rl.max-result-bytes 3 => OK
        RL.IDEM k 1h OWNER a => 1 ...
        RL.COMMIT k a RESULT four => -ERR RESULT must be at most 3 bytes
        RL.COMMIT k a RESULT one => 1"
    ));
    let (_server, mut client) = start_with("rl.max-result-bytes 2mb");
    client.expect("CONFIG GET rl.max-result-bytes", "rl.max-result-bytes 2097152");
}

#[test]
fn every_command_documents_its_options_and_declares_its_keys() {
    let (_server, mut client) = start_with("rl.cl-throttle yes");
    for (call, keys, tokens) in [
        ("RL.FIXED k 1 1", "k", "COST PEEK FORCE BAN ALIGN"),
        ("RL.SLIDE k 1 1", "k", "COST PEEK FORCE BAN"),
        ("RL.BUCKET k 1 1", "k", "COST PEEK FORCE BAN BURST MAXDELAY"),
        ("RL.ALL a rule b rule c rule", "a b c", ""),
        ("RL.RESERVE r 1 a rule b rule", "r a b", ""),
        ("RL.SETTLE r a 1 b 2", "r a b", ""),
        ("RL.LOCK k o 1 ID x", "k", "ID WAIT SHARED PERMITS"),
        ("RL.IDEM k 1", "k", "FINGERPRINT PEEK OWNER LEASE NOTAKEOVER WAIT"),
        ("RL.PAGE k 1 0 1", "k", "PEEK OWNER LEASE MAXLIMIT ANYORDER REPEATS"),
        ("RL.EXTEND k o 1", "k", ""),
        ("RL.RELEASE k o", "k", "ID"),
        ("RL.COMMIT k o", "k", "RESULT"),
        ("RL.INFO k", "k", ""),
        ("CL.THROTTLE k 1 1 1", "k", ""),
    ] {
        client.expect(&format!("COMMAND GETKEYS {call}"), keys);
        let docs = client.run(&format!("COMMAND DOCS {}", call.split(' ').next().unwrap())).to_string();
        let words: Vec<&str> = docs.split(' ').collect();
        let documented: Vec<&str> =
            words.windows(2).filter(|pair| pair[0] == "token").map(|pair| pair[1]).collect();
        assert_eq!(documented.join(" "), tokens);
        assert!(
            ["summary", "since", "complexity", "arguments"].iter().all(|field| words.contains(field)),
            "{docs}"
        );
    }
}
