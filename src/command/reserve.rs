//! `RL.RESERVE`.

use std::iter;

use super::all::{self, KEYS_AND_RULES};
use super::syntax::rule::parse_text;
use super::words;
use crate::rule::change::Change;
use crate::rule::combined;
use crate::rule::error::{Error, Result};
use crate::rule::limiter::{Mode, Rule};
use crate::rule::receipt::{Line, MAX_KEY_BYTES, Receipt};
use crate::server::spec::{Effect, Keys, Param, Shape, Spec};
use crate::server::{Arg, Command, Context};
use crate::{reply, stats};

pub struct Reserve;

impl Command for Reserve {
    const SPEC: Spec = Spec {
        name: c"rl.reserve",
        summary: c"Charges several limits as RL.ALL does, and keeps a receipt to resend or settle.",
        complexity: c"O(N) for N rules",
        effect: Effect::Grants,
        keys: Keys::EveryOther,
        arity: -5,
        params: &[Param::new(c"receipt", Shape::Key(0)), Param::text(c"ttl"), KEYS_AND_RULES],
    };

    fn run(ctx: &mut Context, receipt_name: Arg, args: &[Arg]) -> Result<()> {
        let ttl = words(args).duration("ttl")?;
        let pairs = args.get(1..).unwrap_or_default();
        all::check_pairs("rule", pairs.len())?;
        let rules = all::parse_rules(pairs.iter().skip(1).step_by(2))?;
        let pairs: &[[Arg; 2]] = pairs.as_chunks().0;
        if rules.iter().any(|rule| rule.mode == Mode::Peek) {
            return Err(Error::invalid("PEEK reserves nothing; use it with RL.ALL"));
        }
        if pairs.iter().any(|[key, _]| key.bytes().len() > MAX_KEY_BYTES) {
            return Err(Error::invalid(format_args!(
                "a key on a receipt must be at most {MAX_KEY_BYTES} bytes"
            )));
        }

        let now = ctx.now();
        let keys = ctx.open_all(iter::once(receipt_name).chain(pairs.iter().map(|[key, _]| *key)), now)?;
        let receipt = Receipt::read(keys.stored().next().flatten(), now.ms)?;
        if let Some(receipt) = receipt {
            check_resent(&receipt, pairs, &rules)?;
            let verdicts: Vec<_> = receipt.lines.iter().map(|line| line.verdict).collect();
            keys.apply(iter::once(&Change::Confirm).chain(iter::repeat(&Change::Keep)))?;
            reply::verdicts(ctx, &stats::RESERVE, verdicts.into_iter());
            return Ok(());
        }

        let decisions = combined::decide(rules.iter().zip(keys.stored().skip(1)), now)?;
        let lines = pairs.iter().zip(&decisions).map(|([key, rule_text], decision)| Line {
            key: key.bytes(),
            rule_text: rule_text.bytes(),
            verdict: decision.verdict,
            mark: decision.mark,
            real_cost: None,
        });
        let receipt = Receipt { ends_at: now.ms.plus(ttl), lines: lines.collect() };
        let allowed = decisions.iter().all(|decision| decision.verdict.allowed);
        let written = if allowed { receipt.write() } else { Change::Keep };
        keys.apply(iter::once(&written).chain(decisions.iter().map(|decision| &decision.change)))?;
        reply::verdicts(ctx, &stats::RESERVE, decisions.iter().map(|decision| decision.verdict));
        Ok(())
    }
}

/// Whether this is the call that the receipt was written for.
fn check_resent(receipt: &Receipt, pairs: &[[Arg; 2]], rules: &[Rule]) -> Result<()> {
    let same = |(line, ([key, _], rule)): (&Line, (&[Arg; 2], &Rule))| {
        line.key == key.bytes() && parse_text(line.rule_text).as_ref() == Ok(rule)
    };
    if receipt.lines.len() == rules.len() && receipt.lines.iter().zip(pairs.iter().zip(rules)).all(same) {
        Ok(())
    } else {
        Err(Error::invalid("the receipt is for other keys or rules"))
    }
}
