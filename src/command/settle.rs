//! `RL.SETTLE` replaces the reserved costs on a receipt with the real ones, and releases its locks.

use super::arguments::{key_and_words, pairs, receipt_and_keys};
use crate::core::error::Result;
use crate::decide::combined::settlement::Settlement;
use crate::server::spec::{Effect, Keys, Param, Shape, Spec, Version};
use crate::server::{Arg, Command, Context, OpenKeys};
use crate::wait;

pub struct Settle;

impl Command for Settle {
    const SPEC: Spec = Spec {
        name: c"rl.settle",
        summary: c"Replaces the reserved costs on a receipt with the real ones, once.",
        complexity: c"O(N) for N keys, plus the later hits of a sliding window that is refunded",
        since: Version::V0_1,
        effect: Effect::Finishes,
        keys: Keys::FirstThenEveryOther,
        arity: -4,
        params: &[
            Param::new(c"receipt", Shape::Key(0)),
            Param::new(
                c"charge",
                Shape::Block(&[Param::new(c"key", Shape::Key(1)), Param::integer(c"cost")]),
            )
            .repeated(),
        ],
        reply: "1, or 0 if there is no such receipt",
        example: &[
            (
                r#"RL.RESERVE r7 10m tokens "FIXED 1000 1m COST 800""#,
                "[1,1000,200,0,60000,[[1,1000,200,0,60000]]]",
            ),
            ("RL.SETTLE r7 tokens 312", "1"),
        ],
    };

    fn run(ctx: &mut Context, args: &[Arg]) -> Result<()> {
        let (receipt, mut words) = key_and_words(args)?;
        let pairs = pairs("cost", args.get(1..).unwrap_or_default())?;
        let mut real_costs = Vec::with_capacity(pairs.len());
        for _ in pairs {
            real_costs.push((words.word("key")?, words.count("cost")?));
        }
        let settlement = Settlement { receipt_name: receipt.bytes(), real_costs };

        let now = ctx.now();
        let names = receipt_and_keys(receipt, pairs);
        let keys = ctx.open_all(names.iter().copied(), now)?;
        let (has_receipt, changes) = keys.with_stored(|stored| settlement.decide(stored, now))?;
        keys.apply_all(&changes)?;
        wait::wake(ctx, &names);
        ctx.reply_integer(has_receipt.into());
        Ok(())
    }
}
