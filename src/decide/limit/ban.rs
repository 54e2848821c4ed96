//! A ban, which replaces a limiter's state until it ends.

use crate::core::change::Change;
use crate::core::codec::{Kind, Reader, Writer};
use crate::core::error::Result;
use crate::core::time::UnixMs;

pub fn read_end(value: &[u8]) -> Result<UnixMs> {
    let mut fields = Reader::open(Kind::Ban, value)?;
    let ends_at = fields.moment()?;
    fields.finish()?;
    Ok(ends_at)
}

pub fn until(ends_at: UnixMs) -> Change {
    let mut fields = Writer::new(Kind::Ban, 8);
    fields.u64(ends_at.0);
    Change::Put { value: fields.seal(), expires_at: ends_at }
}
