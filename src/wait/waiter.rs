//! A waiter is a call that the scheduler keeps until it can be answered.

use std::cmp::Reverse;
use std::sync::Arc;

use super::call::{Call, KeyName};
use crate::core::time::UnixMs;
use crate::decide::any::AnyAnswer;
use crate::decide::request::{Delay, KeyMask};

/// Ids are never used again.
pub type LineId = u64;
pub type QueueId = u64;
pub type InboxId = u64;
pub type ReaderId = usize;

/// A place names one waiter. Places sort in the order of service.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub priority: Reverse<i8>,
    /// The rank is the id of the call's first sending, so a resend sorts where the original did.
    pub rank: usize,
    /// This id is never used again.
    pub id: usize,
}

impl Place {
    /// No place is before this one.
    pub const FIRST: Self = Self { priority: Reverse(i8::MAX), rank: 0, id: 0 };
}

/// A ticket is what a call gets on arrival, and what its resend inherits.
#[derive(Clone, Debug)]
pub struct Ticket {
    pub place: Place,
    pub arrived_at: UnixMs,
    /// For each key, the caller's `WAIT` ends at this moment.
    pub deadlines: Box<[UnixMs]>,
}

/// Later calls must leave room for a waiter with a set-aside, on all the keys that it takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SetAside {
    /// It lapses only while the waiter stands at a lock, whose holder may be waiting for that very room.
    pub lapses_at: Option<UnixMs>,
}

pub struct Waiter {
    pub call: Arc<Call>,
    pub ticket: Ticket,
    pub line: LineId,
    /// This is from its last decision. Its line may have moved on since.
    pub delay: Delay,
    /// It would have got this refusal at that decision.
    pub refusal: AnyAnswer,
    /// It takes from these keys. They are fixed, so that a set-aside ends on the keys on which it began.
    pub takes: KeyMask,
    /// It is decided at this moment wherever it stands, because one of its `WAIT`s ends.
    pub alarm_at: UnixMs,
    /// It has stood at these keys and moved on. Coming back to one earns it a set-aside.
    pub left: KeyMask,
    pub set_aside: Option<SetAside>,
}

impl Waiter {
    pub fn taken_keys(&self) -> impl Iterator<Item = &KeyName> {
        self.call.keys.iter().enumerate().filter(|(key, _)| self.takes.has(*key)).map(|(_, name)| name)
    }

    pub fn deadline_at(&self, key: usize) -> UnixMs {
        self.ticket.deadlines.get(key).copied().unwrap_or_default()
    }

    /// Says whether an earlier waiter at this key would make this one wait there too.
    pub fn would_queue_at(&self, name: &[u8], now: UnixMs) -> bool {
        self.call.number_of(name).is_some_and(|key| self.takes.has(key) && self.deadline_at(key) > now)
    }

    /// Gives the next moment at which one of its `WAIT`s ends.
    pub fn next_deadline(&self, now: UnixMs) -> UnixMs {
        self.ticket.deadlines.iter().copied().filter(|deadline| *deadline > now).min().unwrap_or(now)
    }
}
