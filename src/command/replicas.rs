//! `RL.REPLICAS` tells a caller whether there is a replica to wait for.
//!
//! `INFO` and `ROLE` need an operator's rights, and `WAIT 0 0` answers 0 on a busy Redis 7.0.

use crate::core::error::Result;
use crate::server::spec::{Effect, Keys, Param, Spec, Version};
use crate::server::{Arg, Command, Context};

pub struct Replicas;

impl Command for Replicas {
    const SPEC: Spec = Spec {
        name: c"rl.replicas",
        summary: c"Counts the replicas of the key's node that are online.",
        complexity: c"O(N) for N replicas",
        since: Version::V0_4,
        effect: Effect::AddressesNode,
        keys: Keys::First,
        arity: 2,
        params: &[Param::KEY],
        reply: "the number of replicas",
        example: &[("RL.REPLICAS job", "0")],
    };

    fn run(ctx: &mut Context, _key: &[Arg]) -> Result<()> {
        ctx.reply_count(ctx.online_replicas());
        Ok(())
    }
}
