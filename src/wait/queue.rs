//! The callers that wait for one key, in order of arrival. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::rule::time::{Millis, UnixMs};
use crate::rule::{idem, lock};

/// How long the place of a waiter that disconnected is kept.
pub const RETURN_WITHIN: Millis = Millis(2_000);
/// Beyond this many kept places, a waiter that comes back starts at the end.
const MAX_KEPT_PLACES: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Terms {
    Lock(lock::Terms),
    Idem(idem::Terms),
}

/// The same on a call that is resent.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity {
    pub owner: Arc<[u8]>,
    /// A lock's id, or a request's fingerprint.
    pub tag: Arc<[u8]>,
}

/// Sorts in the order of service.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// The token of the call that first took this place.
    rank: usize,
    pub token: usize,
}

#[derive(Clone, Debug)]
pub struct Waiter {
    pub identity: Identity,
    pub terms: Terms,
    pub deadline: UnixMs,
}

/// What a resent call inherits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seniority {
    rank: usize,
    pub deadline: UnixMs,
}

/// What keeps the first waiter out, for the reply to those that give up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Obstacle {
    pub ends_at: UnixMs,
    /// Of an idempotency record.
    pub attempt: u64,
}

impl Obstacle {
    /// Never 0, which in a reply means "go ahead".
    pub fn wait(self, now: UnixMs) -> Millis {
        now.until(self.ends_at).max(Millis(1))
    }
}

#[derive(Debug, Default)]
pub struct Queue {
    waiters: BTreeMap<Place, Waiter>,
    by_identity: BTreeSet<(Identity, Place)>,
    by_deadline: BTreeSet<(UnixMs, Place)>,
    kept: BTreeMap<Identity, (Seniority, UnixMs)>,
    kept_until: BTreeSet<(UnixMs, Identity)>,
    pub obstacle: Obstacle,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.waiters.len()
    }

    pub fn has_waiters(&self) -> bool {
        !self.waiters.is_empty()
    }

    /// If anybody waits: until what keeps the first of them out ends.
    pub fn held_up_for(&self, now: UnixMs) -> Option<Millis> {
        self.has_waiters().then(|| self.obstacle.wait(now))
    }

    pub fn in_order(&self) -> impl Iterator<Item = (Place, &Waiter)> {
        self.waiters.iter().map(|(place, waiter)| (*place, waiter))
    }

    /// Those whose identity sorts no lower than `first`, as long as the owner is the same.
    fn starting_with(&self, first: Identity) -> impl Iterator<Item = (Place, &Waiter)> {
        let owner = Arc::clone(&first.owner);
        self.by_identity
            .range((first, Place::default())..)
            .take_while(move |(identity, _)| identity.owner == owner)
            .filter_map(|(_, place)| Some((*place, self.waiters.get(place)?)))
    }

    pub fn of_owner(&self, owner: &Arc<[u8]>) -> impl Iterator<Item = (Place, &Waiter)> {
        self.starting_with(Identity { owner: Arc::clone(owner), tag: Arc::default() })
    }

    /// Takes what an earlier sending of this call has left, whether or not its connection is seen to be closed.
    pub fn reclaim(&mut self, identity: &Identity, now: UnixMs) -> Option<Seniority> {
        let kept = self.drop_kept(identity).filter(|(_, until)| *until >= now);
        kept.map(|(seniority, _)| seniority).or_else(|| self.seniority_of_waiting(identity))
    }

    fn seniority_of_waiting(&self, identity: &Identity) -> Option<Seniority> {
        let (place, twin) = self.starting_with(identity.clone()).next()?;
        (twin.identity == *identity).then_some(Seniority { rank: place.rank, deadline: twin.deadline })
    }

    fn drop_kept(&mut self, identity: &Identity) -> Option<(Seniority, UnixMs)> {
        let (identity, kept) = self.kept.remove_entry(identity)?;
        self.kept_until.remove(&(kept.1, identity));
        Some(kept)
    }

    /// `token` is above every earlier one. `obstacle` is what has just refused the waiter.
    pub fn join(
        &mut self,
        token: usize,
        mut waiter: Waiter,
        seniority: Option<Seniority>,
        obstacle: Obstacle,
    ) -> Place {
        if !self.has_waiters() {
            self.obstacle = obstacle;
        }
        let Seniority { rank, deadline } =
            seniority.unwrap_or(Seniority { rank: token, deadline: waiter.deadline });
        let place = Place { rank, token };
        waiter.deadline = deadline;
        self.by_identity.insert((waiter.identity.clone(), place));
        self.by_deadline.insert((deadline, place));
        self.waiters.insert(place, waiter);
        place
    }

    pub fn remove(&mut self, place: Place) -> Option<Waiter> {
        let waiter = self.waiters.remove(&place)?;
        self.by_identity.remove(&(waiter.identity.clone(), place));
        self.by_deadline.remove(&(waiter.deadline, place));
        Some(waiter)
    }

    /// Removes a waiter whose connection ended, and keeps its place in case it comes back.
    pub fn disconnect(&mut self, place: Place, now: UnixMs) {
        let Some(Waiter { identity, deadline, .. }) = self.remove(place) else { return };
        self.drop_kept(&identity);
        let is_back_already = self.seniority_of_waiting(&identity).is_some();
        if !is_back_already && self.kept.len() < MAX_KEPT_PLACES {
            let until = now.plus(RETURN_WITHIN);
            self.kept_until.insert((until, identity.clone()));
            self.kept.insert(identity, (Seniority { rank: place.rank, deadline }, until));
        }
    }

    /// Removes the next waiter whose time is up.
    pub fn pop_overdue(&mut self, now: UnixMs) -> Option<(Place, Waiter)> {
        let (_, place) = *self.by_deadline.first().filter(|(deadline, _)| *deadline <= now)?;
        Some((place, self.remove(place)?))
    }

    pub fn drop_stale_places(&mut self, now: UnixMs) {
        while let Some((_, identity)) = self.kept_until.first().filter(|(until, _)| *until < now) {
            self.drop_kept(&identity.clone());
        }
    }

    /// When the next waiter's time is up or the next kept place is stale. `None` if nothing is left.
    pub fn next_due(&self) -> Option<UnixMs> {
        let deadline = self.by_deadline.first().map(|(deadline, _)| *deadline);
        let stale_at = self.kept_until.first().map(|(until, _)| until.plus(Millis(1)));
        deadline.into_iter().chain(stale_at).min()
    }
}
