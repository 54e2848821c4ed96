//! Each timer does one task that is due.

use std::sync::Arc;

use super::host::Host;
use super::serving::Service;
use super::state::{State, Task};
use super::step::Occasion;
use super::turn::{TIDYING, UNBLOCKING};
use crate::core::error::{Error, Result};
use crate::wait::call::CallId;
use crate::wait::inbox::Chore;

/// With more queues than this, each is watched less often.
const WATCHED_AT_ONCE: usize = 200;
/// A grant wins over a time-out at the same moment, but a long queue must not make the time-out late.
const DECISIONS_BEFORE_A_DEADLINE: usize = 8;

pub fn on_timer(service: &mut Service<impl Host>, number: usize) -> Result<()> {
    let task = service.with_state(|state| {
        state.turn.on_timer(number);
        if state.turn.has_budget() { state.begin_task() } else { None }
    });
    match task {
        Some(Task::Deadline(id)) => on_deadline(service, id),
        Some(Task::Serve(queue)) => service.serve_queue(queue),
        Some(Task::EndSetAside(id)) => {
            service.with_state(|state| state.scheduler.end_set_aside(id))?;
            service.serve_pending()
        }
        Some(Task::Watch) => watch(service),
        Some(Task::JudgeAnew) => {
            service.with_state(judge_anew);
            Ok(())
        }
        Some(Task::TidyMail) => tidy_mail(service),
        None => Ok(()),
    }
}

fn on_deadline(service: &mut Service<impl Host>, id: CallId) -> Result<()> {
    if service.may_write() {
        for _ in 0..DECISIONS_BEFORE_A_DEADLINE {
            let Some(earlier) = service.with_state(|state| state.scheduler.due_before(id)) else { break };
            service.serve_call(earlier, Occasion::ItsTurn)?;
        }
    }
    service.serve_call(id, Occasion::ItsTurn)?;
    service.serve_pending()
}

/// Makes due the queues whose keys have changed behind the module's back. They may be in any slot, so they
/// are left to timers of their own.
fn watch(service: &mut Service<impl Host>) -> Result<()> {
    let watched = service.with_state(|State { scheduler, turn, last_watched, .. }| {
        while turn.has_budget() && scheduler.drop_one_lapsed_ticket()? {
            turn.spend(TIDYING);
        }
        let (queues, mut watched) = (scheduler.queues(), Vec::new());
        for (id, queue) in
            queues.after(*last_watched).chain(queues.after(0)).take(WATCHED_AT_ONCE.min(queues.len()))
        {
            *last_watched = id;
            if queue.is_resting(scheduler.now()) {
                watched.push((id, queue.db, Arc::clone(&queue.key), queue.digest));
                turn.spend(TIDYING);
            }
        }
        Ok(watched)
    })?;
    for (id, db, key, digest) in watched {
        if service.host().digest(db, &key) != Some(digest) {
            service.with_state(|state| state.scheduler.queues_mut().make_due(id));
        }
    }
    Ok(())
}

/// Windows and leases are on the wall clock, so its step has changed every delay.
fn judge_anew(State { scheduler, turn, last_judged_anew, .. }: &mut State) {
    while let Some(last) = *last_judged_anew
        && turn.has_budget()
    {
        *last_judged_anew = scheduler.queues().after(last).next().map(|(id, _)| id);
        if let Some(id) = *last_judged_anew {
            scheduler.queues_mut().make_due(id);
        }
        turn.spend(TIDYING);
    }
}

fn tidy_mail(service: &mut Service<impl Host>) -> Result<()> {
    while service.with_state(|state| state.turn.has_budget()) {
        match service.with_state(|state| state.mail.tidy_up()) {
            Chore::NothingDue => break,
            Chore::Done => {}
            Chore::Evict(id) => {
                let address = service.call(id).and_then(|call| call.address.clone());
                service.evict_if_abandoned(
                    &*address.ok_or_else(|| Error::bug("an inbox has a call that is not queued"))?,
                )?;
            }
        }
        let ended_reads = service.with_state(|state| {
            let ended_reads = state.mail.inboxes.take_ended_reads();
            state.turn.spend(ended_reads.len().saturating_mul(UNBLOCKING).max(TIDYING));
            ended_reads
        });
        for reader in ended_reads {
            service.host().wake_reader(reader);
        }
    }
    Ok(())
}
