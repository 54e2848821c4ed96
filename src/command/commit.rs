//! `RL.COMMIT` records that a claimed request is done, or that a claimed page was served.

use strum::{IntoStaticStr, VariantArray};

use super::arguments::key_and_words;
use crate::core::error::{Error, Result};
use crate::core::words::Words;
use crate::core::words::mistake::contradiction;
use crate::decide::claim::finish::{self, Committed};
use crate::server::spec::{Effect, Keys, Param, Shape, Spec, Version};
use crate::server::{Arg, Command, Context, settings};
use crate::wait;

#[derive(Clone, Copy, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "UPPERCASE")]
enum Opt {
    Result,
    Rows,
}

pub struct Commit;

impl Command for Commit {
    const SPEC: Spec = Spec {
        name: c"rl.commit",
        summary:
            c"Records that a claimed request is done, with its result, or that a claimed page was served.",
        complexity: c"O(N) for N claims, plus the size of a result",
        since: Version::V0_1,
        effect: Effect::Finishes,
        keys: Keys::First,
        arity: -3,
        params: &[
            Param::KEY,
            Param::text(c"owner"),
            Param::new(
                c"record",
                Shape::OneOf(&[
                    Param::text(c"result").after(c"RESULT"),
                    Param::integer(c"rows").after(c"ROWS").since(Version::V0_2),
                ]),
            )
            .optional(),
        ],
        reply: "1, or 0 if the owner holds nothing",
        example: &[
            ("RL.IDEM pay:42 1d OWNER a1", r#"[1,"new",1,0,null]"#),
            ("RL.COMMIT pay:42 a1 RESULT charged", "1"),
        ],
    };

    fn run(ctx: &mut Context, args: &[Arg]) -> Result<()> {
        let (name, words) = key_and_words(args)?;
        let (owner, record) = parse(words)?;
        let result = if matches!(record, Committed::ResultBytes(_)) { args.last().copied() } else { None };
        let now = ctx.now();
        let key = ctx.open(name, now)?;
        let (committed, change) = finish::commit(key.stored(), owner, record, now)?;
        key.apply_appending(&change.confirmed_if(committed), result)?;
        if committed {
            wait::wake(ctx, &[name]);
        }
        ctx.reply_integer(committed.into());
        Ok(())
    }
}

#[inline]
pub fn parse<'a>(mut words: Words<impl Iterator<Item = &'a [u8]>>) -> Result<(&'a [u8], Committed)> {
    let owner = words.name("owner")?;
    let mut record = Committed::Nothing;
    let most_bytes = settings::max_result_bytes();
    while let Some(option) = words.option()? {
        record = match option {
            Opt::Result | Opt::Rows if record != Committed::Nothing => {
                return Err(contradiction("RESULT", "ROWS"));
            }
            Opt::Rows => Committed::Rows(words.count("ROWS")?),
            Opt::Result => match words.word("RESULT")?.len() {
                bytes if bytes <= most_bytes => Committed::ResultBytes(bytes),
                bytes => {
                    return Err(Error::invalid(format_args!(
                        "RESULT must be at most {most_bytes} bytes (rl.max-result-bytes), not {bytes}"
                    )));
                }
            },
        };
    }
    Ok((owner, record))
}
