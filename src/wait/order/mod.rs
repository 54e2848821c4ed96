//! This part knows who waits where, and who goes first. It reads no key and no clock.
//!
//! Read it in this order:
//!
//! 1. `place`: the order of service. `tenants` says how a call with `TENANT` gets its place.
//! 2. `waiter`: a waiting call, which has one waiter for each of its choices.
//! 3. `queue`, `line` and `set_aside`: where a waiter stands. `lineup` moves it, and says why.
//! 4. `scheduler`: a call's way from its arrival to its end. `resend` lets it keep its place.
//! 5. `ahead`: how earlier calls hold a call up.

pub mod ahead;
mod line;
mod lineup;
mod place;
mod queue;
mod resend;
mod scheduler;
mod set_aside;
mod tenants;
mod waiter;

pub use queue::{Digest, FinalValue, QueueId};
pub use scheduler::{Exit, Scheduler};
pub use waiter::{HeldUp, Ticket, WaitingCall};
