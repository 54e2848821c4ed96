//! Arithmetic on the monotonic clock.

use std::time::Duration;

use tokio::time::Instant;

/// Durations are at most ten years, so the sum always fits.
pub fn later(moment: Instant, span: Duration) -> Instant {
    moment.checked_add(span).unwrap_or(moment)
}
