//! Every other layer builds on these basic types, which know nothing of Redis or of any command.

pub mod change;
pub mod codec;
pub mod error;
pub mod frequent;
pub mod pattern;
pub mod sync;
pub mod time;
pub mod words;

/// No count exceeds the largest integer that JavaScript and Lua read exactly.
pub const MAX_COUNT: u64 = (1 << 53) - 1;
/// Most calls have at most this many keys, so lists of that length stay off the heap.
pub const USUAL_KEYS: usize = 4;
