//! These are the events of an inbox: its reads, and its closing.

use super::agenda::Chore;
use super::host::Host;
use super::inbox::Tags;
use super::scheduler::Scheduler;
use super::service::Service;
use super::turn::TIDYING;
use super::waiter::{InboxId, ReaderId};
use crate::core::error::{Error, Result};
use crate::core::time::Millis;

#[derive(Debug, PartialEq, Eq)]
pub enum Read {
    NoSuchInbox,
    Tags(Tags),
    /// The host will be told to wake this reader, which then gets the `tags_after` its cursor.
    Blocks(ReaderId),
}

impl<H: Host> Service<'_, H> {
    pub fn read(
        mut self,
        id: InboxId,
        user_name: Option<&[u8]>,
        cursor: u64,
        timeout: Millis,
    ) -> Result<Read> {
        let read = self.with_scheduler(|Scheduler { inboxes, agenda, now, .. }| {
            let reader = inboxes.new_reader();
            let Some(inbox) = inboxes.of_user(id, user_name) else { return Ok(Read::NoSuchInbox) };
            if cursor > inbox.last_cursor {
                return Err(Error::invalid("cursor must be 0, or what an earlier read of this inbox gave"));
            }
            inbox.newest_read = reader;
            inbox.last_used_at = *now;
            let tags = inbox.tags_after(cursor);
            if !tags.addresses.is_empty() || timeout == Millis::ZERO {
                return Ok(Read::Tags(tags));
            }
            inbox.readers.insert(reader, now.plus(timeout));
            agenda.chores.insert((now.plus(timeout), Chore::EndRead(id, reader)));
            Ok(Read::Blocks(reader))
        });
        self.finish(read)
    }

    /// A broken read shows that its process has died, unless that process has sent a newer one.
    pub fn on_broken_read(mut self, id: InboxId, reader: ReaderId) {
        let readers = self.with_scheduler(|Scheduler { inboxes, agenda, now, .. }| {
            let Some(inbox) = inboxes.by_id.get_mut(&id) else { return Vec::new() };
            inbox.end_read(id, reader, agenda, *now);
            if inbox.newest_read == reader { inboxes.close(id, agenda, *now) } else { Vec::new() }
        });
        self.wake_readers(readers);
        let _ = self.finish(Ok(()));
    }

    /// A node that is no longer the primary can grant nothing.
    pub fn close_all_inboxes(mut self) {
        let readers = self.with_scheduler(|Scheduler { inboxes, agenda, now, .. }| {
            let ids: Vec<_> = inboxes.by_owner.values().copied().collect();
            ids.into_iter().flat_map(|id| inboxes.close(id, agenda, *now)).collect()
        });
        self.wake_readers(readers);
        let _ = self.finish(Ok(()));
    }

    pub(super) fn end_read(&mut self, id: InboxId, reader: ReaderId) -> Result<()> {
        self.with_scheduler(|Scheduler { inboxes, agenda, now, .. }| {
            let inbox = inboxes.by_id.get_mut(&id).ok_or_else(|| Error::bug("a reader has no inbox"))?;
            inbox.end_read(id, reader, agenda, *now);
            Ok(())
        })?;
        self.host.wake_reader(reader);
        Ok(())
    }

    pub(super) fn wake_readers(&mut self, readers: Vec<ReaderId>) {
        for reader in readers {
            self.host.wake_reader(reader);
        }
    }

    /// Closes an inbox that is idle, or goes on emptying one that has closed.
    pub(super) fn review_inbox(&mut self, id: InboxId) -> Result<()> {
        let readers = self.with_scheduler(|scheduler| {
            let Scheduler { inboxes, agenda, now, .. } = scheduler;
            let inbox =
                inboxes.by_id.get_mut(&id).ok_or_else(|| Error::bug("an inbox's chore has outlived it"))?;
            if !inbox.is_open {
                inbox.review_again_at(id, *now, agenda);
                scheduler.empty_closed_inbox(id)?;
            } else if inbox.closes_at() > *now {
                inbox.review_again_at(id, inbox.closes_at(), agenda);
            } else {
                return Ok(inboxes.close(id, agenda, *now));
            }
            Ok(Vec::new())
        })?;
        self.wake_readers(readers);
        Ok(())
    }
}

impl Scheduler {
    /// Gives `None` if the inbox has closed.
    pub fn tags_after(&self, id: InboxId, cursor: u64) -> Option<Tags> {
        Some(self.inboxes.by_id.get(&id).filter(|inbox| inbox.is_open)?.tags_after(cursor))
    }

    /// The last waiter goes first, so that its queue need not be served again after each.
    fn empty_closed_inbox(&mut self, id: InboxId) -> Result<()> {
        while self.turn.has_budget()
            && let Some(inbox) = self.inboxes.by_id.get_mut(&id)
        {
            self.turn.spend(TIDYING);
            if let Some(place) = inbox.waiters.pop_last() {
                let address = self.waiter(place)?.call.address.clone();
                let address = address.ok_or_else(|| Error::bug("a blocked call is in an inbox"))?;
                self.leave_if_inbox_has_closed(&address)?;
            } else if inbox.told.pop_first().is_none() {
                self.agenda.chores.remove(&(inbox.review_at, Chore::ReviewInbox(id)));
                self.inboxes.by_id.remove(&id);
            }
        }
        Ok(())
    }
}
