//! `RL.INBOX` hears which queued calls have been answered, and `RL.CANCEL` ends the wait of one.

use super::arguments::key_and_words;
use crate::core::error::Result;
use crate::core::time::Millis;
use crate::core::words::mistake::expected;
use crate::core::words::{Words, duration};
use crate::decide::queueing::InboxTag;
use crate::server::spec::{Effect, Keys, Param, Spec, Version};
use crate::server::{Arg, Command, Context};
use crate::wait;

/// A blocked read keeps an inbox open, so this bounds how long a frozen process looks alive.
const MAX_TIMEOUT: Millis = Millis(5_000);

pub struct Inbox;

impl Command for Inbox {
    const SPEC: Spec = Spec {
        name: c"rl.inbox",
        summary:
            c"Gives the tags of queued calls that have been answered. Send each call again to collect it.",
        complexity: c"O(N) for N tags, at most 1,000",
        since: Version::V0_3,
        effect: Effect::Listens,
        keys: Keys::First,
        arity: 5,
        params: &[Param::KEY, Param::text(c"inbox_id"), Param::integer(c"cursor"), Param::text(c"timeout")],
        reply: "[cursor, [tag, ...]], or nil if this node has no such inbox",
        example: &[("RL.INBOX job 5c1e90d2a7b4-1 0 1s", "null")],
    };

    fn run(ctx: &mut Context, args: &[Arg]) -> Result<()> {
        let (_, words) = key_and_words(args)?;
        let (inbox_id, cursor, timeout) = parse_read(words)?;
        wait::read_inbox(ctx, inbox_id, cursor, timeout)
    }
}

pub fn parse_read<'a>(mut words: Words<impl Iterator<Item = &'a [u8]>>) -> Result<(&'a [u8], u64, Millis)> {
    let inbox_id = words.word("inbox_id")?;
    let cursor = words.count("cursor")?;
    let word = words.word("timeout")?;
    match duration::parse("timeout", word, Millis::ZERO)? {
        timeout if timeout <= MAX_TIMEOUT => Ok((inbox_id, cursor, timeout)),
        _ => Err(expected("timeout", format_args!("at most {}ms", MAX_TIMEOUT.0), word)),
    }
}

pub struct Cancel;

impl Command for Cancel {
    const SPEC: Spec = Spec {
        name: c"rl.cancel",
        summary: c"Ends the wait of a queued call, and gives its answer.",
        complexity: c"O(N) for N rules",
        effect: Effect::AddressesNode,
        arity: 4,
        params: &[Param::KEY, Param::text(c"name"), Param::text(c"tag")],
        reply: "a refusal, the grant that the call already had, or nil if the tag is not known",
        example: &[("RL.CANCEL job web-1 t1", "null")],
        ..Inbox::SPEC
    };

    fn run(ctx: &mut Context, args: &[Arg]) -> Result<()> {
        let (key, mut words) = key_and_words(args)?;
        wait::cancel(ctx, key, InboxTag::read(&mut words)?)
    }
}
