//! `RL.TOP` lists the keys that have been refused most.

use strum::{IntoStaticStr, VariantArray};

use super::arguments::words;
use crate::core::error::Result;
use crate::core::pattern;
use crate::core::words::Words;
use crate::reply::refusals::{self, Refusals};
use crate::server::spec::{Effect, Keys, Param, Spec, Version};
use crate::server::{Arg, Command, Context, OwnedArg, Rights};

const DEFAULT_COUNT: u64 = 10;
const MAX_COUNT: u64 = 100;
/// Matching can take the length of the pattern times that of a key, for each key.
const MAX_PATTERN_BYTES: usize = 256;

#[derive(Clone, Copy, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "UPPERCASE")]
enum Opt {
    Count,
    Shadow,
    Match,
}

pub struct Query<'a> {
    count: usize,
    refusals: &'static Refusals,
    pattern: &'a [u8],
}

pub struct Top;

impl Command for Top {
    const SPEC: Spec = Spec {
        name: c"rl.top",
        summary: c"Lists the keys that this node has refused most in the last one to two minutes.",
        complexity: c"O(1)",
        since: Version::V0_2,
        effect: Effect::Inspects,
        keys: Keys::None,
        arity: -1,
        params: &[
            Param::integer(c"count").after(c"COUNT").optional(),
            Param::flag(c"shadow", c"SHADOW").optional(),
            Param::text(c"pattern").after(c"MATCH").optional().since(Version::V0_3),
        ],
        reply: "[[key, refusals], ...]",
        example: &[("RL.FIXED api:eve 0 1m", "[0,0,0,-1,0]"), ("RL.TOP", "[[\"api:eve\",1]]")],
    };

    fn run(ctx: &mut Context, args: &[Arg]) -> Result<()> {
        let Query { count, refusals, pattern } = parse(words(args))?;
        let rights = Rights::of_caller(ctx);
        let mut ranked = refusals.ranked(ctx);
        ranked.retain(|(key, _)| {
            pattern::matches(pattern, key) && rights.may_read(OwnedArg::new(ctx, key).arg())
        });
        ranked.truncate(count);
        ctx.reply_array(ranked.len());
        for (key, refusals) in ranked {
            ctx.reply_array(2);
            ctx.reply_bytes(&key);
            ctx.reply_count(refusals);
        }
        Ok(())
    }
}

pub fn parse<'a>(mut words: Words<impl Iterator<Item = &'a [u8]>>) -> Result<Query<'a>> {
    let mut pattern: &[u8] = b"*";
    let mut count = DEFAULT_COUNT;
    let mut refusals = &refusals::ENFORCED;
    while let Some(option) = words.option()? {
        match option {
            Opt::Count => count = words.count_within("COUNT", 1, MAX_COUNT)?,
            Opt::Match => pattern = words.bytes_up_to("MATCH", MAX_PATTERN_BYTES)?,
            Opt::Shadow => refusals = &refusals::SHADOW,
        }
    }
    Ok(Query { count: count as usize, refusals, pattern })
}
