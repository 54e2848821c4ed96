//! Durations as people type them: `10`, `0.5`, `250ms`, `1.5h`.

use super::expected;
use crate::rule::codec::{digits, leading_digits};
use crate::rule::error::{Error, Quoted, Result};
use crate::rule::time::Millis;

/// A week in milliseconds is divisible by 2^10 and no higher power, so no finer fraction is whole.
const MAX_FRACTION_DIGITS: usize = 10;

#[inline(always)]
pub fn parse(name: &str, word: &[u8], least: Millis) -> Result<Millis> {
    let (whole, rest) = leading_digits(word);
    let (fraction, unit) = rest.strip_prefix(b".").map_or((&[][..], rest), split_digits);
    let has_number = rest.len() < word.len() || !fraction.is_empty();
    let Some(unit_ms) = unit_ms(unit).filter(|_| has_number) else {
        return Err(unreadable(name, word, has_number, unit));
    };
    let Some(fraction_ms) = fraction_ms(fraction, unit_ms) else {
        return Err(expected(name, "a whole number of milliseconds", word));
    };
    let span = Millis(whole.saturating_mul(unit_ms).saturating_add(fraction_ms));
    if !(least..=Millis::MAX).contains(&span) {
        return Err(expected(name, format_args!("from {}ms to 3650d", least.0), word));
    }
    Ok(span)
}

fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    let count = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    text.split_at_checked(count).unwrap_or_default()
}

#[inline]
fn unit_ms(unit: &[u8]) -> Option<u64> {
    match unit {
        [b'm' | b'M', b's' | b'S'] => Some(1),
        [] | [b's' | b'S'] => Some(1_000),
        [b'm'] => Some(60_000),
        [b'h' | b'H'] => Some(3_600_000),
        [b'd' | b'D'] => Some(Millis::DAY.0),
        [b'w' | b'W'] => Some(Millis::WEEK.0),
        _ => None,
    }
}

#[inline]
fn fraction_ms(mut fraction: &[u8], unit_ms: u64) -> Option<u64> {
    while let [significant @ .., b'0'] = fraction {
        fraction = significant;
    }
    if fraction.is_empty() {
        return Some(0);
    }
    let places = Some(fraction.len()).filter(|places| *places <= MAX_FRACTION_DIGITS)?;
    let (scaled, scale) = (digits(fraction)?.checked_mul(unit_ms)?, 10u64.checked_pow(places as u32)?);
    scaled.checked_div(scale).filter(|_| scaled.is_multiple_of(scale))
}

#[cold]
fn unreadable(name: &str, word: &[u8], has_number: bool, unit: &[u8]) -> Error {
    if has_number && unit == b"M" {
        Error::invalid(format_args!(
            "{name} {} is ambiguous; write m for minutes, or 1mo with ALIGN for a month",
            Quoted(word)
        ))
    } else if has_number && unit.eq_ignore_ascii_case(b"mo") {
        Error::invalid(format_args!("{name} can be a month only as 1mo, in RL.FIXED with ALIGN"))
    } else {
        expected(name, "a duration such as 10, 500ms or 1h", word)
    }
}
