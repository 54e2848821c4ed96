//! An error for a wrong argument names the argument and says what was expected.

use std::fmt::Display;

use crate::core::error::{Error, Quoted};

#[cold]
pub fn expected(name: &str, what: impl Display, word: &[u8]) -> Error {
    Error::invalid(format_args!("{name} must be {what}, not {}", Quoted(word)))
}

#[cold]
pub fn contradiction(one: &str, other: &str) -> Error {
    Error::invalid(format_args!("{one} and {other} cannot be used together"))
}

#[cold]
pub fn needs_owner(option: &str) -> Error {
    Error::invalid(format_args!("{option} needs OWNER"))
}
