//! `RL.FIXED`, `RL.SLIDE` and `RL.BUCKET`.

use super::syntax::rule::{self, Family};
use super::words;
use crate::reply;
use crate::rule::error::Result;
use crate::server::spec::{Effect, Keys, Param, Shape, Spec};
use crate::server::{Arg, Command, Context};
use crate::stats::{self, Verdicts};

const LIMIT: Param = Param::integer(c"limit");
const WINDOW: Param = Param::text(c"window");
const COST: Param = Param::integer(c"cost").after(c"COST").optional();
const MODE: Param =
    Param::new(c"mode", Shape::OneOf(&[Param::flag(c"peek", c"PEEK"), Param::flag(c"force", c"FORCE")]))
        .optional();
const BAN: Param = Param::text(c"duration").after(c"BAN").optional();

#[inline(always)]
fn run(family: Family, counts: &Verdicts, ctx: &mut Context, key: Arg, args: &[Arg]) -> Result<()> {
    let rule = rule::parse(family, words(args))?;
    let now = ctx.now();
    let key = ctx.open(key, now)?;
    let decision = rule.decide(key.stored(), now)?;
    key.apply(&decision.change)?;
    reply::verdict(ctx, counts, &decision.verdict);
    Ok(())
}

pub struct Fixed;

impl Command for Fixed {
    const SPEC: Spec = Spec {
        name: c"rl.fixed",
        summary:
            c"Admits up to a limit in a window that starts with the first call, or follows the calendar.",
        complexity: c"O(1)",
        effect: Effect::Grants,
        keys: Keys::First,
        arity: -4,
        params: &[
            Param::KEY,
            LIMIT,
            WINDOW,
            COST,
            MODE,
            BAN,
            Param::text(c"zone").after(c"ALIGN").optional(),
        ],
    };

    fn run(ctx: &mut Context, key: Arg, args: &[Arg]) -> Result<()> {
        run(Family::Fixed, &stats::FIXED, ctx, key, args)
    }
}

pub struct Slide;

impl Command for Slide {
    const SPEC: Spec = Spec {
        name: c"rl.slide",
        summary: c"Admits up to a limit in any span of the window's length.",
        complexity: c"O(log N) amortized, for N hits in the window",
        params: &[Param::KEY, LIMIT, WINDOW, COST, MODE, BAN],
        ..Fixed::SPEC
    };

    fn run(ctx: &mut Context, key: Arg, args: &[Arg]) -> Result<()> {
        run(Family::Slide, &stats::SLIDE, ctx, key, args)
    }
}

pub struct Bucket;

impl Command for Bucket {
    const SPEC: Spec = Spec {
        name: c"rl.bucket",
        summary: c"Takes tokens from a bucket that refills evenly at the limit per window.",
        params: &[
            Param::KEY,
            LIMIT,
            WINDOW,
            COST,
            MODE,
            BAN,
            Param::integer(c"capacity").after(c"BURST").optional(),
            Param::text(c"delay").after(c"MAXDELAY").optional(),
        ],
        ..Fixed::SPEC
    };

    fn run(ctx: &mut Context, key: Arg, args: &[Arg]) -> Result<()> {
        run(Family::Bucket, &stats::BUCKET, ctx, key, args)
    }
}
