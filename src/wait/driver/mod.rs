//! This part connects the service to the real server.
//!
//! - `host`: the server's keys, timers and blocked clients.
//! - `admit`: the path of every call that can wait.
//! - `inboxes`: `RL.INBOX`, `RL.CANCEL`, and the events that close an inbox.
//! - `report`: what `INFO` and `RL.INFO` show.

mod admit;
mod host;
mod inboxes;
mod report;

pub use admit::{admit, forget_all};
pub use host::wake;
pub use inboxes::{cancel, read_inbox};
pub use report::{counts, waiters_at};
