//! `RL.RELEASE`.

use super::words;
use crate::rule::error::Result;
use crate::rule::lease;
use crate::server::spec::{Effect, Keys, Param, Spec};
use crate::server::{Arg, Command, Context};
use crate::wait;

pub struct Release;

impl Command for Release {
    const SPEC: Spec = Spec {
        name: c"rl.release",
        summary: c"Gives up a hold on a lock, an idempotency claim or a page claim.",
        complexity: c"O(N) for N holds or claims",
        effect: Effect::Finishes,
        keys: Keys::First,
        arity: -3,
        params: &[Param::KEY, Param::text(c"owner"), Param::text(c"id").after(c"ID").optional()],
    };

    fn run(ctx: &mut Context, name: Arg, args: &[Arg]) -> Result<()> {
        let mut words = words(args);
        let (owner, mut id) = (words.name("owner")?, None);
        while let Some(option) = words.option(&["ID"])? {
            id = Some(words.name(option)?);
        }
        let now = ctx.now();
        let key = ctx.open(name, now)?;
        let (released, change) = lease::release(key.stored(), owner, id, now)?;
        key.apply(&change)?;
        if released {
            wait::serve(ctx, name, now);
        }
        ctx.reply_integer(released.into());
        Ok(())
    }
}
