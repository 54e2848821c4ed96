//! This part keeps what a node knows of calls that hold no connection.
//!
//! Such a call is answered `queued`, and later its tag is told to its inbox. The client then sends it again,
//! and so collects the answer.
//!
//! - `slips`: which of these has happened, for each tag. `room` bounds them.
//! - `inboxes`: the tags that each process has yet to hear, and whether it is still alive.
//! - `mail`: keeps the two in step.

mod inboxes;
mod mail;
mod room;
mod slips;

pub use inboxes::{InboxId, Inboxes, Read, ReaderId, Reading, Tags};
pub use mail::{Chore, Mail};
pub use room::Size;
pub use slips::State as SlipState;
