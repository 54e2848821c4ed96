//! A lock with few holders is stored as a list of them, in the order of their grants.

use smallvec::SmallVec;

use super::holder::{Holder, MAX_PERMITS, Share, Totals};
use crate::core::change::Change;
use crate::core::codec::{Kind, Reader, Writer, intact};
use crate::core::error::Result;

/// Each change replicates the whole list, so a longer one becomes a table.
const MOST_BYTES: usize = 640;

/// Calls `each` with every holder of a list, lapsed ones too.
#[inline]
pub fn read<'a>(value: &'a [u8], mut each: impl FnMut(Holder<'a>)) -> Result<()> {
    let has_weights = Kind::WeightedLock.is_claimed_by(value);
    let mut fields = if has_weights { open_weighted(value)? } else { Reader::open(Kind::Lock, value)? };
    let mut all_holds = 0u16;
    while !fields.is_empty() {
        let owner = fields.bytes()?;
        let fence = fields.count()?;
        let ends_at = fields.moment()?;
        let share = Share { permits: fields.u16()?, cost: if has_weights { fields.u16()? } else { 1 } };
        let holds = fields.u16()?;
        all_holds = all_holds.saturating_add(holds);
        intact(
            share.permits > 0
                && (1..=MAX_PERMITS).contains(&share.cost)
                && holds > 0
                && all_holds <= MAX_PERMITS,
        )?;
        let mut ids = SmallVec::new();
        for _ in 0..holds {
            ids.push(fields.bytes()?);
        }
        each(Holder { owner, fence, ends_at, share, ids });
    }
    Ok(())
}

#[inline(never)]
fn open_weighted(value: &[u8]) -> Result<Reader<'_>> {
    Reader::open(Kind::WeightedLock, value)
}

/// Writes the list, or gives `None` if there are several holders and it would be too long.
#[inline(always)]
pub fn write<'a: 'b, 'b>(holders: impl Iterator<Item = &'b Holder<'a>>, totals: Totals) -> Option<Change> {
    let mut fields =
        Writer::new(if totals.has_weights() { Kind::WeightedLock } else { Kind::Lock }, MOST_BYTES);
    for (earlier, holder) in holders.enumerate() {
        fields.bytes(holder.owner).u64(holder.fence).u64(holder.ends_at.0);
        fields.u16(holder.share.permits);
        if totals.has_weights() {
            fields.u16(holder.share.cost);
        }
        fields.length(holder.ids.len());
        for id in &holder.ids {
            fields.bytes(id);
        }
        if earlier > 0 && fields.len() > MOST_BYTES {
            return None;
        }
    }
    Some(Change::Put { value: fields.seal(), expires_at: totals.latest_end })
}
