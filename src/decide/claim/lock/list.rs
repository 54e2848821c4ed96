//! A lock with few holders is stored as a list of them, in the order of their grants.

use smallvec::SmallVec;

use super::holder::{Holder, MAX_PERMITS};
use crate::core::change::Change;
use crate::core::codec::{Kind, Reader, Writer, intact};
use crate::core::error::Result;
use crate::core::time::UnixMs;

/// Each change replicates the whole list, so a longer one becomes a table.
const MOST_BYTES: usize = 640;

/// Calls `each` with every holder of a list, lapsed ones too.
#[inline]
pub fn read<'a>(value: &'a [u8], mut each: impl FnMut(Holder<'a>)) -> Result<()> {
    let mut fields = Reader::open(Kind::Lock, value)?;
    let mut all_holds = 0u16;
    while !fields.is_empty() {
        let owner = fields.bytes()?;
        let fence = fields.count()?;
        let ends_at = fields.moment()?;
        let permits = fields.u16()?;
        let holds = fields.u16()?;
        all_holds = all_holds.saturating_add(holds);
        intact(permits > 0 && holds > 0 && all_holds <= MAX_PERMITS)?;
        let mut ids = SmallVec::new();
        for _ in 0..holds {
            ids.push(fields.bytes()?);
        }
        each(Holder { owner, fence, ends_at, permits, ids });
    }
    Ok(())
}

/// Writes the list, or gives `None` if there are several holders and it would be too long.
#[inline(always)]
pub fn write<'a: 'b, 'b>(
    holders: impl Iterator<Item = &'b Holder<'a>>,
    expires_at: UnixMs,
) -> Option<Change> {
    let mut fields = Writer::new(Kind::Lock, MOST_BYTES);
    for (earlier, holder) in holders.enumerate() {
        fields.bytes(holder.owner).u64(holder.fence).u64(holder.ends_at.0);
        fields.u16(holder.permits).length(holder.ids.len());
        for id in &holder.ids {
            fields.bytes(id);
        }
        if earlier > 0 && fields.len() > MOST_BYTES {
            return None;
        }
    }
    Some(Change::Put { value: fields.seal(), expires_at })
}
