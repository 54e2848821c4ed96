//! A call of `RL.IDEM` claims a request, filters a duplicate or only looks.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};

use strum::{IntoStaticStr, VariantArray};

use super::idem::{self, Idem, MAX_FINGERPRINT_BYTES, MAX_NOTE_BYTES, Status, Takeover, Terms};
use super::lease::DEFAULT_LEASE;
use crate::core::change::{Change, Stored};
use crate::core::error::Result;
use crate::core::time::{Millis, Now, Retry};
use crate::core::words::mistake::{contradiction, needs_owner};
use crate::core::words::{Keyword, Words};
use crate::decide::queueing::{InboxTag, Queueing};
use crate::decide::request::{
    Caller, Decision, Obstacle, OneKeyDecision, Outcome, Request, Situation, Waitable,
};

#[derive(Clone, Copy, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "UPPERCASE")]
enum Opt {
    Owner,
    Fingerprint,
    Peek,
    Lease,
    Takeover,
    NoTakeover,
    Wait,
    Inbox,
    Note,
}

pub struct IdemRequest<'a> {
    pub fingerprint: Cow<'a, [u8]>,
    /// Without an owner, the call is a duplicate filter.
    pub owner: Option<Cow<'a, [u8]>>,
    pub note: Cow<'a, [u8]>,
    pub terms: Terms,
    pub peeks: bool,
    pub wait: Millis,
}

/// A stored result goes with this answer as the decision's attachment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IdemAnswer {
    pub outcome: idem::Standing,
    pub took_over: bool,
}

impl<'a> IdemRequest<'a> {
    #[inline]
    pub fn parse(
        mut words: Words<impl Iterator<Item = &'a [u8]>>,
        queueing: &mut Queueing<'a>,
    ) -> Result<Self> {
        let mut terms =
            Terms { ttl: words.duration("ttl")?, lease: DEFAULT_LEASE, takeover: Takeover::Unasked };
        let mut owner = None;
        let mut fingerprint: &[u8] = &[];
        let mut note: &[u8] = &[];
        let mut peeks = false;
        let mut wait = Millis::ZERO;
        let mut option_of_claim = None;
        while let Some(option) = words.option::<Opt>()? {
            let name = option.name();
            match option {
                Opt::Owner => owner = Some(words.name(name)?),
                Opt::Fingerprint => fingerprint = words.bytes_up_to(name, MAX_FINGERPRINT_BYTES)?,
                Opt::Note => note = words.bytes_up_to(name, MAX_NOTE_BYTES)?,
                Opt::Peek => peeks = true,
                Opt::Lease => terms.lease = words.duration(name)?,
                Opt::Takeover | Opt::NoTakeover if terms.takeover != Takeover::Unasked => {
                    return Err(contradiction("TAKEOVER", "NOTAKEOVER"));
                }
                Opt::Takeover => terms.takeover = Takeover::Asks,
                Opt::NoTakeover => terms.takeover = Takeover::Forbids,
                Opt::Wait => wait = words.duration_or_zero(name)?,
                Opt::Inbox => queueing.inbox = Some(InboxTag::read(&mut words)?),
            }
            if !matches!(option, Opt::Owner | Opt::Fingerprint | Opt::Peek) {
                option_of_claim = Some(name);
            }
        }
        match (owner, option_of_claim) {
            (Some(_), _) if peeks => Err(contradiction("PEEK", "OWNER")),
            (None, Some(option)) => Err(needs_owner(option)),
            _ => Ok(Self {
                fingerprint: fingerprint.into(),
                owner: owner.map(Cow::from),
                note: note.into(),
                terms,
                peeks,
                wait,
            }),
        }
    }

    /// Renews the claim that `granted` gave, and never takes another.
    pub fn collect<'v>(
        &self,
        granted: IdemAnswer,
        stored: Option<Stored<'v>>,
        now: Now,
    ) -> Result<OneKeyDecision<'v, IdemAnswer>> {
        let mut idem = Idem::read(stored, now.ms)?;
        let mut outcome = idem.peek(&self.fingerprint);
        let owner = self.owner.as_deref().unwrap_or_default();
        if outcome.attempt == granted.outcome.attempt
            && outcome.status != Status::Mismatch
            && idem.extend(owner, self.terms.lease).is_some()
        {
            return Ok(Decision::of_one_key(granted, Outcome::Granted, idem.change().confirmed_if(true)));
        }
        if !matches!(outcome.status, Status::Done | Status::Busy { .. }) {
            outcome.status = Status::Busy { lease_left: Millis(1) };
        }
        let attachment = if outcome.status == Status::Done { idem.result } else { None };
        let answer = IdemAnswer { outcome, took_over: false };
        Ok(Decision { attachment, ..Decision::of_one_key(answer, Outcome::Informed, Change::Keep) })
    }

    pub fn into_owned(self) -> IdemRequest<'static> {
        let owner = self.owner.map(|owner| owner.into_owned().into());
        IdemRequest {
            fingerprint: self.fingerprint.into_owned().into(),
            owner,
            note: self.note.into_owned().into(),
            ..self
        }
    }
}

impl Request for IdemRequest<'_> {
    type Answer = IdemAnswer;
    type Changes = [Change; 1];

    #[inline(always)]
    fn decide<'v>(
        &self,
        stored: &[Option<Stored<'v>>],
        situation: &Situation,
    ) -> Result<OneKeyDecision<'v, IdemAnswer>> {
        let found = Idem::read(stored.first().copied().flatten(), situation.now.ms)?;
        let (result, mut idem) = (found.result, found);
        let is_claimant = self.owner.as_ref().is_some_and(|owner| idem.record_of(owner).is_some());
        let held_for = if is_claimant { None } else { situation.held_for(0) };
        let mut outcome = match &self.owner {
            Some(owner) => idem.claim(owner, &self.fingerprint, self.terms),
            None if self.peeks => idem.peek(&self.fingerprint),
            None => idem.filter(&self.fingerprint, self.terms.ttl),
        };
        if let Some(lease_left) = held_for
            && outcome.status.proceeds()
        {
            outcome.status = Status::Busy { lease_left };
        }
        let answer = IdemAnswer { outcome, took_over: idem.took_over && outcome.status.proceeds() };
        let unchanged = |outcome| Decision::of_one_key(answer, outcome, Change::Keep);
        Ok(match outcome.status {
            Status::New | Status::Recovered => {
                idem.annotate(&self.note);
                Decision::of_one_key(answer, Outcome::Granted, idem.change())
            }
            Status::Busy { lease_left } => {
                let obstacle = Obstacle {
                    key: 0,
                    room: Retry::After(lease_left),
                    soonest: Retry::NOW,
                    wait: self.wait,
                    may_end_early: true,
                };
                unchanged(situation.wait_or_refuse(obstacle))
            }
            Status::Done => Decision { attachment: result, ..unchanged(Outcome::Done) },
            Status::Mismatch | Status::Unknown => unchanged(Outcome::Informed),
        })
    }
}

impl Waitable for IdemRequest<'_> {
    fn hash_terms(&self, mut hasher: &mut dyn Hasher) {
        self.terms.hash(&mut hasher);
    }

    fn heap_bytes(&self) -> usize {
        let texts = self.owner.iter().chain([&self.fingerprint, &self.note]);
        texts.map(|text| text.len()).fold(0, usize::saturating_add)
    }

    fn wait(&self, _key: usize) -> Millis {
        self.wait
    }

    fn caller(&self) -> Option<Caller<'_>> {
        Some(Caller { owner: self.owner.as_deref()?, tag: &self.fingerprint })
    }
}
