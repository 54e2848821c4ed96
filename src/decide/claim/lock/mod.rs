//! A lock is exclusive, a semaphore or a read lock, by how many permits its holders allow.
//!
//! A few holders are stored as a `list`, which each change rewrites. Many are stored as a `table`, which
//! each change patches.

mod fence;
mod group;
mod holder;
mod list;
mod room;
mod state;
pub mod stored;
mod table;

pub use holder::{MAX_PERMITS, Share};
pub use state::{Lock, LockAnswer, Terms};
