//! A user's command, from its start to the end of its last process.
//!
//! ```text
//! the wrapper          this process, which talks to the server
//! └─ the watchdog      a fresh process, which adopts orphans
//!    └─ the command    in a process group of its own
//! ```
//!
//! The watchdog has no other child, so a process belongs to the command exactly if it descends from the
//! watchdog. Only the watchdog sends signals. It kills the command if the wrapper dies or freezes.

mod family;
mod launcher;
mod messages;
mod signals;
mod terminal;
mod watchdog;

use std::ffi::OsString;
use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, AsRawFd};

use rustix::io::{FdFlags, fcntl_setfd};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::failure::{Failure, Result, Status};
pub use launcher::{launch, own_program, tied_to_this_process};
pub use messages::{Ending, Until};
use messages::{Order, Report, send};
pub use signals::Signals;
pub use watchdog::watch_over;

/// The wrapper's end. Dropping it before the command has ended kills the command.
pub struct Job {
    orders: PipeWriter,
    report: watch::Receiver<Option<Report>>,
}

impl Job {
    /// Without `kill_at`, the command may run for as long as the wrapper lives.
    pub fn start(
        command: &[OsString],
        (variable, value): (&str, &str),
        until: Until,
        kill_at: Option<Instant>,
    ) -> Result<Self> {
        let failure = Failure::system("start the watchdog");
        let (orders_in, orders) = io::pipe().map_err(&failure)?;
        let (report_in, report_out) = io::pipe().map_err(&failure)?;
        let (report_sender, report) = watch::channel(None);
        let job = Self { orders, report };
        // This comes first, so that it holds even if the wrapper freezes as the command starts.
        if let Some(kill_at) = kill_at {
            job.kill_at(kill_at);
        }

        let mut watchdog = own_program("watch")?;
        for end in [orders_in.as_fd(), report_out.as_fd()] {
            fcntl_setfd(end, FdFlags::empty()).map_err(|error| failure(error.into()))?;
            watchdog.arg(end.as_raw_fd().to_string());
        }
        watchdog.arg(until.to_string()).arg("--").args(command).env(variable, value);
        let mut watchdog = watchdog.spawn().map_err(&failure)?;
        tokio::task::spawn_blocking(move || {
            let report = serde_json::from_reader(report_in).unwrap_or(Report::WatchdogKilled);
            let _ = watchdog.wait();
            let _ = report_sender.send(Some(report));
        });
        Ok(job)
    }

    /// Replaces the moment at which the watchdog kills the command.
    pub fn kill_at(&self, moment: Instant) {
        send(&self.orders, &Order::KillIn(moment.saturating_duration_since(Instant::now())));
    }

    /// Passes on signals until the command has ended.
    pub async fn run(&self, signals: &mut Signals) -> Result<Ending> {
        let report = loop {
            tokio::select! {
                report = self.report() => break report,
                signal = signals.next() => send(&self.orders, &Order::PassOn(signal as i32)),
            }
        };
        match report {
            Report::Ended(ending) => Ok(ending),
            Report::Stopped { .. } => Err(Failure::new(Status::Lost, "its time was up")),
            Report::WatchdogKilled => Err(Failure::new(Status::Lost, "the watchdog was killed")),
        }
    }

    /// Has the command stopped, by the moment of its kill at the latest. Gives `cause` with what came of it.
    pub async fn stop(&self, cause: &Failure) -> Failure {
        send(&self.orders, &Order::Stop);
        Failure::new(cause.status, self.report().await.describe_stop(&cause.message))
    }

    async fn report(&self) -> Report {
        let mut report = self.report.clone();
        let report = report.wait_for(Option::is_some).await;
        report.ok().and_then(|report| report.clone()).unwrap_or(Report::WatchdogKilled)
    }
}
