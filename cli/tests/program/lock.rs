//! `lock` when nothing goes wrong, and when it is refused.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use nix::sys::signal::Signal;

use crate::run::{HOLD, PROGRAM, Run, is_alive, signal, start, url};
use crate::support::{self, eventually};

#[test]
fn the_command_runs_under_the_lock_with_its_fence() {
    let (server, mut client) = support::start();
    let mut run = start(&server, "lock job -- sh -c 'echo $$; echo $RL_FENCE; exec cat'");
    eventually("the fence is printed", || run.out().lines().count() == 2);
    let holder = client.run("RL.INFO job");
    assert_eq!(run.out().lines().nth(1).unwrap().parse().ok(), holder.field("fence"));
    assert!(holder.to_string().contains(&format!(":{}:", run.pid())), "{holder}");
    run.finish().exits(0);
    client.expect("DBSIZE", "0");
}

#[test]
fn every_ending_is_passed_on_and_releases() {
    let (server, mut client) = support::start();
    start(&server, "lock job -- sh -c 'exit 42'").exits(42);
    start(&server, "lock job -- sh -c 'kill -KILL $$'").exits(137);
    #[cfg(target_os = "linux")]
    start(&server, "lock job -- sh -c 'kill -40 $$'").exits(168);
    start(&server, "lock job -- no-such-program").fails(127, "cannot run 'no-such-program'");
    start(&server, "lock job -- /dev/null").fails(126, "cannot run '/dev/null'");
    client.expect("DBSIZE", "0");
}

#[test]
fn no_shell_reads_the_command() {
    let (server, _) = support::start();
    let out = start(&server, "lock job -- printf '[%s]' '$HOME; *' '' -- --help").exits(0);
    assert_eq!(out, "[$HOME; *][][--][--help]");
    start(&server, "lock job -- 'echo hello'").fails(127, "'echo hello'");
}

#[test]
fn a_refusal_exits_with_75_and_runs_nothing() {
    let (server, mut client) = support::start();
    client.expect("RL.LOCK job ann 1h", "1 ...");
    assert_eq!(start(&server, "lock job -- echo ran").fails(75, "'job' is held by another").out(), "");
    assert_eq!(start(&server, "lock job --quiet -- echo ran").exits(75), "");
    assert_eq!(client.info("rl_wait_timeouts"), "0");
    start(&server, "lock job --wait 50ms -- echo ran").fails(75, "held");
    assert_eq!(client.info("rl_wait_timeouts"), "1");
}

#[test]
fn a_wait_may_be_longer_than_the_lease() {
    let (server, mut client) = support::start();
    client.expect("RL.LOCK job ann 1h", "1 ...");
    let mut run = start(&server, "lock job --wait 1h --lease 2s -- echo ran");
    client.await_waiters(1);
    eventually("a lease's time has passed", || client.run("RL.INFO job").field("waited_ms") > Some(2_000));
    client.expect("RL.RELEASE job ann", "1");
    assert_eq!(run.exits(0), "ran\n");
}

#[test]
fn the_lease_is_renewed() {
    let (server, mut client) = support::start();
    let runs = [("plain", ""), ("limited", "--limit runs 'FIXED 1 1h'")]
        .map(|(key, limit)| (key, start(&server, &format!("lock {key} --lease 2s {limit} -- {HOLD}"))));
    for (key, mut run) in runs {
        run.printed_pid();
        let line = format!("RL.INFO {key}");
        eventually("the first lease is over", || client.run(&line).field("held_ms") > Some(2_100));
        run.finish().exits(0);
    }
}

#[test]
fn permits_let_in_that_many() {
    let (server, _) = support::start();
    let holders = [(); 2].map(|()| start(&server, &format!("lock job --permits 2 -- {HOLD}")));
    assert_ne!(holders[0].printed_pid(), holders[1].printed_pid());
    start(&server, "lock job --permits 2 -- true").fails(75, "held");
}

#[test]
fn limits_and_the_lock_are_taken_together_or_not_at_all() {
    let (server, mut client) = support::start();
    let line = "lock job --limit hour 'FIXED 9 1h' --limit day 'SLIDE 1 1d' -- sh -c 'echo $RL_FENCE'";
    client.expect("RL.LOCK job ann 1h", "1 ...");
    start(&server, line).fails(75, "'job' is held");
    client.expect("RL.RELEASE job ann", "1");
    let before_us = client.now_ms() * 1_000;
    assert!(start(&server, line).exits(0).trim().parse::<i64>().unwrap() >= before_us);
    start(&server, line).fails(75, "the limit 'day' refused; try again in 1d");
    client.script("GET hour => 1\nEXISTS job => 0");
    start(&server, "lock job --limit none 'FIXED 0 1h' -- true").fails(75, "waiting cannot help");
    start(&server, &format!("lock {} --limit hour 'FIXED 9 1h' -- true", "k".repeat(300))).exits(0);
}

#[test]
fn the_wait_covers_limits() {
    let (server, mut client) = support::start();
    client.expect("RL.FIXED runs 1 1m", "1 ...");
    let mut run =
        start(&server, "lock job --wait 1h --limit runs 'FIXED 1 1m' --limit s 'FIXED 0 1m SHADOW' -- true");
    client.await_waiters(1);
    client.expect("DEL runs", "1");
    run.exits(0);
}

#[test]
fn durations_take_the_forms_of_the_module() {
    let (server, mut client) = support::start();
    for form in ["5400", "1.5h", "1h30m", "'90 minutes'", "PT1H30M", "1:30:00"] {
        let mut run = start(&server, &format!("lock job --lease {form} -- {HOLD}"));
        run.printed_pid();
        client.expect("PTTL job", "~5400000");
        run.finish().exits(0);
    }
    start(&server, "lock job --lease 3650d --wait 3650d -- true").exits(0);
}

#[test]
fn wrong_arguments_are_named() {
    let (server, mut client) = support::start();
    for (arguments, words) in [
        ("--lease 1M -- true", "ambiguous"),
        ("--lease 0 -- true", "from 100ms"),
        ("--wait soon -- true", "a duration such as"),
        ("--permits 0 -- true", "--permits"),
        ("--limit k -- true", "--limit"),
        ("--limit k 'FIXED x 1h' -- true", "rule 1"),
        ("--limit k 'FIXED 1 1h wait 1s' -- true", "use --wait"),
        ("--limit k 'FIXED 1' -- true", "a whole rule"),
        ("--limit k 'LOCK 1h' -- true", "no LOCK rule"),
        ("", "<COMMAND>"),
    ] {
        let mut run = start(&server, &format!("lock job {arguments}"));
        assert_eq!(run.status().code(), Some(2), "{arguments}");
        assert!(run.err().contains(words), "{}", run.err());
    }
    client.script("DBSIZE => 0\nSET job mine => OK");
    start(&server, "lock job -- true").fails(2, "holds something other");
}

#[test]
fn signals_are_passed_on() {
    let (server, mut client) = support::start();
    for name in ["HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM"] {
        // The tests may themselves have been started with a signal ignored.
        let script = format!("trap 'exit 7' {name}; echo $$; read line");
        let mut command = Command::new("env");
        command.args([
            "--default-signal",
            PROGRAM,
            "--url",
            &url(&server),
            "lock",
            "job",
            "--",
            "sh",
            "-c",
            &script,
        ]);
        let mut run = Run::spawn(&mut command);
        run.printed_pid();
        signal(run.pid(), format!("SIG{name}").parse().unwrap());
        run.exits(7);
        client.expect("EXISTS job", "0");
    }
}

#[test]
fn nohup_still_protects_the_command() {
    let (server, _) = support::start();
    let arguments = shlex::split(&format!("--url {} lock job -- {HOLD}", url(&server))).unwrap();
    let mut run = Run::spawn(Command::new("nohup").arg(PROGRAM).args(arguments));
    signal(run.printed_pid(), Signal::SIGHUP);
    signal(run.pid(), Signal::SIGHUP);
    run.finish().exits(0);
}

#[test]
fn a_signal_ends_a_wait_and_leaves_nothing() {
    let (server, mut client) = support::start();
    client.expect("RL.LOCK job ann 1h", "1 ...");
    let mut run = start(&server, "lock job --wait 1h -- echo ran");
    client.await_waiters(1);
    signal(run.pid(), Signal::SIGTERM);
    assert_eq!((run.status().code(), run.status().signal(), run.out().as_str()), (Some(143), None, ""));
    client.await_waiters(0);
    client.script("RL.RELEASE job ann => 1\nEXISTS job => 0");
}

#[test]
fn the_lock_is_held_until_the_last_process_of_the_group_ends() {
    let (server, mut client) = support::start();
    let mut run = start(&server, "lock job -- sh -c 'exec 3<&0; cat <&3 & echo $$; exit 3'");
    let leader = run.printed_pid();
    eventually("the command's own process ends", || !is_alive(leader));
    start(&server, "lock job --wait 200ms -- true").fails(75, "held");
    run.finish().exits(3);
    client.expect("EXISTS job", "0");
}

#[test]
#[cfg(target_os = "linux")]
fn the_lock_is_held_for_a_process_in_another_group_but_not_for_a_daemon() {
    let (server, _) = support::start();
    let background =
        |starter| format!(r#"lock job -- sh -c 'exec 3<&0; {starter} sh -c "echo \$\$; exec cat" <&3 &'"#);
    let mut run = start(&server, &background("timeout 1h"));
    run.printed_pid();
    start(&server, "lock job --wait 300ms -- true").fails(75, "held");
    run.finish().exits(0);

    let mut run = start(&server, &background("setsid"));
    let daemon = run.printed_pid();
    run.exits(0);
    assert!(is_alive(daemon));
}
