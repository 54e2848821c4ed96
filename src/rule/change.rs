//! What a rule reads from a key, and what it asks to have written.

use super::time::UnixMs;

#[derive(Clone, Copy, Debug)]
pub struct Stored<'a> {
    pub value: &'a [u8],
    /// `None` if somebody removed the TTL.
    pub expires_at: Option<UnixMs>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Change {
    Keep,
    Delete,
    Expire(UnixMs),
    Put {
        value: Vec<u8>,
        expires_at: UnixMs,
    },
    /// Overwrites part of the value, whose length stays.
    Patch {
        offset: usize,
        bytes: Vec<u8>,
        expires_at: UnixMs,
    },
    /// Moves a decimal counter, whose TTL stays.
    Count {
        from: u64,
        to: u64,
    },
}

impl Change {
    pub fn put_decimal(number: u64, expires_at: UnixMs) -> Self {
        let value = itoa::Buffer::new().format(number).as_bytes().to_vec();
        Self::Put { value, expires_at }
    }
}
