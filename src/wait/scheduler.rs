//! The scheduler knows who waits where, and in which order. It reads no key and no clock.
//!
//! A waiter stands in one key's queue: of the keys that hold it up, the one with the longest wait. When that
//! key has room and another holds it up, it moves there and keeps its rank. Once it comes back to a key that
//! it has left, room is set aside for it on all its keys. Earlier callers ignore later ones.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::kept::{KeptTicket, KeptTickets};
use super::queue::{Digest, Queues};
use super::waiter::{Call, GroupName, Identity, Place, Position, Ticket, Waiter};
use crate::core::change::{Change, Stored};
use crate::core::error::Result;
use crate::core::time::{Millis, Now, UnixMs};
use crate::decide::request::{Decision, Delay, KeyMask, Outcome, Situation};

/// A queue keeps at most this many tickets of waiters that disconnected.
const MAX_KEPT_TICKETS: usize = 10_000;
/// While nothing may be written, a waiter is decided again this often.
pub const RETRY_WHILE_PAUSED: Millis = Millis(5);

/// The conditions say whether a call may wait or write.
#[derive(Clone, Copy)]
pub struct Conditions {
    pub may_wait: bool,
    /// Nothing may be written, so the key that a waiter stands at counts as held up.
    pub is_read_only: bool,
}

/// The scheduler holds every waiter of a server. `A` is the type of their answers.
///
/// An arriving call gets a `ticket_for` itself, then a `decide`, and if it must wait, `join`. A waiter gets
/// a `decide`, and then either `keep_waiting` or `remove`. The `service` makes these calls.
pub struct Scheduler<A> {
    pub queues: Queues,
    /// The flag is set while the timer that watches the keys is running.
    pub is_watching: bool,
    waiters: BTreeMap<Place, Waiter<A>>,
    groups: BTreeMap<GroupName, BTreeSet<Place>>,
    /// A waiter that names its caller is here once for each of its keys.
    identities: BTreeSet<(Identity, Place)>,
    set_aside_ends: BTreeSet<(UnixMs, Place)>,
    kept: KeptTickets,
    last_waiter_id: usize,
}

impl<A> Default for Scheduler<A> {
    fn default() -> Self {
        let (queues, kept, waiters, groups, identities, set_aside_ends) = Default::default();
        Self {
            queues,
            is_watching: false,
            waiters,
            groups,
            identities,
            set_aside_ends,
            kept,
            last_waiter_id: 0,
        }
    }
}

impl<A> Scheduler<A> {
    pub fn waiter_count(&self) -> usize {
        self.waiters.len()
    }

    pub fn waiter(&self, place: Place) -> Option<&Waiter<A>> {
        self.waiters.get(&place)
    }

    /// Counts those who wait at a key, and gives the first `most` of them.
    pub fn waiters_at(&self, db: i32, key: &[u8], most: usize) -> (usize, Vec<&Waiter<A>>) {
        let leaders = self.queues.at(db, key).into_iter().flat_map(|queue| &queue.leaders);
        let groups: Vec<_> =
            leaders.filter_map(|leader| self.groups.get(&self.waiter(*leader)?.group)).collect();
        let mut places: Vec<_> = groups.iter().take(most).flat_map(|group| group.iter().take(most)).collect();
        places.sort_unstable();
        let first = places.into_iter().take(most).filter_map(|place| self.waiter(*place));
        (groups.iter().map(|group| group.len()).sum(), first.collect())
    }

    /// Gives the waiting calls whose identity sorts from `first` on, as long as their owner is the same.
    fn calls_from(&self, first: Identity) -> impl Iterator<Item = &(Identity, Place)> {
        let calls = self.identities.range((first.clone(), Place::default())..);
        calls.take_while(move |(identity, _)| identity.has_owner_of(&first))
    }

    /// Gives the waiting calls that have the owner of `call`, and one of its keys.
    pub fn calls_of_owner(&self, call: &Call<A>) -> BTreeSet<Place> {
        let Some(identity) = call.identity().map(|identity| identity.without_tag()) else {
            return BTreeSet::new();
        };
        identity
            .on_each(&call.keys)
            .flat_map(|first| self.calls_from(first))
            .map(|(_, place)| *place)
            .collect()
    }

    fn waiting_as(&self, identity: &Identity) -> Option<&Waiter<A>> {
        let (_, place) = self.calls_from(identity.clone()).next().filter(|(found, _)| found == identity)?;
        self.waiter(*place)
    }

    /// A resend gets the rank and the deadlines of its original, whether or not that is seen to have gone.
    pub fn ticket_for(&mut self, call: &Call<A>, now: UnixMs) -> Ticket {
        self.last_waiter_id = self.last_waiter_id.wrapping_add(1);
        let id = self.last_waiter_id;
        let original = call.identity().and_then(|identity| {
            let kept =
                self.kept.take(&identity).map(|kept| self.uncount(kept)).filter(|kept| kept.until >= now);
            kept.map(|kept| kept.ticket).or_else(|| Some(self.waiting_as(&identity)?.ticket.clone()))
        });
        match original.filter(|original| original.deadlines.len() == call.keys.len()) {
            Some(original) => Ticket { place: Place { id, ..original.place }, ..original },
            None => Ticket {
                place: Place { rank: id, id },
                arrived_at: now,
                deadlines: call.waits().map(|wait| now.plus(wait)).collect(),
            },
        }
    }

    fn uncount(&mut self, kept: KeptTicket) -> KeptTicket {
        self.queues.edit(kept.queue, |queue| queue.kept_tickets = queue.kept_tickets.saturating_sub(1));
        kept
    }

    /// Drops the kept tickets and the set-asides whose time is up.
    pub fn drop_lapsed(&mut self, now: UnixMs) {
        while let Some(kept) = self.kept.take_stale(now) {
            self.uncount(kept);
        }
        while let Some(&(_, place)) = self.set_aside_ends.first().filter(|(until, _)| *until <= now) {
            self.set_aside_ends.pop_first();
            self.set_aside(place, None);
        }
    }

    /// Gives the position of the waiter's group.
    pub fn position_of(&self, place: Place) -> Option<Position> {
        let waiter = self.waiter(place)?;
        waiter.position.or_else(|| self.waiter(*self.groups.get(&waiter.group)?.first()?)?.position)
    }

    /// Decides an arriving call or a waiter, taking account of those who came before it.
    pub fn decide<'v>(
        &self,
        call: &Call<A>,
        ticket: &Ticket,
        stored: &[Option<Stored<'v>>],
        Conditions { may_wait, is_read_only }: Conditions,
        now: Now,
    ) -> Result<Decision<'v, A>> {
        let queues: Vec<_> = call.keys.iter().map(|key| self.queues.at(call.db, key)).collect();
        let mut ahead: Vec<_> = queues.iter().map(|queue| (*queue)?.ahead_of(ticket.place, now.ms)).collect();
        let position = self.position_of(ticket.place);
        if let Some(here) =
            position.filter(|_| is_read_only).and_then(|position| ahead.get_mut(position.delay.key))
        {
            here.get_or_insert(RETRY_WHILE_PAUSED);
        }
        let has_new_terms = |position: &Position| {
            let queue = self.queues.get(position.queue);
            !is_read_only
                && queue
                    .is_some_and(|queue| queue.has_new_terms && queue.leaders.first() == Some(&ticket.place))
        };
        let waits_at =
            position.filter(|position| !has_new_terms(position)).map(|position| position.delay.key);
        let situation =
            Situation { may_wait, deadlines: &ticket.deadlines, waits_at, ..Situation::alone(now) };

        // On each key, only the oldest earlier waiter with a set-aside is protected.
        let protected =
            queues.iter().map(|queue| (*queue)?.set_asides.first().filter(|first| **first < ticket.place));
        if protected.clone().any(|place| place.is_some()) {
            let rehearsal =
                call.request.decide(stored, &Situation { ahead: &ahead, rehearses: true, ..situation })?;
            let changes = rehearsal.changes.iter().filter(|_| rehearsal.outcome == Outcome::Granted);
            for (((place, change), ahead), (key, stored)) in
                protected.zip(changes).zip(&mut ahead).zip(call.keys.iter().zip(stored))
            {
                let place = place.filter(|_| *change != Change::Keep);
                *ahead = ahead.or_else(|| self.delay_for(*place?, key, *stored, change, now));
            }
        }
        call.request.decide(stored, &Situation { ahead: &ahead, ..situation })
    }

    /// Says how long a later call must stand back, if its `change` to `key` would delay the waiter at `place`.
    fn delay_for(
        &self,
        place: Place,
        key: &[u8],
        stored: Option<Stored>,
        change: &Change,
        now: Now,
    ) -> Option<Millis> {
        let (call, position) = (&self.waiter(place)?.call, self.position_of(place)?);
        let ends_at = position.delay.ends_at.max(self.queues.get(position.queue)?.blocked_until);
        let (key, after) = (call.keys.iter().position(|name| **name == *key)?, change.applied_to(stored));
        let after = after.as_ref().map(|(value, expires_at)| Stored { value, expires_at: *expires_at });
        let fits = call.request.would_fit(key, after, Delay { ends_at, ..position.delay }, now);
        let until = ends_at.min(position.set_aside_until?);
        (!fits).then(|| now.ms.until(until).max(Millis(1)))
    }

    /// Adds a call that must wait. `digest` is that of the key at which it does.
    pub fn join(&mut self, call: Arc<Call<A>>, ticket: Ticket, delay: Delay, digest: Digest) {
        let (place, identity, group) =
            (ticket.place, call.identity(), GroupName::of(&call, &ticket, delay.takes));
        self.identities.extend(
            identity
                .iter()
                .flat_map(|identity| identity.on_each(&call.keys))
                .map(|identity| (identity, place)),
        );
        let members = self.groups.entry(group.clone()).or_default();
        let leader = members.first().copied();
        members.insert(place);
        self.waiters.insert(place, Waiter { call, ticket, identity, group, position: None });
        if leader.is_none_or(|leader| place < leader) {
            // Only a resend can rank before the leader.
            leader.inspect(|leader| _ = self.step_down(*leader));
            self.stand(place, delay, Some(digest));
        }
    }

    /// Records that a waiter is still held up, and says whether it has moved to another key.
    pub fn keep_waiting(&mut self, place: Place, delay: Delay, digest: Digest, now: UnixMs) -> bool {
        let Some(Waiter { call, position: Some(old), .. }) = self.waiter(place) else { return false };
        let (old, lasts) = (*old, call.request.longest_set_aside().unwrap_or(Millis::MAX));
        let moves = delay.key != old.delay.key;
        if moves {
            self.leave_queue(place);
        }
        self.stand(place, delay, Some(digest));
        if moves {
            let earned_until = old.left.has(delay.key).then(|| now.plus(lasts));
            if let Some(until) = old.set_aside_until.or(earned_until) {
                self.set_aside(place, Some(until));
            }
            self.edit_position(place, |position| position.left = old.left.with(old.delay.key));
        }
        moves
    }

    /// Takes a waiter out. The next of its group takes its position.
    pub fn remove(&mut self, place: Place) -> Option<Waiter<A>> {
        let position = self.step_down(place);
        let waiter = self.waiters.remove(&place)?;
        for identity in waiter.identity.iter().flat_map(|identity| identity.on_each(&waiter.call.keys)) {
            self.identities.remove(&(identity, place));
        }
        let members = self.groups.get_mut(&waiter.group)?;
        members.remove(&place);
        match (members.first().copied(), position) {
            (Some(next), Some(position)) => self.stand(next, position.delay, None),
            (Some(_), None) => {}
            (None, _) => drop(self.groups.remove(&waiter.group)),
        }
        Some(waiter)
    }

    /// Takes out a waiter whose connection has ended, and keeps its ticket in case it comes back.
    pub fn disconnect(&mut self, place: Place, now: UnixMs) {
        let Some(Position { queue, .. }) = self.position_of(place) else { return };
        let Some(Waiter { identity: Some(identity), ticket, .. }) = self.remove(place) else { return };
        self.kept.take(&identity).map(|older| self.uncount(older));
        let has_room = self.queues.get(queue).is_some_and(|queue| queue.kept_tickets < MAX_KEPT_TICKETS);
        if has_room && self.waiting_as(&identity).is_none() {
            self.queues.edit(queue, |queue| queue.kept_tickets = queue.kept_tickets.saturating_add(1));
            self.kept.keep(identity, ticket, queue, now);
        }
    }

    fn edit_position(&mut self, place: Place, edit: impl FnOnce(&mut Position)) {
        self.waiters.get_mut(&place).and_then(|waiter| waiter.position.as_mut()).map(edit);
    }

    /// Puts a leader into the queue of `delay.key`. `digest` is `None` if it has not just been decided.
    fn stand(&mut self, place: Place, delay: Delay, digest: Option<Digest>) {
        let Some(waiter) = self.waiters.get_mut(&place) else { return };
        let Some(key) = waiter.call.keys.get(delay.key) else { return };
        let (queue, deadline) =
            (self.queues.find_or_open(waiter.call.db, key), waiter.deadline_at(delay.key));
        let fresh = Position { queue, delay, left: KeyMask::default(), set_aside_until: None };
        // A set-aside must end on the keys on which it began, so the keys that a waiter takes never change.
        waiter.position = Some(waiter.position.map_or(fresh, |old| Position {
            queue,
            delay: Delay { takes: old.delay.takes, ..delay },
            ..old
        }));
        self.queues.edit(queue, |queue| {
            queue.leaders.insert(place);
            queue.deadlines.insert((deadline, place));
            if let Some(digest) = digest.filter(|_| queue.leaders.first() == Some(&place)) {
                (queue.blocked_until, queue.digest) = (delay.ends_at, digest);
                (queue.is_due, queue.has_new_terms) = (false, false);
            }
        });
    }

    fn leave_queue(&mut self, place: Place) {
        let Some(waiter @ &Waiter { position: Some(position), .. }) = self.waiters.get(&place) else {
            return;
        };
        self.queues.edit(position.queue, |queue| {
            queue.is_due |= queue.leaders.first() == Some(&place);
            queue.leaders.remove(&place);
            queue.deadlines.remove(&(waiter.deadline_at(position.delay.key), place));
        });
    }

    /// Takes a leader's position and its set-aside away.
    fn step_down(&mut self, place: Place) -> Option<Position> {
        if self.waiter(place)?.position?.set_aside_until.is_some() {
            self.set_aside(place, None);
        }
        self.leave_queue(place);
        self.waiters.get_mut(&place)?.position.take()
    }

    /// Starts or ends a leader's set-aside. Those whom it held up are decided again either way.
    fn set_aside(&mut self, place: Place, until: Option<UnixMs>) {
        let Some(Waiter { call, position: Some(position), .. }) = self.waiters.get_mut(&place) else {
            return;
        };
        position.set_aside_until.map(|old| self.set_aside_ends.remove(&(old, place)));
        self.set_aside_ends.extend(until.map(|until| (until, place)));
        (position.set_aside_until, position.left) = (until, KeyMask::default());
        for (_, key) in call.keys_in(position.delay.takes) {
            let queue = self.queues.find_or_open(call.db, key);
            self.queues.edit(queue, |queue| {
                if until.is_some() {
                    queue.set_asides.insert(place)
                } else {
                    queue.set_asides.remove(&place)
                };
                queue.is_due |= queue.leaders.first() > Some(&place);
            });
        }
    }
}
