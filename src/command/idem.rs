//! `RL.IDEM` lets a request run once, and gives its duplicates the stored result.

use super::arguments::key_and_words;
use super::limiter::INBOX;
use crate::core::error::Result;
use crate::decide::claim::idem_request::IdemRequest;
use crate::decide::queueing::Queueing;
use crate::reply::stats;
use crate::server::spec::{Effect, Keys, Param, Shape, Spec, Version};
use crate::server::{Arg, Command, Context};
use crate::wait;

const TAKEOVER: Param = Param::new(
    c"lapse",
    Shape::OneOf(&[
        Param::flag(c"takeover", c"TAKEOVER").since(Version::V0_4),
        Param::flag(c"notakeover", c"NOTAKEOVER"),
    ]),
)
.optional();

const CLAIM: Param = Param::new(
    c"claim",
    Shape::Block(&[
        Param::text(c"owner").after(c"OWNER"),
        Param::text(c"lease").after(c"LEASE").optional(),
        TAKEOVER,
        Param::text(c"duration").after(c"WAIT").optional(),
        INBOX,
        Param::text(c"text").after(c"NOTE").optional().since(Version::V0_3),
    ]),
);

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
        let mut queueing = Queueing::default();
        let request = IdemRequest::parse(words, &mut queueing)?;
        wait::admit(ctx, &[key], request, &queueing, &stats::IDEM)
    }
}
