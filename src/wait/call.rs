//! A call is a request that has met a queue or must wait, copied out of its command.

use std::hash::Hash;
use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3Default;

use crate::core::time::Millis;
use crate::decide::any::AnyRequest;
use crate::decide::queueing::InboxTag;

/// Waiters, lines and queues share one copy of a key's name.
pub type KeyName = Arc<[u8]>;

pub struct Call {
    pub db: i32,
    pub keys: Box<[KeyName]>,
    pub request: AnyRequest,
    pub priority: i8,
    /// A call with an address is queued, and one without is blocked.
    pub address: Option<Arc<Address>>,
    pub client_id: u64,
    /// The user's rights are checked again before a grant, since they can change during the wait.
    pub user_name: Option<Vec<u8>>,
    /// Deleting a user closes its connections, which does not end a queued call.
    pub was_user_in_acl: bool,
}

/// An address is the name and the tag of `INBOX`, with the user who gave them.
#[derive(Debug, PartialEq, Eq)]
pub struct Address {
    pub user_name: Option<Vec<u8>>,
    pub name: Box<[u8]>,
    pub tag: Box<[u8]>,
}

impl Address {
    pub fn new(user_name: Option<Vec<u8>>, InboxTag { name, tag }: InboxTag) -> Self {
        Self { user_name, name: name.into(), tag: tag.into() }
    }
}

/// The identity is the same for a call and for its resend, and for no other call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity([u8; 16]);

/// It stands for one owner on one key. If two should collide, a waiter is only decided once too often.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OwnerOnKey(u64);

impl Call {
    /// A resend has the same caller, the same keys and the same rules apart from `WAIT`.
    pub fn identity(&self) -> Option<Identity> {
        self.request.terms().caller().is_some().then(|| self.identity_under_a_tag())
    }

    /// A tag names a call that has no caller, too.
    pub fn identity_under_a_tag(&self) -> Identity {
        let caller = self.request.terms().caller().map(|caller| (caller.owner, caller.tag));
        let mut hasher = Xxh3Default::new();
        (self.db, &self.keys, caller).hash(&mut hasher);
        std::mem::discriminant(&self.request).hash(&mut hasher);
        self.request.terms().hash_terms(&mut hasher);
        Identity(hasher.digest128().to_le_bytes())
    }

    pub fn owner_on_each_key(&self) -> Vec<OwnerOnKey> {
        let Some(caller) = self.request.terms().caller() else { return Vec::new() };
        let on_key = |key: &KeyName| {
            let mut hasher = Xxh3Default::new();
            (self.db, key, caller.owner).hash(&mut hasher);
            OwnerOnKey(hasher.digest())
        };
        self.keys.iter().map(on_key).collect()
    }

    /// Gives the `WAIT` for each key.
    pub fn waits(&self) -> impl Iterator<Item = Millis> {
        (0..self.keys.len()).map(|key| self.request.terms().wait(key))
    }

    pub fn number_of(&self, name: &[u8]) -> Option<usize> {
        self.keys.iter().position(|key| **key == *name)
    }
}
