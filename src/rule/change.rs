//! What a rule reads from a key, and what it asks to have written.

use super::MAX_COUNT;
use super::time::UnixMs;

#[derive(Clone, Copy, Debug)]
pub struct Stored<'a> {
    pub value: &'a [u8],
    /// Of a counter. `None` if somebody removed the TTL.
    pub expires_at: Option<UnixMs>,
}

impl Stored<'_> {
    /// No longer value is a counter. The others hold their own deadlines, which saves a lookup.
    pub const MOST_BYTES_WITH_TTL: usize = MAX_COUNT.ilog10() as usize + 1;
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
    /// Overwrites a live value, whose TTL stays.
    Replace {
        value: Vec<u8>,
    },
    /// Overwrites part of the value, whose length stays. So does its TTL, without `expires_at`.
    Patch {
        offset: usize,
        bytes: Vec<u8>,
        expires_at: Option<UnixMs>,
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
