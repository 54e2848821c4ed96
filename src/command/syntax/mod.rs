//! Reading a command's arguments, one word at a time. Pure.

mod duration;
mod number;
pub mod rule;

#[cfg(test)]
mod tests;

use std::fmt::Display;

use crate::rule::MAX_COUNT;
use crate::rule::codec::digits;
use crate::rule::error::{Error, Quoted, Result};
use crate::rule::lease::MAX_NAME_BYTES;
use crate::rule::time::Millis;

#[cold]
fn expected(name: &str, what: impl Display, word: &[u8]) -> Error {
    Error::invalid(format_args!("{name} must be {what}, not {}", Quoted(word)))
}

pub fn contradiction(one: &str, other: &str) -> Error {
    Error::invalid(format_args!("{one} and {other} cannot be used together"))
}

pub fn needs_owner(option: &str) -> Error {
    Error::invalid(format_args!("{option} needs OWNER"))
}

#[inline(always)]
pub fn count(name: &str, word: &[u8], least: u64, most: u64) -> Result<u64> {
    let count =
        digits(word).or_else(|| number::whole_number(word)).filter(|count| (least..=most).contains(count));
    count.ok_or_else(|| expected(name, format_args!("a whole number from {least} to {most}"), word))
}

pub struct Words<I> {
    rest: I,
    /// A bit for each option that has been given.
    seen_options: u32,
}

impl<'a, I: Iterator<Item = &'a [u8]>> Words<I> {
    #[inline]
    pub fn new(rest: I) -> Self {
        Self { rest, seen_options: 0 }
    }

    #[inline]
    pub fn optional_word(&mut self) -> Option<&'a [u8]> {
        self.rest.next()
    }

    #[inline(always)]
    pub fn word(&mut self, name: &str) -> Result<&'a [u8]> {
        self.rest.next().ok_or_else(|| Error::invalid(format_args!("{name} needs a value")))
    }

    pub fn bytes_up_to(&mut self, name: &str, most_bytes: usize) -> Result<&'a [u8]> {
        let word = self.word(name)?;
        if word.len() > most_bytes {
            return Err(Error::invalid(format_args!(
                "{name} must be at most {most_bytes} bytes, not {}",
                word.len()
            )));
        }
        Ok(word)
    }

    /// An owner or an id.
    #[inline(always)]
    pub fn name(&mut self, name: &str) -> Result<&'a [u8]> {
        let word = self.word(name)?;
        if !(1..=MAX_NAME_BYTES).contains(&word.len()) {
            return Err(Error::invalid(format_args!(
                "{name} must be 1 to {MAX_NAME_BYTES} bytes, not {}",
                word.len()
            )));
        }
        Ok(word)
    }

    #[inline(always)]
    pub fn count(&mut self, name: &str) -> Result<u64> {
        self.count_within(name, 0, MAX_COUNT)
    }

    #[inline(always)]
    pub fn count_within(&mut self, name: &str, least: u64, most: u64) -> Result<u64> {
        count(name, self.word(name)?, least, most)
    }

    #[inline(always)]
    pub fn duration(&mut self, name: &str) -> Result<Millis> {
        duration::parse(name, self.word(name)?, Millis(1))
    }

    pub fn duration_or_zero(&mut self, name: &str) -> Result<Millis> {
        duration::parse(name, self.word(name)?, Millis::ZERO)
    }

    /// The next option, as it is spelled in `known`. `None` at the end of the arguments.
    #[inline(always)]
    pub fn option(&mut self, known: &[&'static str]) -> Result<Option<&'static str>> {
        let Some(word) = self.rest.next() else { return Ok(None) };
        let found = (0..u32::BITS).zip(known).find(|(_, option)| spells(word, option));
        let Some((index, option)) = found else { return Err(unknown_option(word, known)) };
        let bit = 1u32.wrapping_shl(index);
        if self.seen_options & bit != 0 {
            return Err(Error::invalid(format_args!("{option} is given twice")));
        }
        self.seen_options |= bit;
        Ok(Some(option))
    }

    pub fn finish(mut self) -> Result<()> {
        match self.rest.next() {
            None => Ok(()),
            Some(word) => Err(Error::invalid(format_args!("unexpected argument {}", Quoted(word)))),
        }
    }
}

/// Whether `word` is `capitals` in any letter case.
#[inline]
fn spells(word: &[u8], capitals: &str) -> bool {
    word.len() == capitals.len()
        && word.iter().zip(capitals.bytes()).all(|(byte, capital)| byte & !0x20 == capital)
}

#[cold]
fn unknown_option(word: &[u8], known: &[&str]) -> Error {
    Error::invalid(format_args!("unknown option {}; expected {}", Quoted(word), known.join(", ")))
}
