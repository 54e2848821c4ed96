//! `RL.EXTEND` lengthens the lease of a lock, a request or a page.

use super::arguments::key_and_words;
use crate::core::error::Result;
use crate::decide::claim::finish;
use crate::server::spec::{Effect, Keys, Param, Spec, Version};
use crate::server::{Arg, Command, Context};

pub struct Extend;

impl Command for Extend {
    const SPEC: Spec = Spec {
        name: c"rl.extend",
        summary: c"Lengthens the lease of a lock, an idempotency claim or a page claim.",
        complexity: c"O(N) for N holds or claims",
        since: Version::V0_1,
        effect: Effect::Finishes,
        keys: Keys::First,
        arity: 4,
        params: &[Param::KEY, Param::text(c"owner"), Param::text(c"lease")],
        reply: "the lease left in ms, or 0 if the owner holds nothing",
        example: &[
            ("RL.LOCK job ann 30s ID 1", "[1,1798232400123456,1,30000]"),
            ("RL.EXTEND job ann 1m", "60000"),
        ],
    };

    fn run(ctx: &mut Context, args: &[Arg]) -> Result<()> {
        let (key, mut words) = key_and_words(args)?;
        let owner = words.name("owner")?;
        let lease = words.duration("lease")?;
        let now = ctx.now();
        let key = ctx.open(key, now)?;
        let (lease_left, change) = finish::extend(key.stored(), owner, lease, now)?;
        key.apply(&change.confirmed_if(lease_left.is_some()))?;
        ctx.reply_count(lease_left.unwrap_or_default().0);
        Ok(())
    }
}
