//! The watchdog: the command's parent, which carries out the wrapper's orders.

use std::ffi::OsString;
use std::fs::{File, OpenOptions};
use std::io::{BufRead, BufReader};
use std::os::fd::RawFd;
use std::process::ExitCode;
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::unistd::{Pid, getppid};
use rustix::process::{WaitOptions, wait};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::{Instant, sleep, sleep_until};

use super::family::{Daemons, Family};
use super::launcher::tied_to_this_process;
use super::messages::{Ending, Order, Report, Until, send};
use super::signals::Signals;
use super::terminal::{self, Terminal};
use crate::failure::{Failure, Result};
use crate::moment::later;

/// No event tells that a process group has emptied, or that the terminal has come to the foreground.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const STOP_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// This is the most time from TERM to KILL. It is short, because another holder may be running already.
const GRACE: Duration = Duration::from_secs(5);
/// A process that is stuck in the kernel can outlast KILL.
const DYING_TIME: Duration = Duration::from_secs(1);

/// The watchdog's own main function.
pub async fn watch_over(
    orders_fd: RawFd,
    report_fd: RawFd,
    until: Until,
    command: &[OsString],
) -> Result<ExitCode> {
    let orders = read_orders(take_over(orders_fd, File::options().read(true))?);
    let report_pipe = take_over(report_fd, File::options().write(true))?;
    let report = match Watchdog::start(command) {
        Ok(watchdog) => watchdog.run(orders, until).await,
        Err(failure) => {
            failure.report();
            Report::Ended(Ending::Exited(failure.status as i32))
        }
    };
    send(report_pipe, &report);
    Ok(ExitCode::SUCCESS)
}

/// Replaces an inherited pipe by one that the command does not inherit.
fn take_over(fd: RawFd, options: &OpenOptions) -> Result<File> {
    let pipe = options.open(format!("/dev/fd/{fd}")).map_err(Failure::system("open the wrapper's pipe"))?;
    nix::unistd::close(fd).map_err(Failure::system("close the wrapper's pipe"))?;
    Ok(pipe)
}

/// The channel closes when the wrapper ends.
fn read_orders(pipe: File) -> UnboundedReceiver<Order> {
    let (sender, orders) = unbounded_channel();
    std::thread::spawn(move || {
        let lines = BufReader::new(pipe).lines().map_while(|line| line.ok());
        for order in lines.map_while(|line| serde_json::from_str(&line).ok()) {
            let _ = sender.send(order);
        }
    });
    orders
}

struct Watchdog {
    /// This is the command's own process.
    leader: Pid,
    family: Family,
    ending: Option<Ending>,
    signals: Signals,
    terminal: Option<Terminal>,
    awaits_terminal: bool,
}

impl Watchdog {
    fn start(command: &[OsString]) -> Result<Self> {
        // A service manager sends TERM to every process, and the command may take long to obey.
        let signals = Signals::catch()?;
        #[cfg(target_os = "linux")]
        nix::sys::prctl::set_child_subreaper(true).map_err(Failure::system("adopt orphans"))?;
        let wrapper = getppid();
        let mut launcher = tied_to_this_process(command)?;
        terminal::tell_inner_wrappers(&mut launcher, wrapper);
        let child = launcher.spawn().map_err(Failure::system("start the command"))?;
        let leader = Pid::from_raw(child.id().cast_signed());
        let terminal = Terminal::open(wrapper, leader);
        let awaits_terminal = terminal.as_ref().is_some_and(Terminal::is_used_by_hand);
        Ok(Self { leader, family: Family::of(leader), ending: None, signals, terminal, awaits_terminal })
    }

    async fn run(mut self, mut orders: UnboundedReceiver<Order>, until: Until) -> Report {
        let mut kill_at = None;
        loop {
            self.reap();
            self.lend_terminal();
            if let Some(ending) = self.ending
                && (until == Until::ItsOwnEnd || self.family.has_only_daemons())
            {
                return Report::Ended(ending);
            }
            let now = Instant::now();
            if kill_at.is_some_and(|kill_at| now >= kill_at) {
                return self.stop(now).await;
            }
            let next_look_at = later(now, POLL_INTERVAL);
            let order = tokio::select! {
                biased;
                order = orders.recv() => order,
                _ = self.signals.next_or_child() => continue,
                () = sleep_until(kill_at.unwrap_or(next_look_at).min(next_look_at)) => continue,
            };
            match order {
                Some(Order::KillIn(time)) => kill_at = Some(later(Instant::now(), time)),
                Some(Order::PassOn(number)) => {
                    if let Ok(signal) = Signal::try_from(number) {
                        self.family.send(signal, Daemons::LeftAlone);
                    }
                }
                Some(Order::Stop) => {
                    // Daemons get it too, since they may be doing the work.
                    self.family.send(Signal::SIGTERM, Daemons::Included);
                    let end_of_grace = later(Instant::now(), GRACE);
                    return self.stop(kill_at.unwrap_or(end_of_grace).min(end_of_grace)).await;
                }
                None => return self.stop(Instant::now()).await,
            }
        }
    }

    /// Waits for all processes to end, and kills them from `kill_at` on.
    async fn stop(&mut self, kill_at: Instant) -> Report {
        let give_up_at = later(kill_at.max(Instant::now()), DYING_TIME);
        loop {
            self.reap();
            let survivors = self.family.survivors();
            let now = Instant::now();
            if survivors.is_none() || now >= give_up_at {
                return Report::Stopped { survivors };
            }
            if now >= kill_at {
                self.family.kill();
            }
            sleep(STOP_POLL_INTERVAL).await;
        }
    }

    fn reap(&mut self) {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            // Once the leader has ended, its id may be that of a later descendant.
            if pid.as_raw_nonzero().get() == self.leader.as_raw() && self.ending.is_none() {
                let killed = status.terminating_signal().map(Ending::Killed);
                self.ending = status.exit_status().map(Ending::Exited).or(killed);
            }
            match status.stopping_signal().map(Signal::try_from) {
                Some(Ok(Signal::SIGTTIN | Signal::SIGTTOU)) => self.awaits_terminal = true,
                // Ctrl-Z is undone, because a suspended job would keep everybody else from the lock.
                Some(Ok(Signal::SIGTSTP)) => self.family.signal_group(Signal::SIGCONT),
                _ => {}
            }
        }
        self.family.forget_an_empty_group();
    }

    fn lend_terminal(&mut self) {
        if self.awaits_terminal && self.terminal.as_mut().is_some_and(Terminal::lend) {
            self.awaits_terminal = false;
            self.family.signal_group(Signal::SIGCONT);
        }
    }
}
