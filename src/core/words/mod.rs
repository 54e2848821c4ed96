//! The words of a command or a rule are read here as counts, durations, names and options.

pub mod duration;
pub mod mistake;
mod number;
mod reader;

#[cfg(test)]
mod tests;

pub use reader::{Keyword, MAX_NAME_BYTES, Words, count};
