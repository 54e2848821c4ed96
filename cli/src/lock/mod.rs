//! `redis-rl lock`: runs a command for as long as a lock is held.
//!
//! Three processes take part. This one, the wrapper, renews the lease. The command runs in a
//! process group of its own. The watchdog kills that group if the wrapper dies or freezes.

mod job;
mod launcher;
mod lease;
mod request;
mod signals;
mod terminal;
mod watchdog;

use std::cell::Cell;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::Duration;

use nix::sys::signal::Signal;
use tokio::time::Instant;

use crate::failure::{Failure, Result, Status, warn};
use crate::link::Link;
use crate::options::LockOptions;
use crate::server::Server;
use job::{Ending, Job};
pub use launcher::launch;
use lease::{Lease, Schedule};
use request::{Limit, Request};
use signals::Signals;
use watchdog::Watchdog;
pub use watchdog::watch;

pub async fn run(server: Server, options: LockOptions) -> Result<ExitCode> {
    let limits = Limit::read_all(&options.limit)?;
    let mut link = Link::new(server.clone());
    let nodes = link.discover().await?;
    if nodes.is_read_only {
        return Err(Failure::new(
            Status::Unavailable,
            format_args!("{server} is a replica; a lock needs its primary"),
        ));
    }
    let mut lease = Lease { link, request: Request::new(&options, limits, nodes.is_cluster) };
    let mut signals = Signals::catch()?;

    let grant = tokio::select! {
        grant = lease.take(options.wait) => grant,
        signal = signals.next() => {
            // The grant may have been on its way.
            let _ = lease.release().await;
            return Ok(Ending::Killed(signal).pass_on());
        }
    };
    let ending = match grant {
        Ok((fence, schedule)) => supervise(&mut lease, schedule, fence, &options.command, &mut signals).await,
        Err(failure) if failure.status == Status::Refused && options.quiet => {
            return Ok(failure.status.into());
        }
        Err(failure) if failure.status == Status::Refused => return Err(failure),
        Err(failure) => Err(failure.report()),
    };
    match (ending, lease.release().await) {
        (Err(reported), _) => Ok(reported),
        (Ok(ending), Ok(true)) => Ok(ending.pass_on()),
        (Ok(_), Ok(false)) => {
            let message = format!("{} was lost before the command ended", lease.request.name());
            Err(Failure::new(Status::Lost, message))
        }
        (Ok(ending), Err(failure)) => {
            warn(format_args!("{} stays until its lease ends: {}", lease.request.name(), failure.message));
            Ok(ending.pass_on())
        }
    }
}

/// Runs the command until nothing of it is left. A failure has been reported, and is given as its status.
async fn supervise(
    lease: &mut Lease,
    schedule: Schedule,
    fence: i64,
    command: &[OsString],
    signals: &mut Signals,
) -> std::result::Result<Ending, ExitCode> {
    let watchdog = Watchdog::start().map_err(|failure| failure.report())?;
    let mut job = Job::start(command, fence).map_err(|failure| failure.report())?;
    let group = job.group;
    let arm = |schedule: Schedule| watchdog.arm(group, schedule.kill_at);
    arm(schedule);
    let schedule = Cell::new(schedule);
    let outcome = tokio::select! {
        // After a freeze both are ready, and the lost lease is the reason why the command ended.
        biased;
        loss = lease.keep(&schedule, arm) => Err(loss),
        ending = job.run(signals) => Ok(ending),
    };
    if outcome.is_err() {
        job.stop(schedule.get().kill_at).await;
    }
    watchdog.dismiss();
    // The terminal comes back first, and nothing is printed before the command is gone, since printing can block.
    drop(job);
    outcome.map_err(|loss| {
        Failure::new(Status::Lost, format_args!("stopped the command, because {}", loss.message)).report()
    })
}

/// Durations are at most ten years, so the sum always fits.
fn later(moment: Instant, span: Duration) -> Instant {
    moment.checked_add(span).unwrap_or(moment)
}

/// Prepares to run this program again, in a new process group.
fn own_program(subcommand: &str) -> Result<Command> {
    // Linux's link still works when an upgrade has replaced the file during a long wait.
    let path = match std::path::Path::new("/proc/self/exe") {
        link if link.exists() => link.into(),
        _ => std::env::current_exe().map_err(Failure::system("find this program's file"))?,
    };
    let mut command = Command::new(path);
    command.arg0("redis-rl").arg(subcommand).process_group(0);
    Ok(command)
}

/// A group that has already gone needs no signal.
fn signal_group(group: nix::unistd::Pid, signal: Signal) {
    let _ = nix::sys::signal::killpg(group, signal);
}
