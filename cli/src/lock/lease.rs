//! Taking a lock, keeping it, and giving it back.

use std::time::Duration;

use redis::Value;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::request::{Answer, Request};
use crate::failure::{Failure, Result, Status, warn};
use crate::link::Link;
use crate::moment::later;
use crate::server::REPLY_TIMEOUT;

pub const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// After the wait has ended, a call that got no answer is still sent again for this long.
const OVERTIME: Duration = Duration::from_secs(5);
const MIN_RESEND_INTERVAL: Duration = Duration::from_secs(2);
const REPLICA_TIMEOUT: Duration = Duration::from_secs(1);
/// The old connection stays open while the new one is made, so that no later waiter passes in between.
const RESEND_OVERLAP: Duration = Duration::from_millis(500);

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
    ///
    /// Only sending the call again tells what became of it, so that goes on for a while after `deadline`.
    pub async fn take(&mut self, deadline: Instant) -> Result<(i64, Schedule)> {
        let mut overtime_ends_at = None;
        loop {
            let failure = match self.try_taking(deadline).await {
                Err(failure) if failure.may_pass => failure,
                outcome => return outcome,
            };
            let now = Instant::now();
            if now >= deadline && now >= *overtime_ends_at.get_or_insert(later(now, OVERTIME)) {
                return Err(failure);
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn try_taking(&mut self, deadline: Instant) -> Result<(i64, Schedule)> {
        // Nobody knows when in a long wait the lease began. The second sending renews it, and so tells.
        let mut has_new_owner = false;
        for _ in 0..2 {
            let schedule = Schedule::new(Instant::now(), self.request.lease);
            let reply = self.await_turn(deadline).await?;
            let answer = self.request.answer(&reply)?;
            if matches!(answer, Answer::Granted { .. }) {
                self.have_a_replica_confirm().await?;
            }
            match answer {
                Answer::Granted { fence } if Instant::now() < schedule.renew_at => {
                    return Ok((fence, schedule));
                }
                Answer::Granted { .. } => {}
                // A new owner has had no grant that could lapse.
                Answer::LapsedOrTooLarge if has_new_owner => return Err(self.request.too_large()),
                Answer::LapsedOrTooLarge => {
                    self.refund().await?;
                    self.request.choose_new_owner();
                    has_new_owner = true;
                }
            }
        }
        let name = self.request.name();
        Err(Failure::outage(format_args!("did not start the command: {name} came too late for its lease")))
    }

    /// Otherwise a failover could lose the lock, and give it to a second holder.
    async fn have_a_replica_confirm(&mut self) -> Result<()> {
        let Some(count_replicas) = self.request.count_replicas() else { return Ok(()) };
        if self.link.call::<u64>(&count_replicas, REPLY_TIMEOUT).await? == 0 {
            return Ok(());
        }
        // WAIT covers only the writes of its own connection.
        let is_held = self.link.call::<u64>(&self.request.renew(), REPLY_TIMEOUT).await? > 0;
        if is_held && self.link.is_replicated(REPLICA_TIMEOUT).await? {
            return Ok(());
        }
        let name = self.request.name();
        Err(Failure::outage(format_args!("did not start the command: no replica confirmed {name} in time")))
    }

    /// A waiting connection looks the same as one that has silently died. So the call is sent again on a new
    /// connection from time to time, and the server gives it the same place.
    async fn await_turn(&mut self, deadline: Instant) -> Result<Vec<Value>> {
        let resend_every = self.request.lease.mul_f64(1.0 / 3.0).clamp(MIN_RESEND_INTERVAL, REPLY_TIMEOUT);
        let mut send = || {
            let left = deadline.saturating_duration_since(Instant::now());
            let mut link = self.link.split_off();
            let command = self.request.take(left);
            Box::pin(async move { (link.call(&command, left.saturating_add(REPLY_TIMEOUT)).await, link) })
        };
        let mut current = send();
        let (reply, link) = loop {
            let resend_at = later(Instant::now(), resend_every);
            if resend_at >= deadline {
                break current.await;
            }
            if let Ok(answered) = timeout_at(resend_at, &mut current).await {
                break answered;
            }
            let mut next = send();
            tokio::select! {
                answered = &mut current => break answered,
                answered = &mut next => break answered,
                () = sleep(RESEND_OVERLAP) => current = next,
            }
        };
        self.link = link;
        reply
    }

    /// Gives back the lock and the limits, for a command that has not started.
    pub async fn give_back(&mut self) {
        // A lock ends with its lease anyway, but a limit can stay charged for long.
        let _ = self.release().await;
        if let Err(failure) = self.refund().await
            && failure.status != Status::Usage
        {
            warn(format_args!("the limits may stay charged: {}", failure.message));
        }
    }

    async fn refund(&mut self) -> Result<()> {
        match self.request.refund() {
            Some(command) => self.link.call(&command, REPLY_TIMEOUT).await,
            None => Ok(()),
        }
    }

    /// Renews for as long as that works, and then says why it stopped.
    pub async fn keep(&mut self, mut schedule: Schedule, on_renewal: impl Fn(Schedule)) -> Failure {
        loop {
            tokio::select! {
                () = sleep_until(schedule.renew_at) => {}
                // The new primary may not have the lock, and may give it to another at any moment.
                () = self.link.primary_changes() => {}
            }
            match self.renew(schedule.give_up_at).await {
                Ok(renewed) => schedule = renewed,
                Err(failure) => return failure,
            }
            on_renewal(schedule);
        }
    }

    async fn renew(&mut self, give_up_at: Instant) -> Result<Schedule> {
        let name = self.request.name();
        let lease = self.request.lease;
        let command = self.request.renew();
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
        let command = self.request.release();
        let timeout = self.request.lease.min(REPLY_TIMEOUT);
        match self.link.call(&command, timeout).await {
            // The first try may have released the lock, so a 0 from the second says nothing.
            Err(failure) if failure.may_pass => self.link.call(&command, timeout).await.map(|_: bool| true),
            held => held,
        }
    }
}
