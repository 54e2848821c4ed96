//! Earlier callers hold a call up in two ways: they wait at one of its keys, or have room set aside there.

use super::agenda::Writes;
use super::call::Call;
use super::host::Reading;
use super::scheduler::Scheduler;
use super::waiter::{Place, Ticket};
use crate::core::change::{Change, Stored};
use crate::core::error::Result;
use crate::core::time::{Millis, Now};
use crate::decide::any::AnyAnswer;
use crate::decide::request::{Decision, Delay, Outcome, Situation};

#[derive(Clone, Copy)]
pub struct Conditions {
    pub may_wait: bool,
    pub writes: Writes,
}

/// Decides an arriving call or a waiter, taking account of those who are before it.
pub fn decide<'v>(
    scheduler: &Scheduler,
    call: &Call,
    ticket: &Ticket,
    reading: Reading<'_, 'v>,
    conditions: Conditions,
) -> Result<Decision<'v, AnyAnswer>> {
    let waits_at = match scheduler.find(ticket.place) {
        Some(waiter) => Some(scheduler.whereabouts(waiter)?.2),
        None => None,
    };
    let queued = held_by_waiters(scheduler, call, ticket.place, reading.now);
    let situation = Situation {
        may_wait: conditions.may_wait,
        is_paused: conditions.writes == Writes::Paused,
        ahead: &queued,
        deadlines: &ticket.deadlines,
        waits_at,
        ..Situation::alone(reading.now, reading.last_fence)
    };
    match held_by_set_asides(scheduler, call, ticket.place, reading, &situation)? {
        Some(ahead) => call.request.decide(reading.stored, &Situation { ahead: &ahead, ..situation }),
        None => call.request.decide(reading.stored, &situation),
    }
}

fn held_by_waiters(scheduler: &Scheduler, call: &Call, place: Place, now: Now) -> Vec<Option<Millis>> {
    call.keys.iter().map(|key| scheduler.queues.find(call.db, key)?.1.ahead_of(place, now.ms)).collect()
}

/// Rehearses the call to learn what it would write. It is held up at each key where that would delay a waiter.
fn held_by_set_asides(
    scheduler: &Scheduler,
    call: &Call,
    place: Place,
    reading: Reading,
    situation: &Situation,
) -> Result<Option<Vec<Option<Millis>>>> {
    // On each key, only the earliest waiter with a set-aside is protected.
    let protected_at = |key: &[u8]| {
        let earliest = *scheduler.queues.find(call.db, key)?.1.set_asides.first()?;
        (earliest < place).then_some(earliest)
    };
    if call.keys.iter().all(|key| protected_at(key).is_none()) {
        return Ok(None);
    }
    let rehearsal = call.request.decide(reading.stored, &Situation { rehearses: true, ..*situation })?;
    if rehearsal.outcome != Outcome::Granted {
        return Ok(None);
    }
    let mut ahead = situation.ahead.to_vec();
    let writes = call.keys.iter().zip(reading.stored).zip(&rehearsal.changes);
    for (held_for, ((key, stored), change)) in ahead.iter_mut().zip(writes) {
        if let Some(protected) = protected_at(key)
            && held_for.is_none()
            && *change != Change::Keep
        {
            *held_for = delay_for(scheduler, protected, key, *stored, change, reading.now)?;
        }
    }
    Ok(Some(ahead))
}

/// Says how long a later call must stand back, if its `change` to `key` would delay the waiter at `place`.
fn delay_for(
    scheduler: &Scheduler,
    place: Place,
    key: &[u8],
    stored: Option<Stored>,
    change: &Change,
    now: Now,
) -> Result<Option<Millis>> {
    let waiter = scheduler.waiter(place)?;
    let (_, queue, _) = scheduler.whereabouts(waiter)?;
    let delay = Delay { ends_at: waiter.delay.ends_at.max(queue.blocked_until), ..waiter.delay };
    let after = change.applied_to(stored);
    let after = after.as_ref().map(|(value, expires_at)| Stored { value, expires_at: *expires_at });
    let fits = |key| waiter.call.request.terms().would_fit(key, after, delay, now);
    if waiter.call.number_of(key).is_none_or(fits) {
        return Ok(None);
    }
    let lapses_at = waiter.set_aside.and_then(|set_aside| set_aside.lapses_at);
    let until = lapses_at.unwrap_or(delay.ends_at).min(delay.ends_at);
    Ok(Some(now.ms.until(until).max(Millis(1))))
}
