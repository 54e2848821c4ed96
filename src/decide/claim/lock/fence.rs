//! A fence is a number that is higher for each new holder of a lock.

use crate::core::MAX_COUNT;
use crate::core::error::{Error, Result};
use crate::core::time::Now;

/// Gives the time in microseconds, raised above `last_fence`.
#[inline]
pub fn after(last_fence: u64, now: Now) -> Result<u64> {
    let fence = now.us.max(last_fence.saturating_add(1));
    if fence > MAX_COUNT {
        return Err(Error::invalid("fences have reached 2^53; check the server's clock"));
    }
    Ok(fence)
}
