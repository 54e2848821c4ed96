//! This layer lets a call wait for its keys, and serves those who wait in a fair order.
//!
//! | Part | Job |
//! |---|---|
//! | `call`, `answer`, `clock` | What waits, what it is told, and the time by which it waits |
//! | `order/` | Who waits where, and who goes first |
//! | `inbox/` | What is kept for a call that holds no connection |
//! | `service/` | What happens on each event. It reaches keys, timers and clients through a host. |
//! | `driver/` | The host that is the real server |
//!
//! Each part uses only those above it in this table.
//! All but `driver/` are pure, and the simulation in `tests/` drives them.

mod answer;
mod call;
mod clock;
mod driver;
mod inbox;
mod order;
mod service;

#[cfg(test)]
mod tests;

pub use driver::{admit, cancel, counts, forget_all, read_inbox, waiters_at, wake};
