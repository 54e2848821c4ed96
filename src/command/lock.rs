//! `RL.LOCK`.

use super::syntax::{Words, contradiction};
use super::words;
use crate::rule::error::Result;
use crate::rule::lock::{self, MAX_PERMITS, Terms};
use crate::rule::time::Millis;
use crate::server::spec::{Effect, Keys, Param, Shape, Spec};
use crate::server::{Arg, Command, Context};
use crate::wait::{self, Answer, Caller};

pub struct Lock;

impl Command for Lock {
    const SPEC: Spec = Spec {
        name: c"rl.lock",
        summary: c"Takes a reentrant, fair, fenced lock, a permit of a semaphore or a read lock.",
        complexity: c"O(N) for N holds",
        effect: Effect::GrantsOrWaits,
        keys: Keys::First,
        arity: -4,
        params: &[
            Param::KEY,
            Param::text(c"owner"),
            Param::text(c"lease"),
            Param::text(c"id").after(c"ID").optional(),
            Param::text(c"duration").after(c"WAIT").optional(),
            Param::new(
                c"sharing",
                Shape::OneOf(&[
                    Param::flag(c"shared", c"SHARED"),
                    Param::integer(c"permits").after(c"PERMITS"),
                ]),
            )
            .optional(),
        ],
    };

    fn run(ctx: &mut Context, name: Arg, args: &[Arg]) -> Result<()> {
        let (caller, terms) = parse(words(args))?;
        let now = ctx.now();
        let arrival = wait::arrive(ctx, name, &caller, now);
        let key = ctx.open(name, now)?;
        let mut lock = lock::Lock::read(key.stored(), now)?;
        let outcome = wait::with_last_fence(|last| {
            lock.acquire_behind(arrival.queued_for, caller.owner, caller.tag, terms, last)
        })?;
        let change = lock.change();
        drop(lock);
        key.apply(&change)?;
        arrival.answer_or_wait(ctx, name, &caller, &Answer::Lock(outcome), now);
        Ok(())
    }
}

#[inline]
pub fn parse<'a>(mut words: Words<impl Iterator<Item = &'a [u8]>>) -> Result<(Caller<'a>, Terms)> {
    let (owner, lease) = (words.name("owner")?, words.duration("lease")?);
    let (mut id, mut wait, mut permits) = (&[][..], Millis::ZERO, None);
    while let Some(option) = words.option(&["ID", "WAIT", "SHARED", "PERMITS"])? {
        match option {
            "ID" => id = words.name(option)?,
            "WAIT" => wait = words.duration_or_zero(option)?,
            _ if permits.is_some() => return Err(contradiction("SHARED", "PERMITS")),
            "SHARED" => permits = Some(MAX_PERMITS),
            _ => permits = Some(words.count_within(option, 1, MAX_PERMITS.into())? as u16),
        }
    }
    let terms = Terms { lease, permits: permits.unwrap_or(1) };
    Ok((Caller { owner, tag: id, terms: wait::Terms::Lock(terms), wait }, terms))
}
