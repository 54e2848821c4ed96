//! The lineup knows at which key each waiter stands.
//!
//! A waiter waits at one key: of those that hold it up, the one with the longest wait. No later call takes
//! from that key, but its other keys stay open to all. When its key has room and another holds it up, it
//! moves there and keeps its place. So later calls can pass it at the key that it has left. If they make it
//! come back to such a key, room is set aside for it on all its keys, and that ends the passing.

use super::line::{Entered, Lines};
use super::place::Place;
use super::queue::{Digest, Queue, QueueId, Queues};
use super::set_aside::SetAsides;
use super::waiter::{LineId, Mover, Waiter};
use crate::core::error::{Error, Result};
use crate::decide::request::{Delay, Mask};
use crate::wait::call::{Call, CallId};

/// A waiter that it changes is given back, for its call to keep.
#[derive(Default)]
pub struct Lineup {
    pub queues: Queues,
    lines: Lines,
    set_asides: SetAsides,
}

impl Lineup {
    pub fn lines(&self) -> &Lines {
        &self.lines
    }

    pub fn set_asides(&self) -> &SetAsides {
        &self.set_asides
    }

    /// Gives the queue in which a line stands, and the number of that key in a member's call.
    pub fn whereabouts(&self, call: &Call, line: LineId) -> Result<(QueueId, &Queue, usize)> {
        let id = self.lines.get(line)?.queue();
        let queue = self.queues.get(id)?;
        let key = call.number_of(&queue.key).ok_or_else(|| Error::bug("a waiter is at another's key"))?;
        Ok((id, queue, key))
    }

    /// Lets a waiter that is in no line stand at its key. With a `digest`, it has just been decided there.
    pub fn stand(&mut self, mover: Mover, digest: Option<Digest>) -> Result<Waiter> {
        let entered = self.lines.enter_at(&mut self.queues, mover, mover.call.key(mover.waiter.key)?)?;
        let line = self.settle_in(entered)?;
        if let Some(digest) = digest {
            self.rest_if_first(mover, line, digest)?;
        }
        Ok(Waiter { line: Some(line), ..mover.waiter })
    }

    pub fn withdraw(&mut self, place: Place, line: LineId) -> Result<()> {
        self.set_asides.end(&mut self.queues, place)?;
        self.lines.leave(&mut self.queues, line, place)
    }

    /// Records that a waiter is still held up, at the same key or at another.
    ///
    /// If one of its `WAIT`s `has_run_out`, it can no longer go wherever its line goes.
    pub fn keep(&mut self, mover: Mover, delay: Delay, digest: Digest, has_run_out: bool) -> Result<Waiter> {
        let mut line = mover.waiter.line.ok_or_else(|| Error::bug("a waiter that is in no line is moved"))?;
        let (_, _, old_key) = self.whereabouts(mover.call, line)?;
        let (key, name) = (delay.station.key, mover.call.key(delay.station.key)?);
        if has_run_out {
            self.lines.leave(&mut self.queues, line, mover.place())?;
            let entered = self.lines.enter_at(&mut self.queues, mover, name)?;
            line = self.settle_in(entered)?;
        } else if key != old_key {
            let entered = self.lines.move_to(&mut self.queues, line, mover, name)?;
            line = self.settle_in(entered)?;
        }
        let Waiter { takes, mut left, .. } = mover.waiter;
        let has_come_back = key != old_key && left.has(key);
        if key != old_key {
            left = left.with(old_key);
        }
        let waiter = Waiter { line: Some(line), takes, left, ..Waiter::new(delay, mover.now) };
        let mover = Mover { waiter, ..mover };
        self.rest_if_first(mover, line, digest)?;
        if self.review_set_aside(mover, line, has_come_back)? {
            // Once its set-aside has ended, it must earn the next from the start.
            return Ok(Waiter { left: Mask::default(), ..waiter });
        }
        Ok(waiter)
    }

    pub fn end_set_aside(&mut self, id: CallId) -> Result<()> {
        match self.set_asides.of_call(id) {
            Some(set_aside) => self.set_asides.end(&mut self.queues, set_aside.place),
            None => Ok(()),
        }
    }

    /// Only the front of a line has a set-aside, since the others wait for that front anyway.
    fn settle_in(&mut self, Entered { line, follower }: Entered) -> Result<LineId> {
        if let Some(follower) = follower {
            self.set_asides.end(&mut self.queues, follower)?;
        }
        Ok(line)
    }

    fn rest_if_first(&mut self, mover: Mover, line: LineId, digest: Digest) -> Result<()> {
        let id = self.lines.get(line)?.queue();
        if self.queues.get(id)?.first() == Some(mover.place()) {
            self.queues.rest_until(id, mover.waiter.held_until, digest);
        }
        Ok(())
    }

    /// Says whether the waiter now has a set-aside.
    fn review_set_aside(&mut self, mover: Mover, line: LineId, has_earned_one: bool) -> Result<bool> {
        let place = mover.place();
        let old = self.set_asides.of_call(place.call);
        let is_entitled = old.map_or(has_earned_one, |old| old.place == place);
        if !is_entitled || self.lines.get(line)?.front() != Some(place) {
            return Ok(false);
        }
        let lapses_at = match mover.call.request.terms().shortest_lease() {
            Some(lease) if mover.waiter.may_end_early => {
                old.and_then(|old| old.lapses_at).or(Some(mover.now.plus(lease)))
            }
            _ => None,
        };
        self.set_asides.set(&mut self.queues, mover, lapses_at)?;
        Ok(true)
    }

    /// `movers` are all waiters that are in a line.
    #[cfg(test)]
    pub fn check(&self, movers: &[Mover]) {
        self.queues.check();
        self.lines.check(&self.queues, movers);
        let is_front = |mover: &Mover| {
            self.lines.get(mover.waiter.line.unwrap()).unwrap().front() == Some(mover.place())
        };
        self.set_asides.check(&self.queues, &Vec::from_iter(movers.iter().copied().filter(is_front)));
    }
}
