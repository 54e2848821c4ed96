//! A waiter is a call whose client is blocked until the call can be answered.

use std::sync::Arc;

use crate::core::time::{Millis, UnixMs};
use crate::decide::request::{Changes, Delay, KeyMask, Request};

/// A key name is a copy of a key's bytes, which waiters and queues share.
pub type KeyName = Arc<[u8]>;
/// Each queue has an id that is never used again.
pub type QueueId = usize;

/// A call is a request together with the keys that it names and the client that sent it.
pub struct Call<A> {
    pub db: i32,
    pub keys: Arc<[KeyName]>,
    pub request: Box<dyn Request<Answer = A, Changes = Changes> + Send + Sync>,
    pub client_id: u64,
    /// The user's rights are checked again before a grant, since they can change during the wait.
    pub user_name: Option<Vec<u8>>,
}

impl<A> Call<A> {
    pub fn identity(&self) -> Option<Identity> {
        let caller = self.request.caller()?;
        let key = Arc::clone(self.keys.first()?);
        Some(Identity { db: self.db, key, owner: caller.owner.into(), tag: caller.tag.into() })
    }

    pub fn waits(&self) -> impl Iterator<Item = Millis> {
        (0..self.keys.len()).map(|key| self.request.wait(key))
    }

    /// Gives the number and the name of each key in `mask`.
    pub fn keys_in(&self, mask: KeyMask) -> impl Iterator<Item = (usize, &KeyName)> {
        self.keys.iter().enumerate().filter(move |(key, _)| mask.has(*key))
    }
}

/// The identity is the same for a call and for its resend.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity {
    db: i32,
    key: KeyName,
    owner: Arc<[u8]>,
    tag: Arc<[u8]>,
}

impl Identity {
    /// Gives the identity that sorts first among all calls of the same owner on the same key.
    pub fn without_tag(&self) -> Self {
        Self { tag: Arc::default(), ..self.clone() }
    }

    /// Gives the same caller as each of `keys` knows it.
    pub fn on_each(&self, keys: &[KeyName]) -> impl Iterator<Item = Self> {
        keys.iter().map(|key| Self { key: Arc::clone(key), ..self.clone() })
    }

    pub fn has_owner_of(&self, other: &Self) -> bool {
        (self.db, &self.key, &self.owner) == (other.db, &other.key, &other.owner)
    }
}

/// A place names one waiter. Places sort in the order of service.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// The rank is the id of the call's first sending, so a resend sorts where the original did.
    pub rank: usize,
    /// This id is never used again.
    pub id: usize,
}

/// A ticket is what a call gets on arrival, and what its resend inherits.
#[derive(Clone, Debug)]
pub struct Ticket {
    pub place: Place,
    pub arrived_at: UnixMs,
    /// For each key, the caller's `WAIT` ends at this moment.
    pub deadlines: Box<[UnixMs]>,
}

/// Waiters that take from and wait for the same keys, with the same `WAIT`s, form a group, and this names it.
///
/// Only a group's oldest waiter, its leader, stands in a queue. The others cannot pass it, and their time
/// is up no sooner. So when the leader moves to another key, a backlog of any length moves with it for free.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupName(i32, Arc<[(usize, KeyName, Millis, bool)]>);

impl GroupName {
    pub fn of<A>(call: &Call<A>, ticket: &Ticket, takes: KeyMask) -> Self {
        let wait = |key| ticket.deadlines.get(key).map_or(Millis::ZERO, |end| ticket.arrived_at.until(*end));
        let keys = call
            .keys
            .iter()
            .enumerate()
            .map(|(key, name)| (key, Arc::clone(name), wait(key), takes.has(key)));
        Self(call.db, keys.filter(|(_, _, wait, takes)| *takes || *wait > Millis::ZERO).collect())
    }
}

/// A position says where a leader stands, and what it has earned by moving between its keys.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    pub queue: QueueId,
    pub delay: Delay,
    /// The leader has stood at these keys and moved on. Coming back to one earns it a set-aside.
    pub left: KeyMask,
    /// Room is set aside for the leader on all its keys until this moment.
    pub set_aside_until: Option<UnixMs>,
}

/// A `Waiter` is all that the scheduler keeps about one waiting call.
pub struct Waiter<A> {
    pub call: Arc<Call<A>>,
    pub ticket: Ticket,
    pub identity: Option<Identity>,
    pub group: GroupName,
    /// Only the leader of a group has a position.
    pub position: Option<Position>,
}

impl<A> Waiter<A> {
    pub fn deadline_at(&self, key: usize) -> UnixMs {
        self.ticket.deadlines.get(key).copied().unwrap_or_default()
    }
}
