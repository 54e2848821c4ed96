//! `RL.RESERVE` charges several rules as `RL.ALL` does, and keeps a receipt to resend or settle.

use super::all::{KEYS_AND_RULES, OPTIONS};
use super::arguments::{key_and_words, receipt_and_keys, rules_and_options};
use crate::core::error::Result;
use crate::decide::combined::reservation::Reservation;
use crate::reply::stats;
use crate::server::spec::{Effect, Keys, Param, Shape, Spec, Version};
use crate::server::{Arg, Command, Context};
use crate::wait;

pub struct Reserve;

impl Command for Reserve {
    const SPEC: Spec = Spec {
        name: c"rl.reserve",
        summary: c"Charges several limits as RL.ALL does, and keeps a receipt to resend or settle.",
        complexity: c"O(N) for N rules",
        since: Version::V0_1,
        effect: Effect::Grants,
        keys: Keys::EveryOther,
        arity: -5,
        params: &[Param::new(c"receipt", Shape::Key(0)), Param::text(c"ttl"), KEYS_AND_RULES, OPTIONS],
        reply: "[allowed, limit, remaining, retry_after_ms, reset_after_ms, [the reply of each rule, ...]]; with CHOICE, the granted choice or nil follows; a LOCK rule gives [allowed, permits, free_permits, retry_after_ms, lease_ms, fence]",
        example: &[(
            r#"RL.RESERVE r7 10m tokens "FIXED 1000 1m COST 800""#,
            "[1,1000,200,0,60000,[[1,1000,200,0,60000]]]",
        )],
    };

    fn run(ctx: &mut Context, args: &[Arg]) -> Result<()> {
        let (receipt, mut words) = key_and_words(args)?;
        let ttl = words.duration("ttl")?;
        let (pairs, mut options) = rules_and_options(args.get(2..).unwrap_or_default())?;
        let request = Reservation::parse(
            receipt.bytes(),
            ttl,
            pairs.iter().map(|pair| pair.map(Arg::bytes)),
            &mut options,
        )?;
        wait::admit(ctx, &receipt_and_keys(receipt, pairs), request, &options.queueing, &stats::RESERVE)
    }
}
