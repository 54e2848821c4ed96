//! `RL.COMMIT`.

use strum::{IntoStaticStr, VariantArray};

use super::arguments::key_and_words;
use crate::core::error::{Error, Result};
use crate::decide::claim::finish;
use crate::server::spec::{Effect, Keys, Param, Release, Spec};
use crate::server::{Arg, Command, Context, settings};
use crate::wait;

#[derive(Clone, Copy, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "UPPERCASE")]
enum Opt {
    Result,
}

pub struct Commit;

impl Command for Commit {
    const SPEC: Spec = Spec {
        name: c"rl.commit",
        summary:
            c"Records that a claimed request is done, with its result, or that a claimed page was served.",
        complexity: c"O(N) for N claims, plus the size of a result",
        since: Release::V0_1,
        effect: Effect::Finishes,
        keys: Keys::First,
        arity: -3,
        params: &[Param::KEY, Param::text(c"owner"), Param::text(c"result").after(c"RESULT").optional()],
    };

    fn run(ctx: &mut Context, args: &[Arg]) -> Result<()> {
        let (name, mut words) = key_and_words(args)?;
        let (owner, mut result_bytes) = (words.name("owner")?, None);
        while let Some(Opt::Result) = words.option()? {
            result_bytes = Some(words.word("RESULT")?.len());
        }
        let most_bytes = settings::max_result_bytes();
        if let Some(bytes) = result_bytes.filter(|bytes| *bytes > most_bytes) {
            return Err(Error::invalid(format_args!(
                "RESULT must be at most {most_bytes} bytes (rl.max-result-bytes), not {bytes}"
            )));
        }
        let now = ctx.now();
        let key = ctx.open(name, now)?;
        let (committed, change) = finish::commit(key.stored(), owner, result_bytes, now)?;
        key.apply_appending(&change.confirmed_if(committed), result_bytes.and(args.last().copied()))?;
        if committed {
            wait::wake(ctx, &[name], false, now);
        }
        ctx.reply_integer(committed.into());
        Ok(())
    }
}
