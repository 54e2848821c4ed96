//! The command and its process group.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpid};
use tokio::time::{Instant, sleep, timeout_at};

use super::signals::Signals;
use super::terminal::Terminal;
use super::{later, own_program, signal_group};
use crate::failure::{Failure, Result};

/// No event tells that a process group has emptied, or that the terminal has come to the foreground.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const STOP_POLL_INTERVAL: Duration = Duration::from_millis(5);
/// This is the most time from TERM to KILL. It is short, because another holder may be running already.
const GRACE: Duration = Duration::from_secs(5);
/// A process that is stuck in the kernel can outlast KILL.
const DYING_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub enum Ending {
    Exited(i32),
    Killed(Signal),
}

impl Ending {
    /// Gives the status that a shell would show.
    pub fn pass_on(self) -> ExitCode {
        let status = match self {
            Self::Exited(status) => status,
            Self::Killed(signal) => {
                if signal == Signal::SIGINT {
                    // A shell leaves its loop after Ctrl-C only if its child really died of that signal.
                    let _ = signal_hook::low_level::emulate_default_handler(signal as i32);
                }
                (signal as i32).saturating_add(128)
            }
        };
        u8::try_from(status).map_or(ExitCode::FAILURE, ExitCode::from)
    }
}

pub struct Job {
    /// This is also the id of the command's own process.
    pub group: Pid,
    ending: Option<Ending>,
    terminal: Option<Terminal>,
    awaits_terminal: bool,
}

impl Job {
    pub fn start(command: &[OsString], fence: i64) -> Result<Self> {
        // A container's first process may never reap orphans, and a dead orphan would keep the group alive.
        #[cfg(target_os = "linux")]
        let _ = nix::sys::prctl::set_child_subreaper(true);
        let mut launcher = own_program("launch")?;
        launcher.arg("--").arg(getpid().to_string()).args(command).env("RL_FENCE", fence.to_string());
        let child = launcher.spawn().map_err(Failure::system("start the command"))?;
        let group = Pid::from_raw(child.id().cast_signed());
        let terminal = Terminal::open(group);
        let awaits_terminal = terminal.is_some() && Terminal::is_used_by_hand();
        Ok(Self { group, ending: None, terminal, awaits_terminal })
    }

    /// Passes on signals until every process of the group has ended.
    pub async fn run(&mut self, signals: &mut Signals) -> Ending {
        loop {
            if let Some(ending) = self.poll() {
                return ending;
            }
            match tokio::time::timeout(POLL_INTERVAL, signals.next_or_child()).await {
                Ok(Signal::SIGCHLD) | Err(_) => {}
                Ok(signal) => self.send(signal),
            }
        }
    }

    /// Sends TERM, and KILL at `kill_at` or sooner.
    pub async fn stop(&mut self, kill_at: Instant) {
        self.send(Signal::SIGTERM);
        if timeout_at(kill_at.min(later(Instant::now(), GRACE)), self.gone()).await.is_err() {
            self.send(Signal::SIGKILL);
            let _ = tokio::time::timeout(DYING_TIME, self.gone()).await;
        }
    }

    async fn gone(&mut self) {
        while self.poll().is_none() {
            sleep(STOP_POLL_INTERVAL).await;
        }
    }

    /// A stopped process acts on a signal only once it continues.
    fn send(&self, signal: Signal) {
        signal_group(self.group, signal);
        signal_group(self.group, Signal::SIGCONT);
    }

    /// Gives the command's ending once its whole group has gone.
    fn poll(&mut self) -> Option<Ending> {
        loop {
            match waitpid(None, Some(WaitPidFlag::WNOHANG | WaitPidFlag::WUNTRACED)) {
                Ok(WaitStatus::Exited(pid, status)) if pid == self.group => {
                    self.ending = Some(Ending::Exited(status));
                }
                Ok(WaitStatus::Signaled(pid, signal, _)) if pid == self.group => {
                    self.ending = Some(Ending::Killed(signal));
                }
                Ok(WaitStatus::Stopped(_, Signal::SIGTTIN | Signal::SIGTTOU)) => self.awaits_terminal = true,
                // Ctrl-Z is undone, because a suspended job would keep everybody else from the lock.
                Ok(WaitStatus::Stopped(_, Signal::SIGTSTP)) => signal_group(self.group, Signal::SIGCONT),
                Ok(WaitStatus::StillAlive) | Err(_) => break,
                Ok(_) => {}
            }
        }
        if self.awaits_terminal && self.terminal.as_ref().is_some_and(Terminal::lend) {
            self.awaits_terminal = false;
            signal_group(self.group, Signal::SIGCONT);
        }
        // The nix crate reaps a process that a real-time signal has killed, but cannot name that signal.
        let is_gone = killpg(self.group, None) == Err(Errno::ESRCH);
        is_gone.then(|| self.ending.unwrap_or(Ending::Exited(128)))
    }
}
