//! A page guard is read from its key and written back to it here.

use super::guard::{Claim, Guard, MAX_ENTRIES};
use super::rows::Rows;
use crate::core::change::{Change, Stored};
use crate::core::codec::{Kind, Reader, Writer, intact};
use crate::core::error::Result;
use crate::core::time::UnixMs;
use crate::decide::limit::controls;

fn read_rows(fields: &mut Reader) -> Result<Rows> {
    Ok(Rows { start: fields.count()?, end: fields.count()? })
}

impl<'a> Guard<'a> {
    #[inline(always)]
    pub fn read(stored: Option<Stored<'a>>, now: UnixMs) -> Result<Self> {
        let mut guard = Self { now, ..Self::default() };
        let Some(stored) = stored else { return Ok(guard) };
        let mut fields =
            Reader::open(Kind::Page, stored.value).map_err(|error| controls::explain(error, stored, now))?;
        let ends_at = fields.moment()?;
        guard.last_page = read_rows(&mut fields)?;
        guard.repeats = fields.count()?;
        guard.last_committer = fields.bytes()?;
        for _ in 0..fields.u16()? {
            intact(guard.served.push(read_rows(&mut fields)?))?;
        }
        while !fields.is_empty() && guard.entries() < MAX_ENTRIES {
            let owner = fields.bytes()?;
            let rows = read_rows(&mut fields)?;
            intact(rows.start < rows.end)?;
            guard.claims.push(Claim { owner, rows, lease_ends_at: fields.moment()? });
        }
        fields.finish()?;
        if ends_at <= now {
            return Ok(Self { now, ..Self::default() });
        }
        guard.ends_at = Some(ends_at);
        guard.has_ttl = true;
        Ok(guard)
    }

    /// Gives what the calls so far have changed.
    #[inline(always)]
    pub fn change(&self) -> Change {
        if !self.changed {
            return Change::Keep;
        }
        let Some(expires_at) = self.ends_at else { return Change::Keep };
        let mut fields = Writer::new(Kind::Page, self.entries().saturating_add(2).saturating_mul(64));
        fields.u64(expires_at.0).u64(self.last_page.start).u64(self.last_page.end);
        fields.u64(self.repeats).bytes(self.last_committer).length(self.served.ranges().len());
        for rows in self.served.ranges() {
            fields.u64(rows.start).u64(rows.end);
        }
        for claim in &self.claims {
            fields.bytes(claim.owner).u64(claim.rows.start).u64(claim.rows.end).u64(claim.lease_ends_at.0);
        }
        let value = fields.seal();
        if self.has_ttl { Change::Replace { value } } else { Change::Put { value, expires_at } }
    }
}
