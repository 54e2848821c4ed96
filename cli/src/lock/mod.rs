//! `redis-rl lock`: runs a command for as long as a lock is held.

mod lease;
mod request;

use std::process::ExitCode;

use tokio::time::Instant;

use crate::failure::{Failure, Result, Status, warn};
use crate::job::{Ending, Job, Signals, Until};
use crate::link::{Link, Nodes};
use crate::moment::later;
use crate::options::{LockOptions, ServerOptions};
use lease::{Lease, RETRY_PAUSE, Schedule};
use request::{Limit, Request};

pub async fn run(server: &ServerOptions, options: LockOptions) -> Result<ExitCode> {
    let limits = Limit::read_all(&options.limit)?;
    let deadline = later(Instant::now(), options.wait);
    let mut link = Link::open(server).await?;
    let nodes = discover(&mut link, deadline).await?;
    if nodes.is_read_only {
        return Err(Failure::new(
            Status::Unavailable,
            format_args!("{} is a replica; a lock needs its primary", link.server),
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
    let until = if options.leave_running { Until::ItsOwnEnd } else { Until::ItsLastProcessEnds };
    let started = grant.and_then(|(fence, schedule)| {
        let variable = ("RL_FENCE", &*fence.to_string());
        Ok((Job::start(&options.command, variable, until, Some(schedule.kill_at))?, schedule))
    });
    let (job, schedule) = match started {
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
    let ending = match supervise(&mut lease, schedule, &job, &mut signals).await {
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

/// A server that says that it is busy is waited for, and so is one that Sentinel has named. Any other address that
/// gives no answer may be wrong, so it is not.
async fn discover(link: &mut Link, deadline: Instant) -> Result<Nodes> {
    let is_named = link.follows_sentinels();
    loop {
        match link.discover().await {
            Err(failure)
                if failure.may_pass && (failure.is_reply || is_named) && Instant::now() < deadline =>
            {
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
    job: &Job,
    signals: &mut Signals,
) -> Result<Ending> {
    let outcome = tokio::select! {
        // After a freeze both are ready, and the lost lease is the reason why the command ended.
        biased;
        loss = lease.keep(schedule, |renewed| job.kill_at(renewed.kill_at)) => Err(loss),
        ending = job.run(signals) => ending,
    };
    // The caller reports a loss only after this, since printing can block.
    match outcome {
        Ok(ending) => Ok(ending),
        Err(loss) => Err(job.stop(&loss).await),
    }
}
