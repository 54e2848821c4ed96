//! `RL.INFO` describes what a key holds, and who waits for it.

use super::arguments::key_and_words;
use crate::core::error::Result;
use crate::decide::describe::describe;
use crate::reply;
use crate::server::spec::{Effect, Keys, Param, Spec, Version};
use crate::server::{Arg, Command, Context};
use crate::wait;

pub struct Info;

impl Command for Info {
    const SPEC: Spec = Spec {
        name: c"rl.info",
        summary: c"Describes what a key of redis-rl holds, for people.",
        complexity: c"O(N) for N holds, claims or rules",
        since: Version::V0_1,
        effect: Effect::Reads,
        keys: Keys::First,
        arity: 2,
        params: &[Param::KEY],
        reply: "a map that starts with kind and ttl_ms, or nil",
        example: &[
            ("RL.FIXED api:ann 100 1m", "[1,100,99,0,60000]"),
            ("RL.INFO api:ann", r#"{"kind":"fixed","ttl_ms":60000,"used":1,"waiting":0,"waiters":[]}"#),
        ],
    };

    fn run(ctx: &mut Context, args: &[Arg]) -> Result<()> {
        let (name, _) = key_and_words(args)?;
        let now = ctx.now();
        let waiters = wait::waiters_at(ctx, name, now)?;
        let key = ctx.open_to_read(name, now)?;
        match key.stored().map_or(Ok(None), |stored| describe(stored, &waiters, now))? {
            Some(fields) => reply::fields(key.ctx(), &fields),
            None => key.ctx().reply_nil(),
        }
        Ok(())
    }
}
