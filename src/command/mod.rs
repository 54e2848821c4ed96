//! A file for each command: its description, then parse, decide, apply and reply.

mod all;
mod commit;
mod extend;
mod idem;
mod info;
mod limiter;
mod lock;
mod page;
mod release;
mod reserve;
mod settle;
mod syntax;
mod throttle;

pub use all::All;
pub use commit::Commit;
pub use extend::Extend;
pub use idem::Idem;
pub use info::Info;
pub use limiter::{Bucket, Fixed, Slide};
pub use lock::Lock;
pub use page::Page;
pub use release::Release;
pub use reserve::Reserve;
pub use settle::Settle;
pub use throttle::Throttle;

use self::syntax::Words;
use crate::server::Arg;

#[inline]
fn words<'a>(args: &[Arg<'a>]) -> Words<impl Iterator<Item = &'a [u8]>> {
    Words::new(args.iter().map(|arg| arg.bytes()))
}

/// Gives the same arguments to every parser, and collects their errors.
#[cfg(any(test, fuzzing))]
pub fn parse_every_way(args: &[&[u8]]) -> Vec<crate::rule::error::Error> {
    use syntax::rule::{self, Family};
    let words = || Words::new(args.iter().copied());
    let mut errors = vec![
        lock::parse(words()).err(),
        idem::parse(words()).err(),
        page::parse(words()).err(),
        throttle::parse(words()).err(),
        rule::parse_text(&args.join(&b' ')).err(),
    ];
    errors.extend(
        [Family::Fixed, Family::Slide, Family::Bucket].map(|family| rule::parse(family, words()).err()),
    );
    errors.into_iter().flatten().collect()
}
