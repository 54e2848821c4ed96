//! The scheduler keeps each waiting call, from its arrival to its end.
//!
//! An arriving call gets a `ticket_for` itself, and if it must wait, it will `join`. Each later decision ends
//! in `keep_waiting` or `remove`.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use smallvec::SmallVec;

use super::lineup::Lineup;
use super::place::Rank;
use super::queue::{Queue, QueueId, Queues};
use super::resend::Originals;
use super::tenants::{Joined, Stamp, Tenants};
use super::waiter::{HeldUp, Mover, Sharing, Ticket, Waiter, WaitingCall};
use crate::core::error::{Error, Result};
use crate::decide::request::{Mask, Station};
use crate::wait::call::{Call, CallId, OwnerOnKey, TenantName};
use crate::wait::clock::SteadyMs;

/// Only a grant that has taken something counts against the call's tenant.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Charged,
    NotCharged,
}

/// This is what `RL.INFO` shows of a key.
pub struct Listing<'a> {
    pub count: usize,
    pub first: Vec<&'a WaitingCall>,
    pub tenants: Vec<(TenantName, usize)>,
}

#[derive(Default)]
pub struct Scheduler {
    calls: BTreeMap<CallId, Box<WaitingCall>>,
    lineup: Lineup,
    tenants: Tenants,
    originals: Originals,
    owners: BTreeSet<(OwnerOnKey, CallId)>,
    alarms: BTreeSet<(SteadyMs, CallId)>,
    /// Ids and ranks come from this one sequence.
    last_number: usize,
    now: SteadyMs,
}

fn has_left() -> Error {
    Error::bug("a call that has left is still listed")
}

impl Scheduler {
    pub fn set_time(&mut self, now: SteadyMs) {
        self.now = now;
        self.lineup.queues.set_time(now);
    }

    pub fn now(&self) -> SteadyMs {
        self.now
    }

    pub fn call_count(&self) -> usize {
        self.calls.len()
    }

    /// No call that has arrived so far has a higher id.
    pub fn last_id(&self) -> CallId {
        self.last_number
    }

    pub fn queues(&self) -> &Queues {
        &self.lineup.queues
    }

    /// Outside `order`, this can only say when a queue is due, and give it a final value.
    pub fn queues_mut(&mut self) -> &mut Queues {
        &mut self.lineup.queues
    }

    pub(super) fn lineup(&self) -> &Lineup {
        &self.lineup
    }

    pub fn alarms(&self) -> &BTreeSet<(SteadyMs, CallId)> {
        &self.alarms
    }

    pub fn set_aside_lapses(&self) -> &BTreeSet<(SteadyMs, CallId)> {
        self.lineup.set_asides().by_lapse()
    }

    /// Gives `None` if the call has left.
    pub fn find(&self, id: CallId) -> Option<&WaitingCall> {
        self.calls.get(&id).map(Box::as_ref)
    }

    pub fn get(&self, id: CallId) -> Result<&WaitingCall> {
        self.find(id).ok_or_else(has_left)
    }

    /// Says where each of the call's waiters stands now.
    pub fn stations(&self, waiting: &WaitingCall) -> Result<SmallVec<[Station; 1]>> {
        let station = |waiter: &Waiter| {
            let key = match waiter.line {
                Some(line) => self.lineup.whereabouts(&waiting.call, line)?.2,
                None => waiter.key,
            };
            Ok(Station { choice: waiter.choice.into(), key })
        };
        waiting.waiters.iter().map(station).collect()
    }

    /// Gives the queue of the call's first waiter, or `None` if the call is behind its tenant.
    pub fn queue_of(&self, waiting: &WaitingCall) -> Option<(QueueId, &Queue)> {
        let id = self.lineup.lines().get(waiting.waiters.first()?.line?).ok()?.queue();
        Some((id, self.queues().get(id).ok()?))
    }

    /// Gives another call that is due, and stands before this one at one of its keys.
    pub fn due_before(&self, id: CallId) -> Option<CallId> {
        let lines =
            self.find(id)?.waiters.iter().filter_map(|waiter| self.lineup.lines().get(waiter.line?).ok());
        lines.filter_map(|line| self.queues().first_if_due(line.queue())).find(|first| *first != id)
    }

    /// Says whether the `WAIT` is over at a key where the call waits.
    pub fn has_run_out(&self, waiting: &WaitingCall) -> Result<bool> {
        if waiting.ticket.is_behind_its_tenant() {
            return Ok(waiting.ticket.last_deadline() <= self.now);
        }
        Ok(self.stations(waiting)?.iter().any(|station| waiting.ticket.deadline_at(station.key) <= self.now))
    }

    /// Calls that are behind their tenants count at the key by which they share, after those that stand there.
    pub fn list(&self, db: i32, key: &[u8], most: usize) -> Result<Listing<'_>> {
        let queue = self.queues().find(db, key).map(|(_, queue)| queue);
        let mut first = BTreeSet::new();
        for front in queue.iter().flat_map(|queue| &queue.fronts).take(most) {
            let line = self.get(front.call)?.waiter(front.choice)?.line.ok_or_else(has_left)?;
            for member in self.lineup.lines().get(line)?.members() {
                first.insert(member);
                if first.len() > most && first.pop_last() == Some(member) {
                    break;
                }
            }
        }
        let tenants = self.tenants.overview(db, key, most);
        let ids = first.into_iter().map(|place| place.call).chain(tenants.behind).take(most);
        Ok(Listing {
            count: queue.map_or(0, |queue| queue.waiter_count).saturating_add(tenants.behind_count),
            first: ids.map(|id| self.get(id)).collect::<Result<_>>()?,
            tenants: tenants.largest,
        })
    }

    /// Gives the first `most` calls that have the owner of `call`, and one of its keys.
    pub fn calls_of_owner(&self, call: &Call, most: usize) -> impl Iterator<Item = CallId> {
        let on_key = |owner| self.owners.range((owner, 0)..=(owner, CallId::MAX)).map(|(_, id)| *id);
        call.owner_on_each_key().into_iter().flat_map(on_key).take(most)
    }

    fn new_number(&mut self) -> Rank {
        self.last_number = self.last_number.wrapping_add(1);
        self.last_number
    }

    /// `kept` is the ticket that the call had under its tag, before its inbox closed.
    pub fn ticket_for(&mut self, call: &Call, kept: Option<&Ticket>, may_wait: bool) -> Result<Ticket> {
        let id = self.new_number();
        let mut ticket = Ticket {
            id,
            priority: call.priority,
            arrival_rank: id,
            arrived_at: self.now,
            deadlines: call.waits().map(|wait| self.now.plus(wait)).collect(),
            sharing: Sharing::No,
        };
        if let Some(identity) = call.identity() {
            if let Some(left) = self.originals.take_kept(&mut self.lineup.queues, identity, self.now)? {
                ticket.inherit(&left);
            } else if let Some(original) = self.originals.waiting_as(identity) {
                ticket.inherit(&self.get(original)?.ticket);
            }
        }
        if let Some(kept) = kept {
            ticket.inherit(kept);
        }
        ticket.sharing = match ticket.member(call) {
            Some(member) if may_wait => {
                self.tenants.stamp_for(member, ticket.stamp(), id).map_or(Sharing::Behind, Sharing::First)
            }
            _ => Sharing::No,
        };
        Ok(ticket)
    }

    /// Call this for a grant that has taken something without a wait.
    pub fn note_charge_on_arrival(&mut self, call: &Call, ticket: &Ticket) {
        if let (Some(member), Some(stamp)) = (ticket.member(call), ticket.stamp()) {
            self.tenants.note_grant_on_arrival(member, stamp);
        }
    }

    pub fn join(&mut self, call: Arc<Call>, mut ticket: Ticket, held_up: HeldUp) -> Result<CallId> {
        let (id, now, HeldUp { delays, refusal }) = (ticket.id, self.now, held_up);
        if let Some(identity) = call.identity() {
            self.originals.add_waiting(identity, id);
        }
        self.owners.extend(call.owner_on_each_key().into_iter().map(|owner| (owner, id)));
        let takes_something = delays.iter().any(|(delay, _)| delay.takes != Mask::default());
        let mut displaced = None;
        ticket.sharing = match ticket.member(&call) {
            Some(member) if takes_something => match self.tenants.join(member, ticket.stamp(), id) {
                Joined::First(stamp) => Sharing::First(stamp),
                Joined::Behind => Sharing::Behind,
                Joined::InPlaceOf(old_first, stamp) => {
                    displaced = Some((old_first, stamp));
                    Sharing::Behind
                }
            },
            _ => Sharing::No,
        };
        let mut waiters = SmallVec::new();
        for (delay, digest) in delays {
            let mover = Mover { call: &call, ticket: &ticket, waiter: Waiter::new(delay, now), now };
            let is_behind = ticket.is_behind_its_tenant();
            waiters.push(if is_behind {
                out_of_line(mover)
            } else {
                self.lineup.stand(mover, Some(digest))?
            });
        }
        let mut waiting = Box::new(WaitingCall { call, ticket, refusal, alarm_at: now, waiters });
        waiting.alarm_at = waiting.next_deadline(now);
        self.alarms.insert((waiting.alarm_at, id));
        self.calls.insert(id, waiting);
        if let Some((old_first, stamp)) = displaced {
            self.put_behind(old_first)?;
            self.make_first(id, stamp)?;
        }
        Ok(id)
    }

    /// Records that a call is still held up. A choice that has no delay is out.
    pub fn keep_waiting(&mut self, id: CallId, HeldUp { delays, refusal }: HeldUp) -> Result<()> {
        let (now, waiting) = (self.now, self.calls.get_mut(&id).ok_or_else(has_left)?);
        let has_run_out = waiting.alarm_at <= now;
        waiting.refusal = refusal;
        for waiter in mem::take(&mut waiting.waiters) {
            let mover = Mover { call: &waiting.call, ticket: &waiting.ticket, waiter, now };
            match delays.iter().find(|(delay, _)| delay.station.choice == usize::from(waiter.choice)) {
                Some(&(delay, digest)) => {
                    waiting.waiters.push(self.lineup.keep(mover, delay, digest, has_run_out)?)
                }
                None => self.lineup.withdraw(mover.place(), waiter.line.ok_or_else(has_left)?)?,
            }
        }
        if has_run_out { self.reset_alarm(id) } else { Ok(()) }
    }

    pub fn remove(&mut self, id: CallId, exit: Exit) -> Result<Box<WaitingCall>> {
        let waiting = self.calls.remove(&id).ok_or_else(has_left)?;
        let WaitingCall { call, ticket, .. } = &*waiting;
        self.alarms.remove(&(waiting.alarm_at, id));
        if let Some(identity) = call.identity() {
            self.originals.remove_waiting(identity, id);
        }
        for owner in call.owner_on_each_key() {
            self.owners.remove(&(owner, id));
        }
        if let Some(member) = ticket.member(call)
            && ticket.sharing != Sharing::No
        {
            let new_rank = self.new_number();
            if let Some((next, stamp)) = self.tenants.leave(member, exit == Exit::Charged, new_rank) {
                self.make_first(next, stamp)?;
            }
        }
        for waiter in &waiting.waiters {
            if let Some(line) = waiter.line {
                self.lineup.withdraw(ticket.place(waiter.choice), line)?;
            }
        }
        Ok(waiting)
    }

    /// Takes out a call whose connection has ended, and keeps its ticket in case it comes back.
    pub fn disconnect(&mut self, id: CallId) -> Result<()> {
        let key = self.stations(self.get(id)?)?.first().map_or(0, |station| station.key);
        let WaitingCall { call, ticket, .. } = *self.remove(id, Exit::NotCharged)?;
        let Some(identity) = call.identity() else { return Ok(()) };
        self.originals.keep(&mut self.lineup.queues, identity, ticket, (call.db, call.key(key)?), self.now)
    }

    /// The call stands in line at once, and is decided when its turn comes. If it had to be decided first,
    /// other tenants could pass it meanwhile.
    fn make_first(&mut self, id: CallId, stamp: Stamp) -> Result<()> {
        let (now, waiting) = (self.now, self.calls.get_mut(&id).ok_or_else(has_left)?);
        waiting.ticket.sharing = Sharing::First(stamp);
        for waiter in &mut waiting.waiters {
            let mover = Mover { call: &waiting.call, ticket: &waiting.ticket, waiter: *waiter, now };
            *waiter = self.lineup.stand(mover, None)?;
        }
        let may_stand = waiting.waiters.iter().all(|waiter| waiting.ticket.deadline_at(waiter.key) > now);
        if may_stand { self.reset_alarm(id) } else { self.set_alarm(id, now) }
    }

    fn put_behind(&mut self, id: CallId) -> Result<()> {
        let (now, waiting) = (self.now, self.calls.get_mut(&id).ok_or_else(has_left)?);
        for waiter in &mut waiting.waiters {
            let mover = Mover { call: &waiting.call, ticket: &waiting.ticket, waiter: *waiter, now };
            self.lineup.withdraw(mover.place(), waiter.line.ok_or_else(has_left)?)?;
            *waiter = out_of_line(mover);
        }
        waiting.ticket.sharing = Sharing::Behind;
        self.reset_alarm(id)
    }

    /// Lets a call wait no longer than its `resend` would. Says whether that has changed a deadline.
    pub fn shorten_wait(&mut self, id: CallId, resend: &Call, may_wait: bool) -> Result<bool> {
        let now = self.now;
        let Some(waiting) = self.calls.get_mut(&id) else { return Ok(false) };
        let mut is_shortened = false;
        for (deadline, wait) in waiting.ticket.deadlines.iter_mut().zip(resend.waits()) {
            let asked_until = if may_wait { now.plus(wait) } else { now };
            is_shortened |= asked_until < *deadline;
            *deadline = asked_until.min(*deadline);
        }
        if is_shortened {
            self.set_alarm(id, now)?;
        }
        Ok(is_shortened)
    }

    pub fn reset_alarm(&mut self, id: CallId) -> Result<()> {
        self.set_alarm(id, self.get(id)?.next_deadline(self.now))
    }

    pub fn set_alarm(&mut self, id: CallId, alarm_at: SteadyMs) -> Result<()> {
        let old_alarm_at =
            mem::replace(&mut self.calls.get_mut(&id).ok_or_else(has_left)?.alarm_at, alarm_at);
        if old_alarm_at != alarm_at {
            self.alarms.remove(&(old_alarm_at, id));
            self.alarms.insert((alarm_at, id));
        }
        Ok(())
    }

    pub fn end_set_aside(&mut self, id: CallId) -> Result<()> {
        self.lineup.end_set_aside(id)
    }

    /// Says whether there was one to drop.
    pub fn drop_one_lapsed_ticket(&mut self) -> Result<bool> {
        self.originals.drop_one_lapsed(&mut self.lineup.queues, self.now)
    }

    #[cfg(test)]
    pub fn kept_count(&self) -> usize {
        self.originals.kept_count()
    }

    #[cfg(test)]
    pub fn set_aside_count(&self) -> usize {
        self.calls.keys().filter(|id| self.lineup.set_asides().of_call(**id).is_some()).count()
    }

    /// These invariants hold between any two events. Gives all calls.
    #[cfg(test)]
    pub fn check(&self) -> impl Iterator<Item = (CallId, &Call)> {
        let (mut movers, mut sharers) = (Vec::new(), BTreeMap::new());
        let (mut identities, mut owners) = (BTreeSet::new(), BTreeSet::new());
        for (&id, waiting) in &self.calls {
            let WaitingCall { call, ticket, waiters, .. } = &**waiting;
            assert!(ticket.id == id && !waiters.is_empty());
            assert!(waiters.iter().all(|waiter| waiter.line.is_none() == ticket.is_behind_its_tenant()));
            let standing = waiters.iter().filter(|waiter| waiter.line.is_some());
            movers.extend(standing.map(|&waiter| Mover { call, ticket, waiter, now: self.now }));
            sharers.extend((ticket.sharing != Sharing::No).then_some((id, ticket.stamp())));
            identities.extend(call.identity().map(|identity| (identity, id)));
            owners.extend(call.owner_on_each_key().into_iter().map(|owner| (owner, id)));
        }
        self.lineup.check(&movers);
        self.originals.check(self.queues(), identities);
        assert_eq!(self.tenants.check(), sharers, "the tenants know each call that shares, and its stamp");
        assert_eq!(self.owners, owners, "an owner's grant finds each of its calls");
        assert_eq!(self.alarms, self.calls.iter().map(|(id, waiting)| (waiting.alarm_at, *id)).collect());
        self.calls.iter().map(|(id, waiting)| (*id, &*waiting.call))
    }
}

/// Gives a waiter whose call goes behind its tenant the key at which it will stand once it is first. That is
/// the shared key if it can be, where the other tenants will meet it.
fn out_of_line(Mover { call, waiter, .. }: Mover) -> Waiter {
    let preferred = call.share.iter().map(|share| share.key).chain([waiter.key]);
    let key = preferred.chain(0..call.keys.len()).find(|key| waiter.takes.has(*key)).unwrap_or(waiter.key);
    Waiter { line: None, key, ..waiter }
}
