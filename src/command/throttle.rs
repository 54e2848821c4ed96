//! `CL.THROTTLE` is a rate limiter with the arguments and the reply of redis-cell's.

use super::arguments::key_and_words;
use crate::core::MAX_COUNT;
use crate::core::error::Result;
use crate::core::time::Millis;
use crate::core::words::{self, Words};
use crate::decide::limit::throttle;
use crate::reply::{refusals, stats};
use crate::server::spec::{Effect, Keys, Param, Spec, Version};
use crate::server::{Arg, Command, Context};

pub struct Throttle;

impl Command for Throttle {
    const SPEC: Spec = Spec {
        name: c"cl.throttle",
        summary: c"redis-cell's rate limiter. The first element of its reply is 1 when the call is refused.",
        complexity: c"O(1)",
        since: Version::V0_1,
        effect: Effect::Grants,
        keys: Keys::First,
        arity: -5,
        params: &[
            Param::KEY,
            Param::integer(c"max_burst"),
            Param::integer(c"count"),
            Param::integer(c"period"),
            Param::integer(c"quantity").optional(),
        ],
        reply: "[limited, limit, remaining, retry_after_s, reset_after_s]",
        example: &[("CL.THROTTLE api:ann 14 30 60", "[0,15,14,-1,2]")],
    };

    fn run(ctx: &mut Context, args: &[Arg]) -> Result<()> {
        let (name, words) = key_and_words(args)?;
        let (throttle, quantity) = parse(words)?;
        let now = ctx.now();
        let key = ctx.open(name, now)?;
        let (answer, change) = throttle.decide(quantity, key.stored(), now)?;
        key.apply(&change)?;

        stats::THROTTLE.count(!answer.limited);
        if answer.limited {
            refusals::ENFORCED.count(ctx, name.bytes(), now);
        }
        ctx.reply_array(5);
        ctx.reply_integer(answer.limited.into());
        ctx.reply_count(answer.limit);
        ctx.reply_count(answer.remaining);
        ctx.reply_integer(answer.retry_after_s.map_or(-1, |seconds| seconds as i64));
        ctx.reply_count(answer.reset_after_s);
        Ok(())
    }
}

#[inline]
pub fn parse<'a>(mut words: Words<impl Iterator<Item = &'a [u8]>>) -> Result<(throttle::Throttle, u64)> {
    // The argument is the limit minus one, so -1 means that nothing is admitted.
    let limit = match words.word("max_burst")? {
        b"-1" => 0,
        word => words::count("max_burst", word, 0, MAX_COUNT - 1)?.saturating_add(1),
    };
    let count = words.count_within("count", 1, MAX_COUNT)?;
    let period_s = words.count_within("period", 1, Millis::MAX.0 / 1_000)?;
    let quantity =
        words.optional_word().map_or(Ok(1), |word| words::count("quantity", word, 0, MAX_COUNT))?;
    words.finish()?;
    Ok((throttle::Throttle::new(limit, count, period_s)?, quantity))
}
