//! A slip is what a node remembers under one tag: a queued call, and for a while what became of it.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use super::inboxes::InboxId;
use super::room::{BacklogId, Room, Size};
use crate::core::error::Result;
use crate::core::time::Millis;
use crate::decide::request::Outcome;
use crate::wait::answer::Answered;
use crate::wait::call::{Address, CallId, Identity};
use crate::wait::clock::SteadyMs;
use crate::wait::order::Ticket;

/// A slip stays for this long after its wait has ended.
const REMEMBERED_FOR: Millis = Millis(30_000);
/// A slip takes about this much memory with its entries, apart from its names and its answer.
const BYTES_PER_SLIP: usize = 450;

type SlipId = u64;

#[derive(Clone)]
pub enum State {
    Waiting {
        call: CallId,
        inbox: InboxId,
    },
    /// Its inbox has closed, so it no longer waits. A resend gets this ticket.
    Kept(Ticket),
    /// Its tag is at this cursor of the inbox. It has no ending if its result had no room, and must be read again.
    Told {
        ending: Option<Result<Answered>>,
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
    pub backlog: BacklogId,
    pub state: State,
    pub until: SteadyMs,
    pub bytes: usize,
}

/// The need says how early a slip may be dropped to make room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Spare,
    /// Without it, the resend of a call that has no receipt, id or owner is charged twice.
    CollectedGrant,
    /// It is a queued call, or an uncollected grant or result. Only these use the room up.
    Needed,
}

impl Slip {
    /// Gives the slip of a call that does not wait.
    pub fn ended(address: Arc<Address>, identity: Option<Identity>, state: State, now: SteadyMs) -> Self {
        let answer_bytes = match &state {
            State::Told { ending: Some(Ok(answered)), .. } | State::Collected(Ok(answered)) => {
                answered.answer.heap_bytes()
            }
            _ => 0,
        };
        let bytes = BYTES_PER_SLIP.saturating_add(address.heap_bytes()).saturating_add(answer_bytes);
        Self {
            address,
            identity,
            backlog: BacklogId::default(),
            state,
            until: now.plus(REMEMBERED_FOR),
            bytes,
        }
    }

    pub fn need(&self) -> Need {
        match &self.state {
            State::Waiting { .. } => Need::Needed,
            State::Told { ending: Some(Ok(answered)), .. }
                if answered.outcome == Outcome::Granted || answered.attachment.is_some() =>
            {
                Need::Needed
            }
            State::Collected(Ok(answered)) if answered.outcome == Outcome::Granted => Need::CollectedGrant,
            _ => Need::Spare,
        }
    }

    fn result(&self) -> Option<&Arc<[u8]>> {
        let State::Told { ending: Some(Ok(answered)), .. } = &self.state else { return None };
        Some(&answered.attachment.as_ref()?.value)
    }
}

#[derive(Default)]
pub struct Slips {
    by_id: BTreeMap<SlipId, Box<Slip>>,
    /// The hash leaves the user out, so that a call with a new tag need not ask the server for its user.
    by_hash: BTreeSet<(u64, SlipId)>,
    /// Slips that wait have no end, and are not here.
    by_need: BTreeSet<(Need, SteadyMs, SlipId)>,
    room: Room,
    /// This is the size of the slips that do not use the room up.
    droppable: Size,
    hasher: RandomState,
    last_id: SlipId,
}

impl Slips {
    pub fn room(&self) -> &Room {
        &self.room
    }

    pub fn total_size(&self) -> Size {
        self.room.used().plus(self.droppable)
    }

    fn hash_of(&self, address: &Address) -> u64 {
        self.hasher.hash_one((&*address.name, &*address.tag))
    }

    fn ids_with(&self, hash: u64) -> impl Iterator<Item = SlipId> {
        self.by_hash.range((hash, 0)..).take_while(move |(other, _)| *other == hash).map(|(_, id)| *id)
    }

    pub fn may_know(&self, name: &[u8], tag: &[u8]) -> bool {
        !self.by_id.is_empty() && self.ids_with(self.hasher.hash_one((name, tag))).next().is_some()
    }

    fn find(&self, hash: u64, address: &Address) -> Option<(SlipId, &Slip)> {
        let mut slips = self.ids_with(hash).filter_map(|id| Some((id, &**self.by_id.get(&id)?)));
        slips.find(|(_, slip)| *slip.address == *address)
    }

    pub fn get(&self, address: &Address) -> Option<&Slip> {
        Some(self.find(self.hash_of(address), address)?.1)
    }

    pub fn take(&mut self, address: &Address) -> Option<Slip> {
        let hash = self.hash_of(address);
        let (id, _) = self.find(hash, address)?;
        let slip = *self.by_id.remove(&id)?;
        self.by_hash.remove(&(hash, id));
        if slip.until < SteadyMs::MAX {
            self.by_need.remove(&(slip.need(), slip.until, id));
        }
        match slip.need() {
            Need::Needed => self.room.vacate(slip.backlog, Size::of_one(slip.bytes), slip.result()),
            _ => self.droppable = self.droppable.minus(Size::of_one(slip.bytes)),
        }
        Some(slip)
    }

    /// No other slip may have its address.
    pub fn insert(&mut self, slip: Slip) {
        debug_assert!(self.get(&slip.address).is_none(), "two slips have one address");
        self.last_id = self.last_id.wrapping_add(1);
        self.by_hash.insert((self.hash_of(&slip.address), self.last_id));
        if slip.until < SteadyMs::MAX {
            self.by_need.insert((slip.need(), slip.until, self.last_id));
        }
        match slip.need() {
            Need::Needed => self.room.occupy(slip.backlog, Size::of_one(slip.bytes), slip.result()),
            _ => self.droppable = self.droppable.plus(Size::of_one(slip.bytes)),
        }
        self.by_id.insert(self.last_id, Box::new(slip));
    }

    fn first_of(&self, need: Need) -> Option<(SteadyMs, SlipId)> {
        let &(found, until, id) = self.by_need.range((need, SteadyMs(0), 0)..).next()?;
        (found == need).then_some((until, id))
    }

    pub fn oldest(&self, need: Need) -> Option<&Slip> {
        Some(self.by_id.get(&self.first_of(need)?.1)?)
    }

    pub fn first_to_end(&self) -> Option<&Slip> {
        let firsts = [Need::Spare, Need::CollectedGrant, Need::Needed].map(|need| self.first_of(need));
        Some(self.by_id.get(&firsts.into_iter().flatten().min()?.1)?)
    }

    /// Gives all slips.
    #[cfg(test)]
    pub fn check(&self) -> impl Iterator<Item = &Slip> {
        assert_eq!(self.by_hash.len(), self.by_id.len());
        let ended = self.by_id.iter().filter(|(_, slip)| !matches!(slip.state, State::Waiting { .. }));
        assert_eq!(self.by_need, ended.map(|(id, slip)| (slip.need(), slip.until, *id)).collect());
        let (mut room, mut droppable) = (Room::default(), Size::default());
        for slip in self.by_id.values() {
            match slip.need() {
                Need::Needed => room.occupy(slip.backlog, Size::of_one(slip.bytes), slip.result()),
                _ => droppable = droppable.plus(Size::of_one(slip.bytes)),
            }
        }
        self.room.check_equals(&room);
        assert_eq!(self.droppable, droppable);
        self.by_id.values().map(Box::as_ref)
    }
}
