//! This layer lets a call wait for its keys, and serves those who wait in a fair order.
//!
//! Read it in this order:
//!
//! 1. `call` and `waiter`: what waits, and its place in the order of service.
//! 2. `line` and `queue`: where it waits. `scheduler` moves it between them, and says why.
//! 3. `ahead`: how those who came earlier hold a call up.
//! 4. `agenda` and `turn`: what is due, and how much of it is done at once.
//! 5. `service`: what happens on each event. It decides waiters one `step` at a time, and reaches the
//!    world through a `host`.
//! 6. `slip` and `inbox`: what is kept for a call that holds no connection. `queued` and `reads` have their
//!    events.
//! 7. `invariants`: what must hold between events.
//!
//! All of these are pure, and the simulation drives them. Only `admit` and the two drivers know the server.

mod admit;
mod agenda;
mod ahead;
mod call;
mod driver;
mod host;
mod inbox;
mod inbox_driver;
#[cfg(test)]
mod invariants;
mod line;
mod queue;
mod queued;
mod reads;
mod resend;
mod scheduler;
mod service;
mod slip;
mod step;
mod turn;
mod waiter;

#[cfg(test)]
mod tests;

pub use admit::admit;
pub use admit::forget_all;
pub use driver::{counts, waiters_at, wake};
pub use inbox_driver::{cancel, read_inbox};
