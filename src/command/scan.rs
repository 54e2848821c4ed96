//! `RL.SCAN` walks the module's keys, and describes each as `RL.INFO` does.

use strum::{IntoStaticStr, VariantArray};

use super::arguments::words;
use crate::core::error::Result;
use crate::core::words::mistake::expected;
use crate::core::words::{Keyword, Words};
use crate::decide::describe::{Field, KeyKind, Value, describe, text};
use crate::reply;
use crate::server::spec::{Effect, Keys, Param, Spec, Version};
use crate::server::{Arg, Command, Context, Rights};
use crate::wait;

const DEFAULT_COUNT: u64 = 100;
const MAX_COUNT: u64 = 1_000;
/// The keys come in steps of about this many, so that a call can stop early when they are large.
const KEYS_PER_STEP: u64 = 4;
/// A call stops early once it has described this many list items, such as holders, for each of its `COUNT`.
const ITEMS_PER_COUNT: usize = 2;

#[derive(Clone, Copy, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "UPPERCASE")]
enum Opt {
    Match,
    Count,
    Kind,
    Status,
}

#[derive(Clone, Copy, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
enum Status {
    Busy,
    Done,
    Unknown,
    Overridden,
    Waited,
}

impl Status {
    fn is_shown_by(self, fields: &[Field]) -> bool {
        match self {
            Self::Busy | Self::Done | Self::Unknown => fields.contains(&text("status", self.name())),
            Self::Overridden => fields.iter().any(|(name, _)| *name == "override"),
            Self::Waited => fields.iter().any(|field| matches!(field, ("waiting", Value::Integer(1..)))),
        }
    }
}

pub struct Query<'a> {
    cursor: &'a [u8],
    pattern: &'a [u8],
    count: u64,
    kind: Option<KeyKind>,
    status: Option<Status>,
}

pub struct Scan;

impl Command for Scan {
    const SPEC: Spec = Spec {
        name: c"rl.scan",
        summary:
            c"Walks the keys of redis-rl as SCAN does, and describes each. It ends when the cursor is 0.",
        complexity: c"O(N) for a COUNT of N",
        since: Version::V0_2,
        effect: Effect::Inspects,
        keys: Keys::None,
        arity: -2,
        params: &[
            Param::integer(c"cursor"),
            Param::text(c"pattern").after(c"MATCH").optional(),
            Param::integer(c"count").after(c"COUNT").optional(),
            Param::text(c"kind").after(c"KIND").optional(),
            Param::text(c"status").after(c"STATUS").optional(),
        ],
        reply: "[cursor, [[key, what RL.INFO gives], ...]]",
        example: &[
            ("RL.FIXED api:ann 100 1m", "[1,100,99,0,60000]"),
            (
                "RL.SCAN 0 KIND fixed",
                r#"["0",[["api:ann",{"kind":"fixed","ttl_ms":60000,"used":1,"waiting":0,"waiters":[]}]]]"#,
            ),
        ],
    };

    fn run(ctx: &mut Context, args: &[Arg]) -> Result<()> {
        let Query { cursor, pattern, count, kind, status } = parse(words(args))?;
        let rights = Rights::of_caller(ctx);
        let now = ctx.now();
        let mut cursor = cursor.to_vec();
        let mut found = Vec::new();
        let mut items = 0usize;
        for _ in 0..count.div_ceil(KEYS_PER_STEP) {
            let (next_cursor, names) = ctx.scan(&cursor, pattern, count.min(KEYS_PER_STEP))?;
            cursor = next_cursor;
            for name in names.into_iter().filter(|name| rights.may_read(name.arg())) {
                let waiters = wait::waiters_at(ctx, name.arg(), now)?;
                let Some(Ok(Some(fields))) =
                    ctx.inspect(name.arg(), now, |stored| describe(stored, &waiters, now))
                else {
                    continue;
                };
                items = items.saturating_add(list_items(&fields));
                let has_kind = kind.is_none_or(|kind| fields.contains(&text("kind", kind.name())));
                if has_kind && status.is_none_or(|status| status.is_shown_by(&fields)) {
                    found.push((name, fields));
                }
            }
            if cursor == b"0" || items > ITEMS_PER_COUNT.saturating_mul(count as usize) {
                break;
            }
        }
        ctx.reply_array(2);
        ctx.reply_bytes(&cursor);
        ctx.reply_array(found.len());
        for (name, fields) in found {
            ctx.reply_array(2);
            ctx.reply_bytes(name.arg().bytes());
            reply::fields(ctx, &fields);
        }
        Ok(())
    }
}

fn list_items(fields: &[Field]) -> usize {
    fields.iter().map(|(_, value)| if let Value::List(items) = value { items.len() } else { 0 }).sum()
}

pub fn parse<'a>(mut words: Words<impl Iterator<Item = &'a [u8]>>) -> Result<Query<'a>> {
    let cursor = words.word("cursor")?;
    if !cursor.iter().all(u8::is_ascii_digit)
        || !str::from_utf8(cursor).is_ok_and(|text| text.parse::<u64>().is_ok())
    {
        return Err(expected("cursor", "0, or what the last call gave", cursor));
    }
    let mut query = Query { cursor, pattern: b"*", count: DEFAULT_COUNT, kind: None, status: None };
    while let Some(option) = words.option::<Opt>()? {
        let name = option.name();
        match option {
            Opt::Match => query.pattern = words.word(name)?,
            Opt::Count => query.count = words.count_within(name, 1, MAX_COUNT)?,
            Opt::Kind => query.kind = Some(words.keyword(name)?),
            Opt::Status => query.status = Some(words.keyword(name)?),
        }
    }
    Ok(query)
}
