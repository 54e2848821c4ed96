//! The scheduler knows who waits where, and in which order. It reads no key and no clock.
//!
//! A waiter waits at one key: of those that hold it up, the one with the longest wait. No later call takes
//! from that key, but its other keys stay open to all. When its key has room and another holds it up, it
//! moves there and keeps its place. So later calls can pass it at the key that it has left. If they make it
//! come back to such a key, room is set aside for it on all its keys, and that ends the passing.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::agenda::{Agenda, Chore};
use super::call::{Call, Identity, KeyName, OwnerOnKey};
use super::inbox::Inboxes;
use super::line::{Line, Lines, Route};
use super::queue::{Digest, Queue, Queues};
use super::resend::{self, KeptTicket, MAX_KEPT_TICKETS, Originals, RETURN_WITHIN};
use super::slip::Slips;
use super::turn::Turn;
use super::waiter::{Place, QueueId, SetAside, Ticket, Waiter};
use crate::core::error::{Error, Result};
use crate::core::time::UnixMs;
use crate::decide::any::AnyAnswer;
use crate::decide::request::{Delay, KeyMask};

/// A decision has found that a call must wait.
pub struct HeldUp {
    pub delay: Delay,
    /// The digest is that of the key at which the call waits.
    pub digest: Digest,
    pub refusal: AnyAnswer,
}

/// An arriving call gets a `ticket_for` itself, and if it must wait, it will `join`. Each later decision ends
/// in `keep_waiting` or `remove`.
#[derive(Default)]
pub struct Scheduler {
    pub(super) waiters: BTreeMap<Place, Box<Waiter>>,
    pub(super) lines: Lines,
    pub(super) queues: Queues,
    pub(super) originals: Originals,
    pub(super) owners: BTreeSet<(OwnerOnKey, Place)>,
    pub(super) agenda: Agenda,
    pub(super) turn: Turn,
    pub(super) slips: Slips,
    pub(super) inboxes: Inboxes,
    pub(super) last_waiter_id: usize,
    /// The service sets the time before it asks for anything.
    pub(super) now: UnixMs,
    pub(super) grants: u64,
    pub(super) timeouts: u64,
}

impl Scheduler {
    /// Gives `None` if the waiter has left.
    pub fn find(&self, place: Place) -> Option<&Waiter> {
        self.waiters.get(&place).map(Box::as_ref)
    }

    pub fn waiter(&self, place: Place) -> Result<&Waiter> {
        self.find(place).ok_or_else(|| Error::bug("a waiter that has left is still listed"))
    }

    fn waiter_mut(&mut self, place: Place) -> Result<&mut Waiter> {
        let waiter = self.waiters.get_mut(&place).map(Box::as_mut);
        waiter.ok_or_else(|| Error::bug("a waiter that has left is changed"))
    }

    /// Gives the queue in which a waiter's line stands, and the number of that key in its call.
    pub fn whereabouts(&self, waiter: &Waiter) -> Result<(QueueId, &Queue, usize)> {
        let id = self.lines.get(waiter.line)?.queue;
        let queue = self.queues.get(id)?;
        let key =
            waiter.call.number_of(&queue.key).ok_or_else(|| Error::bug("a waiter is at another's key"))?;
        Ok((id, queue, key))
    }

    /// Counts those who wait at a key, and gives the first `most` of them.
    pub fn waiters_at(&self, db: i32, key: &[u8], most: usize) -> Result<(usize, Vec<&Waiter>)> {
        let Some((_, queue)) = self.queues.find(db, key) else { return Ok((0, Vec::new())) };
        let mut first = BTreeSet::new();
        for front in queue.fronts.iter().take(most) {
            for member in &self.lines.get(self.waiter(*front)?.line)?.members {
                first.insert(*member);
                if first.len() > most && first.pop_last() == Some(*member) {
                    break;
                }
            }
        }
        Ok((queue.waiter_count, first.into_iter().map(|place| self.waiter(place)).collect::<Result<_>>()?))
    }

    /// Gives the first `most` waiters that have the owner of `call`, and one of its keys.
    pub fn waiters_of_owner(&self, call: &Call, most: usize) -> BTreeSet<Place> {
        let on_key = |owner: OwnerOnKey| {
            self.owners.range((owner, Place::FIRST)..).take_while(move |(other, _)| *other == owner)
        };
        call.owner_on_each_key().into_iter().flat_map(on_key).map(|(_, place)| *place).take(most).collect()
    }

    pub fn ticket_for(&mut self, call: &Call) -> Result<Ticket> {
        self.last_waiter_id = self.last_waiter_id.wrapping_add(1);
        let own = Ticket {
            place: Place {
                priority: Reverse(call.priority),
                rank: self.last_waiter_id,
                id: self.last_waiter_id,
            },
            arrived_at: self.now,
            deadlines: call.waits().map(|wait| self.now.plus(wait)).collect(),
        };
        let Some(identity) = call.identity() else { return Ok(own) };
        if let Some(kept) = self.take_kept_ticket(identity)?
            && kept.until >= self.now
        {
            return Ok(resend::inherit(own, &kept.ticket));
        }
        match self.originals.waiting_as(identity) {
            Some(original) => Ok(resend::inherit(own, &self.waiter(original)?.ticket)),
            None => Ok(own),
        }
    }

    pub fn take_kept_ticket(&mut self, identity: Identity) -> Result<Option<KeptTicket>> {
        let Some(kept) = self.originals.take_kept(identity) else { return Ok(None) };
        self.queues
            .edit(kept.queue, self.now, |queue| queue.kept_tickets = queue.kept_tickets.saturating_sub(1))?;
        Ok(Some(kept))
    }

    /// Lets a waiter wait no longer than its `resend` would. Says whether that has changed a deadline.
    pub fn shorten_wait(&mut self, place: Place, resend: &Call, may_wait: bool) -> Result<bool> {
        let now = self.now;
        let Some(waiter) = self.waiters.get_mut(&place) else { return Ok(false) };
        let mut is_shortened = false;
        for (deadline, wait) in waiter.ticket.deadlines.iter_mut().zip(resend.waits()) {
            let asked_until = if may_wait { now.plus(wait) } else { now };
            is_shortened |= asked_until < *deadline;
            *deadline = asked_until.min(*deadline);
        }
        if is_shortened {
            self.set_alarm(place, now)?;
        }
        Ok(is_shortened)
    }

    pub fn join(
        &mut self,
        call: Arc<Call>,
        ticket: Ticket,
        HeldUp { delay, digest, refusal }: HeldUp,
    ) -> Result<()> {
        let place = ticket.place;
        let key = key_of(&call, delay)?;
        let route = Route::new(call.db, vec![Arc::clone(&key)]);
        if let Some(identity) = call.identity() {
            self.originals.waiting.insert((identity, place));
        }
        self.owners.extend(call.owner_on_each_key().into_iter().map(|owner| (owner, place)));
        let waiter = Waiter {
            call,
            ticket,
            line: 0,
            delay,
            refusal,
            takes: delay.takes,
            alarm_at: self.now,
            left: KeyMask::default(),
            set_aside: None,
        };
        let alarm_at = waiter.next_deadline(self.now);
        self.waiters.insert(place, Box::new(waiter));
        self.set_alarm(place, alarm_at)?;
        self.enter_line(place, route, &key)?;
        self.note_delay(place, delay, digest)
    }

    /// Records that a waiter is still held up, at the same key or at another.
    pub fn keep_waiting(&mut self, place: Place, HeldUp { delay, digest, refusal }: HeldUp) -> Result<()> {
        self.waiter_mut(place)?.refusal = refusal;
        let waiter = self.waiter(place)?;
        let (_, _, old_key) = self.whereabouts(waiter)?;
        let (db, key) = (waiter.call.db, key_of(&waiter.call, delay)?);
        let has_moved = delay.key != old_key;
        let has_come_back = has_moved && waiter.left.has(delay.key);
        if waiter.alarm_at <= self.now {
            // Its `WAIT` for another key is over, so it can no longer go wherever its line goes.
            self.set_alarm(place, waiter.next_deadline(self.now))?;
            self.leave_line(place)?;
            self.enter_line(place, Route::new(db, vec![Arc::clone(&key)]), &key)?;
        } else if has_moved {
            self.move_to(place, &key)?;
        }
        if has_moved {
            let waiter = self.waiter_mut(place)?;
            waiter.left = waiter.left.with(old_key);
        }
        self.note_delay(place, delay, digest)?;
        self.review_set_aside(place, has_come_back)
    }

    pub fn remove(&mut self, place: Place) -> Result<Box<Waiter>> {
        self.set_aside(place, None)?;
        self.leave_line(place)?;
        let waiter = self.waiters.remove(&place).ok_or_else(|| Error::bug("a waiter is removed twice"))?;
        self.agenda.deadlines.remove(&(waiter.alarm_at, place));
        if let Some(identity) = waiter.call.identity() {
            self.originals.waiting.remove(&(identity, place));
        }
        for owner in waiter.call.owner_on_each_key() {
            self.owners.remove(&(owner, place));
        }
        Ok(waiter)
    }

    /// Takes out a waiter whose connection has ended, and keeps its ticket in case it comes back.
    pub fn disconnect(&mut self, place: Place) -> Result<()> {
        let waiter = self.waiter(place)?;
        let (db, key) = (waiter.call.db, Arc::clone(&self.whereabouts(waiter)?.1.key));
        let waiter = self.remove(place)?;
        let Some(identity) = waiter.call.identity() else { return Ok(()) };
        self.take_kept_ticket(identity)?;
        let is_full =
            self.queues.find(db, &key).is_some_and(|(_, queue)| queue.kept_tickets >= MAX_KEPT_TICKETS);
        if !is_full && self.originals.waiting_as(identity).is_none() {
            let queue = self.queues.find_or_open(db, &key);
            self.queues
                .edit(queue, self.now, |queue| queue.kept_tickets = queue.kept_tickets.saturating_add(1))?;
            let until = self.now.plus(RETURN_WITHIN);
            self.originals.keep(identity, KeptTicket { ticket: waiter.ticket, queue, until });
        }
        Ok(())
    }

    pub fn set_alarm(&mut self, place: Place, alarm_at: UnixMs) -> Result<()> {
        let old_alarm_at = std::mem::replace(&mut self.waiter_mut(place)?.alarm_at, alarm_at);
        self.agenda.deadlines.remove(&(old_alarm_at, place));
        self.agenda.deadlines.insert((alarm_at, place));
        Ok(())
    }

    /// If the waiter is first at the key that holds it up, nobody there need be decided before its delay ends.
    fn note_delay(&mut self, place: Place, delay: Delay, digest: Digest) -> Result<()> {
        self.waiter_mut(place)?.delay = delay;
        let (id, queue, _) = self.whereabouts(self.waiter(place)?)?;
        if queue.first() == Some(place) {
            self.queues.edit(id, self.now, |queue| {
                queue.blocked_until = delay.ends_at;
                queue.digest = digest;
                queue.final_value = None;
            })?;
            self.queues.set_due_time(id, Some(delay.ends_at));
        }
        Ok(())
    }

    /// Moves a waiter to the key `to`: with its whole line if all need that key, and otherwise alone.
    ///
    /// One that goes alone joins the line of those who have come the same way. Its route only grows by keys
    /// at which others wait too, so after a few moves it is in the line that it will stay in.
    fn move_to(&mut self, place: Place, to: &KeyName) -> Result<()> {
        let waiter = self.waiter(place)?;
        let (line_id, line) = (waiter.line, self.lines.get(waiter.line)?);
        let route = self.route_on_to(waiter, to)?;
        let is_route_free = self.lines.on(&route).is_none_or(|other| other == line_id);
        if line.front() == Some(place) && line.could_take(&route) && is_route_free {
            let (from, size) = (line.queue, line.members.len());
            let queue = self.queues.find_or_open(waiter.call.db, to);
            self.lines.reroute(line_id, route)?;
            self.lines.get_mut(line_id)?.queue = queue;
            self.stand(queue, place, size)?;
            self.withdraw(from, place, size)
        } else {
            self.leave_line(place)?;
            self.enter_line(place, route, to)
        }
    }

    fn route_on_to(&self, waiter: &Waiter, to: &KeyName) -> Result<Route> {
        let mut keys = vec![Arc::clone(to)];
        if waiter.would_queue_at(to, self.now) {
            let (_, from, _) = self.whereabouts(waiter)?;
            // A key at which it waited alone is likely its own, and would keep it out of the others' line.
            let was_alone_at = |key: &KeyName| *key == from.key && from.waiter_count == 1;
            let so_far = self.lines.get(waiter.line)?.route.keys().iter();
            keys.extend(
                so_far.filter(|key| waiter.would_queue_at(key, self.now) && !was_alone_at(key)).cloned(),
            );
        }
        Ok(Route::new(waiter.call.db, keys))
    }

    /// Puts a waiter that `key` holds up into the line on `route`. If it becomes the front, the line comes there.
    fn enter_line(&mut self, place: Place, route: Route, key: &KeyName) -> Result<()> {
        let now = self.now;
        let waiter =
            self.waiters.get_mut(&place).ok_or_else(|| Error::bug("a waiter that has left is moved"))?;
        let db = waiter.call.db;
        let Some(line_id) = self.lines.on(&route) else {
            let queue = self.queues.find_or_open(db, key);
            let common_keys =
                waiter.taken_keys().filter(|key| waiter.would_queue_at(key, now)).cloned().collect();
            waiter.line = self.lines.open(Line { route, common_keys, members: [place].into(), queue });
            return self.stand(queue, place, 1);
        };
        waiter.line = line_id;
        let line = self.lines.get_mut(line_id)?;
        line.common_keys.retain(|key| waiter.would_queue_at(key, now));
        let old_front = line.front().ok_or_else(|| Error::bug("an empty line is open"))?;
        let (old_queue, old_size) = (line.queue, line.members.len());
        line.members.insert(place);
        if old_front < place {
            self.set_aside(place, None)?;
            return self
                .queues
                .edit(old_queue, now, |queue| queue.waiter_count = queue.waiter_count.saturating_add(1));
        }
        let queue = self.queues.find_or_open(db, key);
        line.queue = queue;
        self.stand(queue, place, old_size.saturating_add(1))?;
        self.withdraw(old_queue, old_front, old_size)?;
        self.set_aside(old_front, None)
    }

    /// If it was the front, the next member stands where it stood.
    fn leave_line(&mut self, place: Place) -> Result<()> {
        let line_id = self.waiter(place)?.line;
        let line = self.lines.get_mut(line_id)?;
        line.members.remove(&place);
        let (queue, front) = (line.queue, line.front());
        if front.is_none() {
            self.lines.close(line_id);
        }
        self.queues.edit(queue, self.now, |queue| {
            queue.fronts.remove(&place);
            queue.fronts.extend(front);
            queue.waiter_count = queue.waiter_count.saturating_sub(1);
        })
    }

    fn stand(&mut self, queue: QueueId, front: Place, line_size: usize) -> Result<()> {
        self.queues.edit(queue, self.now, |queue| {
            queue.fronts.insert(front);
            queue.waiter_count = queue.waiter_count.saturating_add(line_size);
        })
    }

    fn withdraw(&mut self, queue: QueueId, front: Place, line_size: usize) -> Result<()> {
        self.queues.edit(queue, self.now, |queue| {
            queue.fronts.remove(&front);
            queue.waiter_count = queue.waiter_count.saturating_sub(line_size);
        })
    }

    /// Only the front of a line has a set-aside, since the others wait for that front anyway.
    fn review_set_aside(&mut self, place: Place, has_earned_one: bool) -> Result<()> {
        let waiter = self.waiter(place)?;
        let is_front = self.lines.get(waiter.line)?.front() == Some(place);
        if !is_front || (waiter.set_aside.is_none() && !has_earned_one) {
            return Ok(());
        }
        let lapses_at = match waiter.call.request.terms().shortest_lease() {
            Some(lease) if waiter.delay.may_end_early => {
                waiter.set_aside.and_then(|old| old.lapses_at).or(Some(self.now.plus(lease)))
            }
            _ => None,
        };
        self.set_aside(place, Some(SetAside { lapses_at }))
    }

    /// Starts, changes or ends a set-aside. Those whom it may hold up are decided again.
    pub fn set_aside(&mut self, place: Place, new: Option<SetAside>) -> Result<()> {
        let waiter = self.waiter_mut(place)?;
        let old = std::mem::replace(&mut waiter.set_aside, new);
        if old == new {
            return Ok(());
        }
        if new.is_none() {
            waiter.left = KeyMask::default();
        }
        let (db, keys) = (waiter.call.db, waiter.taken_keys().cloned().collect::<Vec<_>>());
        if let Some(lapses_at) = old.and_then(|old| old.lapses_at) {
            self.agenda.chores.remove(&(lapses_at, Chore::EndSetAside(place)));
        }
        if let Some(lapses_at) = new.and_then(|new| new.lapses_at) {
            self.agenda.chores.insert((lapses_at, Chore::EndSetAside(place)));
        }
        for key in keys {
            let id = self.queues.find_or_open(db, &key);
            if self.queues.get(id)?.first() > Some(place) {
                self.queues.make_due(id, self.now);
            }
            self.queues.edit(id, self.now, |queue| {
                if new.is_some() {
                    queue.set_asides.insert(place);
                } else {
                    queue.set_asides.remove(&place);
                }
            })?;
        }
        Ok(())
    }
}

fn key_of(call: &Call, delay: Delay) -> Result<KeyName> {
    call.keys.get(delay.key).cloned().ok_or_else(|| Error::bug("a call waits at a key that it does not have"))
}
