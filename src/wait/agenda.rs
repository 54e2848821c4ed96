//! The agenda says what the timers do next. Deadlines are kept apart from the order of service, and come first.

use std::collections::{BTreeMap, BTreeSet};

use super::queue::Queues;
use super::waiter::{InboxId, Place, QueueId, ReaderId};
use crate::core::time::UnixMs;
use crate::decide::request::RETRY_WHILE_PAUSED;

/// Chores go on during a pause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Chore {
    EndSetAside(Place),
    /// Looks for keys that have changed behind the module's back, and drops old tickets.
    Watch,
    EndRead(InboxId, ReaderId),
    ReviewInbox(InboxId),
    DropEndedSlips,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    /// One of this waiter's `WAIT`s has ended.
    Deadline(Place),
    Serve(QueueId),
    Chore(Chore),
}

/// While the server's writes are paused, no queue is served.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Writes {
    Allowed,
    Paused,
}

#[derive(Default)]
pub struct Agenda {
    pub deadlines: BTreeSet<(UnixMs, Place)>,
    pub chores: BTreeSet<(UnixMs, Chore)>,
    /// Each of the chores that come again and again is on the agenda at most once, for this moment.
    pub repeating: BTreeMap<Chore, UnixMs>,
}

impl Agenda {
    /// Gives the first task that is due. A chore leaves the agenda here, and the others when they are done.
    pub fn next(&mut self, queues: &Queues, writes: Writes, now: UnixMs) -> Option<Task> {
        if let Some((_, place)) = due(&self.deadlines, now).next() {
            return Some(Task::Deadline(place));
        }
        let chore = due(&self.chores, now).next();
        if writes == Writes::Allowed
            && let Some((due_at, queue)) = due(queues.by_due_time(), now).next()
            && chore.is_none_or(|(chore_at, _)| due_at <= chore_at)
        {
            return Some(Task::Serve(queue));
        }
        let (due_at, chore) = chore?;
        self.chores.remove(&(due_at, chore));
        self.repeating.remove(&chore);
        Some(Task::Chore(chore))
    }

    /// Puts a repeating chore on the agenda unless it is there, or takes it off if it is not needed.
    pub fn repeat(&mut self, chore: Chore, needed_at: Option<UnixMs>) {
        match (self.repeating.get(&chore), needed_at) {
            (None, Some(due_at)) => {
                self.repeating.insert(chore, due_at);
                self.chores.insert((due_at, chore));
            }
            (Some(&due_at), None) => {
                self.repeating.remove(&chore);
                self.chores.remove(&(due_at, chore));
            }
            (Some(_), Some(_)) | (None, None) => {}
        }
    }

    /// Counts the tasks that are due, up to `most`.
    pub fn count_due(&self, queues: &Queues, writes: Writes, now: UnixMs, most: usize) -> usize {
        let served = if writes == Writes::Allowed { most } else { 0 };
        let deadlines = due(&self.deadlines, now).map(drop);
        let queues = due(queues.by_due_time(), now).take(served).map(drop);
        deadlines.chain(queues).chain(due(&self.chores, now).map(drop)).take(most).count()
    }

    /// Says when the next task is due. Nothing announces the end of a pause, so that is looked for again and again.
    pub fn next_due_at(&self, queues: &Queues, writes: Writes, now: UnixMs) -> Option<UnixMs> {
        let serves_from = if writes == Writes::Allowed { now } else { now.plus(RETRY_WHILE_PAUSED) };
        let firsts = [
            self.deadlines.first().map(|(due_at, _)| *due_at),
            self.chores.first().map(|(due_at, _)| *due_at),
            queues.by_due_time().first().map(|(due_at, _)| serves_from.max(*due_at)),
        ];
        firsts.into_iter().flatten().min().map(|due_at| due_at.max(now))
    }
}

fn due<T: Copy>(entries: &BTreeSet<(UnixMs, T)>, now: UnixMs) -> impl Iterator<Item = (UnixMs, T)> {
    entries.iter().copied().take_while(move |(due_at, _)| *due_at <= now)
}
