//! The guard decides whether a page may be served, and keeps the claims on pages.

use smallvec::SmallVec;

use super::rows::{Rows, Served};
use crate::core::MAX_COUNT;
use crate::core::error::{Error, Result};
use crate::core::time::{Millis, Retry, UnixMs};
use crate::decide::claim::lease::lengthen;

/// An export has at most this many separate served ranges and claims together.
pub const MAX_ENTRIES: usize = 1_024;

/// The mode says whether an allowed page is served at once, only looked at, or claimed for a lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode<'a> {
    Serve,
    Peek,
    Claim { owner: &'a [u8], lease: Millis },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PageRequest<'a> {
    /// The limit is at least 1.
    pub limit: u64,
    pub offset: u64,
    pub window: Millis,
    pub mode: Mode<'a>,
    pub max_limit: u64,
    pub any_order: bool,
    pub repeats: u64,
}

impl PageRequest<'_> {
    fn rows(&self) -> Rows {
        Rows { start: self.offset, end: self.offset.saturating_add(self.limit) }
    }

    fn is_from(&self, name: &[u8]) -> bool {
        matches!(self.mode, Mode::Claim { owner, .. } if owner == name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Ok,
    Repeat,
    Busy,
    Ahead,
    Oversize,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Repeat => "repeat",
            Self::Busy => "busy",
            Self::Ahead => "ahead",
            Self::Oversize => "oversize",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PageAnswer {
    pub status: Status,
    pub page: u64,
    pub next_offset: u64,
    pub retry: Retry,
    pub reset_after: Millis,
}

/// A claim keeps a page for one owner. It outlives its lease until another caller takes some of its rows.
#[derive(Clone, Copy, Debug)]
pub struct Claim<'a> {
    pub owner: &'a [u8],
    pub rows: Rows,
    pub lease_ends_at: UnixMs,
}

/// The methods change only this copy of an export's state. `change` then gives the write that stores it.
#[derive(Debug, Default)]
pub struct Guard<'a> {
    /// The window has no end until the first call is allowed.
    pub ends_at: Option<UnixMs>,
    pub served: Served,
    pub claims: SmallVec<[Claim<'a>; 1]>,
    pub(super) last_page: Rows,
    /// `last_page` has been served again this many times.
    pub(super) repeats: u64,
    pub(super) last_committer: &'a [u8],
    /// The key already has the window's end as its TTL.
    pub(super) has_ttl: bool,
    pub(super) changed: bool,
    pub(super) now: UnixMs,
}

impl<'a> Guard<'a> {
    /// After an error the guard is to be dropped unwritten.
    #[inline]
    pub fn request(&mut self, request: &PageRequest<'a>) -> Result<PageAnswer> {
        let (status, retry) = self.judge(request);
        if status == Status::Ok {
            if request.rows().end > MAX_COUNT {
                return Err(Error::invalid(format_args!("offset + limit must be at most {MAX_COUNT}")));
            }
            self.admit(request)?;
        }
        let pages_before = request.offset.checked_div(request.limit).unwrap_or(0);
        Ok(PageAnswer {
            status,
            page: pages_before.saturating_add(1).min(MAX_COUNT),
            next_offset: self.served.lowest_missing(),
            retry,
            reset_after: self.time_left(UnixMs::MAX),
        })
    }

    /// Gives the time until `moment`, or until the window's end if that is sooner, since nothing outlasts the
    /// window.
    pub fn time_left(&self, moment: UnixMs) -> Millis {
        self.ends_at.map_or(Millis::ZERO, |ends_at| self.now.until(ends_at.min(moment)))
    }

    #[inline]
    fn judge(&self, request: &PageRequest) -> (Status, Retry) {
        let rows = request.rows();
        if request.limit > request.max_limit {
            return (Status::Oversize, Retry::Never);
        }
        if self.claims.iter().any(|claim| claim.rows == rows && request.is_from(claim.owner)) {
            return (Status::Ok, Retry::NOW);
        }
        let may_repeat =
            rows == self.last_page && self.repeats < request.repeats && !request.is_from(self.last_committer);
        if !may_repeat && self.served.overlaps(rows) {
            return (Status::Repeat, Retry::After(self.time_left(UnixMs::MAX)));
        }
        let in_the_way =
            self.claims.iter().filter(|claim| claim.rows.overlaps(rows) || request.is_from(claim.owner));
        if let Some(lease_left @ Millis(1..)) =
            in_the_way.map(|claim| self.time_left(claim.lease_ends_at)).max()
        {
            return (Status::Busy, Retry::After(lease_left));
        }
        if may_repeat || request.any_order || rows.start == self.served.lowest_missing() {
            (Status::Ok, Retry::NOW)
        } else {
            (Status::Ahead, Retry::Never)
        }
    }

    #[inline]
    fn admit(&mut self, request: &PageRequest<'a>) -> Result<()> {
        let rows = request.rows();
        let claim = match request.mode {
            Mode::Peek => return Ok(()),
            Mode::Serve => None,
            Mode::Claim { owner, lease } => Some(Claim { owner, rows, lease_ends_at: self.now.plus(lease) }),
        };
        // What stands in the way has lapsed, or is this very claim sent before.
        let mut latest_end = self.now;
        self.claims.retain(|old| {
            let replaced = old.rows.overlaps(rows) || request.is_from(old.owner);
            if replaced {
                latest_end = latest_end.max(old.lease_ends_at);
            }
            !replaced
        });
        match claim {
            None => self.serve(rows, rows),
            Some(claim) => {
                self.claims.push(Claim { lease_ends_at: claim.lease_ends_at.max(latest_end), ..claim });
                if claim.owner == self.last_committer {
                    self.last_committer = &[];
                }
            }
        }
        if self.entries() > MAX_ENTRIES {
            return Err(Error::invalid(format_args!(
                "an export may have at most {MAX_ENTRIES} separate ranges and claims"
            )));
        }
        if self.ends_at.is_none() {
            self.ends_at = Some(self.now.plus(request.window));
        }
        self.changed = true;
        Ok(())
    }

    pub(super) fn entries(&self) -> usize {
        self.served.ranges().len().saturating_add(self.claims.len())
    }

    /// Counts the `delivered` rows of a `page` as served. They are fewer only for a short last page.
    #[inline]
    fn serve(&mut self, page: Rows, delivered: Rows) {
        if !self.served.overlaps(page) {
            self.last_page = page;
            self.repeats = 0;
        } else if page == self.last_page {
            self.repeats = self.repeats.saturating_add(1).min(MAX_COUNT);
        }
        self.served.insert(delivered);
    }

    fn take_claim(&mut self, owner: &[u8]) -> Option<Claim<'a>> {
        let place = self.claims.iter().position(|claim| claim.owner == owner)?;
        self.changed = true;
        Some(self.claims.remove(place))
    }

    /// Lengthens the lease and gives what is left of it, if `owner` has a claim.
    pub fn extend(&mut self, owner: &[u8], lease: Millis) -> Option<Millis> {
        let claim = self.claims.iter_mut().find(|claim| claim.owner == owner)?;
        self.changed |= lengthen(&mut claim.lease_ends_at, self.now.plus(lease));
        let lease_ends_at = claim.lease_ends_at;
        Some(self.time_left(lease_ends_at))
    }

    pub fn release(&mut self, owner: &[u8]) -> bool {
        self.take_claim(owner).is_some()
    }

    /// With `row_count`, only that many rows from the start of the claim count as served.
    ///
    /// After an error the guard is to be dropped unwritten.
    #[inline]
    pub fn commit(&mut self, owner: &[u8], row_count: Option<u64>) -> Result<bool> {
        if let Some(Claim { owner, rows, .. }) = self.take_claim(owner) {
            let end = row_count.map_or(rows.end, |count| rows.start.saturating_add(count));
            if end > rows.end {
                let limit = rows.end.saturating_sub(rows.start);
                return Err(Error::invalid(format_args!("ROWS must be at most the page's limit, {limit}")));
            }
            self.serve(rows, Rows { end, ..rows });
            self.last_committer = owner;
        }
        Ok(self.last_committer == owner)
    }
}
