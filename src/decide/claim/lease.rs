//! A lease is the time for which an owner holds something.

use crate::core::time::{Millis, UnixMs};

pub const DEFAULT_LEASE: Millis = Millis(30_000);

/// Moves a deadline to `wanted` if that is later, and says whether it did.
pub fn lengthen(deadline: &mut UnixMs, wanted: UnixMs) -> bool {
    let later = wanted > *deadline;
    if later {
        *deadline = wanted;
    }
    later
}
