//! A user's command, from its start to the end of its last process.
//!
//! Three processes take part. This one is the wrapper. The command runs in a process group of its own.
//! The watchdog kills the command and its descendants if the wrapper dies or freezes.

mod family;
mod launcher;
mod signals;
mod terminal;
mod watchdog;

use std::cell::Cell;
use std::ffi::OsString;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use rustix::process::{WaitOptions, wait};
use tokio::time::{Instant, sleep};

use crate::failure::{Failure, Result};
use crate::moment::later;
use family::{Family, signal_group};
pub use launcher::{launch, own_program, tied_to_this_process};
pub use signals::Signals;
use terminal::Terminal;
pub use watchdog::{Watchdog, watch};

/// No event tells that a process group has emptied, or that the terminal has come to the foreground.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const STOP_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// This is the most time from TERM to KILL. It is short, because another holder may be running already.
const GRACE: Duration = Duration::from_secs(5);
/// A process that is stuck in the kernel can outlast KILL.
const DYING_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub enum Ending {
    Exited(i32),
    /// This is a number, because a real-time signal has no name.
    Killed(i32),
}

impl Ending {
    /// Gives the status that a shell would show.
    pub fn pass_on(self) -> ExitCode {
        let status = match self {
            Self::Exited(status) => status,
            Self::Killed(signal) => {
                if signal == Signal::SIGINT as i32 {
                    // A shell leaves its loop after Ctrl-C only if its child really died of that signal.
                    let _ = signal_hook::low_level::emulate_default_handler(signal);
                }
                signal.saturating_add(128)
            }
        };
        u8::try_from(status).map_or(ExitCode::FAILURE, ExitCode::from)
    }
}

pub enum Stopped {
    Wholly,
    /// These processes are still there, or others that this system does not show.
    NotWholly(Vec<Pid>),
}

impl Stopped {
    pub fn describe(&self, cause: &str) -> String {
        match self {
            Self::Wholly if family::IS_VISIBLE => format!("stopped the command, because {cause}"),
            Self::Wholly => format!("stopped the command's process group, because {cause}"),
            Self::NotWholly(survivors) => {
                let pids: String = survivors.iter().take(10).map(|pid| format!(" {pid}")).collect();
                format!("{cause}, and the command could not be stopped; processes still run{pids}")
            }
        }
    }
}

/// When a command counts as ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    ItsOwnEnd,
    /// Daemons do not count.
    ItsLastProcessEnds,
}

pub struct Job {
    /// This is the command's own process, which has given its id to the group.
    leader: Pid,
    /// It is `None` once the group has emptied, since the system may then give its id to another.
    pub group: Rc<Cell<Option<Pid>>>,
    family: Family,
    ending: Option<Ending>,
    terminal: Option<Terminal>,
    awaits_terminal: bool,
}

impl Job {
    pub fn start(command: &[OsString], (variable, value): (&str, &str)) -> Result<(Self, Watchdog)> {
        let family = Family::new();
        let watchdog = Watchdog::start(&family)?;
        let family = family.without([watchdog.pid]);
        // Orphans stay our descendants. A container's first process might also never reap them.
        #[cfg(target_os = "linux")]
        let _ = nix::sys::prctl::set_child_subreaper(true);
        let mut launcher = tied_to_this_process(command)?;
        launcher.env(variable, value);
        family.mark(&mut launcher);
        let child = launcher.spawn().map_err(Failure::system("start the command"))?;
        let leader = Pid::from_raw(child.id().cast_signed());
        let group = Rc::new(Cell::new(Some(leader)));
        let terminal = Terminal::open(leader);
        let awaits_terminal = terminal.as_ref().is_some_and(Terminal::is_used_by_hand);
        Ok((Self { leader, group, family, ending: None, terminal, awaits_terminal }, watchdog))
    }

    /// Passes on signals until the command has ended.
    pub async fn run(&mut self, until: Until, signals: &mut Signals) -> Ending {
        loop {
            self.reap();
            self.lend_terminal();
            if let Some(ending) = self.ending
                && (until == Until::ItsOwnEnd || self.has_only_daemons())
            {
                return ending;
            }
            match tokio::time::timeout(POLL_INTERVAL, signals.next_or_child()).await {
                Ok(Signal::SIGCHLD) | Err(_) => {}
                Ok(signal) => self.send(signal, Daemons::LeftAlone),
            }
        }
    }

    fn has_only_daemons(&self) -> bool {
        self.group.get().is_none() && self.family.members().iter().all(|member| member.is_daemon)
    }

    /// Sends TERM, and KILL at `kill_at` or sooner. Daemons get both too, since they may be doing the work.
    pub async fn stop(&mut self, kill_at: Instant) -> Stopped {
        self.send(Signal::SIGTERM, Daemons::Included);
        let kill_at = kill_at.min(later(Instant::now(), GRACE));
        let give_up_at = later(kill_at.max(Instant::now()), DYING_TIME);
        loop {
            self.reap();
            let members = self.family.members();
            let now = Instant::now();
            if members.is_empty() && self.group.get().is_none() {
                return Stopped::Wholly;
            }
            if now >= give_up_at {
                return Stopped::NotWholly(members.iter().map(|member| member.pid).collect());
            }
            if now >= kill_at {
                self.family.kill(self.group.get());
            }
            sleep(STOP_POLL_INTERVAL).await;
        }
    }

    /// A stopped process acts on a signal only once it continues.
    fn send(&self, signal: Signal, daemons: Daemons) {
        let members = self.family.members();
        for signal in [signal, Signal::SIGCONT] {
            signal_group(self.group.get(), signal);
            for member in &members {
                let hears_anyway = Some(member.group) == self.group.get() || member.has_inner_wrapper;
                if !hears_anyway && (daemons == Daemons::Included || !member.is_daemon) {
                    let _ = kill(member.pid, signal);
                }
            }
        }
    }

    fn reap(&mut self) {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            if pid.as_raw_nonzero().get() == self.leader.as_raw() {
                let killed = status.terminating_signal().map(Ending::Killed);
                self.ending = status.exit_status().map(Ending::Exited).or(killed);
            }
            match status.stopping_signal().map(Signal::try_from) {
                Some(Ok(Signal::SIGTTIN | Signal::SIGTTOU)) => self.awaits_terminal = true,
                // Ctrl-Z is undone, because a suspended job would keep everybody else from the lock.
                Some(Ok(Signal::SIGTSTP)) => signal_group(self.group.get(), Signal::SIGCONT),
                _ => {}
            }
        }
        if killpg(self.leader, None) == Err(Errno::ESRCH) {
            self.group.set(None);
        }
    }

    fn lend_terminal(&mut self) {
        if self.awaits_terminal && self.terminal.as_mut().is_some_and(Terminal::lend) {
            self.awaits_terminal = false;
            signal_group(self.group.get(), Signal::SIGCONT);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Daemons {
    Included,
    LeftAlone,
}
