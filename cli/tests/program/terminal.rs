//! The program in a real terminal.

use std::process::Command;

use rexpect::session::{PtySession, spawn_command};

use crate::run::{PROGRAM, url};
use crate::support::{self, Client, Server, module_path, patience, server_program};

/// In `script`, `$0` is the program.
fn in_terminal(server: &Server, script: &str) -> PtySession {
    let mut command = Command::new("env");
    command.args(["--default-signal", "sh", "-c", script, PROGRAM]).env("REDIS_URL", url(server));
    spawn_command(command, Some(patience().as_millis().try_into().unwrap())).unwrap()
}

#[test]
fn the_command_reads_the_terminal_and_survives_ctrl_z_but_not_ctrl_c() {
    let (server, mut client) = support::start();
    for start in ["exec", "true;"] {
        let mut terminal = in_terminal(&server, &format!("{start} $0 lock job -- sed s/^/got-/; exit"));
        terminal.send_line("one").unwrap();
        terminal.exp_string("got-one").unwrap();
        terminal.send_control('z').unwrap();
        terminal.send_line("two").unwrap();
        terminal.exp_string("got-two").unwrap();
        terminal.send_control('c').unwrap();
        terminal.exp_eof().unwrap();
        client.expect("EXISTS job", "0");
    }
}

#[test]
fn a_script_gets_its_terminal_back() {
    let (server, _) = support::start();
    for locks in ["$0 lock a --", "$0 lock a -- $0 lock b --", "$0 lock a -- $0 lock b -- $0 lock c --"] {
        let script = format!("{locks} sh -c 'read a; echo inner-$a'; read b; echo outer-$b");
        let mut terminal = in_terminal(&server, &script);
        for (line, answer) in [("one", "inner-one"), ("two", "outer-two")] {
            terminal.send_line(line).unwrap();
            terminal.exp_string(answer).unwrap();
        }
    }
}

#[test]
fn top_redraws_the_screen_until_ctrl_c() {
    let (server, mut client) = support::start();
    let mut terminal = in_terminal(&server, "stty rows 24 cols 80; exec $0 top --interval 100ms");
    terminal.exp_string("no calls").unwrap();
    client.expect("RL.FIXED api:eve 0 1m", "0 ...");
    assert!(terminal.exp_string("1  api:eve").unwrap().contains("\x1b[H"));
    terminal.send_control('c').unwrap();
    terminal.exp_eof().unwrap();
}

#[test]
fn a_sandbox_shares_the_terminal_and_ends_on_ctrl_c() {
    let (server, _) = support::start();
    let sandbox = format!("$0 sandbox --module {} --server {}", module_path(), server_program());
    let mut terminal = in_terminal(&server, &format!("exec {sandbox} -- $0 lock job -- sed s/^/got-/"));
    terminal.send_line("one").unwrap();
    terminal.exp_string("got-one").unwrap();
    terminal.send_control('c').unwrap();
    terminal.exp_eof().unwrap();

    let mut terminal = in_terminal(&server, &format!("exec {sandbox}"));
    terminal.exp_string("redis://127.0.0.1:").unwrap();
    let port = terminal.read_line().unwrap().trim().parse().unwrap();
    terminal.send_control('c').unwrap();
    terminal.exp_eof().unwrap();
    assert!(Client::connect(port).is_err());
}
