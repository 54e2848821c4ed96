//! `RL.BAN`, `RL.UNBAN` and `RL.OVERRIDE` change the controls of a limiter or a lock.

use super::arguments::key_and_words;
use crate::core::MAX_COUNT;
use crate::core::change::Change;
use crate::core::error::Result;
use crate::core::time::{Millis, Now};
use crate::core::words::{self, Words};
use crate::decide::limit::controls::ControlledKey;
use crate::decide::limit::meter::Override as LimitOverride;
use crate::server::spec::{Effect, Keys, Param, Shape, Spec, Version};
use crate::server::{Arg, Command, Context};
use crate::wait;

/// Applies what `decide` makes of the key, lets its waiters see the new terms, and replies with the number.
fn control(
    ctx: &mut Context,
    name: Arg,
    decide: impl FnOnce(&ControlledKey, Now) -> Result<(u64, Change)>,
) -> Result<()> {
    let now = ctx.now();
    let key = ctx.open(name, now)?;
    let (number, change) = decide(&ControlledKey::read(key.stored(), now)?, now)?;
    key.apply(&change)?;
    if !matches!(change, Change::Keep | Change::Confirm) {
        wait::wake(ctx, &[name]);
    }
    ctx.reply_count(number);
    Ok(())
}

pub struct Ban;

impl Command for Ban {
    const SPEC: Spec = Spec {
        name: c"rl.ban",
        summary: c"Refuses every new call on a limiter or a lock for a time, and keeps its usage.",
        complexity: c"O(1), or O(N) for N hits or holders",
        since: Version::V0_2,
        effect: Effect::Grants,
        keys: Keys::First,
        arity: 3,
        params: &[Param::KEY, Param::text(c"duration")],
        reply: "the time for which the key is banned, in ms",
        example: &[("RL.BAN api:ann 10m", "600000"), ("RL.FIXED api:ann 100 1m", "[0,100,0,600000,600000]")],
    };

    fn run(ctx: &mut Context, args: &[Arg]) -> Result<()> {
        let (name, mut words) = key_and_words(args)?;
        let duration = words.duration("duration")?;
        control(ctx, name, |key, _| key.ban(duration).map(|(left, change)| (left.0, change)))
    }
}

pub struct Unban;

impl Command for Unban {
    const SPEC: Spec = Spec {
        name: c"rl.unban",
        summary: c"Lifts a ban. The usage beneath it counts again.",
        effect: Effect::Administers,
        arity: 2,
        params: &[Param::KEY],
        reply: "1, or 0 if there was no ban",
        example: &[("RL.BAN api:ann 10m", "600000"), ("RL.UNBAN api:ann", "1")],
        ..Ban::SPEC
    };

    fn run(ctx: &mut Context, args: &[Arg]) -> Result<()> {
        control(ctx, key_and_words(args)?.0, |key, _| {
            key.unban().map(|(lifted, change)| (lifted.into(), change))
        })
    }
}

pub struct Override;

impl Command for Override {
    const SPEC: Spec = Spec {
        name: c"rl.override",
        summary: c"Makes every call on a limiter or a semaphore use another limit for a time.",
        effect: Effect::Administers,
        arity: -3,
        params: &[
            Param::KEY,
            Param::new(
                c"action",
                Shape::OneOf(&[
                    Param::new(c"set", Shape::Block(&[Param::integer(c"limit"), Param::text(c"duration")])),
                    Param::flag(c"off", c"OFF"),
                ]),
            ),
        ],
        reply: "1, or 0 after OFF if there was no override",
        example: &[("RL.OVERRIDE api:ann 500 1d", "1"), ("RL.FIXED api:ann 100 1m", "[1,500,499,0,60000]")],
        ..Ban::SPEC
    };

    fn run(ctx: &mut Context, args: &[Arg]) -> Result<()> {
        let (name, words) = key_and_words(args)?;
        let wanted = parse_override(words)?;
        control(ctx, name, |key, now| {
            let limit =
                wanted.map(|(limit, duration)| LimitOverride { limit, ends_at: now.ms.plus(duration) });
            key.set_override(limit).map(|(changed, change)| (changed.into(), change))
        })
    }
}

/// Gives the limit and the duration, or `None` for `OFF`.
pub fn parse_override<'a>(mut words: Words<impl Iterator<Item = &'a [u8]>>) -> Result<Option<(u64, Millis)>> {
    let wanted = match words.word("limit")? {
        off if off.eq_ignore_ascii_case(b"OFF") => None,
        limit => Some((words::count("limit", limit, 0, MAX_COUNT)?, words.duration("duration")?)),
    };
    words.finish()?;
    Ok(wanted)
}
