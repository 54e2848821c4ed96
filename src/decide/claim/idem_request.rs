//! A call of `RL.IDEM` claims a request, filters a duplicate or only looks.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};

use strum::{IntoStaticStr, VariantArray};

use super::idem::{self, Idem, MAX_FINGERPRINT_BYTES, Status, Terms};
use super::lease::DEFAULT_LEASE;
use crate::core::change::{Change, Stored};
use crate::core::error::Result;
use crate::core::time::{Millis, Retry};
use crate::core::words::mistake::{contradiction, needs_owner};
use crate::core::words::{Keyword, Words};
use crate::decide::request::{
    Caller, Decision, KeyMask, Obstacle, OneKeyDecision, Outcome, Request, Situation, Waitable,
};

#[derive(Clone, Copy, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "UPPERCASE")]
enum Opt {
    Owner,
    Fingerprint,
    Peek,
    Lease,
    NoTakeover,
    Wait,
}

pub struct IdemRequest<'a> {
    pub fingerprint: Cow<'a, [u8]>,
    /// Without an owner, the call is a duplicate filter.
    pub owner: Option<Cow<'a, [u8]>>,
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
    pub fn parse(mut words: Words<impl Iterator<Item = &'a [u8]>>) -> Result<Self> {
        let mut terms = Terms { ttl: words.duration("ttl")?, lease: DEFAULT_LEASE, allows_takeover: true };
        let (mut owner, mut fingerprint, mut peeks, mut wait) = (None, &[][..], false, Millis::ZERO);
        let mut option_of_claim = None;
        while let Some(option) = words.option::<Opt>()? {
            let name = option.name();
            match option {
                Opt::Owner => owner = Some(words.name(name)?),
                Opt::Fingerprint => fingerprint = words.bytes_up_to(name, MAX_FINGERPRINT_BYTES)?,
                Opt::Peek => peeks = true,
                Opt::Lease => (terms.lease, option_of_claim) = (words.duration(name)?, Some(name)),
                Opt::NoTakeover => (terms.allows_takeover, option_of_claim) = (false, Some(name)),
                Opt::Wait => (wait, option_of_claim) = (words.duration_or_zero(name)?, Some(name)),
            }
        }
        match (owner, option_of_claim) {
            (Some(_), _) if peeks => Err(contradiction("PEEK", "OWNER")),
            (None, Some(option)) => Err(needs_owner(option)),
            _ => {
                Ok(Self { fingerprint: fingerprint.into(), owner: owner.map(Cow::from), terms, peeks, wait })
            }
        }
    }

    pub fn into_owned(self) -> IdemRequest<'static> {
        let owner = self.owner.map(|owner| owner.into_owned().into());
        IdemRequest { fingerprint: self.fingerprint.into_owned().into(), owner, ..self }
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
            Status::New | Status::Recovered => Decision::of_one_key(answer, Outcome::Granted, idem.change()),
            Status::Busy { lease_left } => {
                let obstacle =
                    Obstacle { key: 0, room: Retry::After(lease_left), wait: self.wait, may_end_early: true };
                unchanged(situation.wait_or_refuse(&[obstacle], KeyMask::of(0)))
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

    fn wait(&self, _key: usize) -> Millis {
        self.wait
    }

    fn caller(&self) -> Option<Caller<'_>> {
        Some(Caller { owner: self.owner.as_deref()?, tag: &self.fingerprint })
    }
}
