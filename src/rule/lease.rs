//! Extending, releasing and committing, on whatever a key holds. Owners are never empty.

use super::change::{Change, Stored};
use super::codec::Kind;
use super::error::{Error, Result};
use super::idem::Idem;
use super::lock::Lock;
use super::page::Guard;
use super::time::{Millis, Now, UnixMs};

pub const MAX_NAME_BYTES: usize = 256;
pub const DEFAULT_LEASE: Millis = Millis(30_000);

/// Moves a deadline to `wanted` if that is later, and says whether it did.
pub fn lengthen(deadline: &mut UnixMs, wanted: UnixMs) -> bool {
    let later = wanted > *deadline;
    if later {
        *deadline = wanted;
    }
    later
}

/// Anything but a lock or a page guard is read as an idempotency record, which says what is wrong.
fn kind(stored: Option<Stored>) -> Option<Kind> {
    Kind::of(stored?.value)
}

/// Gives the lease left, or `None` if `owner` holds nothing.
pub fn extend(
    stored: Option<Stored>,
    owner: &[u8],
    lease: Millis,
    now: Now,
) -> Result<(Option<Millis>, Change)> {
    match kind(stored) {
        Some(Kind::Lock) => {
            Lock::read(stored, now).map(|mut lock| (lock.extend(owner, lease), lock.change()))
        }
        Some(Kind::Page) => {
            Guard::read(stored, now.ms).map(|mut page| (page.extend(owner, lease), page.change()))
        }
        _ => Idem::read(stored, now.ms).map(|mut idem| (idem.extend(owner, lease), idem.change())),
    }
}

/// Only a lock has several holds for `id` to choose from.
#[inline]
pub fn release(stored: Option<Stored>, owner: &[u8], id: Option<&[u8]>, now: Now) -> Result<(bool, Change)> {
    match kind(stored) {
        Some(Kind::Lock) => Lock::read(stored, now).map(|mut lock| (lock.release(owner, id), lock.change())),
        Some(Kind::Page) => Guard::read(stored, now.ms).map(|mut page| (page.release(owner), page.change())),
        _ => Idem::read(stored, now.ms).map(|mut idem| (idem.release(owner), idem.change())),
    }
}

/// If the change puts a value, the result is to be appended to it.
#[inline]
pub fn commit(
    stored: Option<Stored>,
    owner: &[u8],
    result_bytes: Option<usize>,
    now: Now,
) -> Result<(bool, Change)> {
    match kind(stored) {
        Some(Kind::Page) if result_bytes.is_some() => {
            Err(Error::invalid("RESULT is for RL.IDEM keys, and this key guards pages"))
        }
        Some(Kind::Page) => Guard::read(stored, now.ms).map(|mut page| (page.commit(owner), page.change())),
        _ => Idem::read(stored, now.ms).map(|mut idem| (idem.commit(owner, result_bytes), idem.change())),
    }
}
