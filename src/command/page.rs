//! `RL.PAGE` guards a paginated export, so that a caller gets each row once per window.

use strum::{IntoStaticStr, VariantArray};

use super::arguments::key_and_words;
use crate::core::MAX_COUNT;
use crate::core::error::Result;
use crate::core::words::mistake::{contradiction, needs_owner};
use crate::core::words::{Keyword, Words};
use crate::decide::claim::lease::DEFAULT_LEASE;
use crate::decide::claim::page::{Guard, Mode, PageRequest, Status};
use crate::reply::{self, refusals, stats};
use crate::server::spec::{Effect, Keys, Param, Shape, Spec, Version};
use crate::server::{Arg, Command, Context};

const CLAIM: Param = Param::new(
    c"claim",
    Shape::Block(&[Param::text(c"owner").after(c"OWNER"), Param::text(c"lease").after(c"LEASE").optional()]),
);

#[derive(Clone, Copy, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "UPPERCASE")]
enum Opt {
    Owner,
    MaxLimit,
    Peek,
    Lease,
    AnyOrder,
    Repeats,
}

pub struct Page;

impl Command for Page {
    const SPEC: Spec = Spec {
        name: c"rl.page",
        summary: c"Guards a paginated export, so that a caller gets each row once per window.",
        complexity: c"O(N) for N separate ranges and claims",
        since: Version::V0_1,
        effect: Effect::Grants,
        keys: Keys::First,
        arity: -5,
        params: &[
            Param::KEY,
            Param::integer(c"limit"),
            Param::integer(c"offset"),
            Param::text(c"window"),
            Param::new(c"mode", Shape::OneOf(&[Param::flag(c"peek", c"PEEK"), CLAIM])).optional(),
            Param::integer(c"max-limit").after(c"MAXLIMIT").optional(),
            Param::flag(c"anyorder", c"ANYORDER").optional(),
            Param::integer(c"repeats").after(c"REPEATS").optional(),
        ],
        reply: "[allowed, status, page, next_offset, retry_after_ms, reset_after_ms]",
        example: &[("RL.PAGE export:ann 100 0 1h MAXLIMIT 500", r#"[1,"ok",1,100,0,3600000]"#)],
    };

    fn run(ctx: &mut Context, args: &[Arg]) -> Result<()> {
        let (name, words) = key_and_words(args)?;
        let request = parse(words)?;
        let now = ctx.now();
        let key = ctx.open(name, now)?;
        let mut guard = Guard::read(key.stored(), now.ms)?;
        let answer = guard.request(&request)?;
        let change = guard.change();
        drop(guard);
        key.apply(&change)?;

        let allowed = answer.status == Status::Ok;
        stats::PAGE.count(allowed);
        if !allowed && request.mode != Mode::Peek {
            refusals::ENFORCED.count(ctx, name.bytes(), now);
        }
        ctx.reply_array(6);
        ctx.reply_integer(allowed.into());
        ctx.reply_bytes(answer.status.name().as_bytes());
        ctx.reply_count(answer.page);
        ctx.reply_count(answer.next_offset);
        reply::retry(ctx, answer.retry);
        ctx.reply_count(answer.reset_after.0);
        Ok(())
    }
}

#[inline]
pub fn parse<'a>(mut words: Words<impl Iterator<Item = &'a [u8]>>) -> Result<PageRequest<'a>> {
    let mut request = PageRequest {
        limit: words.count_within("limit", 1, MAX_COUNT)?,
        offset: words.count("offset")?,
        window: words.duration("window")?,
        mode: Mode::Serve,
        max_limit: MAX_COUNT,
        any_order: false,
        repeats: 0,
    };
    let mut owner = None;
    let mut lease = None;
    while let Some(option) = words.option::<Opt>()? {
        match option {
            Opt::Owner => owner = Some(words.name(option.name())?),
            Opt::MaxLimit => request.max_limit = words.count(option.name())?,
            Opt::Peek => request.mode = Mode::Peek,
            Opt::Lease => lease = Some(words.duration(option.name())?),
            Opt::AnyOrder => request.any_order = true,
            Opt::Repeats => request.repeats = words.count(option.name())?,
        }
    }
    match owner {
        Some(_) if request.mode == Mode::Peek => Err(contradiction("PEEK", "OWNER")),
        Some(owner) => {
            Ok(PageRequest { mode: Mode::Claim { owner, lease: lease.unwrap_or(DEFAULT_LEASE) }, ..request })
        }
        None if lease.is_some() => Err(needs_owner("LEASE")),
        None => Ok(request),
    }
}
