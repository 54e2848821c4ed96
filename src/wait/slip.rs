//! A slip is what a node remembers under one tag: a queued call, and for a while what became of it.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use super::call::{Address, Identity};
use super::host::Answered;
use super::waiter::{InboxId, Place, Ticket};
use crate::core::error::Result;
use crate::core::time::{Millis, UnixMs};

/// A slip stays for this long after its wait has ended.
const REMEMBERED_FOR: Millis = Millis(30_000);

type SlipId = u64;

#[derive(Clone)]
pub enum State {
    Waiting {
        place: Place,
        inbox: InboxId,
    },
    /// Its inbox has closed, so it no longer waits. A resend gets this ticket.
    Kept(Ticket),
    /// Its tag is at this cursor of the inbox.
    Told {
        ending: Result<Answered>,
        inbox: InboxId,
        cursor: u64,
    },
    Collected(Result<Answered>),
    /// `RL.CANCEL` has come before the call.
    Cancelled,
}

pub struct Slip {
    pub address: Arc<Address>,
    /// Only this call may use the tag. A cancel does not know its call.
    pub identity: Option<Identity>,
    pub state: State,
    pub until: UnixMs,
}

impl Slip {
    pub fn new(address: Arc<Address>, identity: Option<Identity>, state: State, now: UnixMs) -> Self {
        let until =
            if matches!(state, State::Waiting { .. }) { UnixMs::MAX } else { now.plus(REMEMBERED_FOR) };
        Self { address, identity, state, until }
    }

    fn need(&self) -> Option<Need> {
        match self.state {
            State::Waiting { .. } => None,
            State::Kept(_) | State::Collected(_) => Some(Need::Spare),
            State::Cancelled => Some(Need::Cancelled),
            State::Told { .. } => Some(Need::Uncollected),
        }
    }
}

/// The need says how early a slip that no longer waits may be dropped to make room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Spare,
    Cancelled,
    Uncollected,
}

#[derive(Default)]
pub struct Slips {
    by_id: BTreeMap<SlipId, Box<Slip>>,
    /// The hash leaves the user out, so that a call with a new tag need not ask the server for its user.
    by_hash: BTreeSet<(u64, SlipId)>,
    by_need: BTreeSet<(Need, UnixMs, SlipId)>,
    hasher: RandomState,
    last_id: SlipId,
}

impl Slips {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    fn ids_under(&self, name: &[u8], tag: &[u8]) -> impl Iterator<Item = SlipId> {
        let hash = self.hasher.hash_one((name, tag));
        self.by_hash.range((hash, 0)..).take_while(move |(other, _)| *other == hash).map(|(_, id)| *id)
    }

    pub fn may_know(&self, name: &[u8], tag: &[u8]) -> bool {
        !self.by_id.is_empty() && self.ids_under(name, tag).next().is_some()
    }

    fn find(&self, address: &Address) -> Option<(SlipId, &Slip)> {
        let mut slips =
            self.ids_under(&address.name, &address.tag).filter_map(|id| Some((id, &**self.by_id.get(&id)?)));
        slips.find(|(_, slip)| *slip.address == *address)
    }

    pub fn get(&self, address: &Address) -> Option<&Slip> {
        Some(self.find(address)?.1)
    }

    pub fn take(&mut self, address: &Address) -> Option<Box<Slip>> {
        let (id, _) = self.find(address)?;
        let slip = self.by_id.remove(&id)?;
        self.by_hash.remove(&(self.hasher.hash_one((&*address.name, &*address.tag)), id));
        if let Some(need) = slip.need() {
            self.by_need.remove(&(need, slip.until, id));
        }
        Some(slip)
    }

    /// No other slip may have its address.
    pub fn insert(&mut self, slip: Slip) {
        debug_assert!(self.get(&slip.address).is_none(), "two slips have one address");
        self.last_id = self.last_id.wrapping_add(1);
        self.by_hash.insert((self.hasher.hash_one((&*slip.address.name, &*slip.address.tag)), self.last_id));
        if let Some(need) = slip.need() {
            self.by_need.insert((need, slip.until, self.last_id));
        }
        self.by_id.insert(self.last_id, Box::new(slip));
    }

    pub fn oldest(&self, need: Need) -> Option<&Slip> {
        let (_, _, id) =
            self.by_need.range((need, UnixMs(0), 0)..).next().filter(|(found, ..)| *found == need)?;
        Some(self.by_id.get(id)?)
    }

    pub fn first_to_end(&self) -> Option<&Slip> {
        let oldest = [Need::Spare, Need::Cancelled, Need::Uncollected].map(|need| self.oldest(need));
        oldest.into_iter().flatten().min_by_key(|slip| slip.until)
    }

    #[cfg(test)]
    pub fn all(&self) -> impl Iterator<Item = &Slip> {
        assert_eq!(self.by_hash.len(), self.by_id.len());
        let needs = self.by_id.iter().filter_map(|(id, slip)| Some((slip.need()?, slip.until, *id)));
        assert_eq!(self.by_need, needs.collect());
        self.by_id.values().map(Box::as_ref)
    }
}
