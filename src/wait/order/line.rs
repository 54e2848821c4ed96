//! A line is a set of waiters that move between keys together. Its route is the set of those keys.
//!
//! Only its front, the earliest member, stands in a queue. Every other member needs that key too, so it
//! could not pass the front anyway. When the front moves to another key that all members need, they go with
//! it at no cost. So it does not matter how long a backlog is, nor which keys of their own its members have.
//!
//! Calls 1, 2 and 4 need the keys `calls` and `tokens`, and call 3 needs only `calls`. All have arrived while
//! `calls` was full, so they are in one line:
//!
//! ```text
//! queue of calls:    1 - 2 - 3 - 4    on the route {calls}
//! ```
//!
//! Now `calls` has room, but `tokens` is full. Call 3 does not need `tokens`, so the line cannot move as a
//! whole. Calls 1 and 2 go alone, and meet in a new line. Call 3 is granted, and call 4 follows the others:
//!
//! ```text
//! queue of tokens:   1 - 2 - 4        on the route {calls, tokens}
//! ```
//!
//! Later `tokens` has room, and `calls` is full again. Only call 1 is decided, and it takes its line along.
//! Call 5 has meanwhile begun a line there. That queue now has two fronts, of which 1 goes first:
//!
//! ```text
//! queue of calls:    1 - 2 - 4        on the route {calls, tokens}
//!                    5                on the route {calls}
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use smallvec::SmallVec;

use super::place::Place;
use super::queue::{QueueId, Queues};
use super::waiter::{LineId, Mover};
use crate::core::error::{Error, Result};
use crate::wait::call::KeyName;

/// A waiter finds the line to join by its route.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Route {
    db: i32,
    /// These are sorted.
    keys: SmallVec<[KeyName; 2]>,
}

impl Route {
    fn at(db: i32, key: &KeyName) -> Self {
        Self { db, keys: [Arc::clone(key)].into_iter().collect() }
    }
}

pub struct Line {
    route: Route,
    /// Every member would queue at each of these keys.
    common_keys: Vec<KeyName>,
    members: BTreeSet<Place>,
    /// The front stands in this queue, and all members count as waiting there.
    queue: QueueId,
}

impl Line {
    pub fn front(&self) -> Option<Place> {
        self.members.first().copied()
    }

    pub fn members(&self) -> impl Iterator<Item = Place> {
        self.members.iter().copied()
    }

    pub fn queue(&self) -> QueueId {
        self.queue
    }

    fn could_take(&self, route: &Route) -> bool {
        route.keys.iter().all(|key| self.common_keys.contains(key))
    }
}

/// A waiter has entered a line.
pub struct Entered {
    pub line: LineId,
    /// If the line had members, either the waiter or the old front is now a follower.
    pub follower: Option<Place>,
}

#[derive(Default)]
pub struct Lines {
    by_id: BTreeMap<LineId, Line>,
    by_route: BTreeMap<Route, LineId>,
    last_id: LineId,
}

fn missing_line() -> Error {
    Error::bug("a waiter's line is missing")
}

impl Lines {
    pub fn get(&self, id: LineId) -> Result<&Line> {
        self.by_id.get(&id).ok_or_else(missing_line)
    }

    /// Puts a waiter into the line of those who have waited only at `key`.
    pub fn enter_at(&mut self, queues: &mut Queues, mover: Mover, key: &KeyName) -> Result<Entered> {
        self.enter(queues, mover, Route::at(mover.call.db, key), key)
    }

    /// If it was the front, the next member stands where it stood.
    pub fn leave(&mut self, queues: &mut Queues, id: LineId, place: Place) -> Result<()> {
        let line = self.by_id.get_mut(&id).ok_or_else(missing_line)?;
        line.members.remove(&place);
        let (queue, front) = (line.queue, line.front());
        if front.is_none() {
            self.by_route.remove(&line.route);
            self.by_id.remove(&id);
        }
        queues.edit(queue, |queue| {
            queue.fronts.remove(&place);
            queue.fronts.extend(front);
            queue.waiter_count = queue.waiter_count.saturating_sub(1);
        })
    }

    /// Moves a member of the line `id` to the key `to`: with its whole line if all need that key, or else alone.
    ///
    /// One that goes alone joins the line of those who have come the same way. Its route only grows by keys
    /// at which others wait too, so after a few moves it is in the line that it will stay in.
    pub fn move_to(
        &mut self,
        queues: &mut Queues,
        id: LineId,
        mover: Mover,
        to: &KeyName,
    ) -> Result<Entered> {
        let route = self.route_on_to(queues, id, mover, to)?;
        let is_route_free = self.by_route.get(&route).is_none_or(|other| *other == id);
        let line = self.by_id.get_mut(&id).ok_or_else(missing_line)?;
        if line.front() != Some(mover.place()) || !line.could_take(&route) || !is_route_free {
            self.leave(queues, id, mover.place())?;
            return self.enter(queues, mover, route, to);
        }
        self.by_route.remove(&mem::replace(&mut line.route, route.clone()));
        self.by_route.insert(route, id);
        let from = mem::replace(&mut line.queue, queues.find_or_open(mover.call.db, to));
        stand(queues, line)?;
        withdraw(queues, from, mover.place(), line.members.len())?;
        Ok(Entered { line: id, follower: None })
    }

    fn route_on_to(&self, queues: &Queues, id: LineId, mover: Mover, to: &KeyName) -> Result<Route> {
        let mut route = Route::at(mover.call.db, to);
        if mover.would_queue_at(to) {
            let line = self.get(id)?;
            let from = queues.get(line.queue)?;
            // A key at which it waited alone is likely its own, and would keep it out of the others' line.
            let was_alone_at = |key: &KeyName| *key == from.key && from.waiter_count == 1;
            let kept = line.route.keys.iter().filter(|key| mover.would_queue_at(key) && !was_alone_at(key));
            route.keys.extend(kept.cloned());
            route.keys.sort_unstable();
            route.keys.dedup();
        }
        Ok(route)
    }

    /// Puts a waiter that `key` holds up into the line on `route`. If it becomes the front, the line comes there.
    fn enter(&mut self, queues: &mut Queues, mover: Mover, route: Route, key: &KeyName) -> Result<Entered> {
        let place = mover.place();
        let Some(&id) = self.by_route.get(&route) else {
            let common_keys = mover.taken_keys().filter(|key| mover.would_queue_at(key)).cloned().collect();
            let queue = queues.find_or_open(mover.call.db, key);
            let line = Line { route: route.clone(), common_keys, members: [place].into(), queue };
            stand(queues, &line)?;
            self.last_id = self.last_id.wrapping_add(1);
            self.by_route.insert(route, self.last_id);
            self.by_id.insert(self.last_id, line);
            return Ok(Entered { line: self.last_id, follower: None });
        };
        let line = self.by_id.get_mut(&id).ok_or_else(missing_line)?;
        line.common_keys.retain(|key| mover.would_queue_at(key));
        let old_front = line.front().ok_or_else(|| Error::bug("an empty line is open"))?;
        let old_size = line.members.len();
        line.members.insert(place);
        if old_front < place {
            queues.edit(line.queue, |queue| queue.waiter_count = queue.waiter_count.saturating_add(1))?;
            return Ok(Entered { line: id, follower: Some(place) });
        }
        let from = mem::replace(&mut line.queue, queues.find_or_open(mover.call.db, key));
        stand(queues, line)?;
        withdraw(queues, from, old_front, old_size)?;
        Ok(Entered { line: id, follower: Some(old_front) })
    }

    /// `movers` are all waiters that are in a line.
    #[cfg(test)]
    pub fn check(&self, queues: &Queues, movers: &[Mover]) {
        for mover in movers {
            let line = &self.by_id[&mover.waiter.line.unwrap()];
            assert!(line.members.contains(&mover.place()), "each waiter is in its line");
            let is_taken = |key| mover.taken_keys().any(|taken| taken == key);
            assert!(line.common_keys.iter().all(is_taken), "it takes each common key");
        }
        let member_count: usize = self.by_id.values().map(|line| line.members.len()).sum();
        assert_eq!(member_count, movers.len(), "a line has no other members");
        assert_eq!(self.by_route, self.by_id.iter().map(|(id, line)| (line.route.clone(), *id)).collect());
        assert_eq!(self.by_route.len(), self.by_id.len(), "each line has a route of its own");
        for line in self.by_id.values() {
            assert!(line.route.keys.contains(&queues.get(line.queue).unwrap().key), "it stands on its route");
            assert!(line.route.keys.len() == 1 || line.could_take(&line.route), "all members need its route");
        }
        for (id, queue) in queues.after(0) {
            let lines = || self.by_id.values().filter(|line| line.queue == id);
            assert_eq!(queue.fronts, lines().map(|line| line.front().expect("no line is empty")).collect());
            assert_eq!(queue.waiter_count, lines().map(|line| line.members.len()).sum());
        }
    }
}

fn stand(queues: &mut Queues, line: &Line) -> Result<()> {
    queues.edit(line.queue, |queue| {
        queue.fronts.extend(line.front());
        queue.waiter_count = queue.waiter_count.saturating_add(line.members.len());
    })
}

fn withdraw(queues: &mut Queues, queue: QueueId, front: Place, line_size: usize) -> Result<()> {
    queues.edit(queue, |queue| {
        queue.fronts.remove(&front);
        queue.waiter_count = queue.waiter_count.saturating_sub(line_size);
    })
}
