//! `RL.EXTEND` lengthens the lease of a lock, a request or a page, or the life of a receipt.

use super::arguments::key_and_words;
use crate::core::error::Result;
use crate::decide::claim::finish;
use crate::decide::combined::receipt;
use crate::server::spec::{Effect, Keys, Param, Spec, Version};
use crate::server::{Arg, Command, Context};

pub struct Extend;

impl Command for Extend {
    const SPEC: Spec = Spec {
        name: c"rl.extend",
        summary: c"Lengthens the lease of a lock or a claim, or the life of a receipt, whose owner is its own name.",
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
        let (name, mut words) = key_and_words(args)?;
        // A receipt without locks may have a name that is too long for any other owner.
        let is_own_name = args.get(1).is_some_and(|owner| owner.bytes() == name.bytes());
        let owner = if is_own_name { words.word("owner")? } else { words.name("owner")? };
        let lease = words.duration("lease")?;
        let now = ctx.now();
        let key = ctx.open(name, now)?;
        let (lease_left, change) = if receipt::is_receipt(key.stored()) {
            receipt::extend(key.stored(), is_own_name, lease, now.ms)?
        } else {
            finish::extend(key.stored(), owner, lease, now)?
        };
        key.apply(&change.confirmed_if(lease_left.is_some()))?;
        ctx.reply_count(lease_left.unwrap_or_default().0);
        Ok(())
    }
}
