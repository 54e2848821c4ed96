//! `redis-rl lock`: runs a command for as long as a lock is held.
//!
//! Three processes take part. This one, the wrapper, renews the lease. The command runs in a
//! process group of its own. The watchdog kills the command and its descendants if the wrapper dies or freezes.

mod family;
mod job;
mod launcher;
mod lease;
mod request;
mod signals;
mod terminal;
mod watchdog;

use std::cell::Cell;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::rc::Rc;
use std::time::Duration;

use nix::sys::signal::Signal;
use tokio::time::Instant;

use crate::failure::{Failure, Result, Status, warn};
use crate::link::{Link, Nodes};
use crate::options::LockOptions;
use crate::server::Server;
use family::Family;
use job::{Ending, Job};
pub use launcher::launch;
use lease::{Lease, RETRY_PAUSE, Schedule};
use request::{Limit, Request};
use signals::Signals;
use watchdog::Watchdog;
pub use watchdog::watch;

pub async fn run(server: Server, options: LockOptions) -> Result<ExitCode> {
    let limits = Limit::read_all(&options.limit)?;
    let deadline = later(Instant::now(), options.wait);
    let mut link = Link::new(server.clone());
    let nodes = discover(&mut link, deadline).await?;
    if nodes.is_read_only {
        return Err(Failure::new(
            Status::Unavailable,
            format_args!("{server} is a replica; a lock needs its primary"),
        ));
    }
    let mut lease = Lease { link, request: Request::new(&options, limits, nodes.is_cluster) };
    let mut signals = Signals::catch()?;

    let grant = tokio::select! {
        grant = lease.take(deadline) => grant,
        signal = signals.next() => {
            // The grant may have been on its way.
            lease.give_back().await;
            return Ok(Ending::Killed(signal as i32).pass_on());
        }
    };
    let started = grant.and_then(|(fence, schedule)| {
        let family = Family::new();
        let watchdog = Watchdog::start(&family)?;
        let job = Job::start(&options.command, fence, family.without(watchdog.pid))?;
        Ok((job, watchdog, schedule))
    });
    let (job, watchdog, schedule) = match started {
        Ok(started) => started,
        Err(failure) if failure.status == Status::Refused && options.quiet => {
            return Ok(failure.status.into());
        }
        Err(failure) if failure.status == Status::Refused => return Err(failure),
        Err(failure) => {
            let status = failure.report();
            lease.give_back().await;
            return Ok(status);
        }
    };
    let ending = supervise(&mut lease, schedule, job, watchdog, &mut signals).await;
    let ending = match ending {
        Ok(ending) => ending,
        Err(loss) => {
            let status = loss.report();
            let _ = lease.release().await;
            return Ok(status);
        }
    };
    match lease.release().await {
        Ok(true) => Ok(ending.pass_on()),
        Ok(false) => {
            let message = format!("{} was lost before the command ended", lease.request.name());
            Err(Failure::new(Status::Lost, message))
        }
        Err(failure) => {
            warn(format_args!("{} stays until its lease ends: {}", lease.request.name(), failure.message));
            Ok(ending.pass_on())
        }
    }
}

/// A server that says that it is busy is waited for. An address that gives no answer may be wrong, so it is not.
async fn discover(link: &mut Link, deadline: Instant) -> Result<Nodes> {
    loop {
        match link.discover().await {
            Err(failure) if failure.may_pass && failure.is_reply && Instant::now() < deadline => {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            nodes => return nodes,
        }
    }
}

/// Runs the command until it has ended, or until the lease is lost.
async fn supervise(
    lease: &mut Lease,
    schedule: Schedule,
    mut job: Job,
    watchdog: Watchdog,
    signals: &mut Signals,
) -> Result<Ending> {
    let group = Rc::clone(&job.group);
    let arm = |schedule: Schedule| watchdog.arm(group.get(), schedule.kill_at);
    arm(schedule);
    let schedule = Cell::new(schedule);
    let outcome = tokio::select! {
        // After a freeze both are ready, and the lost lease is the reason why the command ended.
        biased;
        loss = lease.keep(&schedule, arm) => Err(loss),
        ending = job.run(signals) => Ok(ending),
    };
    // The caller reports a loss only after this, since printing can block.
    let outcome = match outcome {
        Ok(ending) => Ok(ending),
        Err(loss) => {
            let stopped = job.stop(schedule.get().kill_at).await;
            Err(Failure::new(Status::Lost, stopped.describe(&loss.message)))
        }
    };
    watchdog.dismiss();
    outcome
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
fn signal_group(group: Option<nix::unistd::Pid>, signal: Signal) {
    if let Some(group) = group {
        let _ = nix::sys::signal::killpg(group, signal);
    }
}
