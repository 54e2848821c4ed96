//! A lock under a ban or an override needs to know its own TTL, which is not the key's.

use super::list;
use super::table::Table;
use crate::core::error::Result;
use crate::core::time::UnixMs;

/// Gives the TTL that the lock's `value` would have as a key of its own.
pub fn expires_at(value: &[u8], now: UnixMs) -> Result<UnixMs> {
    if Table::is_claimed_by(value) {
        return Ok(Table::read(value, &[], now)?.0.expires_at);
    }
    let mut latest_end = UnixMs(0);
    list::read(value, |holder| latest_end = latest_end.max(holder.ends_at))?;
    Ok(latest_end)
}
