//! A step is one decision of one waiter, and what the scheduler makes of it.

use std::sync::Arc;

use super::agenda::Writes;
use super::ahead::{self, Conditions};
use super::host::{self, Answered, Effects, Reading};
use super::queue::{Digest, FinalValue};
use super::scheduler::{HeldUp, Scheduler};
use super::waiter::Place;
use crate::core::change::Stored;
use crate::core::error::Result;
use crate::decide::request::{Outcome, RETRY_WHILE_PAUSED};

pub enum Step {
    Waits,
    Leaves(Answered),
    /// Another module's call has answered it meanwhile.
    HasLeft,
    /// It would write, and the host has not yet said that it may.
    NeedsCheck,
}

/// Decides a waiter, and records what has become of it. It leaves the scheduler before its grant is written,
/// so nothing can grant it twice.
pub fn take(
    scheduler: &mut Scheduler,
    place: Place,
    reading: Reading,
    conditions: Conditions,
    is_checked: bool,
) -> Result<(Step, Effects)> {
    let Some(waiter) = scheduler.find(place) else { return Ok((Step::HasLeft, Effects::default())) };
    let (queue, _, key) = scheduler.whereabouts(waiter)?;
    let has_run_out = waiter.deadline_at(key) <= reading.now.ms;
    let mut decision = ahead::decide(scheduler, &waiter.call, &waiter.ticket, reading, conditions)?;
    if conditions.writes == Writes::Paused {
        decision.changes.clear();
        if decision.outcome == Outcome::Granted {
            // A re-entry passes every queue, but it too must wait for the pause to end.
            scheduler.set_alarm(place, reading.now.ms.plus(RETRY_WHILE_PAUSED))?;
            return Ok((Step::Waits, Effects::default()));
        }
    } else if decision.writes() && !is_checked {
        return Ok((Step::NeedsCheck, Effects::default()));
    }
    let (answered, effects) = host::split(decision, || first_value(reading));
    match answered.outcome {
        Outcome::Waits(delay) => {
            let digest = digest_at(answered.outcome, reading);
            scheduler.keep_waiting(place, HeldUp { delay, digest, refusal: answered.answer })?;
            return Ok((Step::Waits, effects));
        }
        Outcome::Granted => scheduler.grants = scheduler.grants.wrapping_add(1),
        Outcome::Refused if has_run_out => scheduler.timeouts = scheduler.timeouts.wrapping_add(1),
        Outcome::Done => {
            let value = answered
                .attachment
                .as_ref()
                .map_or_else(|| first_value(reading), |copy| Arc::clone(&copy.value));
            let final_value =
                FinalValue { value, read_at: reading.now, last_waiter_id: scheduler.last_waiter_id };
            scheduler.queues.edit(queue, reading.now.ms, |queue| queue.final_value = Some(final_value))?;
        }
        Outcome::Refused | Outcome::Informed => {}
    }
    scheduler.remove(place)?;
    Ok((Step::Leaves(answered), effects))
}

/// Takes out and answers a waiter that was in its queue when the key got its final result.
pub fn from_final_value(scheduler: &mut Scheduler, place: Place) -> Result<Option<Answered>> {
    let Some(waiter) = scheduler.find(place) else { return Ok(None) };
    let Some(FinalValue { value, read_at, last_waiter_id }) = &scheduler.whereabouts(waiter)?.1.final_value
    else {
        return Ok(None);
    };
    if place.id > *last_waiter_id || waiter.call.keys.len() > 1 {
        return Ok(None);
    }
    let reading =
        Reading { stored: &[Some(Stored { value, expires_at: None })], now: *read_at, last_fence: 0 };
    let conditions = Conditions { may_wait: false, writes: Writes::Paused };
    let decision = ahead::decide(scheduler, &waiter.call, &waiter.ticket, reading, conditions)?;
    debug_assert!(!decision.writes(), "a final value is changed");
    let (answered, _) = host::split(decision, || Arc::clone(value));
    scheduler.remove(place)?;
    Ok(Some(answered))
}

pub fn first_value(reading: Reading) -> Arc<[u8]> {
    reading.stored.first().copied().flatten().map(|stored| stored.value.into()).unwrap_or_default()
}

/// Gives the digest of the key at which the call is to wait.
pub fn digest_at(outcome: Outcome, reading: Reading) -> Digest {
    let Outcome::Waits(delay) = outcome else { return Digest::default() };
    Digest::of(reading.stored.get(delay.key).copied().flatten())
}
