//! The decisions, as pure functions of a stored value, a request and the time.

pub mod ban;
pub mod bucket;
pub mod calendar;
pub mod change;
pub mod codec;
pub mod combined;
pub mod describe;
pub mod error;
pub mod fixed;
pub mod idem;
pub mod lease;
pub mod limiter;
pub mod lock;
pub mod meter;
pub mod page;
pub mod receipt;
pub mod slide;
pub mod throttle;
pub mod time;

#[cfg(test)]
pub mod tests;

/// The largest integer that JavaScript and Lua read exactly.
pub const MAX_COUNT: u64 = (1 << 53) - 1;
