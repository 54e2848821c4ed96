//! A call arrives, is sent again, or is cancelled. With a tag, its slip says which of its sendings this is.

use std::sync::Arc;

use super::host::Host;
use super::serving::Service;
use super::state::State;
use super::step::{self, FirstStep, Occasion};
use crate::core::error::{Error, Result};
use crate::core::time::Millis;
use crate::decide::request::Outcome;
use crate::wait::answer::Answered;
use crate::wait::call::{Address, Call, CallId, Identity};
use crate::wait::inbox::{InboxId, SlipState};
use crate::wait::order::{HeldUp, Ticket};

#[derive(Debug)]
pub enum Arrival {
    Answered(Answered),
    /// The client is to be blocked.
    Waits(CallId),
    Queued {
        inbox: InboxId,
        wait_left: Millis,
    },
}

pub fn arrive(service: &mut Service<impl Host>, call: Arc<Call>, may_wait: bool) -> Result<Arrival> {
    if let Some(address) = call.address.clone() {
        return arrive_with_tag(service, call, address, may_wait);
    }
    match decide(service, &call, None, may_wait)? {
        FirstStep::Answered(answered) => Ok(Arrival::Answered(answered)),
        FirstStep::MustWait(ticket, held_up) => {
            service.with_state(|state| state.scheduler.join(call, ticket, held_up)).map(Arrival::Waits)
        }
    }
}

/// Serves those who came before the call first, since room can come before their timer does.
fn decide(
    service: &mut Service<impl Host>,
    call: &Call,
    kept: Option<&Ticket>,
    may_wait: bool,
) -> Result<FirstStep> {
    service.serve_keys(call.db, call.keys.iter().map(|key| &**key))?;
    let step = service.with_keys(call, |state, keys| step::take_first(state, call, kept, may_wait, keys))?;
    if let FirstStep::Answered(answered) = &step {
        service.host().count(call, &answered.answer);
        if answered.outcome == Outcome::Granted {
            service.note_reentries(call);
            service.serve_pending()?;
        }
    }
    Ok(step)
}

/// Gives a slip as it would be if the timers had done all their tidying.
fn look_up(
    service: &mut Service<impl Host>,
    address: &Address,
) -> Result<Option<(Option<Identity>, SlipState)>> {
    let slip = service.with_state(|state| state.mail.look_up(address));
    if matches!(slip, Some((_, SlipState::Waiting { .. }))) && service.evict_if_abandoned(address)? {
        return Ok(service.with_state(|state| state.mail.look_up(address)));
    }
    Ok(slip)
}

fn arrive_with_tag(
    service: &mut Service<impl Host>,
    call: Arc<Call>,
    address: Arc<Address>,
    may_wait: bool,
) -> Result<Arrival> {
    let identity = call.identity_under_a_tag();
    let mut slip = look_up(service, &address)?;
    if matches!(slip, Some((Some(other), _)) if other != identity) {
        return Err(Error::invalid("the INBOX tag is in use by a call with other keys or rules"));
    }
    if let Some((_, SlipState::Waiting { call: original, .. })) = slip {
        meet_original(service, &call, original, may_wait)?;
        slip = look_up(service, &address)?;
    }
    let (kept, may_wait) = match slip.map(|(_, state)| state) {
        None => (None, may_wait),
        Some(SlipState::Cancelled) => (None, false),
        Some(SlipState::Kept(ticket)) => (Some(ticket), may_wait),
        Some(SlipState::Told { ending: None, .. }) => {
            service.with_state(|state| state.mail.drop_slip(&address));
            (None, may_wait)
        }
        Some(SlipState::Told { ending: Some(ending), .. } | SlipState::Collected(ending)) => {
            service.with_state(|state| state.mail.note_collected(&address, &ending));
            return collect(service, &call, ending?).map(Arrival::Answered);
        }
        Some(SlipState::Waiting { call: id, .. }) => {
            return Ok(service.with_state(|state| {
                let inbox = state.mail.inboxes.add_call(&address, id);
                queued(state, id, inbox)
            }));
        }
    };
    match decide(service, &call, kept.as_ref(), may_wait)? {
        FirstStep::MustWait(ticket, held_up) => {
            service.with_state(|state| queue(state, call, (address, identity), ticket, held_up))
        }
        FirstStep::Answered(answered) => {
            if kept.is_some() {
                service.with_state(|state| state.mail.note_collected(&address, &Ok(answered.clone())));
            }
            Ok(Arrival::Answered(answered))
        }
    }
}

/// Serves the keys of a call that is sent again early, and holds its original to the resend's `WAIT`.
fn meet_original(
    service: &mut Service<impl Host>,
    call: &Call,
    original: CallId,
    may_wait: bool,
) -> Result<()> {
    let is_shortened = service.with_state(|state| state.scheduler.shorten_wait(original, call, may_wait))?;
    service.serve_keys(call.db, call.keys.iter().map(|key| &**key))?;
    if is_shortened {
        service.serve_call(original, Occasion::ItsTurn)?;
    }
    Ok(())
}

fn queue(
    state: &mut State,
    call: Arc<Call>,
    (address, identity): (Arc<Address>, Identity),
    ticket: Ticket,
    held_up: HeldUp,
) -> Result<Arrival> {
    let backlog = state.mail.room().backlog_of(&call, held_up.first_key(), ticket.priority());
    let bytes = call.queued_bytes();
    if let Err(full) = state.mail.check_room(backlog, bytes) {
        state.counts.note_full();
        return Err(full);
    }
    let id = state.scheduler.join(call, ticket, held_up)?;
    let inbox = state.mail.queue(address, identity, id, backlog, bytes);
    Ok(queued(state, id, inbox))
}

fn queued(state: &State, id: CallId, inbox: InboxId) -> Arrival {
    let last_deadline = state.scheduler.find(id).map(|waiting| waiting.ticket.last_deadline());
    Arrival::Queued { inbox, wait_left: state.now().until(last_deadline.unwrap_or_default()) }
}

/// Repeats an answer. A grant renews its leases, and is written again so that `WAIT` covers it.
fn collect(service: &mut Service<impl Host>, call: &Call, answered: Answered) -> Result<Answered> {
    if answered.outcome != Outcome::Granted {
        return Ok(answered);
    }
    service.host().with_keys(call, |keys| {
        let decision = call.request.collect(&answered.answer, keys.stored, keys.clocks.wall)?;
        Ok(step::split(decision, keys.stored))
    })
}

/// Ends a wait, and gives the call's answer. Only a call with `key` in `db` can be decided afresh here,
/// since a cluster lets a command read only the slot of its own key.
pub fn cancel(
    service: &mut Service<impl Host>,
    address: Arc<Address>,
    db: i32,
    key: &[u8],
) -> Result<Option<Answered>> {
    match look_up(service, &address)?.map(|(_, state)| state) {
        Some(SlipState::Waiting { call: id, .. }) => {
            let Some(call) = service.call(id) else { return Ok(None) };
            let ending = service.dismiss(id, call.db == db && call.number_of(key).is_some());
            // Opening its keys has run other modules' code, which may have got it answered first.
            if !matches!(look_up(service, &address)?, Some((_, SlipState::Waiting { .. }))) {
                return cancel(service, address, db, key);
            }
            service.with_state(|state| state.mail.tell(&address, ending.clone()))?;
            ending.map(Some)
        }
        Some(SlipState::Told { ending: Some(ending), .. } | SlipState::Collected(ending)) => ending.map(Some),
        None | Some(SlipState::Told { ending: None, .. } | SlipState::Kept(_) | SlipState::Cancelled) => {
            service.with_state(|state| state.mail.note_cancelled(address));
            Ok(None)
        }
    }
}
