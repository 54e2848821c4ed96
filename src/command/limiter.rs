//! `RL.FIXED`, `RL.SLIDE` and `RL.BUCKET` each check one rate limit, and charge it if the call fits.

use super::arguments::key_and_words;
use crate::core::error::Result;
use crate::decide::limit::text::{self, Family};
use crate::decide::queueing::Queueing;
use crate::reply::stats::{self, VerdictCounts};
use crate::server::spec::{Effect, Keys, Param, Shape, Spec, Version};
use crate::server::{Arg, Command, Context};
use crate::wait;

const LIMIT: Param = Param::integer(c"limit");
const WINDOW: Param = Param::text(c"window");
const COST: Param = Param::integer(c"cost").after(c"COST").optional();
const MODE: Param =
    Param::new(c"mode", Shape::OneOf(&[Param::flag(c"peek", c"PEEK"), Param::flag(c"force", c"FORCE")]))
        .optional();
const BAN: Param = Param::text(c"duration").after(c"BAN").optional();
const WAIT: Param = Param::text(c"wait").after(c"WAIT").optional().since(Version::V0_2);
const SHADOW: Param = Param::flag(c"shadow", c"SHADOW").optional().since(Version::V0_2);
pub const PRIORITY: Param = Param::integer(c"priority").after(c"PRIORITY").optional().since(Version::V0_3);
pub const INBOX: Param = Param::new(c"inbox", Shape::Block(&[Param::text(c"name"), Param::text(c"tag")]))
    .after(c"INBOX")
    .optional()
    .since(Version::V0_3);
pub const TENANT: Param = Param::new(
    c"tenant",
    Shape::Block(&[Param::text(c"name"), Param::integer(c"weight").after(c"WEIGHT").optional()]),
)
.after(c"TENANT")
.optional()
.since(Version::V0_4);

#[inline(always)]
fn run(family: Family, ctx: &mut Context, args: &[Arg], counts: &'static VerdictCounts) -> Result<()> {
    let (key, words) = key_and_words(args)?;
    let mut queueing = Queueing::default();
    let rule = text::parse(family, words, &mut queueing)?;
    wait::admit(ctx, &[key], rule, &queueing, counts)
}

pub struct Fixed;

impl Command for Fixed {
    const SPEC: Spec = Spec {
        name: c"rl.fixed",
        summary:
            c"Admits up to a limit in a window that starts with the first call, or follows the calendar.",
        complexity: c"O(1)",
        since: Version::V0_1,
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
            WAIT,
            SHADOW,
            PRIORITY,
            INBOX,
            TENANT,
        ],
        reply: "[allowed, limit, remaining, retry_after_ms, reset_after_ms]",
        example: &[("RL.FIXED api:ann 100 1m", "[1,100,99,0,60000]")],
    };

    fn run(ctx: &mut Context, args: &[Arg]) -> Result<()> {
        run(Family::Fixed, ctx, args, &stats::FIXED)
    }
}

pub struct Slide;

impl Command for Slide {
    const SPEC: Spec = Spec {
        name: c"rl.slide",
        summary: c"Admits up to a limit in any span of the window's length.",
        complexity: c"O(log N) amortized, for N hits in the window",
        params: &[
            Param::KEY,
            LIMIT,
            WINDOW,
            COST,
            MODE,
            BAN,
            WAIT,
            SHADOW,
            Param::text(c"grain").after(c"GRAIN").optional().since(Version::V0_2),
            PRIORITY,
            INBOX,
            TENANT,
        ],
        example: &[("RL.SLIDE api:ann 100 1m COST 30", "[1,100,70,0,60000]")],
        ..Fixed::SPEC
    };

    fn run(ctx: &mut Context, args: &[Arg]) -> Result<()> {
        run(Family::Slide, ctx, args, &stats::SLIDE)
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
            WAIT,
            SHADOW,
            PRIORITY,
            INBOX,
            TENANT,
        ],
        example: &[("RL.BUCKET api:ann 6 1m BURST 3", "[1,3,2,0,10000]")],
        ..Fixed::SPEC
    };

    fn run(ctx: &mut Context, args: &[Arg]) -> Result<()> {
        run(Family::Bucket, ctx, args, &stats::BUCKET)
    }
}
