//! A step is one decision of one call, with all its choices, and what the scheduler makes of it.

use std::sync::Arc;

use super::host::{Effects, Keys};
use super::state::State;
use crate::core::change::Stored;
use crate::core::error::Result;
use crate::decide::any::AnyAnswer;
use crate::decide::request::{Decision, Outcome, RETRY_WHILE_PAUSED};
use crate::wait::answer::{Answered, Attachment};
use crate::wait::call::{Call, CallId};
use crate::wait::order::ahead::{self, Conditions};
use crate::wait::order::{Exit, FinalValue, HeldUp, Ticket};

/// The occasion says why a waiting call is decided.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// It is first at a key, or one of its `WAIT`s has ended.
    ItsTurn,
    /// Its owner has just been granted, so it may pass any queue.
    Reentry,
    /// Its wait is ended early. It is decided as if nothing could be written.
    Dismissal,
}

pub enum Step {
    Waits,
    Leaves(Answered),
    /// Another module's call has answered it meanwhile.
    HasLeft,
    /// It would write, and the host has not yet said that it may.
    NeedsCheck,
}

pub enum FirstStep {
    Answered(Answered),
    MustWait(Ticket, HeldUp),
}

fn conditions<'a, 'v>(keys: Keys<'a, 'v>, may_wait: bool, is_paused: bool) -> Conditions<'a, 'v> {
    Conditions {
        stored: keys.stored,
        now: keys.clocks.wall,
        last_fence: keys.last_fence,
        may_wait,
        is_paused,
    }
}

/// Decides an arriving call. `kept` is the ticket that it had before its inbox closed.
pub fn take_first(
    state: &mut State,
    call: &Call,
    kept: Option<&Ticket>,
    may_wait: bool,
    keys: Keys,
) -> Result<(FirstStep, Effects)> {
    let ticket = state.scheduler.ticket_for(call, kept, may_wait)?;
    let conditions = conditions(keys, may_wait, false);
    let decision = ahead::decide(&state.scheduler, call, &ticket, conditions)?;
    let (Answered { answer, outcome, attachment }, effects) = split(decision, keys.stored);
    if let Outcome::Waits(delays) = &outcome {
        return Ok((FirstStep::MustWait(ticket, HeldUp::new(delays, answer, keys.stored)), effects));
    }
    if outcome == Outcome::Granted && call.share.is_some() && ahead::would_take(call, conditions)? {
        state.scheduler.note_charge_on_arrival(call, &ticket);
    }
    Ok((FirstStep::Answered(Answered { answer, outcome, attachment }), effects))
}

/// Decides a waiting call, and records what has become of it. It leaves the scheduler before its grant is
/// written, so nothing can grant it twice.
pub fn take(
    state: &mut State,
    id: CallId,
    occasion: Occasion,
    keys: Keys,
    is_paused: bool,
    is_checked: bool,
) -> Result<(Step, Effects)> {
    let (now, scheduler) = (state.now(), &mut state.scheduler);
    let Some(waiting) = scheduler.find(id) else { return Ok((Step::HasLeft, Effects::default())) };
    let has_run_out = scheduler.has_run_out(waiting)?;
    let is_dismissed = occasion == Occasion::Dismissal;
    let is_behind = waiting.ticket.is_behind_its_tenant();
    let conditions = conditions(keys, !is_dismissed && !is_behind, is_paused || is_dismissed);
    let mut decision = ahead::decide(scheduler, &waiting.call, &waiting.ticket, conditions)?;
    if is_behind && decision.outcome == Outcome::Refused && !has_run_out && !is_dismissed {
        scheduler.reset_alarm(id)?;
        return Ok((Step::Waits, Effects::default()));
    }
    if conditions.is_paused {
        decision.changes.clear();
        if decision.outcome == Outcome::Granted {
            // A re-entry passes every queue, but it too must wait for the pause to end.
            scheduler.set_alarm(id, now.plus(RETRY_WHILE_PAUSED))?;
            return Ok((Step::Waits, Effects::default()));
        }
    } else if decision.writes() && !is_checked {
        return Ok((Step::NeedsCheck, Effects::default()));
    }
    let (answered, effects) = split(decision, keys.stored);
    let mut exit = Exit::NotCharged;
    match &answered.outcome {
        Outcome::Waits(delays) => {
            scheduler.keep_waiting(id, HeldUp::new(delays, answered.answer, keys.stored))?;
            return Ok((Step::Waits, effects));
        }
        Outcome::Granted => {
            state.counts.note_grant(waiting.ticket.waited(now));
            if occasion != Occasion::Reentry {
                exit = Exit::Charged;
            }
        }
        Outcome::Refused if has_run_out => state.counts.note_timeout(),
        Outcome::Done => {
            if let Some((queue, _)) = scheduler.queue_of(waiting) {
                let copy = answered.attachment.as_ref().map(|attachment| Arc::clone(&attachment.value));
                let value = copy.unwrap_or_else(|| first_value(keys.stored));
                let value = FinalValue { value, read_at: keys.clocks.wall, last_call: scheduler.last_id() };
                scheduler.queues_mut().keep_final_value(queue, value)?;
            }
        }
        Outcome::Refused | Outcome::Informed => {}
    }
    scheduler.remove(id, exit)?;
    Ok((Step::Leaves(answered), effects))
}

/// Takes out and answers a call that was in its queue when the key got its final result.
pub fn from_final_value(state: &mut State, id: CallId) -> Result<Option<Answered>> {
    let scheduler = &mut state.scheduler;
    let Some(waiting) = scheduler.find(id).filter(|waiting| waiting.call.keys.len() == 1) else {
        return Ok(None);
    };
    let final_value = scheduler.queue_of(waiting).and_then(|(_, queue)| queue.final_value.as_ref());
    let Some(FinalValue { value, read_at, .. }) = final_value.filter(|value| id <= value.last_call) else {
        return Ok(None);
    };
    let stored = [Some(Stored { value, expires_at: None })];
    let conditions =
        Conditions { stored: &stored, now: *read_at, last_fence: 0, may_wait: false, is_paused: true };
    let decision = ahead::decide(scheduler, &waiting.call, &waiting.ticket, conditions)?;
    debug_assert!(!decision.writes(), "a final value is changed");
    let attachment =
        decision.attachment.map(|bytes| Attachment { value: Arc::clone(value), length: bytes.len() });
    let answered = Answered { answer: decision.answer, outcome: decision.outcome, attachment };
    scheduler.remove(id, Exit::NotCharged)?;
    Ok(Some(answered))
}

/// Parts what goes to the client from what the host stores.
pub fn split(decision: Decision<AnyAnswer>, stored: &[Option<Stored>]) -> (Answered, Effects) {
    let Decision { answer, outcome, changes, attachment, fence } = decision;
    let attachment = attachment.map(|bytes| Attachment { value: first_value(stored), length: bytes.len() });
    (Answered { answer, outcome, attachment }, Effects { changes, fence })
}

fn first_value(stored: &[Option<Stored>]) -> Arc<[u8]> {
    stored.first().copied().flatten().map(|stored| stored.value.into()).unwrap_or_default()
}
