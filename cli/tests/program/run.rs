//! Runs the program and watches its processes.

use std::fs::{self, File};
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::support::{Server, eventually};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_redis-rl");
/// A command that prints its process id, and then runs until its input is closed.
pub const HOLD: &str = "sh -c 'echo $$; exec cat'";

pub fn url(server: &Server) -> String {
    format!("redis://127.0.0.1:{}", server.port)
}

pub fn start(server: &Server, arguments: &str) -> Run {
    start_at(&url(server), arguments)
}

pub fn start_at(url: &str, arguments: &str) -> Run {
    Run::spawn(Command::new(PROGRAM).args(shlex::split(arguments).unwrap()).env("REDIS_URL", url))
}

pub fn signal(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid.cast_signed()), signal).unwrap();
}

/// A zombie counts as dead, since nobody may be there to reap it.
pub fn is_alive(pid: u32) -> bool {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"));
    stat.map_or_else(|_| kill(Pid::from_raw(pid.cast_signed()), None).is_ok(), |stat| !stat.contains(") Z "))
}

/// A run of the program, which is killed when it is dropped.
pub struct Run {
    child: Child,
    input: Option<ChildStdin>,
    dir: TempDir,
}

impl Run {
    pub fn spawn(command: &mut Command) -> Self {
        let dir = TempDir::new().unwrap();
        let file = |name| File::create(dir.path().join(name)).unwrap();
        let mut child =
            command.stdin(Stdio::piped()).stdout(file("out")).stderr(file("err")).spawn().unwrap();
        Self { input: child.stdin.take(), child, dir }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn out(&self) -> String {
        fs::read_to_string(self.dir.path().join("out")).unwrap()
    }

    pub fn err(&self) -> String {
        fs::read_to_string(self.dir.path().join("err")).unwrap()
    }

    /// Waits for the first line of output, and reads it as a process id.
    #[track_caller]
    pub fn printed_pid(&self) -> u32 {
        eventually("the command starts", || self.out().contains('\n') || !self.err().is_empty());
        self.out().lines().next().unwrap_or_else(|| panic!("{}", self.err())).parse().unwrap()
    }

    /// Closes the input, which ends `HOLD`.
    pub fn finish(&mut self) -> &mut Self {
        self.input = None;
        self
    }

    #[track_caller]
    pub fn status(&mut self) -> ExitStatus {
        eventually("the program ends", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }

    /// Gives the output of a run that ends with `code` and complains of nothing.
    #[track_caller]
    pub fn exits(&mut self, code: i32) -> String {
        assert_eq!((self.status().code(), self.err().as_str()), (Some(code), ""));
        self.out()
    }

    /// Expects `code`, and one line of error that has `words`.
    #[track_caller]
    pub fn fails(&mut self, code: i32, words: &str) -> &mut Self {
        let (status, err) = (self.status(), self.err());
        assert!(err.starts_with("redis-rl: ") && err.contains(words) && err.lines().count() == 1, "{err}");
        assert_eq!(status.code(), Some(code), "{err}");
        self
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
