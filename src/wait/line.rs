//! A line is a set of waiters that move between keys together.
//!
//! Only its front, the earliest member, stands in a queue. Every other member needs that key too, so it
//! could not pass the front anyway. When the front moves to another key that all members need, they go with
//! it at no cost. So it does not matter how long a backlog is, nor which keys of their own its members have.

use std::collections::{BTreeMap, BTreeSet};

use super::call::KeyName;
use super::waiter::{LineId, Place, QueueId};
use crate::core::error::{Error, Result};

/// A route is the set of keys between which a line moves. It is also how a waiter finds the line to join.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    db: i32,
    /// These are sorted.
    keys: Box<[KeyName]>,
}

impl Route {
    pub fn new(db: i32, mut keys: Vec<KeyName>) -> Self {
        keys.sort_unstable();
        keys.dedup();
        Self { db, keys: keys.into() }
    }

    pub fn keys(&self) -> &[KeyName] {
        &self.keys
    }
}

pub struct Line {
    pub route: Route,
    /// Every member would queue at each of these keys.
    pub common_keys: Vec<KeyName>,
    pub members: BTreeSet<Place>,
    /// The front stands in this queue, and all members count as waiting there.
    pub queue: QueueId,
}

impl Line {
    pub fn front(&self) -> Option<Place> {
        self.members.first().copied()
    }

    pub fn could_take(&self, route: &Route) -> bool {
        route.keys.iter().all(|key| self.common_keys.contains(key))
    }
}

#[derive(Default)]
pub struct Lines {
    by_id: BTreeMap<LineId, Line>,
    by_route: BTreeMap<Route, LineId>,
    last_id: LineId,
}

impl Lines {
    pub fn get(&self, id: LineId) -> Result<&Line> {
        self.by_id.get(&id).ok_or_else(|| Error::bug("a waiter's line is missing"))
    }

    pub fn get_mut(&mut self, id: LineId) -> Result<&mut Line> {
        self.by_id.get_mut(&id).ok_or_else(|| Error::bug("a waiter's line is missing"))
    }

    pub fn on(&self, route: &Route) -> Option<LineId> {
        self.by_route.get(route).copied()
    }

    /// No other line may be on its route.
    pub fn open(&mut self, line: Line) -> LineId {
        self.last_id = self.last_id.wrapping_add(1);
        let other = self.by_route.insert(line.route.clone(), self.last_id);
        debug_assert!(other.is_none(), "two lines are on one route");
        self.by_id.insert(self.last_id, line);
        self.last_id
    }

    /// No other line may be on the new route.
    pub fn reroute(&mut self, id: LineId, route: Route) -> Result<()> {
        let old_route = std::mem::replace(&mut self.get_mut(id)?.route, route.clone());
        self.by_route.remove(&old_route);
        let other = self.by_route.insert(route, id);
        debug_assert!(other.is_none(), "two lines are on one route");
        Ok(())
    }

    pub fn close(&mut self, id: LineId) {
        if let Some(line) = self.by_id.remove(&id) {
            debug_assert!(line.members.is_empty(), "a line is closed with its members");
            self.by_route.remove(&line.route);
        }
    }

    #[cfg(test)]
    pub fn all(&self) -> &BTreeMap<LineId, Line> {
        assert_eq!(self.by_route.len(), self.by_id.len());
        &self.by_id
    }
}
