//! A fence is a number that is higher for each new holder of a lock.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::core::MAX_COUNT;
use crate::core::error::{Error, Result};
use crate::core::time::Now;

/// `LastFence` remembers the last fence that the process granted, so that the next one is higher for any key.
#[derive(Debug, Default)]
pub struct LastFence(AtomicU64);

impl LastFence {
    pub const fn new(fence: u64) -> Self {
        Self(AtomicU64::new(fence))
    }

    /// Gives the time in microseconds, raised above `top_in_key` and every earlier fence.
    #[inline]
    pub(super) fn next(&self, top_in_key: u64, now: Now) -> Result<u64> {
        let fence = now.us.max(self.0.load(Relaxed).max(top_in_key).saturating_add(1));
        if fence > MAX_COUNT {
            return Err(Error::invalid("fences have reached 2^53; check the server's clock"));
        }
        self.0.store(fence, Relaxed);
        Ok(fence)
    }
}
