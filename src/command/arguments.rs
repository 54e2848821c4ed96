//! These helpers hand a command's arguments to the parsers, which know nothing of the server's strings.

use smallvec::SmallVec;

use crate::core::error::{Error, Result};
use crate::core::words::Words;
use crate::decide::combined::answer::MAX_RULES;
use crate::decide::queueing::CallOptions;
use crate::server::Arg;

/// A key list holds the keys of one call, in order.
pub type KeyList<'a> = SmallVec<[Arg<'a>; 8]>;

#[inline]
pub fn words<'a>(args: &[Arg<'a>]) -> Words<impl Iterator<Item = &'a [u8]>> {
    Words::new(args.iter().map(|arg| arg.bytes()))
}

#[inline]
pub fn key_and_words<'a>(args: &[Arg<'a>]) -> Result<(Arg<'a>, Words<impl Iterator<Item = &'a [u8]>>)> {
    let (key, rest) = args.split_first().ok_or_else(|| Error::invalid("key needs a value"))?;
    Ok((*key, words(rest)))
}

/// Reads keys that are each followed by a `companion`, such as a rule.
#[inline]
pub fn pairs<'a, 'b>(companion: &str, args: &'b [Arg<'a>]) -> Result<&'b [[Arg<'a>; 2]]> {
    match args.as_chunks() {
        (_, [_, ..]) => {
            Err(Error::invalid(format_args!("each key must be followed by its {companion}, as one argument")))
        }
        (pairs, []) if pairs.len() > MAX_RULES => {
            Err(Error::invalid(format_args!("a call may have at most {MAX_RULES} keys with a {companion}")))
        }
        (pairs, []) => Ok(pairs),
    }
}

/// Reads keys with their rules, and the options of the whole call if they follow.
#[inline]
pub fn rules_and_options<'a, 'b>(args: &'b [Arg<'a>]) -> Result<(&'b [[Arg<'a>; 2]], CallOptions<'a>)> {
    if let (pairs @ [_, ..], [last]) = args.as_chunks::<2>()
        && let Some(options) = CallOptions::parse(last.bytes())?
    {
        return Ok((self::pairs("rule", pairs.as_flattened())?, options));
    }
    Ok((pairs("rule", args)?, CallOptions::default()))
}

/// Lists a receipt, and then the first of each pair.
pub fn receipt_and_keys<'a>(receipt: Arg<'a>, pairs: &[[Arg<'a>; 2]]) -> KeyList<'a> {
    [receipt].into_iter().chain(pairs.iter().map(|[key, _]| *key)).collect()
}
