//! Why the program ends early: one line for a person, and an exit status for a script.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use crate::text::printable;

pub type Result<T> = std::result::Result<T, Failure>;

/// The numbers are those of `sysexits.h`, of clap and of shells.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Usage = 2,
    Unavailable = 69,
    System = 71,
    Refused = 75,
    Lost = 76,
    CannotRun = 126,
    NotFound = 127,
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> Self {
        Self::from(status as u8)
    }
}

#[derive(Clone)]
pub struct Failure {
    pub status: Status,
    pub message: String,
    /// The same call may succeed a moment later, as after a failover.
    pub may_pass: bool,
    /// The server sent this as its reply, so the address is right.
    pub is_reply: bool,
}

impl Failure {
    pub fn new(status: Status, message: impl Display) -> Self {
        Self { status, message: message.to_string(), may_pass: false, is_reply: false }
    }

    pub fn outage(message: impl Display) -> Self {
        Self { may_pass: true, ..Self::new(Status::Unavailable, message) }
    }

    /// Makes the failure for an error of the operating system while trying to do `action`.
    pub fn system<E: Display>(action: &str) -> impl Fn(E) -> Self {
        move |error| Self::new(Status::System, format_args!("cannot {action}: {error}"))
    }

    pub fn report(&self) -> ExitCode {
        warn(&self.message);
        self.status.into()
    }
}

/// A closed standard error is ignored, since it must not keep a lock from being released.
pub fn warn(message: impl Display) {
    let _ = writeln!(io::stderr(), "redis-rl: {}", printable(message.to_string().as_bytes()));
}
