//! Earlier callers hold a call up in three ways: they wait at one of its keys, they have room set aside
//! there, or they are its own tenant's.

use smallvec::SmallVec;

use super::place::Place;
use super::scheduler::Scheduler;
use super::waiter::Ticket;
use crate::core::USUAL_KEYS;
use crate::core::change::{Change, Stored};
use crate::core::error::Result;
use crate::core::time::{Millis, Now};
use crate::decide::any::AnyAnswer;
use crate::decide::request::{Decision, Delay, Outcome, Situation};
use crate::wait::call::Call;

/// A call that is held up is told to wait at least this long.
const SHORTEST_HOLD: Millis = Millis(1);

/// For each key of a call, this says how long earlier callers hold it up.
type Holds = SmallVec<[Option<Millis>; USUAL_KEYS]>;

/// These are the values of a call's keys, and the circumstances in which it is decided.
#[derive(Clone, Copy)]
pub struct Conditions<'a, 'v> {
    pub stored: &'a [Option<Stored<'v>>],
    pub now: Now,
    pub last_fence: u64,
    pub may_wait: bool,
    pub is_paused: bool,
}

/// Decides an arriving call or a waiting one, taking account of those who are before it.
pub fn decide<'v>(
    scheduler: &Scheduler,
    call: &Call,
    ticket: &Ticket,
    conditions: Conditions<'_, 'v>,
) -> Result<Decision<'v, AnyAnswer>> {
    let (now, place) = (scheduler.now(), ticket.place(0));
    let stations = match scheduler.find(ticket.id) {
        Some(waiting) => scheduler.stations(waiting)?,
        None => SmallVec::new(),
    };
    let queues = || call.keys.iter().map(|key| Some(scheduler.queues().find(call.db, key)?.1));
    let (mut holds, mut protected) = (Holds::new(), SmallVec::<[_; USUAL_KEYS]>::new());
    for queue in queues() {
        holds.push(queue.and_then(|queue| queue.ahead_of(place, now)));
        // On each key, only the earliest waiter with a set-aside is protected.
        protected.push(
            queue.and_then(|queue| queue.set_asides.first()).copied().filter(|other| other.is_before(place)),
        );
    }
    if ticket.is_behind_its_tenant() {
        for station in &stations {
            if let Some(hold) = holds.get_mut(station.key) {
                hold.get_or_insert(SHORTEST_HOLD);
            }
        }
    }
    let waits_left: SmallVec<[_; USUAL_KEYS]> =
        ticket.deadlines.iter().map(|deadline| now.until(*deadline)).collect();
    let situation = Situation {
        may_wait: conditions.may_wait,
        is_paused: conditions.is_paused,
        waits_left: &waits_left,
        stations: &stations,
        ..Situation::alone(conditions.now, conditions.last_fence)
    };
    if protected.iter().any(Option::is_some) {
        // If a set-aside holds one choice up, the next may delay another waiter.
        for _ in 0..call.request.terms().choice_count() {
            let rehearsal = Situation { ahead: &holds, rehearses: true, ..situation };
            let Decision { outcome: Outcome::Granted, changes, .. } =
                call.request.decide(conditions.stored, &rehearsal)?
            else {
                break;
            };
            let writes = call.keys.iter().zip(conditions.stored).zip(&changes);
            for ((hold, protected), ((key, stored), change)) in holds.iter_mut().zip(&protected).zip(writes) {
                if let (None, Some(protected)) = (*hold, *protected)
                    && *change != Change::Keep
                {
                    *hold = hold_for(scheduler, protected, key, *stored, change, conditions.now)?;
                }
            }
        }
    }
    call.request.decide(conditions.stored, &Situation { ahead: &holds, ..situation })
}

/// Says whether a call that fits would take something. A re-entry, a resend and a cost of 0 do not, and so
/// would fit behind any queue.
pub fn would_take(call: &Call, conditions: Conditions) -> Result<bool> {
    let holds = Holds::from_elem(Some(SHORTEST_HOLD), call.keys.len());
    let situation = Situation {
        may_wait: false,
        ahead: &holds,
        ..Situation::alone(conditions.now, conditions.last_fence)
    };
    Ok(call.request.decide(conditions.stored, &situation)?.outcome != Outcome::Granted)
}

/// Says how long a later call must stand back, if its `change` to `key` would delay the waiter at `place`.
fn hold_for(
    scheduler: &Scheduler,
    place: Place,
    key: &[u8],
    stored: Option<Stored>,
    change: &Change,
    wall_now: Now,
) -> Result<Option<Millis>> {
    let (now, waiting) = (scheduler.now(), scheduler.get(place.call)?);
    let waiter = waiting.waiter(place.choice)?;
    let mut delay: Delay = waiter.delay(now);
    if let Some(line) = waiter.line {
        let (_, queue, _) = scheduler.lineup().whereabouts(&waiting.call, line)?;
        delay.length = delay.length.max(now.until(queue.blocked_until));
    }
    let after = change.applied_to(stored);
    let after = after.as_ref().map(|(value, expires_at)| Stored { value, expires_at: *expires_at });
    let fits = |key| waiting.call.request.terms().would_fit(key, after, delay, wall_now);
    if waiting.call.number_of(key).is_none_or(fits) {
        return Ok(None);
    }
    let lapses_at =
        scheduler.lineup().set_asides().of_call(place.call).and_then(|set_aside| set_aside.lapses_at);
    let time_to_lapse = lapses_at.map_or(delay.length, |lapses_at| now.until(lapses_at));
    Ok(Some(delay.length.min(time_to_lapse).max(SHORTEST_HOLD)))
}
