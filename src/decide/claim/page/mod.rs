//! The page guard of `RL.PAGE` serves each row of an export once per window.

mod guard;
mod rows;
mod stored;

#[cfg(test)]
pub use guard::PageAnswer;
pub use guard::{Guard, Mode, PageRequest, Status};
