//! This layer counts and sends answers. A command uses it at once, and the wait queues use it later.

mod answers;
mod description;
pub mod refusals;
pub mod stats;

pub use answers::{Reply, Tally, retry};
pub use description::fields;
