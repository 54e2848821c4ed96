//! `sandbox`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::run::{PROGRAM, Run, is_alive, signal};
use crate::support::{Client, eventually, module_path, server_program};

/// A command that prints its process id and the URL, and then runs until its input is closed.
const SHOW_AND_HOLD: &str = "-- sh -c 'echo $$; echo $REDIS_URL; exec cat'";

/// The folder for temporary files is the test's own, so that it shows what is left behind.
fn sandbox(temporary: &TempDir, arguments: &str) -> Run {
    let mut command = Command::new(PROGRAM);
    command.args(["sandbox", "--module", &module_path(), "--server", &server_program()]);
    command.args(shlex::split(arguments).unwrap());
    Run::spawn(command.env("TMPDIR", temporary.path()).env("REDIS_URL", "the caller's own"))
}

/// Waits for the printed URL. Gives a client of that server, and the server's process id.
fn connect(run: &Run) -> (Client, u32) {
    let port = || run.out().split_once("redis://127.0.0.1:")?.1.strip_suffix('\n')?.parse().ok();
    eventually("the URL is printed", || port().is_some());
    let mut client = Client::connect(port().unwrap()).unwrap();
    let pid = client.info("process_id").parse().unwrap();
    (client, pid)
}

fn is_empty(folder: &TempDir) -> bool {
    fs::read_dir(folder).unwrap().next().is_none()
}

#[test]
fn a_command_gets_a_server_of_its_own_which_is_gone_when_it_ends() {
    let temporary = TempDir::with_prefix("a 'quoted' name").unwrap();
    let mut runs = [(); 2].map(|()| sandbox(&temporary, SHOW_AND_HOLD));
    for run in &mut runs {
        let (mut client, server) = connect(run);
        client.script("RL.FIXED a 1 1h => 1 ...\nRL.FIXED a 1 1h => 0 ...\nSAVE => OK");
        assert!(client.run("CONFIG GET bind").to_string().contains("127.0.0.1"));
        assert!(!is_empty(&temporary));
        run.finish().exits(0);
        assert!(!is_alive(server));
    }
    assert!(is_empty(&temporary));
}

#[test]
fn the_output_and_the_status_are_the_commands_own() {
    let temporary = TempDir::new().unwrap();
    assert_eq!(sandbox(&temporary, "-- sh -c 'echo mine; exit 7'").exits(7), "mine\n");
    assert_eq!(sandbox(&temporary, "echo -n --server").exits(0), "--server");
    sandbox(&temporary, "-- no-such-program").fails(127, "cannot run 'no-such-program'");
    assert!(is_empty(&temporary));
}

#[test]
fn a_signal_reaches_the_command_and_the_server_outlasts_its_cleaning_up() {
    let temporary = TempDir::new().unwrap();
    let script = "trap \"redis-cli -u $REDIS_URL PING; exit 9\" TERM; echo $$; cat";
    let mut run = sandbox(&temporary, &format!("-- sh -c '{script}'"));
    run.printed_pid();
    signal(run.pid(), Signal::SIGTERM);
    assert_eq!(run.status().code(), Some(9));
    assert!(run.out().ends_with("PONG\n") && is_empty(&temporary));
}

#[test]
fn kill_9_leaves_no_process_and_no_file() {
    let temporary = TempDir::new().unwrap();
    let run = sandbox(&temporary, SHOW_AND_HOLD);
    let (mut client, server) = connect(&run);
    client.expect("SAVE", "OK");
    signal(run.pid(), Signal::SIGKILL);
    eventually("all has gone", || !is_alive(server) && !is_alive(run.printed_pid()) && is_empty(&temporary));
}

#[test]
fn without_a_command_it_prints_the_url_and_runs_until_a_signal_or_the_servers_end() {
    let temporary = TempDir::new().unwrap();
    let mut run = sandbox(&temporary, "");
    let (_, server) = connect(&run);
    signal(run.pid(), Signal::SIGTERM);
    assert_eq!(run.status().code(), Some(143));
    assert!(run.out().lines().count() == 1 && !is_alive(server) && is_empty(&temporary));

    let mut run = sandbox(&temporary, "");
    connect(&run).0.send("SHUTDOWN");
    assert_eq!(run.status().code(), Some(69));
    assert!(run.err().contains("has ended") && is_empty(&temporary), "{}", run.err());
}

#[test]
fn it_finds_the_module_as_a_build_or_a_package_has_it_and_either_server() {
    let server = which::which(server_program()).unwrap();
    for (place, name) in [("bin", "redis-server"), ("lib/redis-rl", "valkey-server")] {
        let root = TempDir::new().unwrap();
        let at = |path: &str| root.path().join(path);
        for folder in ["bin", "lib/redis-rl", "path"] {
            fs::create_dir_all(at(folder)).unwrap();
        }
        // A file that this process had written could still be open in another test's child, and would not run.
        assert!(Command::new("cp").arg(PROGRAM).arg(at("bin")).status().unwrap().success());
        symlink(at("bin/redis-rl"), at("path/redis-rl")).unwrap();
        let run = || {
            let words = ["sandbox", "--", "/bin/sh", "-c", "exit 5"];
            Run::spawn(Command::new(at("path/redis-rl")).args(words).env("PATH", at("path")))
        };
        run().fails(69, "found no module");
        symlink(module_path(), at(place).join("libredis_rl.so")).unwrap();
        run().fails(69, "found neither redis-server nor valkey-server");
        symlink(&server, at("path").join(name)).unwrap();
        run().exits(5);
    }
}

#[test]
fn a_server_that_does_not_start_shows_its_log_and_the_command_does_not_run() {
    let start = |module: &Path| {
        Run::spawn(
            Command::new(PROGRAM).args(["sandbox", "--module"]).arg(module).args(["--", "echo", "ran"]),
        )
    };
    start(Path::new("missing.so")).fails(2, "cannot use --module 'missing.so'");
    let mut run = start(Path::new("Cargo.toml"));
    assert_eq!((run.status().code(), run.out().as_str()), (Some(69), ""));
    assert!(run.err().contains("Can't load module"), "{}", run.err());
}
