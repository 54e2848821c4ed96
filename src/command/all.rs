//! `RL.ALL` checks several limits at once, and charges all of them or none.

use super::arguments::{KeyList, rules_and_options};
use crate::core::error::{Error, Result};
use crate::decide::combined::any_rule::AnyRule;
use crate::decide::combined::rules::Rules;
use crate::reply::stats;
use crate::server::spec::{Effect, Keys, Param, Shape, Spec, Version};
use crate::server::{Arg, Command, Context};
use crate::wait;

pub const KEYS_AND_RULES: Param =
    Param::new(c"limit", Shape::Block(&[Param::KEY, Param::text(c"rule")])).repeated();
pub const OPTIONS: Param = Param::text(c"options").optional().since(Version::V0_3);

pub struct All;

impl Command for All {
    const SPEC: Spec = Spec {
        name: c"rl.all",
        summary: c"Checks several limits at once, and charges all of them or none.",
        complexity: c"O(N) for N rules",
        since: Version::V0_1,
        effect: Effect::Grants,
        keys: Keys::EveryOther,
        arity: -3,
        params: &[KEYS_AND_RULES, OPTIONS],
        reply: "[allowed, limit, remaining, retry_after_ms, reset_after_ms, [the reply of each rule, ...]]; with CHOICE, the granted choice or nil follows",
        example: &[(
            r#"RL.ALL ann "SLIDE 10 1m" team "FIXED 50 1h""#,
            "[1,10,9,0,60000,[[1,10,9,0,60000],[1,50,49,0,3600000]]]",
        )],
    };

    fn run(ctx: &mut Context, args: &[Arg]) -> Result<()> {
        let (pairs, mut options) = rules_and_options(args)?;
        let request = Rules::parse(pairs.iter().map(|[_, rule]| rule.bytes()), 0, &mut options)?;
        if request.rules.iter().any(AnyRule::is_lock) {
            return Err(Error::invalid("a LOCK rule works only in RL.RESERVE, whose receipt owns the lock"));
        }
        if request.rules.iter().any(AnyRule::peeks) && !request.rules.iter().all(AnyRule::peeks) {
            return Err(Error::invalid("PEEK must be on every rule or on none"));
        }
        let keys: KeyList = pairs.iter().map(|[key, _]| *key).collect();
        wait::admit(ctx, &keys, request, &options.queueing, &stats::ALL)
    }
}
