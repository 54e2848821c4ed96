//! A call is a request that has met a queue or must wait, copied out of its command.

use std::hash::Hash;
use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3Default;

use crate::core::error::{Error, Result};
use crate::core::time::Millis;
use crate::decide::any::AnyRequest;
use crate::decide::labels::Tenant;
use crate::decide::queueing::{InboxTag, Queueing};

/// Waiters, lines and queues share one copy of a key's name.
pub type KeyName = Arc<[u8]>;
pub type TenantName = Arc<[u8]>;
/// An id names one sending of a call for as long as it waits. Ids count up from 1, and are never used again.
pub type CallId = usize;

/// The scheduler's entries for a queued call take about this much memory, and each key and choice adds to it.
const BYTES_PER_CALL: usize = 900;
const BYTES_PER_KEY: usize = 150;
const BYTES_PER_CHOICE: usize = 150;

pub struct Call {
    pub db: i32,
    pub keys: Box<[KeyName]>,
    pub request: AnyRequest,
    pub priority: i8,
    pub share: Option<Box<Share>>,
    /// A call with an address is queued, and one without is blocked.
    pub address: Option<Arc<Address>>,
    pub client_id: u64,
    /// The user's rights are checked again before a grant, since they can change during the wait.
    pub user_name: Option<Vec<u8>>,
    /// Deleting a user closes its connections, which does not end a queued call.
    pub was_user_in_acl: bool,
}

/// A share is what the rule with `TENANT` says.
#[derive(Hash)]
pub struct Share {
    pub tenant: TenantName,
    pub weight: u64,
    pub cost: u64,
    /// The tenants share by the rule's key, which has this number in the call.
    pub key: usize,
    pub key_name: KeyName,
}

impl Share {
    /// Gives `None` if no rule names a tenant.
    pub fn of(queueing: &Queueing, keys: &[KeyName], request: &AnyRequest) -> Option<Box<Self>> {
        let (Tenant { name, weight }, key) = (queueing.labels.tenant()?, queueing.shared_key);
        let (cost, key_name) = (request.terms().cost(key), Arc::clone(keys.get(key)?));
        Some(Box::new(Self { tenant: name.into(), weight, cost, key, key_name }))
    }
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

    pub fn heap_bytes(&self) -> usize {
        let user_bytes = self.user_name.as_ref().map_or(0, Vec::len);
        user_bytes.saturating_add(self.name.len()).saturating_add(self.tag.len())
    }
}

/// The identity is the same for a call and for its resend, and for no other call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity([u8; 16]);

/// It stands for one owner on one key. If two should collide, a waiter is only decided once too often.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OwnerOnKey(u64);

impl Call {
    /// A resend has the same caller, the same keys, the same tenant and the same rules apart from `WAIT`.
    pub fn identity(&self) -> Option<Identity> {
        self.request.terms().caller().is_some().then(|| self.identity_under_a_tag())
    }

    /// A tag names a call that has no caller, too.
    pub fn identity_under_a_tag(&self) -> Identity {
        let caller = self.request.terms().caller().map(|caller| (caller.owner, caller.tag));
        let mut hasher = Xxh3Default::new();
        (self.db, &self.keys, caller, &self.share).hash(&mut hasher);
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

    /// Estimates the memory that the call takes while it is queued.
    pub fn queued_bytes(&self) -> usize {
        let terms = self.request.terms();
        let keys = self.keys.iter().map(|key| key.len().saturating_add(BYTES_PER_KEY));
        let address_bytes = self.address.as_ref().map_or(0, |address| address.heap_bytes());
        let choice_bytes = terms.choice_count().saturating_mul(BYTES_PER_CHOICE);
        let bytes =
            keys.chain([terms.heap_bytes(), address_bytes, choice_bytes]).fold(0, usize::saturating_add);
        // The allocator rounds a block up by as much as a quarter.
        bytes.saturating_add(bytes / 4).saturating_add(BYTES_PER_CALL)
    }

    pub fn key(&self, number: usize) -> Result<&KeyName> {
        self.keys.get(number).ok_or_else(|| Error::bug("a call waits at a key that it does not have"))
    }

    pub fn number_of(&self, name: &[u8]) -> Option<usize> {
        self.keys.iter().position(|key| **key == *name)
    }
}
