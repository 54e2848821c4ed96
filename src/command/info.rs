//! `RL.INFO`.

use super::arguments::key_and_words;
use crate::core::error::Result;
use crate::decide::describe::{Field, Value, describe};
use crate::server::spec::{Effect, Keys, Param, Release, Spec};
use crate::server::{Arg, Command, Context};
use crate::wait;

pub struct Info;

impl Command for Info {
    const SPEC: Spec = Spec {
        name: c"rl.info",
        summary: c"Describes what a key of redis-rl holds, for people.",
        complexity: c"O(N) for N holds, claims or rules",
        since: Release::V0_1,
        effect: Effect::Reads,
        keys: Keys::First,
        arity: 2,
        params: &[Param::KEY],
    };

    fn run(ctx: &mut Context, args: &[Arg]) -> Result<()> {
        let (name, _) = key_and_words(args)?;
        let now = ctx.now();
        let waiting = wait::waiters_at(ctx, name, now).count;
        let key = ctx.open_to_read(name, now)?;
        match key.stored().map_or(Ok(None), |stored| describe(stored, waiting, now))? {
            Some(fields) => reply_fields(key.ctx, &fields),
            None => key.ctx.reply_nil(),
        }
        Ok(())
    }
}

fn reply_fields(ctx: &Context, fields: &[Field]) {
    ctx.reply_map(fields.len());
    for (name, value) in fields {
        ctx.reply_bytes(name.as_bytes());
        match value {
            Value::Nil => ctx.reply_nil(),
            Value::Integer(number) => ctx.reply_integer(*number),
            Value::Bytes(bytes) => ctx.reply_bytes(bytes),
            Value::List(items) => {
                ctx.reply_array(items.len());
                items.iter().for_each(|item| reply_fields(ctx, item));
            }
        }
    }
}
