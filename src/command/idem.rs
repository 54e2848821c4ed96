//! `RL.IDEM` lets a request run once, and gives its duplicates the stored result.

use super::arguments::key_and_words;
use super::{reply, stats};
use crate::core::error::Result;
use crate::decide::claim::idem::Standing;
use crate::decide::claim::idem_request::{IdemAnswer, IdemRequest};
use crate::server::spec::{Effect, Keys, Param, Shape, Spec, Version};
use crate::server::{Arg, Command, Context};
use crate::wait::{self, Replying};

const CLAIM: Param = Param::new(
    c"claim",
    Shape::Block(&[
        Param::text(c"owner").after(c"OWNER"),
        Param::text(c"lease").after(c"LEASE").optional(),
        Param::flag(c"notakeover", c"NOTAKEOVER").optional(),
        Param::text(c"duration").after(c"WAIT").optional(),
    ]),
);

/// `Idem` is the command `RL.IDEM`.
pub struct Idem;

impl Command for Idem {
    const SPEC: Spec = Spec {
        name: c"rl.idem",
        summary: c"Lets a request run once, and gives its duplicates the stored result.",
        complexity: c"O(1), plus the size of a result",
        since: Version::V0_1,
        effect: Effect::GrantsOrWaits,
        keys: Keys::First,
        arity: -3,
        params: &[
            Param::KEY,
            Param::text(c"ttl"),
            Param::text(c"fingerprint").after(c"FINGERPRINT").optional(),
            Param::new(c"mode", Shape::OneOf(&[Param::flag(c"peek", c"PEEK"), CLAIM])).optional(),
        ],
        reply: "[proceed, status, attempt, retry_after_ms, result]",
        example: &[("RL.IDEM pay:42 1d OWNER a1", r#"[1,"new",1,0,null]"#)],
    };

    fn run(ctx: &mut Context, args: &[Arg]) -> Result<()> {
        let (key, words) = key_and_words(args)?;
        wait::admit(ctx, &[key], IdemRequest::parse(words)?, IdemRequest::into_owned, reply)
    }
}

#[inline]
fn reply(Replying { ctx, attachment, .. }: Replying, answer: &IdemAnswer) {
    let IdemAnswer { outcome: Standing { status, attempt }, took_over } = *answer;
    stats::count_idem(status, took_over);
    ctx.reply_array(5);
    ctx.reply_integer(status.proceeds().into());
    ctx.reply_bytes(status.name().as_bytes());
    ctx.reply_count(attempt);
    reply::retry(ctx, status.retry());
    match attachment {
        Some(result) => ctx.reply_bytes(result),
        None => ctx.reply_nil(),
    }
}
