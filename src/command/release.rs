//! `RL.RELEASE` gives up a hold on a lock, or the claim on a request or a page.

use strum::{IntoStaticStr, VariantArray};

use super::arguments::key_and_words;
use crate::core::error::Result;
use crate::decide::claim::finish;
use crate::server::spec::{Effect, Keys, Param, Spec, Version};
use crate::server::{Arg, Command, Context};
use crate::wait;

#[derive(Clone, Copy, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "UPPERCASE")]
enum Opt {
    Id,
}

pub struct Release;

impl Command for Release {
    const SPEC: Spec = Spec {
        name: c"rl.release",
        summary: c"Gives up a hold on a lock, an idempotency claim or a page claim.",
        complexity: c"O(N) for N holds or claims",
        since: Version::V0_1,
        effect: Effect::Finishes,
        keys: Keys::First,
        arity: -3,
        params: &[Param::KEY, Param::text(c"owner"), Param::text(c"id").after(c"ID").optional()],
        reply: "1, or 0 if the owner holds nothing",
        example: &[
            ("RL.LOCK job ann 30s ID 1", "[1,1798232400123456,1,30000]"),
            ("RL.RELEASE job ann ID 1", "1"),
        ],
    };

    fn run(ctx: &mut Context, args: &[Arg]) -> Result<()> {
        let (name, mut words) = key_and_words(args)?;
        let owner = words.name("owner")?;
        let mut id = None;
        while let Some(Opt::Id) = words.option()? {
            id = Some(words.name("ID")?);
        }
        let now = ctx.now();
        let key = ctx.open(name, now)?;
        let (released, change) = finish::release(key.stored(), owner, id, now)?;
        key.apply(&change)?;
        if released {
            wait::wake(ctx, &[name]);
        }
        ctx.reply_integer(released.into());
        Ok(())
    }
}
