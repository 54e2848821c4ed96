//! A parser takes a command's arguments from `Words`, one at a time, and each is checked as it is taken.

use strum::VariantArray;

use super::mistake::expected;
use super::{duration, number};
use crate::core::MAX_COUNT;
use crate::core::codec::digits;
use crate::core::error::{Error, Quoted, Result};
use crate::core::time::Millis;

/// An owner or an id is at most this long.
pub const MAX_NAME_BYTES: usize = 256;

/// A keyword is one of a fixed list of words, such as the options of a command.
///
/// Each list is an enum, so a `match` that leaves a keyword out does not compile.
pub trait Keyword: Copy + VariantArray + Into<&'static str> {
    #[inline]
    fn name(self) -> &'static str {
        self.into()
    }

    /// Gives the keyword that `word` spells, in any letter case.
    #[inline]
    fn spelled(word: &[u8]) -> Option<Self> {
        Self::VARIANTS.iter().copied().find(|keyword| spells(word, keyword.name()))
    }
}

impl<T: Copy + VariantArray + Into<&'static str>> Keyword for T {}

#[inline]
pub fn count(name: &str, word: &[u8], least: u64, most: u64) -> Result<u64> {
    match digits(word) {
        Some(count) if (least..=most).contains(&count) => Ok(count),
        _ => count_in_any_form(name, word, least, most),
    }
}

#[cold]
fn count_in_any_form(name: &str, word: &[u8], least: u64, most: u64) -> Result<u64> {
    let count = number::whole_number(word).filter(|count| (least..=most).contains(count));
    count.ok_or_else(|| expected(name, format_args!("a whole number from {least} to {most}"), word))
}

/// `Words` holds the arguments of a command that have not been read yet.
pub struct Words<I> {
    rest: I,
    /// Each option that has been given sets one bit.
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

    #[inline]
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

    /// Reads an owner or an id, which must not be empty.
    #[inline]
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

    /// Reads a name that must also work inside a rule's text, where white space would split it.
    pub fn token(&mut self, name: &str, most_bytes: usize) -> Result<&'a [u8]> {
        let word = self.word(name)?;
        let is_space = |byte: &u8| *byte <= b' ' && byte.is_ascii_whitespace();
        if word.is_empty() || word.len() > most_bytes || word.iter().any(is_space) {
            return Err(expected(name, format_args!("1 to {most_bytes} bytes without white space"), word));
        }
        Ok(word)
    }

    #[inline]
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

    /// Reads an argument that must be one of a list of words.
    pub fn keyword<K: Keyword>(&mut self, name: &str) -> Result<K> {
        let word = self.word(name)?;
        K::spelled(word).ok_or_else(|| expected(name, format_args!("one of {}", names(K::VARIANTS)), word))
    }

    /// Gives the next option, or `None` at the end of the arguments.
    #[inline]
    pub fn option<K: Keyword>(&mut self) -> Result<Option<K>> {
        self.option_among(K::VARIANTS)
    }

    /// Gives the next option of a command that takes only the `known` options of a list.
    #[inline]
    pub fn option_among<K: Keyword>(&mut self, known: &[K]) -> Result<Option<K>> {
        let Some(word) = self.rest.next() else { return Ok(None) };
        let found = (0..u32::BITS).zip(known).find(|(_, option)| spells(word, option.name()));
        let Some((index, &option)) = found else { return Err(unknown_option(word, known)) };
        let bit = 1u32.wrapping_shl(index);
        if self.seen_options & bit != 0 {
            return Err(Error::invalid(format_args!("{} is given twice", option.name())));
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

/// Says whether `word` is `letters` in any letter case.
#[inline]
fn spells(word: &[u8], letters: &str) -> bool {
    word.len() == letters.len()
        && word.iter().zip(letters.bytes()).all(|(byte, letter)| (byte ^ letter) & !0x20 == 0)
}

fn names(keywords: &[impl Keyword]) -> String {
    keywords.iter().map(|keyword| keyword.name()).collect::<Vec<_>>().join(", ")
}

#[cold]
fn unknown_option(word: &[u8], known: &[impl Keyword]) -> Error {
    Error::invalid(format_args!("unknown option {}; expected {}", Quoted(word), names(known)))
}
