//! One owner's calls on a lock are decided here, whichever form the lock is stored in.

use smallvec::smallvec;

use super::fence;
use super::holder::{Holder, MAX_PERMITS, Share, Totals};
use super::list;
use super::room::{self, Replaced};
use super::table::{self, Table};
use crate::core::change::{Change, Stored};
use crate::core::codec::Kind;
use crate::core::error::{Error, Result};
use crate::core::time::{Millis, Now, Retry, UnixMs};
use crate::decide::claim::lease::lengthen;
use crate::decide::limit::controls::ControlledKey;

const MAX_HOLDS_PER_OWNER: usize = 1_024;
/// With more holders than this, reading them all would make a weighted call dear.
const MOST_HOLDERS_READ: u16 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Terms {
    pub lease: Millis,
    pub share: Share,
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
    pub fn refusal(retry: Retry) -> Self {
        match retry {
            Retry::After(retry_after) => Self::Refused { retry_after },
            Retry::Never => Self::Never,
        }
    }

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
    /// The lock lies inside this, if the key has a ban or an override.
    controlled: Option<Box<ControlledKey<'a>>>,
    changed: bool,
    now: Now,
}

impl<'a> Lock<'a> {
    /// Reads the lock for `owner`. No holder has an empty name, so an empty `owner` sees it as an outsider
    /// does.
    #[inline(always)]
    pub fn read(stored: Option<Stored<'a>>, owner: &'a [u8], now: Now) -> Result<Self> {
        match stored {
            Some(stored) if !Kind::Lock.is_claimed_by(stored.value) => {
                Self::read_other_form(stored, owner, now)
            }
            _ => Self::read_list(stored, owner, now),
        }
    }

    #[inline(never)]
    fn read_other_form(stored: Stored<'a>, owner: &'a [u8], now: Now) -> Result<Self> {
        match Kind::of(stored.value) {
            Some(Kind::Ban | Kind::Controlled | Kind::ControlledLock) => {
                let key = ControlledKey::read(Some(stored), now)?;
                let lock = Self::read(key.usage, owner, now)?;
                Ok(Self { controlled: Some(Box::new(key)), ..lock })
            }
            _ if Table::is_claimed_by(stored.value) => Self::read_table(stored.value, owner, now),
            _ => Self::read_list(Some(stored), owner, now),
        }
    }

    #[inline(always)]
    fn read_list(stored: Option<Stored<'a>>, owner: &'a [u8], now: Now) -> Result<Self> {
        let mut own = None;
        let mut others = Vec::new();
        let mut totals_of_others = Totals::NOBODY;
        let mut top_fence = 0;
        if let Some(Stored { value, .. }) = stored {
            list::read(value, |holder| {
                top_fence = top_fence.max(holder.fence);
                if holder.ends_at > now.ms && holder.owner == owner {
                    own = Some(holder);
                } else if holder.ends_at > now.ms {
                    totals_of_others = totals_of_others.plus(holder.totals());
                    others.push(holder);
                }
            })?;
        }
        Ok(Self {
            owner,
            own,
            others: Others::List(others),
            totals_of_others,
            top_fence,
            clock: now.ms,
            controlled: None,
            changed: false,
            now,
        })
    }

    fn read_table(value: &'a [u8], owner: &'a [u8], now: Now) -> Result<Self> {
        let (table, own) = Table::read(value, owner, now.ms)?;
        let Table { others: totals_of_others, top_fence, clock, .. } = table;
        // A table that all have left starts again as a list.
        let is_empty = own.is_none() && totals_of_others.holders == 0;
        let others = if is_empty { Others::List(Vec::new()) } else { Others::Table(Box::new(table)) };
        Ok(Self {
            owner,
            own,
            others,
            totals_of_others,
            top_fence,
            clock,
            controlled: None,
            changed: false,
            now,
        })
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
        let change = self.change_of_holders()?;
        Ok(match &self.controlled {
            Some(key) => key.wrap(change),
            None => change,
        })
    }

    #[inline(always)]
    fn change_of_holders(&self) -> Result<Change> {
        let own = self.own.as_ref();
        let totals = self.totals();
        let change = match &self.others {
            _ if totals.holders == 0 => return Ok(Change::Delete),
            Others::List(others) => {
                let older = others.partition_point(|other| own.is_none_or(|own| other.fence < own.fence));
                let (older, younger) = others.split_at_checked(older).unwrap_or_default();
                list::write(older.iter().chain(own).chain(younger), totals)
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

    #[inline]
    pub fn ban_left(&self) -> Millis {
        self.controlled.as_ref().map_or(Millis::ZERO, |key| key.controls.ban_left(self.now.ms))
    }

    #[inline]
    fn replaced(&self) -> Replaced {
        room::replaced_by(self.controlled.as_ref()?.controls.standing_override(self.now.ms)?.limit)
    }

    /// Gives a caller's `PERMITS`, after any override.
    pub fn permits_of(&self, share: Share) -> u16 {
        room::permits_of(share, self.replaced())
    }

    /// Counts the permits that a caller could take now.
    #[inline]
    pub fn free_permits(&self, share: Share) -> u16 {
        if self.ban_left() > Millis::ZERO {
            return 0;
        }
        let totals = self.totals();
        room::in_force(totals, share, self.replaced()).saturating_sub(totals.weight)
    }

    /// Gives the time after which the owner gets in, if no holder leaves early. A holder always can.
    #[inline]
    pub fn time_to_admit(&self, share: Share) -> Result<Retry> {
        if self.own.is_some() || self.free_permits(share) >= share.cost {
            return Ok(Retry::NOW);
        }
        self.time_to_admit_after_a_wait(share)
    }

    #[inline(never)]
    fn time_to_admit_after_a_wait(&self, share: Share) -> Result<Retry> {
        let mut wait = self.time_to_fit(share, self.replaced())?;
        if let Some(limit) =
            self.controlled.as_ref().and_then(|key| key.controls.standing_override(self.now.ms))
        {
            // If the override ends first, the callers' own `PERMITS` decide from then on.
            let override_left = Retry::After(self.now.ms.until(limit.ends_at));
            if wait != Retry::Never && wait >= override_left {
                let own_wait = self.time_to_fit(share, None)?;
                wait = if own_wait == Retry::Never { override_left } else { own_wait.max(override_left) };
            }
        }
        Ok(wait.max(Retry::After(self.ban_left())))
    }

    fn time_to_fit(&self, share: Share, replaced: Replaced) -> Result<Retry> {
        let others = self.totals_of_others;
        let Some(beside_caller) = room::permits_of(share, replaced).checked_sub(share.cost) else {
            return Ok(Retry::Never);
        };
        let lacking =
            others.weight.saturating_add(share.cost).saturating_sub(room::in_force(others, share, replaced));
        let fits_at = match &self.others {
            _ if lacking == 0 => return Ok(Retry::NOW),
            _ if lacking == 1 => Some(others.earliest_end),
            _ if beside_caller == 0 => Some(others.latest_end),
            Others::Table(table) if self.estimates_wait(share) => {
                room::when_surely_freed(&table.totals_of_groups()?, lacking).or(Some(others.latest_end))
            }
            Others::Table(table) => {
                let leases = table.other_slots()?.iter().map(|slot| (slot.ends_at, slot.share)).collect();
                room::when_enough_have_left(leases, share, replaced)
            }
            Others::List(holders) => {
                let leases = holders.iter().map(|holder| (holder.ends_at, holder.share)).collect();
                room::when_enough_have_left(leases, share, replaced)
            }
        };
        Ok(Retry::After(self.now.ms.until(fits_at.ok_or(Error::Damaged)?).max(Millis(1))))
    }

    /// With weights or an override, a caller often lacks many permits. Among many holders, its wait is then
    /// only a bound.
    fn estimates_wait(&self, share: Share) -> bool {
        let others = self.totals_of_others;
        others.holders > MOST_HOLDERS_READ
            && (share.cost > 1 || others.has_weights() || self.replaced().is_some())
    }

    /// Says when a waiter that must `wait` is to be decided again. After a mere bound, any lease's end may help.
    pub fn time_to_ask_again(&self, share: Share, wait: Millis) -> Millis {
        if !self.estimates_wait(share) {
            return wait;
        }
        wait.min(self.now.ms.until(self.totals_of_others.earliest_end).max(self.ban_left()))
    }

    /// Takes the lock or enters it again. With an empty `id`, every call adds a hold.
    #[inline(always)]
    pub fn acquire(&mut self, id: &'a [u8], terms: Terms, last_fence: u64) -> Result<LockAnswer> {
        match self.time_to_admit(terms.share)? {
            Retry::NOW => {}
            wait => return Ok(LockAnswer::refusal(wait)),
        }
        let all_holds = self.totals().holds;
        let ends_at = self.clock.plus(terms.lease);
        let own = match &mut self.own {
            Some(own) if own.share != terms.share => {
                return Err(Error::invalid(
                    "the owner holds this lock with other PERMITS or SHARED, or another COST; release it first",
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
                    share: terms.share,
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
