//! This layer lets a call wait for its keys, and serves those who wait in a fair order.
//!
//! The `scheduler` keeps the queues, and the `service` runs it against a host. Both are pure, and the
//! simulation drives them. Only `driver` and `admit` know the server.

mod admit;
mod driver;
mod kept;
mod queue;
mod scheduler;
mod service;
mod waiter;

#[cfg(test)]
mod tests;

pub use admit::admit;
pub use driver::{Replying, counts, forget_all, waiters_at, wake};
