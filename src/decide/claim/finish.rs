//! An owner extends, releases or commits a lock, a request or a page, whichever the key holds. Owners are
//! never empty.

use crate::core::change::{Change, Stored};
use crate::core::codec::Kind;
use crate::core::error::{Error, Result};
use crate::core::time::{Millis, Now};
use crate::decide::claim::idem::Idem;
use crate::decide::claim::lock::Lock;
use crate::decide::claim::page::Guard;

/// The callers read any kind that they do not handle as an idempotency record, whose reader gives the error.
fn kind(stored: Option<Stored>) -> Option<Kind> {
    Kind::of(stored?.value)
}

/// A key that has only controls is a lock that nobody holds.
#[inline]
fn may_be_a_lock(kind: Kind) -> bool {
    kind.is_lock() || matches!(kind, Kind::Controlled | Kind::Ban)
}

/// Gives the lease left, or `None` if `owner` holds nothing.
pub fn extend(
    stored: Option<Stored>,
    owner: &[u8],
    lease: Millis,
    now: Now,
) -> Result<(Option<Millis>, Change)> {
    match kind(stored) {
        Some(kind) if may_be_a_lock(kind) => {
            let mut lock = Lock::read(stored, owner, now)?;
            Ok((lock.extend(lease), lock.change()?))
        }
        Some(Kind::Page) => {
            let mut page = Guard::read(stored, now.ms)?;
            Ok((page.extend(owner, lease), page.change()))
        }
        _ => {
            let mut idem = Idem::read(stored, now.ms)?;
            Ok((idem.extend(owner, lease), idem.change()))
        }
    }
}

/// Releases what `owner` holds, and says whether it held anything. Only a lock has several holds for `id` to
/// choose from.
#[inline]
pub fn release(stored: Option<Stored>, owner: &[u8], id: Option<&[u8]>, now: Now) -> Result<(bool, Change)> {
    match kind(stored) {
        Some(kind) if may_be_a_lock(kind) => {
            let mut lock = Lock::read(stored, owner, now)?;
            Ok((lock.release(id), lock.change()?))
        }
        Some(Kind::Page) => {
            let mut page = Guard::read(stored, now.ms)?;
            Ok((page.release(owner), page.change()))
        }
        _ => {
            let mut idem = Idem::read(stored, now.ms)?;
            Ok((idem.release(owner), idem.change()))
        }
    }
}

/// A commit can record this beside the fact that the work is done.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Committed {
    Nothing,
    ResultBytes(usize),
    Rows(u64),
}

/// Commits the claim of `owner`, and says whether it had one. If the change puts a value, the result is to be
/// appended to it.
#[inline]
pub fn commit(
    stored: Option<Stored>,
    owner: &[u8],
    committed: Committed,
    now: Now,
) -> Result<(bool, Change)> {
    let (result_bytes, row_count) = match committed {
        Committed::Nothing => (None, None),
        Committed::ResultBytes(bytes) => (Some(bytes), None),
        Committed::Rows(count) => (None, Some(count)),
    };
    match kind(stored) {
        Some(Kind::Page) if result_bytes.is_some() => {
            Err(Error::invalid("RESULT is for RL.IDEM keys, and this key guards pages"))
        }
        Some(Kind::Idem | Kind::NotedIdem) if row_count.is_some() => {
            Err(Error::invalid("ROWS is for RL.PAGE keys, and this key holds a request"))
        }
        Some(Kind::Page) => {
            let mut page = Guard::read(stored, now.ms)?;
            Ok((page.commit(owner, row_count)?, page.change()))
        }
        _ => {
            let mut idem = Idem::read(stored, now.ms)?;
            Ok((idem.commit(owner, result_bytes), idem.change()))
        }
    }
}
