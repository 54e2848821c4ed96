//! A process that kills the command and its descendants when the wrapper dies, or fails to renew in time.
//!
//! The wrapper writes it one line for each renewal: the group or 0, and the milliseconds until the kill.

use std::io::{self, Write};
use std::process::{ChildStdin, ExitCode, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use nix::sys::signal::SigSet;
use nix::unistd::{Pid, getpid, getppid};
use tokio::time::Instant;

use super::family::Family;
use super::launcher::own_program;
use crate::failure::{Failure, Result};

const DISMISSAL: &str = "done";

/// The wrapper's end. Dropping it without a dismissal kills the command.
pub struct Watchdog {
    pub pid: Pid,
    input: ChildStdin,
}

impl Watchdog {
    pub(super) fn start(family: &Family) -> Result<Self> {
        let failure = || Failure::system("start the watchdog");
        let mut command = own_program("watch")?;
        command.arg(&family.mark).arg(getpid().to_string());
        command.args(family.bystanders.iter().map(Pid::to_string));
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let mut child = command.spawn().map_err(failure())?;
        let input = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe.into()).map_err(failure())?;
        Ok(Self { pid: Pid::from_raw(child.id().cast_signed()), input })
    }

    /// Without `kill_at`, only the wrapper's death kills the command.
    pub fn arm(&self, group: Option<Pid>, kill_at: Option<Instant>) {
        let group = group.map_or(0, Pid::as_raw);
        let patience_ms = match kill_at {
            Some(kill_at) => kill_at.saturating_duration_since(Instant::now()).as_millis(),
            None => u64::MAX.into(),
        };
        self.tell(&format!("{group} {patience_ms}"));
    }

    pub fn dismiss(self) {
        self.tell(DISMISSAL);
    }

    /// The wrapper can do its work without a watchdog that somebody has killed.
    fn tell(&self, line: &str) {
        let _ = (&self.input).write_all(format!("{line}\n").as_bytes());
    }
}

/// The watchdog's own main function.
///
/// It must be told its wrapper. If that has died already, its parent is now the ancestor of the whole system.
pub fn watch(mark: String, wrapper_pid: i32, bystander_pids: &[i32]) -> ExitCode {
    let wrapper = Pid::from_raw(wrapper_pid);
    // A service manager sends TERM to every process, and the command may take long to obey.
    let _ = SigSet::all().thread_block();
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || {
        for line in io::stdin().lines().map_while(io::Result::ok) {
            if sender.send(line).is_err() {
                break;
            }
        }
    });
    let mut group = None;
    let mut patience = Duration::MAX;
    while let Ok(line) = lines.recv_timeout(patience) {
        if line == DISMISSAL {
            return ExitCode::SUCCESS;
        }
        if let Some((Ok(id), Ok(ms))) = line.split_once(' ').map(|(id, ms)| (id.parse(), ms.parse())) {
            group = (id > 1).then_some(Pid::from_raw(id));
            patience = Duration::from_millis(ms);
        }
    }
    // A dead wrapper's id may be another process's by now.
    let living_wrapper = (getppid() == wrapper).then_some(wrapper);
    let bystanders = bystander_pids.iter().copied().map(Pid::from_raw);
    Family::seen_from_outside(mark, living_wrapper).without(bystanders).without([getpid()]).kill(group);
    ExitCode::FAILURE
}
