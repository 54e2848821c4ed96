//! Later calls must leave room for a waiter with a set-aside, on all the keys that it takes.

use std::collections::{BTreeMap, BTreeSet};

use super::place::Place;
use super::queue::{QueueId, Queues};
use super::waiter::Mover;
use crate::core::error::Result;
use crate::wait::call::CallId;
use crate::wait::clock::SteadyMs;

pub struct SetAside {
    pub place: Place,
    /// It lapses only while the waiter stands at a lock, whose holder may be waiting for that very room.
    pub lapses_at: Option<SteadyMs>,
    queues: Vec<QueueId>,
}

/// A call has at most one, or it would keep others from all its choices.
#[derive(Default)]
pub struct SetAsides {
    by_call: BTreeMap<CallId, SetAside>,
    by_lapse: BTreeSet<(SteadyMs, CallId)>,
}

impl SetAsides {
    pub fn of_call(&self, id: CallId) -> Option<&SetAside> {
        self.by_call.get(&id)
    }

    pub fn by_lapse(&self) -> &BTreeSet<(SteadyMs, CallId)> {
        &self.by_lapse
    }

    /// Starts a set-aside, or changes when it lapses. No other waiter of the call may have one.
    pub fn set(&mut self, queues: &mut Queues, mover: Mover, lapses_at: Option<SteadyMs>) -> Result<()> {
        let place = mover.place();
        if self.of_call(place.call).is_some_and(|old| old.lapses_at == lapses_at) {
            return Ok(());
        }
        self.end(queues, place)?;
        let mut ids = Vec::new();
        for key in mover.taken_keys() {
            let id = queues.find_or_open(mover.call.db, key);
            judge_later_calls(queues, id, place)?;
            queues.edit(id, |queue| _ = queue.set_asides.insert(place))?;
            ids.push(id);
        }
        self.by_lapse.extend(lapses_at.map(|lapses_at| (lapses_at, place.call)));
        let other = self.by_call.insert(place.call, SetAside { place, lapses_at, queues: ids });
        debug_assert!(other.is_none(), "a call has two set-asides");
        Ok(())
    }

    /// Does nothing unless the waiter at `place` has one.
    pub fn end(&mut self, queues: &mut Queues, place: Place) -> Result<()> {
        if self.of_call(place.call).is_none_or(|set_aside| set_aside.place != place) {
            return Ok(());
        }
        let Some(set_aside) = self.by_call.remove(&place.call) else { return Ok(()) };
        if let Some(lapses_at) = set_aside.lapses_at {
            self.by_lapse.remove(&(lapses_at, place.call));
        }
        for id in set_aside.queues {
            judge_later_calls(queues, id, place)?;
            queues.edit(id, |queue| _ = queue.set_asides.remove(&place))?;
        }
        Ok(())
    }

    /// `fronts` are the waiters that lead a line.
    #[cfg(test)]
    pub fn check(&self, queues: &Queues, fronts: &[Mover]) {
        let lapses = self.by_call.iter().filter_map(|(id, set_aside)| Some((set_aside.lapses_at?, *id)));
        assert_eq!(self.by_lapse, lapses.collect());
        let mut on_waiters = BTreeSet::new();
        for SetAside { place, .. } in self.by_call.values() {
            let front = fronts.iter().find(|front| front.place() == *place).expect("only a front has one");
            on_waiters.extend(front.taken_keys().map(|key| (*place, key)));
        }
        let on_queues =
            queues.after(0).flat_map(|(_, queue)| queue.set_asides.iter().map(|place| (*place, &queue.key)));
        assert_eq!(
            on_waiters,
            on_queues.collect(),
            "it is on each key that its waiter takes, and on no other"
        );
    }
}

/// The set-aside of the waiter at `place` may now hold them up, or no longer does.
fn judge_later_calls(queues: &mut Queues, id: QueueId, place: Place) -> Result<()> {
    if queues.get(id)?.first().is_some_and(|first| place.is_before(first)) {
        queues.make_due(id);
    }
    Ok(())
}
