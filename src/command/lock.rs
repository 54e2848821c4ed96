//! `RL.LOCK` takes a lock, a permit of a semaphore or a read lock.

use super::arguments::key_and_words;
use super::limiter::{INBOX, PRIORITY, TENANT};
use crate::core::error::Result;
use crate::decide::claim::lock_request::LockRequest;
use crate::decide::queueing::Queueing;
use crate::reply::stats;
use crate::server::spec::{Effect, Keys, Param, Shape, Spec, Version};
use crate::server::{Arg, Command, Context};
use crate::wait;

pub struct Lock;

impl Command for Lock {
    const SPEC: Spec = Spec {
        name: c"rl.lock",
        summary: c"Takes a reentrant, fair, fenced lock, a permit of a semaphore or a read lock.",
        complexity: c"O(N) for N holds",
        since: Version::V0_1,
        effect: Effect::GrantsOrWaits,
        keys: Keys::First,
        arity: -4,
        params: &[
            Param::KEY,
            Param::text(c"owner"),
            Param::text(c"lease"),
            Param::text(c"id").after(c"ID").optional(),
            Param::text(c"duration").after(c"WAIT").optional(),
            Param::new(
                c"sharing",
                Shape::OneOf(&[
                    Param::flag(c"shared", c"SHARED"),
                    Param::new(
                        c"semaphore",
                        Shape::Block(&[
                            Param::integer(c"permits").after(c"PERMITS"),
                            Param::integer(c"cost").after(c"COST").optional().since(Version::V0_3),
                        ]),
                    ),
                ]),
            )
            .optional(),
            PRIORITY,
            INBOX,
            TENANT,
        ],
        reply: "[1, fence, holds, lease_ms], or [0, 0, 0, retry_after_ms]",
        example: &[("RL.LOCK job ann 30s ID 1", "[1,1798232400123456,1,30000]")],
    };

    fn run(ctx: &mut Context, args: &[Arg]) -> Result<()> {
        let (key, words) = key_and_words(args)?;
        let mut queueing = Queueing::default();
        let request = LockRequest::parse(words, &mut queueing)?;
        wait::admit(ctx, &[key], request, &queueing, &stats::LOCK)
    }
}
