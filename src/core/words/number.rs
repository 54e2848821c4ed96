//! Decimal numbers are read exactly, in the forms that programs print: `10.0`, `0.30000000000000004` or
//! `1e3`.

use crate::core::codec::{digits, leading_digits};

/// The number is never negative. It is kept as digits, because a float would round it.
#[derive(Clone, Copy)]
pub struct Decimal<'a> {
    whole: &'a [u8],
    fraction: &'a [u8],
}

fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    let count = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    text.split_at_checked(count).unwrap_or_default()
}

impl<'a> Decimal<'a> {
    /// Gives the number that `text` starts with, and what follows it.
    pub fn split(text: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (whole, rest) = split_digits(text);
        let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), split_digits);
        (!whole.is_empty() || !fraction.is_empty()).then_some((Self { whole, fraction }, rest))
    }

    /// Multiplies by `factor` and rounds up, so that nothing above 0 becomes 0.
    pub fn times(self, factor: u128) -> u128 {
        let of_fraction = self.fraction.iter().rev().fold(0, |lower_places: u128, digit| {
            factor.saturating_mul((digit & 0xF).into()).saturating_add(lower_places).div_ceil(10)
        });
        factor.saturating_mul(leading_digits(self.whole).0.into()).saturating_add(of_fraction)
    }
}

/// Reads a number with a point or an exponent. It gives `None` unless the value is whole.
#[cold]
pub fn whole_number(word: &[u8]) -> Option<u64> {
    let (Decimal { whole, fraction }, rest) = Decimal::split(word)?;
    let exponent: i16 = match rest {
        [] => 0,
        [b'e' | b'E', exponent @ ..] => str::from_utf8(exponent).ok()?.parse().ok()?,
        _ => return None,
    };
    let mut all_digits = [b"0", whole, fraction].concat();
    let point = whole.len().saturating_add(1).saturating_add_signed(exponent.into()).max(1);
    let is_whole = all_digits.iter().skip(point).all(|digit| *digit == b'0');
    all_digits.resize(point, b'0');
    if is_whole { digits(&all_digits) } else { None }
}
