//! An inbox tells one process which of its queued calls have been answered. It stays open only while that
//! process shows that it is alive.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use crate::core::error::{Error, Result};
use crate::core::time::Millis;
use crate::wait::call::{Address, CallId};
use crate::wait::clock::SteadyMs;

/// An inbox closes after this long without a read or a `queued`.
const IDLE_FOR_AT_MOST: Millis = Millis(5_000);
/// After its reader's connection has ended, this leaves time for a client that connects anew for each read.
const RECONNECT_WITHIN: Millis = Millis(250);
/// An inbox that is about to close when a pause begins is looked at no more often than this.
const SHORTEST_REVIEW_IN_A_PAUSE: Millis = Millis(20);
const MAX_TAGS_PER_READ: usize = 1_000;

/// Ids are never used again.
pub type InboxId = u64;
pub type ReaderId = usize;

/// Each ACL user has names of its own.
type Owner = (Option<Vec<u8>>, Box<[u8]>);

/// These are the arguments of `RL.INBOX`, and who has sent it.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    pub inbox: InboxId,
    pub cursor: u64,
    pub timeout: Millis,
    pub user_name: Option<&'a [u8]>,
    pub client_id: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Tags {
    pub cursor: u64,
    pub addresses: Vec<Arc<Address>>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Read {
    NoSuchInbox,
    Tags(Tags),
    /// This reader will be woken, and then gets the `tags_after` its cursor.
    Blocks(ReaderId),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Life {
    Open,
    /// The connection of its newest read has ended. Only another read keeps it open.
    Unattended,
    /// It is known only until its calls have been taken out.
    Closed,
}

struct Inbox {
    owner: Owner,
    life: Life,
    calls: BTreeSet<CallId>,
    /// These calls have been answered and not yet collected. The key is a reader's cursor.
    told: BTreeMap<u64, Arc<Address>>,
    last_cursor: u64,
    /// These reads are blocked, each until its time is up.
    readers: BTreeMap<ReaderId, SteadyMs>,
    newest_read: ReaderId,
    newest_client: u64,
    /// This is on the clock that stands still during a pause.
    closes_at: SteadyMs,
    /// It is on the agenda for this moment, which is never after it closes.
    review_at: SteadyMs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Due {
    Review(InboxId),
    EndOfRead(InboxId, ReaderId),
}

#[derive(Default)]
pub struct Inboxes {
    by_id: BTreeMap<InboxId, Inbox>,
    by_owner: BTreeMap<Owner, InboxId>,
    by_newest_client: BTreeSet<(u64, InboxId)>,
    agenda: BTreeSet<(SteadyMs, Due)>,
    /// All inboxes up to this one are closed, whatever their own state says. So closing them all takes no time.
    closed_up_to: InboxId,
    open_count: usize,
    /// These blocked reads have ended, and their clients are to be woken.
    ended_reads: Vec<ReaderId>,
    last_id: InboxId,
    last_reader: ReaderId,
    now: SteadyMs,
    /// A pause keeps readers out, so inboxes age by this clock, which leaves pauses out.
    unpaused_now: SteadyMs,
    is_paused: bool,
}

impl Inboxes {
    pub fn set_time(&mut self, now: SteadyMs, is_paused: bool) {
        if !is_paused && !self.is_paused {
            self.unpaused_now = self.unpaused_now.plus(self.now.until(now));
        }
        (self.now, self.is_paused) = (now, is_paused);
    }

    pub fn open_count(&self) -> usize {
        self.open_count
    }

    fn open(&self, id: InboxId) -> Option<&Inbox> {
        self.by_id.get(&id).filter(|inbox| id > self.closed_up_to && inbox.life != Life::Closed)
    }

    pub fn is_open(&self, id: InboxId) -> bool {
        self.open(id).is_some()
    }

    pub fn take_ended_reads(&mut self) -> Vec<ReaderId> {
        mem::take(&mut self.ended_reads)
    }

    /// Notes that a call is queued, and opens an inbox for its name if there is none.
    pub fn add_call(&mut self, address: &Address, call: CallId) -> InboxId {
        let owner = (address.user_name.clone(), address.name.clone());
        let id = match self.by_owner.get(&owner) {
            Some(&id) if id > self.closed_up_to => id,
            _ => self.open_new(owner),
        };
        if let Some(inbox) = self.by_id.get_mut(&id) {
            inbox.calls.insert(call);
            inbox.note_use(self.unpaused_now);
        }
        id
    }

    fn open_new(&mut self, owner: Owner) -> InboxId {
        self.last_id = self.last_id.wrapping_add(1);
        self.open_count = self.open_count.saturating_add(1);
        self.by_owner.insert(owner.clone(), self.last_id);
        let inbox = Inbox {
            owner,
            life: Life::Open,
            calls: BTreeSet::new(),
            told: BTreeMap::new(),
            last_cursor: 0,
            readers: BTreeMap::new(),
            newest_read: 0,
            newest_client: 0,
            closes_at: self.unpaused_now,
            review_at: self.now.plus(IDLE_FOR_AT_MOST),
        };
        self.agenda.insert((inbox.review_at, Due::Review(self.last_id)));
        self.by_id.insert(self.last_id, inbox);
        self.last_id
    }

    pub fn remove_call(&mut self, id: InboxId, call: CallId) {
        if let Some(inbox) = self.by_id.get_mut(&id) {
            inbox.calls.remove(&call);
        }
    }

    /// Replaces a call by its tag, and gives that tag's cursor.
    pub fn tell(&mut self, id: InboxId, call: CallId, address: &Arc<Address>) -> Result<u64> {
        let inbox = self.by_id.get_mut(&id).ok_or_else(|| Error::bug("a queued call has no inbox"))?;
        inbox.calls.remove(&call);
        inbox.last_cursor = inbox.last_cursor.saturating_add(1);
        inbox.told.insert(inbox.last_cursor, Arc::clone(address));
        let cursor = inbox.last_cursor;
        self.end_all_reads(id);
        Ok(cursor)
    }

    pub fn remove_tag(&mut self, id: InboxId, cursor: u64) {
        if let Some(inbox) = self.by_id.get_mut(&id) {
            inbox.told.remove(&cursor);
        }
    }

    /// Gives `None` if the inbox has closed.
    pub fn tags_after(&self, id: InboxId, cursor: u64) -> Option<Tags> {
        let mut tags = Tags { cursor, addresses: Vec::new() };
        for (cursor, address) in self.open(id)?.told.range(cursor.saturating_add(1)..).take(MAX_TAGS_PER_READ)
        {
            tags.cursor = *cursor;
            tags.addresses.push(Arc::clone(address));
        }
        Some(tags)
    }

    pub fn read(
        &mut self,
        Reading { inbox: id, cursor, timeout, user_name, client_id }: Reading,
    ) -> Result<Read> {
        let tags = self.tags_after(id, cursor);
        let inbox = self.by_id.get_mut(&id).filter(|inbox| inbox.owner.0.as_deref() == user_name);
        let (Some(tags), Some(inbox)) = (tags, inbox) else { return Ok(Read::NoSuchInbox) };
        if cursor > inbox.last_cursor {
            return Err(Error::invalid("cursor must be 0, or what an earlier read of this inbox gave"));
        }
        self.last_reader = self.last_reader.wrapping_add(1);
        inbox.newest_read = self.last_reader;
        if inbox.newest_client != client_id {
            self.by_newest_client.remove(&(mem::replace(&mut inbox.newest_client, client_id), id));
            self.by_newest_client.insert((client_id, id));
        }
        inbox.life = Life::Open;
        inbox.note_use(self.unpaused_now);
        if !tags.addresses.is_empty() || timeout == Millis::ZERO {
            return Ok(Read::Tags(tags));
        }
        inbox.readers.insert(self.last_reader, self.now.plus(timeout));
        self.agenda.insert((self.now.plus(timeout), Due::EndOfRead(id, self.last_reader)));
        Ok(Read::Blocks(self.last_reader))
    }

    /// A broken read shows that its process has died, unless that process has sent a newer one.
    pub fn on_broken_read(&mut self, id: InboxId, reader: ReaderId) {
        self.end_read(id, reader);
        if self.by_id.get(&id).is_some_and(|inbox| inbox.newest_read == reader) {
            self.close(id);
        }
    }

    pub fn is_reader(&self, client_id: u64) -> bool {
        self.read_last_by(client_id).next().is_some()
    }

    fn read_last_by(&self, client_id: u64) -> impl Iterator<Item = InboxId> {
        self.by_newest_client.range((client_id, 0)..=(client_id, InboxId::MAX)).map(|(_, id)| *id)
    }

    pub fn on_connection_ended(&mut self, client_id: u64) {
        for id in self.read_last_by(client_id).collect::<Vec<_>>() {
            let Some(inbox) = self.by_id.get_mut(&id).filter(|inbox| inbox.life == Life::Open) else {
                continue;
            };
            inbox.life = Life::Unattended;
            inbox.closes_at = self.unpaused_now.plus(RECONNECT_WITHIN).min(inbox.closes_at);
            self.review_at(id, self.now);
        }
    }

    pub fn close_all(&mut self) {
        self.closed_up_to = self.last_id;
        self.open_count = 0;
    }

    pub fn next_due_at(&self) -> Option<SteadyMs> {
        match self.first_closed_with_all() {
            Some(_) => Some(SteadyMs(0)),
            None => self.agenda.first().map(|(due_at, _)| *due_at),
        }
    }

    fn first_closed_with_all(&self) -> Option<InboxId> {
        self.by_id.first_key_value().map(|(id, _)| *id).filter(|id| *id <= self.closed_up_to)
    }

    /// Does a small part of what is due. If it gives a call, its inbox has closed, and it must leave the queues.
    pub fn tidy_up(&mut self) -> Option<CallId> {
        let due = match (self.first_closed_with_all(), self.agenda.first()) {
            (Some(id), _) => Due::Review(id),
            (None, Some((_, due))) => *due,
            (None, None) => return None,
        };
        match due {
            Due::EndOfRead(id, reader) => self.end_read(id, reader),
            Due::Review(id) if self.is_open(id) => self.review(id),
            Due::Review(id) => return self.empty_a_little(id),
        }
        None
    }

    fn review(&mut self, id: InboxId) {
        let Some(inbox) = self.by_id.get(&id) else { return };
        let is_being_read = inbox.life == Life::Open && !inbox.readers.is_empty();
        let time_left =
            if is_being_read { IDLE_FOR_AT_MOST } else { self.unpaused_now.until(inbox.closes_at) };
        if self.is_paused {
            self.review_at(id, self.now.plus(time_left.max(SHORTEST_REVIEW_IN_A_PAUSE)));
        } else if time_left > Millis::ZERO {
            self.review_at(id, self.now.plus(time_left));
        } else {
            self.close(id);
        }
    }

    /// The last call goes first, so that its queue need not be served again after each.
    fn empty_a_little(&mut self, id: InboxId) -> Option<CallId> {
        self.close(id);
        let inbox = self.by_id.get_mut(&id)?;
        if let Some(call) = inbox.calls.last() {
            return Some(*call);
        }
        if inbox.told.pop_first().is_none() {
            self.agenda.remove(&(inbox.review_at, Due::Review(id)));
            self.by_newest_client.remove(&(inbox.newest_client, id));
            self.by_id.remove(&id);
        }
        None
    }

    /// This takes no time, however many wait. A closed inbox goes behind whatever else is due.
    fn close(&mut self, id: InboxId) {
        if self.is_open(id) {
            self.open_count = self.open_count.saturating_sub(1);
        }
        let Some(inbox) = self.by_id.get_mut(&id) else { return };
        if mem::replace(&mut inbox.life, Life::Closed) != Life::Closed
            && self.by_owner.get(&inbox.owner) == Some(&id)
        {
            self.by_owner.remove(&inbox.owner);
        }
        self.end_all_reads(id);
        self.review_at(id, self.now);
    }

    fn review_at(&mut self, id: InboxId, moment: SteadyMs) {
        if let Some(inbox) = self.by_id.get_mut(&id)
            && inbox.review_at != moment
        {
            self.agenda.remove(&(mem::replace(&mut inbox.review_at, moment), Due::Review(id)));
            self.agenda.insert((moment, Due::Review(id)));
        }
    }

    fn end_all_reads(&mut self, id: InboxId) {
        while let Some((&reader, _)) = self.by_id.get(&id).and_then(|inbox| inbox.readers.first_key_value()) {
            self.end_read(id, reader);
        }
    }

    fn end_read(&mut self, id: InboxId, reader: ReaderId) {
        if let Some(inbox) = self.by_id.get_mut(&id)
            && let Some(ends_at) = inbox.readers.remove(&reader)
        {
            self.agenda.remove(&(ends_at, Due::EndOfRead(id, reader)));
            self.ended_reads.push(reader);
            inbox.note_use(self.unpaused_now);
        }
    }

    /// `calls` and `told` are what the slips say. Tags in a closed inbox do not matter.
    #[cfg(test)]
    pub fn check(&self, calls: BTreeSet<(InboxId, CallId)>, told: BTreeMap<(InboxId, u64), &Arc<Address>>) {
        let all = || self.by_id.iter().map(|(id, inbox)| (*id, inbox));
        let open = || all().filter(|(id, _)| self.is_open(*id));
        assert_eq!(
            calls,
            all().flat_map(|(id, inbox)| inbox.calls.iter().map(move |call| (id, *call))).collect()
        );
        let tags =
            open().flat_map(|(id, inbox)| inbox.told.iter().map(move |(cursor, tag)| ((id, *cursor), tag)));
        assert!(told.into_iter().filter(|((id, _), _)| self.is_open(*id)).eq(tags), "each answer is told");
        assert_eq!(self.open_count, open().count());
        assert!(open().all(|(id, inbox)| self.by_owner[&inbox.owner] == id));
        assert!(self.by_owner.values().all(|id| self.by_id[id].life != Life::Closed));
        let clients = all().map(|(id, inbox)| (inbox.newest_client, id)).filter(|(client, _)| *client != 0);
        assert_eq!(self.by_newest_client, clients.collect());
        let mut agenda = BTreeSet::new();
        for (id, inbox) in all() {
            assert!(inbox.life != Life::Closed || inbox.readers.is_empty(), "closing wakes all readers");
            agenda.insert((inbox.review_at, Due::Review(id)));
            agenda.extend(
                inbox.readers.iter().map(|(reader, ends_at)| (*ends_at, Due::EndOfRead(id, *reader))),
            );
        }
        assert!(self.agenda == agenda && self.ended_reads.is_empty());
    }
}

impl Inbox {
    fn note_use(&mut self, unpaused_now: SteadyMs) {
        if self.life == Life::Open {
            self.closes_at = unpaused_now.plus(IDLE_FOR_AT_MOST);
        }
    }
}
