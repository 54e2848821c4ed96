//! One owner's calls on a lock are decided here, whichever form the lock is stored in.

use std::cmp::Reverse;

use smallvec::smallvec;

use super::fence;
use super::holder::{Holder, MAX_PERMITS, Totals};
use super::list;
use super::table::{self, Table};
use crate::core::change::{Change, Stored};
use crate::core::codec::Kind;
use crate::core::error::{Error, Result};
use crate::core::time::{Millis, Now, UnixMs};
use crate::decide::claim::lease::lengthen;

const MAX_HOLDS_PER_OWNER: usize = 1_024;

/// `permits` is how many holders the owner allows, itself included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Terms {
    pub lease: Millis,
    pub permits: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockAnswer {
    Granted {
        fence: u64,
        holds: usize,
        lease_left: Millis,
    },
    Refused {
        retry_after: Millis,
    },
    /// Waiting cannot help.
    Never,
}

impl LockAnswer {
    pub fn fence(self) -> Option<u64> {
        match self {
            Self::Granted { fence, .. } => Some(fence),
            Self::Refused { .. } | Self::Never => None,
        }
    }
}

enum Others<'a> {
    List(Vec<Holder<'a>>),
    Table(Box<Table<'a>>),
}

/// One owner's share is kept apart from the others', since a call changes only that. Only running leases
/// count.
pub struct Lock<'a> {
    owner: &'a [u8],
    pub own: Option<Holder<'a>>,
    others: Others<'a>,
    totals_of_others: Totals,
    /// No fence in the key is higher, not even that of a lapsed holder.
    top_fence: u64,
    /// Leases start from this moment.
    clock: UnixMs,
    changed: bool,
    now: Now,
}

impl<'a> Lock<'a> {
    /// Reads the lock for `owner`. No holder has an empty name, so an empty `owner` sees it as an outsider
    /// does.
    #[inline(always)]
    pub fn read(stored: Option<Stored<'a>>, owner: &'a [u8], now: Now) -> Result<Self> {
        let mut own = None;
        let mut others = Vec::new();
        let mut totals_of_others = Totals::NOBODY;
        let mut top_fence = 0;
        match stored {
            Some(Stored { value, .. }) if Kind::LockTable.is_claimed_by(value) => {
                return Self::read_table(value, owner, now);
            }
            Some(Stored { value, .. }) => list::read(value, |holder| {
                top_fence = top_fence.max(holder.fence);
                if holder.ends_at > now.ms && holder.owner == owner {
                    own = Some(holder);
                } else if holder.ends_at > now.ms {
                    totals_of_others = totals_of_others.plus(holder.totals());
                    others.push(holder);
                }
            })?,
            None => {}
        }
        Ok(Self {
            owner,
            own,
            others: Others::List(others),
            totals_of_others,
            top_fence,
            clock: now.ms,
            changed: false,
            now,
        })
    }

    #[inline(never)]
    fn read_table(value: &'a [u8], owner: &'a [u8], now: Now) -> Result<Self> {
        let (table, own) = Table::read(value, owner, now.ms)?;
        let Table { others: totals_of_others, top_fence, clock, .. } = table;
        // A table that all have left starts again as a list.
        let is_empty = own.is_none() && totals_of_others.holders == 0;
        let others = if is_empty { Others::List(Vec::new()) } else { Others::Table(Box::new(table)) };
        Ok(Self { owner, own, others, totals_of_others, top_fence, clock, changed: false, now })
    }

    #[inline]
    pub fn totals(&self) -> Totals {
        self.own.as_ref().map_or(self.totals_of_others, |own| self.totals_of_others.plus(own.totals()))
    }

    /// Gives the `most` oldest holders but the owner.
    pub fn other_holders(&self, most: usize) -> Result<Vec<Holder<'a>>> {
        match &self.others {
            Others::List(holders) => Ok(holders.iter().take(most).cloned().collect()),
            Others::Table(table) => table.other_holders(most),
        }
    }

    /// Gives what the calls so far have changed.
    #[inline(always)]
    pub fn change(&self) -> Result<Change> {
        if !self.changed {
            return Ok(Change::Keep);
        }
        let own = self.own.as_ref();
        let totals = self.totals();
        let change = match &self.others {
            _ if totals.holders == 0 => return Ok(Change::Delete),
            Others::List(others) => {
                let older = others.partition_point(|other| own.is_none_or(|own| other.fence < own.fence));
                let (older, younger) = others.split_at_checked(older).unwrap_or_default();
                list::write(older.iter().chain(own).chain(younger), totals.latest_end)
            }
            Others::Table(table) => table.patch(own)?,
        };
        change.map_or_else(|| self.build_table(), Ok)
    }

    #[inline(never)]
    fn build_table(&self) -> Result<Change> {
        let others = self.other_holders(usize::MAX)?;
        let top_fence = self.top_fence.max(self.own.as_ref().map_or(0, |own| own.fence));
        table::build(&others.iter().chain(&self.own).collect::<Vec<_>>(), top_fence, self.clock, self.now)
    }

    /// Counts how many more callers that allow `permits` holders could get in now.
    #[inline]
    pub fn free_permits(&self, permits: u16) -> u16 {
        let totals = self.totals();
        permits.min(totals.fewest_permits).saturating_sub(totals.holders)
    }

    /// Gives the time until enough leases have ended for the owner to get in. A holder always can.
    #[inline]
    pub fn time_to_admit(&self, permits: u16) -> Result<Millis> {
        let others = self.totals_of_others;
        let admitted_at = match permits.min(others.fewest_permits) {
            room if self.own.is_some() || others.holders < room => return Ok(Millis::ZERO),
            room if others.holders == room => others.earliest_end,
            _ if permits == 1 => others.latest_end,
            _ => self.when_enough_have_left(permits)?,
        };
        Ok(self.now.ms.until(admitted_at).max(Millis(1)))
    }

    #[cold]
    fn when_enough_have_left(&self, permits: u16) -> Result<UnixMs> {
        let mut leases: Vec<_> = match &self.others {
            Others::List(holders) => {
                holders.iter().map(|holder| (Reverse(holder.ends_at), holder.permits)).collect()
            }
            Others::Table(table) => {
                table.other_slots()?.iter().map(|slot| (Reverse(slot.ends_at), slot.permits)).collect()
            }
        };
        leases.sort_unstable();
        // The longest leases can stay, up to the first that would fill the lock.
        let mut room = permits;
        for (staying, (Reverse(ends_at), allowed)) in (1..=MAX_PERMITS).zip(leases) {
            room = room.min(allowed);
            if staying >= room {
                return Ok(ends_at);
            }
        }
        Err(Error::Damaged)
    }

    /// Takes the lock or enters it again. With an empty `id`, every call adds a hold.
    #[inline(always)]
    pub fn acquire(&mut self, id: &'a [u8], terms: Terms, last_fence: u64) -> Result<LockAnswer> {
        if let retry_after @ Millis(1..) = self.time_to_admit(terms.permits)? {
            return Ok(LockAnswer::Refused { retry_after });
        }
        let all_holds = self.totals().holds;
        let ends_at = self.clock.plus(terms.lease);
        let own = match &mut self.own {
            Some(own) if own.permits != terms.permits => {
                return Err(Error::invalid(
                    "the owner holds this lock with other PERMITS or SHARED; release it first",
                ));
            }
            Some(own) => {
                if id.is_empty() || !own.ids.contains(&id) {
                    check_room(own.ids.len(), all_holds)?;
                    own.ids.push(id);
                }
                own.ends_at = own.ends_at.max(ends_at);
                own
            }
            newcomer => {
                check_room(0, all_holds)?;
                let fence = fence::after(last_fence.max(self.top_fence), self.now)?;
                newcomer.insert(Holder {
                    owner: self.owner,
                    fence,
                    ends_at,
                    permits: terms.permits,
                    ids: smallvec![id],
                })
            }
        };
        self.changed = true;
        Ok(LockAnswer::Granted {
            fence: own.fence,
            holds: own.ids.len(),
            lease_left: self.now.ms.until(own.ends_at),
        })
    }

    /// Gives the lease left, if the owner holds the lock.
    pub fn extend(&mut self, lease: Millis) -> Option<Millis> {
        let own = self.own.as_mut()?;
        self.changed |= lengthen(&mut own.ends_at, self.clock.plus(lease));
        Some(self.now.ms.until(own.ends_at))
    }

    /// Drops the hold named `id`, or the newest.
    #[inline]
    pub fn release(&mut self, id: Option<&[u8]>) -> bool {
        let Some(own) = &mut self.own else { return false };
        let Some(hold) = own.ids.iter().rposition(|held| id.is_none_or(|id| id == *held)) else {
            return false;
        };
        own.ids.remove(hold);
        if own.ids.is_empty() {
            self.own = None;
        }
        self.changed = true;
        true
    }
}

fn check_room(own_holds: usize, all_holds: u16) -> Result<()> {
    if own_holds >= MAX_HOLDS_PER_OWNER {
        Err(Error::invalid(format_args!("an owner may have at most {MAX_HOLDS_PER_OWNER} holds on a lock")))
    } else if all_holds >= MAX_PERMITS {
        Err(Error::invalid(format_args!("a lock may have at most {MAX_PERMITS} holds")))
    } else {
        Ok(())
    }
}
