//! `lock` when the lock, the server or the wrapper itself goes away.

use std::process::Command;

use nix::sys::signal::Signal;

use crate::run::{HOLD, PROGRAM, Run, is_alive, signal, start, url};
use crate::support::{self, eventually};

/// It prints the id of a grandchild that only KILL ends, and says when it gets TERM.
const STUBBORN: &str = r#"sh -c 'exec 3<&0; trap "echo TERM" TERM; sh -c "trap \"\" TERM; echo \$\$; exec cat" <&3 & wait; wait'"#;

#[test]
fn a_lost_lock_stops_the_whole_group_by_term_and_then_kill() {
    let (server, mut client) = support::start();
    let mut run = start(&server, &format!("lock job --lease 2s -- {STUBBORN}"));
    let grandchild = run.printed_pid();
    client.script("DEL job => 1\nRL.LOCK job ann 1h => 1 ...");
    run.fails(76, "stopped the command, because the lock 'job' was lost");
    assert!(run.out().ends_with("TERM\n") && !is_alive(grandchild), "{}", run.out());
    client.expect("RL.RELEASE job ann", "1");
}

#[test]
fn a_loss_that_only_the_release_finds_is_reported() {
    let (server, mut client) = support::start();
    let mut run = start(&server, &format!("lock job --lease 1h -- {HOLD}"));
    run.printed_pid();
    client.expect("DEL job", "1");
    run.finish().fails(76, "lost before the command ended");
}

#[test]
fn a_command_that_cannot_renew_is_dead_before_the_next_holder_starts() {
    let (server, mut client) = support::start();
    let mut run = start(&server, &format!("lock job --lease 3s -- {STUBBORN}"));
    let grandchild = run.printed_pid();
    client.expect("ACL SETUSER default -rl.extend -rl.release", "OK");
    client.expect("RL.LOCK job ann 1h WAIT 1m", "1 ...");
    assert!(!is_alive(grandchild));
    assert!(run.fails(76, "could not be renewed").out().ends_with("TERM\n"));
}

#[test]
fn a_frozen_server_stops_the_command() {
    let (server, _) = support::start();
    let mut run = start(&server, &format!("lock job --lease 1s -- {HOLD}"));
    let command = run.printed_pid();
    signal(server.pid(), Signal::SIGSTOP);
    run.fails(76, "could not be renewed");
    assert!(!is_alive(command));
}

#[test]
fn an_unreachable_server_at_the_end_keeps_the_status_of_the_command() {
    let (mut server, _) = support::start();
    let mut run = start(&server, &format!("lock job --lease 1h -- {HOLD}"));
    run.printed_pid();
    server.kill();
    run.finish().fails(0, "stays until its lease ends");
}

#[test]
fn a_closed_connection_harms_neither_the_wait_nor_the_lease() {
    let (server, mut client) = support::start();
    client.expect("RL.LOCK job ann 1h", "1 ...");
    let mut run = start(&server, &format!("lock job --wait 1h --lease 2s -- {HOLD}"));
    client.await_waiters(1);
    client.script("CLIENT KILL TYPE normal => 1\nRL.RELEASE job ann => 1");
    run.printed_pid();
    client.expect("CLIENT KILL TYPE normal", "1");
    eventually("the first lease is over", || client.run("RL.INFO job").field("held_ms") > Some(2_100));
    run.finish().exits(0);
}

#[test]
fn the_group_does_not_outlive_a_killed_wrapper() {
    let (server, _) = support::start();
    let run = start(&server, &format!("lock job --lease 1h -- {STUBBORN}"));
    let grandchild = run.printed_pid();
    signal(run.pid(), Signal::SIGKILL);
    eventually("the grandchild is dead", || !is_alive(grandchild));
}

#[test]
#[cfg(target_os = "linux")]
fn the_command_does_not_outlive_a_killed_watchdog() {
    let (server, _) = support::start();
    let mut run = start(&server, "lock job --lease 1h -- sh -c 'echo $$; kill -KILL $PPID; exec cat'");
    run.fails(76, "the watchdog was killed");
    let command = run.printed_pid();
    eventually("the command is dead", || !is_alive(command));
}

#[test]
fn the_command_of_a_frozen_wrapper_is_dead_before_the_next_holder_starts() {
    let (server, mut client) = support::start();
    let mut run = start(&server, &format!("lock job --lease 3s -- {STUBBORN}"));
    let grandchild = run.printed_pid();
    eventually("the wrapper has renewed", || client.info("cmdstat_rl.extend").starts_with("calls"));
    signal(run.pid(), Signal::SIGSTOP);
    client.expect("RL.LOCK job ann 1h WAIT 1m", "1 ...");
    assert!(!is_alive(grandchild));
    signal(run.pid(), Signal::SIGCONT);
    run.fails(76, "the lock 'job'");
}

#[test]
fn what_a_script_started_before_its_exec_is_neither_waited_for_nor_killed() {
    let (server, mut client) = support::start();
    for fault in ["none", "loss", "freeze"] {
        // The service becomes an orphan only after the command has started.
        let service = "(until [ -e started ]; do sleep 0.01; done; sleep 600 & echo $!) &";
        let lock = format!("lock {fault} --lease 3s -- sh -c 'touch started; exec cat'");
        let script = format!("{service} exec $0 --url $1 {lock}");
        let folder = tempfile::tempdir().unwrap();
        let mut shell = Command::new("sh");
        let mut run = Run::spawn(shell.args(["-c", &script, PROGRAM, &url(&server)]).current_dir(&folder));
        let bystander = run.printed_pid();
        if fault == "none" {
            run.finish().exits(0);
        } else if fault == "loss" {
            client.expect("DEL loss", "1");
            run.fails(76, "stopped the command");
        } else {
            client.expect("CONFIG RESETSTAT", "OK");
            eventually("the wrapper has renewed", || client.info("cmdstat_rl.extend").starts_with("calls"));
            signal(run.pid(), Signal::SIGSTOP);
            client.expect("RL.LOCK freeze ann 1h WAIT 1m", "1 ...");
        }
        assert!(is_alive(bystander), "{fault}");
        signal(bystander, Signal::SIGKILL);
    }
}

/// Each prints the id of a process that has left the command's group.
#[cfg(target_os = "linux")]
const STRAYS: [&str; 3] = [
    r#"sh -c 'timeout 1h sh -c "echo \$\$; exec cat"; true'"#,
    r#"sh -c 'setsid -w sh -c "trap \"\" TERM; echo \$\$; exec cat"; true'"#,
    r#"sh -c 'exec 3<&0; (timeout 1h sh -c "echo \$\$; exec cat" <&3 &)'"#,
];

#[test]
#[cfg(target_os = "linux")]
fn a_lost_lock_stops_processes_that_have_left_the_group() {
    let (server, mut client) = support::start();
    for stray in STRAYS {
        let mut run = start(&server, &format!("lock job --lease 1s -- {stray}"));
        let worker = run.printed_pid();
        client.expect("DEL job", "1");
        run.fails(76, "stopped the command, because");
        assert!(!is_alive(worker), "{stray}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn processes_that_have_left_the_group_do_not_outlive_a_killed_or_frozen_wrapper() {
    let (server, _) = support::start();
    for (number, stray) in STRAYS.iter().enumerate() {
        for fault in [Signal::SIGKILL, Signal::SIGSTOP] {
            let run = start(&server, &format!("lock {fault}{number} --lease 1s -- {stray}"));
            let worker = run.printed_pid();
            signal(run.pid(), fault);
            eventually("the worker is dead", || !is_alive(worker));
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_signal_reaches_a_process_that_has_left_the_group() {
    let (server, mut client) = support::start();
    let mut run = start(&server, &format!("lock job -- {}", STRAYS[0]));
    let worker = run.printed_pid();
    signal(run.pid(), Signal::SIGTERM);
    run.exits(143);
    assert!(!is_alive(worker));
    client.expect("EXISTS job", "0");
}
