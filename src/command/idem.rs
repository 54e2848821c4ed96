//! `RL.IDEM`.

use super::syntax::{Words, contradiction, needs_owner};
use super::words;
use crate::rule::error::Result;
use crate::rule::idem::{self, MAX_FINGERPRINT_BYTES, Status, Terms};
use crate::rule::lease::DEFAULT_LEASE;
use crate::rule::time::Millis;
use crate::server::spec::{Effect, Keys, Param, Shape, Spec};
use crate::server::{Arg, Command, Context};
use crate::wait::{self, Answer, Arrival, Caller};
use crate::{reply, stats};

const CLAIM: Param = Param::new(
    c"claim",
    Shape::Block(&[
        Param::text(c"owner").after(c"OWNER"),
        Param::text(c"lease").after(c"LEASE").optional(),
        Param::flag(c"notakeover", c"NOTAKEOVER").optional(),
        Param::text(c"duration").after(c"WAIT").optional(),
    ]),
);

pub struct Idem;

impl Command for Idem {
    const SPEC: Spec = Spec {
        name: c"rl.idem",
        summary: c"Lets a request run once, and gives its duplicates the stored result.",
        complexity: c"O(1), plus the size of a result",
        effect: Effect::GrantsOrWaits,
        keys: Keys::First,
        arity: -3,
        params: &[
            Param::KEY,
            Param::text(c"ttl"),
            Param::text(c"fingerprint").after(c"FINGERPRINT").optional(),
            Param::new(c"mode", Shape::OneOf(&[Param::flag(c"peek", c"PEEK"), CLAIM])).optional(),
        ],
    };

    fn run(ctx: &mut Context, name: Arg, args: &[Arg]) -> Result<()> {
        let Request { fingerprint, terms, owner, peeks, wait } = parse(words(args))?;
        let caller = Caller {
            owner: owner.unwrap_or_default(),
            tag: fingerprint,
            terms: wait::Terms::Idem(terms),
            wait,
        };
        let now = ctx.now();
        let arrival = if peeks { Arrival::default() } else { wait::arrive(ctx, name, &caller, now) };
        let key = ctx.open(name, now)?;
        let mut idem = idem::Idem::read(key.stored(), now.ms)?;
        let outcome = match owner {
            Some(owner) => idem.claim(owner, fingerprint, terms),
            None if peeks => idem.peek(fingerprint),
            None => idem.filter(fingerprint, terms.ttl),
        };
        if outcome.status == Status::Done {
            // Nothing has changed, and the result goes out straight from the key.
            reply::idem(key.ctx, outcome, idem.result);
            return Ok(());
        }
        if idem.took_over {
            stats::TAKEOVERS.add_one();
        }
        let change = idem.change();
        key.apply(&change)?;
        arrival.answer_or_wait(ctx, name, &caller, &Answer::Idem(outcome, None), now);
        Ok(())
    }
}

pub struct Request<'a> {
    fingerprint: &'a [u8],
    terms: Terms,
    owner: Option<&'a [u8]>,
    peeks: bool,
    wait: Millis,
}

#[inline]
pub fn parse<'a>(mut words: Words<impl Iterator<Item = &'a [u8]>>) -> Result<Request<'a>> {
    let terms = Terms { ttl: words.duration("ttl")?, lease: DEFAULT_LEASE, allows_takeover: true };
    let mut request = Request { fingerprint: &[], terms, owner: None, peeks: false, wait: Millis::ZERO };
    let mut option_of_claim = None;
    while let Some(option) = words.option(&["OWNER", "FINGERPRINT", "PEEK", "LEASE", "NOTAKEOVER", "WAIT"])? {
        match option {
            "OWNER" => request.owner = Some(words.name(option)?),
            "FINGERPRINT" => request.fingerprint = words.bytes_up_to(option, MAX_FINGERPRINT_BYTES)?,
            "PEEK" => request.peeks = true,
            "LEASE" => (request.terms.lease, option_of_claim) = (words.duration(option)?, Some(option)),
            "NOTAKEOVER" => (request.terms.allows_takeover, option_of_claim) = (false, Some(option)),
            _ => (request.wait, option_of_claim) = (words.duration_or_zero(option)?, Some(option)),
        }
    }
    match (request.owner, option_of_claim) {
        (Some(_), _) if request.peeks => Err(contradiction("PEEK", "OWNER")),
        (None, Some(option)) => Err(needs_owner(option)),
        _ => Ok(request),
    }
}
