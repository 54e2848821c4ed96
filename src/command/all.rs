//! `RL.ALL`, and the parts of it that `RL.RESERVE` shares.

use std::iter;

use super::syntax::rule::parse_text;
use crate::rule::combined::{self, MAX_RULES};
use crate::rule::error::{Error, Result};
use crate::rule::limiter::{Mode, Rule};
use crate::server::spec::{Effect, Keys, Param, Shape, Spec};
use crate::server::{Arg, Command, Context};
use crate::{reply, stats};

pub const KEYS_AND_RULES: Param =
    Param::new(c"limit", Shape::Block(&[Param::KEY, Param::text(c"rule")])).repeated();

pub struct All;

impl Command for All {
    const SPEC: Spec = Spec {
        name: c"rl.all",
        summary: c"Checks several limits at once, and charges all of them or none.",
        complexity: c"O(N) for N rules",
        effect: Effect::Grants,
        keys: Keys::EveryOther,
        arity: -3,
        params: &[KEYS_AND_RULES],
    };

    fn run(ctx: &mut Context, key: Arg, args: &[Arg]) -> Result<()> {
        check_pairs("rule", args.len().saturating_add(1))?;
        let rules = parse_rules(args.iter().step_by(2))?;
        let peeks = rules.iter().filter(|rule| rule.mode == Mode::Peek).count();
        if peeks != 0 && peeks != rules.len() {
            return Err(Error::invalid("PEEK must be on every rule or on none"));
        }
        let now = ctx.now();
        let keys = ctx.open_all(iter::once(key).chain(args.iter().copied().skip(1).step_by(2)), now)?;
        let decisions = combined::decide(rules.iter().zip(keys.stored()), now)?;
        keys.apply(decisions.iter().map(|decision| &decision.change))?;
        reply::verdicts(ctx, &stats::ALL, decisions.iter().map(|decision| decision.verdict));
        Ok(())
    }
}

/// Checks how many arguments there are of keys that are each followed by a `companion`.
pub fn check_pairs(companion: &str, arguments: usize) -> Result<()> {
    if !arguments.is_multiple_of(2) {
        Err(Error::invalid(format_args!("each key must be followed by its {companion}, as one argument")))
    } else if arguments / 2 > MAX_RULES {
        Err(Error::invalid(format_args!("a call may have at most {MAX_RULES} keys with a {companion}")))
    } else {
        Ok(())
    }
}

#[inline(always)]
pub fn parse_rules<'a>(texts: impl ExactSizeIterator<Item = &'a Arg<'a>>) -> Result<Vec<Rule>> {
    let mut rules = Vec::with_capacity(texts.len());
    for (number, text) in (1..=MAX_RULES).zip(texts) {
        rules.push(parse_text(text.bytes()).map_err(|error| match error {
            Error::Invalid(cause) => Error::invalid(format_args!("rule {number}: {cause}")),
            other => other,
        })?);
    }
    Ok(rules)
}
