//! A limiter's arguments after its key: the one parser of single and combined commands.

use std::iter;

use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::TimeZone;

use super::{Words, contradiction, duration, expected, spells};
use crate::rule::bucket::Rate;
use crate::rule::calendar::{Calendar, Period};
use crate::rule::error::{Error, Result};
use crate::rule::fixed::Window;
use crate::rule::limiter::{Limiter, Mode, Rule};
use crate::rule::time::Millis;

/// A receipt holds its rules as text, so this bounds its size.
const MAX_RULE_BYTES: usize = 256;
/// Longer than any name of a zone.
const MAX_ZONE_BYTES: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Fixed,
    Slide,
    Bucket,
}

impl Family {
    #[inline]
    fn options(self) -> &'static [&'static str] {
        match self {
            Self::Fixed => &["COST", "PEEK", "FORCE", "BAN", "ALIGN"],
            Self::Slide => &["COST", "PEEK", "FORCE", "BAN"],
            Self::Bucket => &["COST", "PEEK", "FORCE", "BAN", "BURST", "MAXDELAY"],
        }
    }
}

#[inline(always)]
pub fn parse<'a>(family: Family, words: Words<impl Iterator<Item = &'a [u8]>>) -> Result<Rule> {
    parse_words(family, words, true)
}

/// One argument of a combined command, such as `SLIDE 10 1s COST 2`.
pub fn parse_text(text: &[u8]) -> Result<Rule> {
    if text.len() > MAX_RULE_BYTES {
        return Err(expected("a rule", format_args!("at most {MAX_RULE_BYTES} bytes"), text));
    }
    let mut rest = text;
    let mut words = iter::from_fn(|| {
        let start = rest.trim_ascii_start();
        let length = start.iter().position(|byte| *byte <= b' ' && byte.is_ascii_whitespace());
        let word;
        (word, rest) = start.split_at_checked(length.unwrap_or(start.len()))?;
        (!word.is_empty()).then_some(word)
    });
    let name = words.next().unwrap_or_default();
    let name = match name.split_at_checked(3) {
        Some((prefix, rest)) if prefix.eq_ignore_ascii_case(b"RL.") => rest,
        _ => name,
    };
    let families = [("FIXED", Family::Fixed), ("SLIDE", Family::Slide), ("BUCKET", Family::Bucket)];
    match families.into_iter().find(|(known, _)| spells(name, known)) {
        Some((_, family)) => parse_words(family, Words::new(words), false),
        None => Err(expected("a rule", "FIXED, SLIDE or BUCKET and its arguments in one string", text)),
    }
}

#[inline(always)]
fn parse_words<'a>(
    family: Family,
    mut words: Words<impl Iterator<Item = &'a [u8]>>,
    may_delay: bool,
) -> Result<Rule> {
    let (limit, window) = (words.count("limit")?, words.word("window")?);
    let (mut cost, mut mode, mut ban) = (1, Mode::Charge, None);
    let (mut zone, mut capacity, mut max_delay) = (None, limit, Millis::ZERO);
    while let Some(option) = words.option(family.options())? {
        match option {
            "COST" => cost = words.count(option)?,
            "PEEK" | "FORCE" if mode != Mode::Charge => return Err(contradiction("PEEK", "FORCE")),
            "PEEK" => mode = Mode::Peek,
            "FORCE" => mode = Mode::Force,
            "BAN" => ban = Some(words.duration(option)?),
            "ALIGN" => zone = Some(parse_zone(words.word(option)?)?),
            "BURST" => capacity = words.count(option)?,
            _ if may_delay => max_delay = words.duration_or_zero(option)?,
            _ => return Err(Error::invalid("MAXDELAY works only in RL.BUCKET itself, not in a rule")),
        }
    }
    if limit == 0 {
        (capacity, max_delay) = (0, Millis::ZERO);
    }
    let length = || duration::parse("window", window, Millis(1));
    let limiter = match (family, zone) {
        (Family::Fixed, None) => Limiter::Fixed(Window::FromFirstCharge(length()?)),
        (Family::Fixed, Some(zone)) => {
            let period =
                if window.eq_ignore_ascii_case(b"1mo") { Period::Month } else { Period::Every(length()?) };
            Limiter::Fixed(Window::Aligned(Calendar::new(zone, period)?))
        }
        (Family::Slide, _) => Limiter::Slide(length()?),
        (Family::Bucket, _) => Limiter::Bucket(Rate::filling(capacity, limit, length()?)?),
    };
    Ok(Rule { limiter, capacity, cost, mode, ban, max_delay })
}

fn parse_zone(word: &[u8]) -> Result<TimeZone> {
    // POSIX forms such as UTC+8 are left out: their sign is the reverse of what people mean.
    let zone = match word {
        _ if word.len() > MAX_ZONE_BYTES => None,
        [b'+' | b'-', ..] => DateTimeParser::new().parse_time_zone(word).ok(),
        _ => str::from_utf8(word).ok().and_then(|name| TimeZone::get(name).ok()),
    };
    zone.filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        expected("ALIGN", "UTC, an offset such as +08:00 or a zone such as Europe/Berlin", word)
    })
}
