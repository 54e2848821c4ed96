//! `RL.SETTLE`.

use std::iter;

use super::all::check_pairs;
use super::syntax::rule::parse_text;
use super::words;
use crate::rule::change::Change;
use crate::rule::error::{Error, Result};
use crate::rule::receipt::Receipt;
use crate::server::spec::{Effect, Keys, Param, Shape, Spec};
use crate::server::{Arg, Command, Context};

pub struct Settle;

impl Command for Settle {
    const SPEC: Spec = Spec {
        name: c"rl.settle",
        summary: c"Replaces the reserved costs on a receipt with the real ones, once.",
        complexity: c"O(N) for N keys, plus the later hits of a sliding window that is refunded",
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
    };

    fn run(ctx: &mut Context, receipt_name: Arg, args: &[Arg]) -> Result<()> {
        check_pairs("cost", args.len())?;
        let names = args.iter().copied().step_by(2);
        let mut words = words(args);
        let real_costs: Vec<_> =
            names.clone().map(|_| Ok((words.word("key")?, words.count("cost")?))).collect::<Result<_>>()?;

        let now = ctx.now();
        let keys = ctx.open_all(iter::once(receipt_name).chain(names), now)?;
        let Some(mut receipt) = Receipt::read(keys.stored().next().flatten(), now.ms)? else {
            keys.ctx.reply_integer(0);
            return Ok(());
        };
        let mut changes = vec![Change::Confirm];
        if let Some(lines) = receipt.settle(&real_costs)? {
            changes = vec![receipt.write()];
            for ((line, stored), (_, real_cost)) in lines.iter().zip(keys.stored().skip(1)).zip(real_costs) {
                let rule = parse_text(line.rule_text).map_err(|_| Error::Damaged)?;
                changes.push(rule.settle(line.mark, real_cost, stored, now)?);
            }
        }
        keys.apply(changes.iter().chain(iter::repeat(&Change::Keep)))?;
        ctx.reply_integer(1);
        Ok(())
    }
}
