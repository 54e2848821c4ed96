//! A process that kills the command's group when the wrapper dies, or fails to renew in time.
//!
//! The wrapper writes it one line for each renewal: the group, and the milliseconds until the kill.

use std::io::{self, Write};
use std::process::{ChildStdin, ExitCode, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};
use nix::unistd::Pid;
use tokio::time::Instant;

use super::{own_program, signal_group};
use crate::failure::{Failure, Result};

const DISMISSAL: &str = "done";

/// The wrapper's end. Dropping it without a dismissal kills the group.
pub struct Watchdog(ChildStdin);

impl Watchdog {
    pub fn start() -> Result<Self> {
        let failure = || Failure::system("start the watchdog");
        let mut command = own_program("watch")?;
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let mut child = command.spawn().map_err(failure())?;
        child.stdin.take().map(Self).ok_or(io::ErrorKind::BrokenPipe.into()).map_err(failure())
    }

    pub fn arm(&self, group: Pid, kill_at: Instant) {
        self.tell(&format!("{group} {}", kill_at.saturating_duration_since(Instant::now()).as_millis()));
    }

    pub fn dismiss(self) {
        self.tell(DISMISSAL);
    }

    /// The wrapper can do its work without a watchdog that somebody has killed.
    fn tell(&self, line: &str) {
        let _ = (&self.0).write_all(format!("{line}\n").as_bytes());
    }
}

/// The watchdog's own main function.
pub fn watch() -> ExitCode {
    // A service manager sends TERM to every process, and the command may take long to obey.
    let _ = SigSet::all().thread_block();
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || {
        io::stdin().lines().map_while(io::Result::ok).try_for_each(|line| sender.send(line))
    });
    let (mut group, mut patience) = (None, Duration::MAX);
    while let Ok(line) = lines.recv_timeout(patience) {
        if line == DISMISSAL {
            return ExitCode::SUCCESS;
        }
        if let Some((Ok(id @ 2..), Ok(ms))) = line.split_once(' ').map(|(id, ms)| (id.parse(), ms.parse())) {
            (group, patience) = (Some(Pid::from_raw(id)), Duration::from_millis(ms));
        }
    }
    if let Some(group) = group {
        signal_group(group, Signal::SIGKILL);
    }
    ExitCode::FAILURE
}
