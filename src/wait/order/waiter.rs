//! A waiting call has one waiter for each choice that it may still get. Most calls have one.

use std::cmp::Reverse;
use std::sync::Arc;

use smallvec::SmallVec;

use super::place::{Place, Rank, VirtualTime};
use super::queue::Digest;
use super::tenants::{Member, Stamp};
use crate::core::change::Stored;
use crate::core::error::{Error, Result};
use crate::core::time::Millis;
use crate::decide::any::AnyAnswer;
use crate::decide::request::{Delay, Mask, Station};
use crate::wait::call::{Call, CallId, KeyName};
use crate::wait::clock::SteadyMs;

/// Ids are never used again.
pub type LineId = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sharing {
    /// The call has no tenant, may not wait, or takes nothing.
    No,
    First(Stamp),
    /// It stands in no queue until its tenant's earlier calls have left.
    Behind,
}

/// A ticket is what a call gets on arrival, and what its resend inherits.
#[derive(Clone, Debug)]
pub struct Ticket {
    pub(super) id: CallId,
    pub(super) priority: i8,
    /// The call's first sending got this rank.
    pub(super) arrival_rank: Rank,
    pub(super) arrived_at: SteadyMs,
    /// For each key, the caller's `WAIT` ends at this moment.
    pub(super) deadlines: Box<[SteadyMs]>,
    pub(super) sharing: Sharing,
}

impl Ticket {
    #[cfg(test)]
    pub fn id(&self) -> CallId {
        self.id
    }

    pub fn priority(&self) -> i8 {
        self.priority
    }

    pub fn waited(&self, now: SteadyMs) -> Millis {
        self.arrived_at.until(now)
    }

    pub fn last_deadline(&self) -> SteadyMs {
        self.deadlines.iter().copied().max().unwrap_or_default()
    }

    pub fn is_behind_its_tenant(&self) -> bool {
        self.sharing == Sharing::Behind
    }

    pub(super) fn place(&self, choice: u8) -> Place {
        let (rank, finish) = match self.sharing {
            Sharing::No => (self.arrival_rank, VirtualTime::default()),
            Sharing::First(stamp) => (stamp.rank, stamp.finish),
            Sharing::Behind => (Rank::MAX, VirtualTime::default()),
        };
        Place { priority: Reverse(self.priority), rank, finish, call: self.id, choice }
    }

    pub(super) fn stamp(&self) -> Option<Stamp> {
        if let Sharing::First(stamp) = self.sharing { Some(stamp) } else { None }
    }

    /// Gives `None` if the call has no tenant.
    pub(super) fn member<'a>(&self, call: &'a Call) -> Option<Member<'a>> {
        let share = call.share.as_deref()?;
        Some(Member { db: call.db, share, priority: self.priority, arrival: (self.arrival_rank, self.id) })
    }

    pub(super) fn deadline_at(&self, key: usize) -> SteadyMs {
        self.deadlines.get(key).copied().unwrap_or_default()
    }

    /// Makes this the ticket of a resend. For each key it keeps the earlier of the two deadlines.
    pub(super) fn inherit(&mut self, original: &Self) {
        for (deadline, original_deadline) in self.deadlines.iter_mut().zip(&original.deadlines) {
            *deadline = *original_deadline.min(deadline);
        }
        self.priority = original.priority;
        self.arrival_rank = original.arrival_rank;
        self.arrived_at = original.arrived_at;
        self.sharing = original.sharing;
    }
}

/// A decision has found that a call must wait.
pub struct HeldUp {
    /// Each delay comes with the digest of its key.
    pub(super) delays: SmallVec<[(Delay, Digest); 1]>,
    pub(super) refusal: AnyAnswer,
}

impl HeldUp {
    pub fn new(delays: &[Delay], refusal: AnyAnswer, stored: &[Option<Stored>]) -> Self {
        let digest_at = |key| Digest::of(stored.get(key).copied().flatten());
        Self { delays: delays.iter().map(|delay| (*delay, digest_at(delay.station.key))).collect(), refusal }
    }

    /// Gives the number of the key at which the first remaining choice waits.
    pub fn first_key(&self) -> usize {
        self.delays.first().map_or(0, |(delay, _)| delay.station.key)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Waiter {
    pub choice: u8,
    /// It has none while its call is behind its tenant.
    pub line: Option<LineId>,
    /// Its last decision has held it up at this key, until that moment. Its line may have moved on since.
    pub key: usize,
    pub held_until: SteadyMs,
    pub may_end_early: bool,
    /// It takes from these keys. They are fixed on arrival, since its line relies on them.
    pub takes: Mask,
    /// It has stood at these keys and moved on. Coming back to one earns it a set-aside.
    pub left: Mask,
}

impl Waiter {
    pub fn new(delay: Delay, now: SteadyMs) -> Self {
        Self {
            choice: delay.station.choice as u8,
            line: None,
            key: delay.station.key,
            held_until: now.plus(delay.length),
            may_end_early: delay.may_end_early,
            takes: delay.takes,
            left: Mask::default(),
        }
    }

    pub fn delay(&self, now: SteadyMs) -> Delay {
        let station = Station { choice: self.choice.into(), key: self.key };
        Delay {
            station,
            length: now.until(self.held_until),
            may_end_early: self.may_end_early,
            takes: self.takes,
        }
    }
}

pub struct WaitingCall {
    pub call: Arc<Call>,
    pub ticket: Ticket,
    /// It would have got this refusal at its last decision.
    pub refusal: AnyAnswer,
    /// It is decided at this moment wherever it stands, because one of its `WAIT`s ends.
    pub(super) alarm_at: SteadyMs,
    /// These are in the order of their choices, and there is at least one.
    pub(super) waiters: SmallVec<[Waiter; 1]>,
}

impl WaitingCall {
    pub(super) fn waiter(&self, choice: u8) -> Result<&Waiter> {
        let waiter = self.waiters.iter().find(|waiter| waiter.choice == choice);
        waiter.ok_or_else(|| Error::bug("a choice that is out is still listed"))
    }

    /// Gives the next moment at which the end of a `WAIT` matters.
    pub(super) fn next_deadline(&self, now: SteadyMs) -> SteadyMs {
        if self.ticket.is_behind_its_tenant() {
            return self.ticket.last_deadline().max(now);
        }
        self.ticket.deadlines.iter().copied().filter(|deadline| *deadline > now).min().unwrap_or(now)
    }
}

/// A mover is one waiter, with all that decides where it can stand.
#[derive(Clone, Copy)]
pub(super) struct Mover<'a> {
    pub call: &'a Call,
    pub ticket: &'a Ticket,
    pub waiter: Waiter,
    pub now: SteadyMs,
}

impl<'a> Mover<'a> {
    pub fn place(self) -> Place {
        self.ticket.place(self.waiter.choice)
    }

    pub fn taken_keys(self) -> impl Iterator<Item = &'a KeyName> {
        self.call
            .keys
            .iter()
            .enumerate()
            .filter(move |(key, _)| self.waiter.takes.has(*key))
            .map(|(_, name)| name)
    }

    /// Says whether an earlier waiter at this key would make this one wait there too.
    pub fn would_queue_at(self, name: &[u8]) -> bool {
        let key = self.call.number_of(name);
        key.is_some_and(|key| self.waiter.takes.has(key) && self.ticket.deadline_at(key) > self.now)
    }
}
