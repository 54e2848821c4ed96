//! An inbox tells one process which of its queued calls have been answered. It stays open only while it is used.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::agenda::{Agenda, Chore};
use super::call::Address;
use super::waiter::{InboxId, Place, ReaderId};
use crate::core::time::{Millis, UnixMs};

/// An inbox closes after this long without a read or a `queued`.
const IDLE_FOR_AT_MOST: Millis = Millis(5_000);
const MAX_TAGS_PER_READ: usize = 1_000;

/// Each ACL user has names of its own.
type Owner = (Option<Vec<u8>>, Box<[u8]>);

pub struct Inbox {
    owner: Owner,
    /// A closed inbox is known only until the timers have taken its waiters out.
    pub is_open: bool,
    pub waiters: BTreeSet<Place>,
    /// These calls have been answered and not yet collected. The key is a reader's cursor.
    pub told: BTreeMap<u64, Arc<Address>>,
    pub last_cursor: u64,
    /// These reads are blocked, each until its time is up.
    pub readers: BTreeMap<ReaderId, UnixMs>,
    pub newest_read: ReaderId,
    pub last_used_at: UnixMs,
    /// Its chore is on the agenda for this moment.
    pub review_at: UnixMs,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Tags {
    pub cursor: u64,
    pub addresses: Vec<Arc<Address>>,
}

impl Inbox {
    pub fn tags_after(&self, cursor: u64) -> Tags {
        let mut tags = Tags { cursor, addresses: Vec::new() };
        for (cursor, address) in self.told.range(cursor.saturating_add(1)..).take(MAX_TAGS_PER_READ) {
            tags.cursor = *cursor;
            tags.addresses.push(Arc::clone(address));
        }
        tags
    }

    /// Says when it closes if nothing more happens. A blocked read keeps it open.
    pub fn closes_at(&self) -> UnixMs {
        self.readers.values().copied().fold(self.last_used_at, UnixMs::max).plus(IDLE_FOR_AT_MOST)
    }

    pub fn review_again_at(&mut self, id: InboxId, review_at: UnixMs, agenda: &mut Agenda) {
        agenda.chores.remove(&(self.review_at, Chore::ReviewInbox(id)));
        agenda.chores.insert((review_at, Chore::ReviewInbox(id)));
        self.review_at = review_at;
    }

    pub fn end_read(&mut self, id: InboxId, reader: ReaderId, agenda: &mut Agenda, now: UnixMs) {
        if let Some(ends_at) = self.readers.remove(&reader) {
            agenda.chores.remove(&(ends_at, Chore::EndRead(id, reader)));
            self.note_read_ended(id, agenda, now);
        }
    }

    /// Gives the readers that are now to be woken.
    pub fn end_all_reads(&mut self, id: InboxId, agenda: &mut Agenda, now: UnixMs) -> Vec<ReaderId> {
        let readers = std::mem::take(&mut self.readers);
        for (reader, ends_at) in &readers {
            agenda.chores.remove(&(*ends_at, Chore::EndRead(id, *reader)));
        }
        if !readers.is_empty() {
            self.note_read_ended(id, agenda, now);
        }
        readers.into_keys().collect()
    }

    fn note_read_ended(&mut self, id: InboxId, agenda: &mut Agenda, now: UnixMs) {
        self.last_used_at = now;
        // While another read blocks, the inbox stays open, and the end of the last one sets the review.
        if self.readers.is_empty() && self.closes_at() < self.review_at {
            self.review_again_at(id, self.closes_at(), agenda);
        }
    }
}

#[derive(Default)]
pub struct Inboxes {
    pub by_id: BTreeMap<InboxId, Inbox>,
    /// Only open inboxes are here.
    pub by_owner: BTreeMap<Owner, InboxId>,
    last_id: InboxId,
    last_reader: ReaderId,
}

impl Inboxes {
    pub fn is_open(&self, id: InboxId) -> bool {
        self.by_id.get(&id).is_some_and(|inbox| inbox.is_open)
    }

    /// Gives the inbox only if it is open, and is this user's.
    pub fn of_user(&mut self, id: InboxId, user_name: Option<&[u8]>) -> Option<&mut Inbox> {
        self.by_id.get_mut(&id).filter(|inbox| inbox.is_open && inbox.owner.0.as_deref() == user_name)
    }

    pub fn new_reader(&mut self) -> ReaderId {
        self.last_reader = self.last_reader.wrapping_add(1);
        self.last_reader
    }

    /// Notes that a call is queued, and opens an inbox for its name if there is none.
    pub fn add_waiter(
        &mut self,
        address: &Address,
        place: Place,
        agenda: &mut Agenda,
        now: UnixMs,
    ) -> InboxId {
        let owner = (address.user_name.clone(), address.name.clone());
        let id = *self.by_owner.entry(owner.clone()).or_insert_with(|| {
            self.last_id = self.last_id.wrapping_add(1);
            self.last_id
        });
        let inbox = self.by_id.entry(id).or_insert_with(|| {
            let review_at = now.plus(IDLE_FOR_AT_MOST);
            agenda.chores.insert((review_at, Chore::ReviewInbox(id)));
            Inbox {
                owner,
                is_open: true,
                waiters: BTreeSet::new(),
                told: BTreeMap::new(),
                last_cursor: 0,
                readers: BTreeMap::new(),
                newest_read: 0,
                last_used_at: now,
                review_at,
            }
        });
        inbox.waiters.insert(place);
        inbox.last_used_at = now;
        id
    }

    /// This takes no time, however many wait. It gives the readers that are now to be woken.
    pub fn close(&mut self, id: InboxId, agenda: &mut Agenda, now: UnixMs) -> Vec<ReaderId> {
        let Some(inbox) = self.by_id.get_mut(&id).filter(|inbox| inbox.is_open) else { return Vec::new() };
        inbox.is_open = false;
        self.by_owner.remove(&inbox.owner);
        let readers = inbox.end_all_reads(id, agenda, now);
        inbox.review_again_at(id, now, agenda);
        readers
    }
}
