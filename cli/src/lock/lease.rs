//! Taking a lock, keeping it, and giving it back.

use std::cell::Cell;
use std::time::Duration;

use redis::Value;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::later;
use super::request::Request;
use crate::failure::{Failure, Result, Status};
use crate::link::{Link, REPLY_TIMEOUT};

const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// The moments that follow from the last confirmation of a lease.
#[derive(Clone, Copy)]
pub struct Schedule {
    renew_at: Instant,
    /// Without a new confirmation, the command gets TERM now.
    give_up_at: Instant,
    /// The rest of the lease is a margin for slow clocks, and for dying.
    pub kill_at: Instant,
}

impl Schedule {
    /// The server starts a lease after the call was sent, so counting from `sent_at` is safe.
    fn new(sent_at: Instant, lease: Duration) -> Self {
        let after = |share: f64| later(sent_at, lease.mul_f64(share));
        Self { renew_at: after(1.0 / 3.0), give_up_at: after(2.0 / 3.0), kill_at: after(0.9) }
    }
}

pub struct Lease {
    pub link: Link,
    pub request: Request,
}

impl Lease {
    /// Gives the fence, and a schedule with time left for the command to start.
    pub async fn take(&mut self, wait: Duration) -> Result<(i64, Schedule)> {
        let deadline = later(Instant::now(), wait);
        let (mut sent_at, mut left) = (Instant::now(), wait);
        let reply: Vec<Value> = loop {
            match self.link.call(&self.request.take(left), left.saturating_add(REPLY_TIMEOUT)).await {
                Err(failure) if failure.may_pass && Instant::now() < deadline => sleep(RETRY_PAUSE).await,
                reply => break reply?,
            }
            sent_at = Instant::now();
            left = deadline.saturating_duration_since(sent_at);
        };
        let fence = self.request.fence(&reply)?;
        let schedule = Schedule::new(sent_at, self.request.lease);
        if Instant::now() < schedule.renew_at {
            return Ok((fence, schedule));
        }
        // Nobody knows when in a long wait the lease began, so only a renewal tells when it ends.
        let give_up_at = Schedule::new(Instant::now(), self.request.lease).give_up_at;
        match self.renew(give_up_at).await {
            Ok(schedule) => Ok((fence, schedule)),
            Err(loss) => Err(Failure::outage(format_args!("did not start the command: {}", loss.message))),
        }
    }

    /// Renews for as long as that works, and then says why it stopped.
    pub async fn keep(&mut self, schedule: &Cell<Schedule>, on_renewal: impl Fn(Schedule)) -> Failure {
        loop {
            sleep_until(schedule.get().renew_at).await;
            match self.renew(schedule.get().give_up_at).await {
                Ok(renewed) => schedule.set(renewed),
                Err(failure) => return failure,
            }
            on_renewal(schedule.get());
        }
    }

    async fn renew(&mut self, give_up_at: Instant) -> Result<Schedule> {
        let (name, lease, command) = (self.request.name(), self.request.lease, self.request.renew());
        let mut problem = String::from("no answer came in time");
        // A connection that has silently died must leave time for a second try.
        let try_timeout = lease.mul_f64(0.2).min(REPLY_TIMEOUT);
        while Instant::now() < give_up_at {
            let sent_at = Instant::now();
            match timeout_at(give_up_at, self.link.call::<u64>(&command, try_timeout)).await {
                Ok(Ok(0)) => return Err(Failure::new(Status::Lost, format_args!("{name} was lost"))),
                Ok(Ok(_)) => return Ok(Schedule::new(sent_at, lease)),
                Ok(Err(failure)) => problem = failure.message,
                Err(_) => break,
            }
            sleep_until(later(Instant::now(), RETRY_PAUSE).min(give_up_at)).await;
        }
        Err(Failure::new(Status::Lost, format_args!("{name} could not be renewed: {problem}")))
    }

    /// False means that the lock was certainly no longer held.
    pub async fn release(&mut self) -> Result<bool> {
        let (command, timeout) = (self.request.release(), self.request.lease.min(REPLY_TIMEOUT));
        match self.link.call(&command, timeout).await {
            // The first try may have released the lock, so a 0 from the second says nothing.
            Err(failure) if failure.may_pass => self.link.call(&command, timeout).await.map(|_: bool| true),
            held => held,
        }
    }
}
