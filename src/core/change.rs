//! A decision reads each key as a `Stored`, and asks for each write with a `Change`.

use smallvec::SmallVec;

use crate::core::MAX_COUNT;
use crate::core::time::UnixMs;

#[derive(Clone, Copy, Debug)]
pub struct Stored<'a> {
    pub value: &'a [u8],
    /// The TTL is read only for a counter. It is `None` if the counter has no TTL.
    pub expires_at: Option<UnixMs>,
}

impl Stored<'_> {
    /// Says whether the value could be a counter. Other values hold their own deadlines, which saves a
    /// lookup.
    #[inline]
    pub fn needs_ttl(value: &[u8]) -> bool {
        const MOST_DIGITS: usize = MAX_COUNT.ilog10() as usize + 1;
        value.len() <= MOST_DIGITS || value.starts_with(b"-")
    }
}

/// One slot of a sliding log fits into this without an allocation.
pub type PatchBytes = SmallVec<[u8; 16]>;

/// A decision only asks for a write, and the server layer carries it out. So decisions need no server.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Change {
    Keep,
    /// Nothing changes, because an earlier sending of this call has done it. Replicas still get a write,
    /// since `WAIT` covers only what came before its own connection's last write.
    Confirm,
    Delete,
    Expire(UnixMs),
    Put {
        value: Vec<u8>,
        expires_at: UnixMs,
    },
    /// Gives back a counter that came without a TTL.
    PutWithoutTtl {
        value: Vec<u8>,
    },
    /// Overwrites a live value, whose TTL stays.
    Replace {
        value: Vec<u8>,
    },
    /// Overwrites part of the value, whose length stays. So does its TTL, without `expires_at`.
    Patch {
        offset: usize,
        bytes: PatchBytes,
        expires_at: Option<UnixMs>,
    },
    /// Overwrites several parts, each an offset and its bytes. One that starts at the value's end lengthens it.
    Patches {
        patches: Vec<(usize, Vec<u8>)>,
        expires_at: Option<UnixMs>,
    },
    /// Moves a decimal counter, whose TTL stays.
    Count {
        from: u64,
        to: u64,
    },
}

impl Change {
    /// Gives the value and the TTL that a key would have after this change, or `None` if it would be gone.
    pub fn applied_to(&self, stored: Option<Stored>) -> Option<(Vec<u8>, Option<UnixMs>)> {
        let old_expiry = stored.and_then(|stored| stored.expires_at);
        match self {
            Self::Keep | Self::Confirm => Some((stored?.value.to_vec(), old_expiry)),
            Self::Delete => None,
            Self::Expire(expires_at) => Some((stored?.value.to_vec(), Some(*expires_at))),
            Self::Put { value, expires_at } => Some((value.clone(), Some(*expires_at))),
            Self::PutWithoutTtl { value } => Some((value.clone(), None)),
            Self::Replace { value } => Some((value.clone(), old_expiry)),
            Self::Patch { offset, bytes, expires_at } => {
                let mut value = stored?.value.to_vec();
                overwrite(&mut value, *offset, bytes)?;
                Some((value, expires_at.or(old_expiry)))
            }
            Self::Patches { patches, expires_at } => {
                let mut value = stored?.value.to_vec();
                value.resize(patched_length(value.len(), patches), 0);
                for (offset, bytes) in patches {
                    overwrite(&mut value, *offset, bytes)?;
                }
                Some((value, expires_at.or(old_expiry)))
            }
            Self::Count { to, .. } => Some((to.to_string().into(), old_expiry)),
        }
    }

    /// Makes this the change of a call that succeeded, which `WAIT` must cover even if it was a resend.
    #[inline]
    pub fn confirmed_if(self, succeeded: bool) -> Self {
        if succeeded && matches!(self, Self::Keep) { Self::Confirm } else { self }
    }

    pub fn put_decimal(number: u64, expires_at: UnixMs) -> Self {
        let value = itoa::Buffer::new().format(number).as_bytes().to_vec();
        Self::Put { value, expires_at }
    }
}

/// Gives `None` if the bytes do not lie inside the value.
#[inline]
pub fn overwrite(value: &mut [u8], offset: usize, bytes: &[u8]) -> Option<()> {
    let place = value.get_mut(offset..)?.get_mut(..bytes.len())?;
    place.copy_from_slice(bytes);
    Some(())
}

/// Gives the length of a value after `Change::Patches`.
pub fn patched_length(old_length: usize, patches: &[(usize, Vec<u8>)]) -> usize {
    patches.iter().map(|(offset, bytes)| offset.saturating_add(bytes.len())).fold(old_length, usize::max)
}
