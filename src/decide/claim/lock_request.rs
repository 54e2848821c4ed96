//! A caller asks for a lock with `RL.LOCK`, or with a `LOCK` rule of `RL.RESERVE`.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};

use strum::{IntoStaticStr, VariantArray};

use super::lock::{self, Lock, MAX_PERMITS, Share, Terms};
use crate::core::MAX_COUNT;
use crate::core::change::{Change, Stored};
use crate::core::error::{Error, Result};
use crate::core::time::{Millis, Now, Retry};
use crate::core::words::mistake::contradiction;
use crate::core::words::{Keyword, Words};
use crate::decide::queueing::{InboxTag, Queueing, Within, read_priority};
use crate::decide::request::{
    Caller, Decision, Obstacle, OneKeyDecision, Outcome, Request, Situation, Waitable,
};

#[derive(Clone, Copy, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "UPPERCASE")]
enum Opt {
    Id,
    Wait,
    Shared,
    Permits,
    Cost,
    Priority,
    Inbox,
    Tenant,
    Weight,
    Choice,
}

/// A lock rule says on which terms a caller wants a lock, and how long it will wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LockRule {
    pub terms: Terms,
    pub wait: Millis,
}

impl LockRule {
    /// Reads what follows the word `LOCK` in a rule.
    pub fn parse<'a>(words: Words<impl Iterator<Item = &'a [u8]>>, within: Within<'_, 'a>) -> Result<Self> {
        use Opt::*;
        let known = [Wait, Shared, Permits, Cost, Priority, Inbox, Tenant, Weight, Choice];
        Ok(Self::parse_with_id(words, &known, within)?.0)
    }

    #[inline]
    fn parse_with_id<'a>(
        mut words: Words<impl Iterator<Item = &'a [u8]>>,
        known: &[Opt],
        mut within: Within<'_, 'a>,
    ) -> Result<(Self, &'a [u8])> {
        let lease = words.duration("lease")?;
        let mut id: &[u8] = &[];
        let mut wait = within.default_wait();
        let mut permits = None;
        let mut is_shared = false;
        let mut cost = None;
        while let Some(option) = words.option_among(known)? {
            match option {
                Opt::Id => id = words.name(option.name())?,
                Opt::Wait => wait = words.duration_or_zero(option.name())?,
                Opt::Priority => {
                    let queueing = within.queueing(option.name())?;
                    queueing.priority = read_priority(&mut words)?;
                }
                Opt::Inbox => {
                    let queueing = within.queueing(option.name())?;
                    queueing.inbox = Some(InboxTag::read(&mut words)?);
                }
                Opt::Tenant => within.labels().read_tenant(&mut words)?,
                Opt::Weight => within.labels().read_weight(&mut words)?,
                Opt::Choice => within.read_choice(&mut words)?,
                Opt::Shared => is_shared = true,
                Opt::Permits => {
                    permits = Some(words.count_within(option.name(), 1, MAX_PERMITS.into())? as u16)
                }
                // Any cost above the most permits is refused alike.
                Opt::Cost => {
                    cost =
                        Some(words.count_within(option.name(), 1, MAX_COUNT)?.try_into().unwrap_or(u16::MAX))
                }
            }
        }
        within.labels().check()?;
        let share = match (is_shared, permits, cost) {
            (false, None, None) => Share { permits: 1, cost: 1 },
            (false, Some(permits), cost) => Share { permits, cost: cost.unwrap_or(1) },
            (true, None, None) => Share { permits: MAX_PERMITS, cost: 1 },
            (true, Some(_), _) => return Err(contradiction("SHARED", "PERMITS")),
            (_, None, Some(_)) => return Err(Error::invalid("COST needs PERMITS, of which it takes a part")),
        };
        Ok((Self { terms: Terms { lease, share }, wait }, id))
    }

    /// Gives what keeps the owner out of the lock on the call's key number `key`, and for how long.
    #[inline]
    pub fn obstacle(
        &self,
        lock: &Lock,
        key: usize,
        situation: &Situation,
    ) -> Result<Option<(Obstacle, Retry)>> {
        let share = self.terms.share;
        let wait = lock.time_to_admit(share)?;
        // A holder enters again past any queue.
        let held_for = if lock.own.is_some() { None } else { situation.held_for(key) };
        if wait == Retry::NOW && held_for.is_none() {
            return Ok(None);
        }
        let room = match wait {
            Retry::After(wait) => Retry::After(lock.time_to_ask_again(share, wait)),
            Retry::Never => Retry::Never,
        };
        let soonest = Retry::After(lock.ban_left());
        let obstacle = Obstacle { key, room, soonest, wait: self.wait, may_end_early: true };
        Ok(Some((obstacle, wait.max(Retry::After(held_for.unwrap_or_default())))))
    }
}

pub struct LockRequest<'a> {
    pub owner: Cow<'a, [u8]>,
    /// The id is empty for a hold that has none.
    pub id: Cow<'a, [u8]>,
    pub rule: LockRule,
}

impl<'a> LockRequest<'a> {
    #[inline]
    pub fn parse(
        mut words: Words<impl Iterator<Item = &'a [u8]>>,
        queueing: &mut Queueing<'a>,
    ) -> Result<Self> {
        let owner = words.name("owner")?;
        let (rule, id) = LockRule::parse_with_id(words, Opt::VARIANTS, Within::Command(queueing))?;
        if queueing.inbox.is_some() && id.is_empty() {
            return Err(Error::invalid("INBOX needs ID, so that the call can be sent again"));
        }
        Ok(Self { owner: owner.into(), id: id.into(), rule })
    }

    /// Renews the hold that was granted with `fence`, and never grants another.
    pub fn collect<'v>(
        &self,
        fence: u64,
        stored: Option<Stored>,
        now: Now,
    ) -> Result<OneKeyDecision<'v, lock::LockAnswer>> {
        let mut lock = Lock::read(stored, &self.owner, now)?;
        let Some(own) = lock.own.as_ref().filter(|own| own.fence == fence && own.ids.contains(&&*self.id))
        else {
            return Ok(Decision::of_one_key(lock::LockAnswer::Never, Outcome::Informed, Change::Keep));
        };
        let holds = own.ids.len();
        let lease_left = lock.extend(self.rule.terms.lease).unwrap_or_default();
        let answer = lock::LockAnswer::Granted { fence, holds, lease_left };
        Ok(Decision::of_one_key(answer, Outcome::Granted, lock.change()?.confirmed_if(true)))
    }

    pub fn into_owned(self) -> LockRequest<'static> {
        LockRequest { owner: self.owner.into_owned().into(), id: self.id.into_owned().into(), ..self }
    }
}

impl Request for LockRequest<'_> {
    type Answer = lock::LockAnswer;
    type Changes = [Change; 1];

    #[inline(always)]
    fn decide<'v>(
        &self,
        stored: &[Option<Stored<'v>>],
        situation: &Situation,
    ) -> Result<OneKeyDecision<'v, lock::LockAnswer>> {
        let mut lock = Lock::read(stored.first().copied().flatten(), &self.owner, situation.now)?;
        if let Some((obstacle, retry)) = self.rule.obstacle(&lock, 0, situation)? {
            let outcome = situation.wait_or_refuse(obstacle);
            return Ok(Decision::of_one_key(lock::LockAnswer::refusal(retry), outcome, Change::Keep));
        }
        let answer = lock.acquire(&self.id, self.rule.terms, situation.last_fence)?;
        Ok(Decision {
            fence: answer.fence(),
            ..Decision::of_one_key(answer, Outcome::Granted, lock.change()?)
        })
    }
}

impl Waitable for LockRequest<'_> {
    fn hash_terms(&self, mut hasher: &mut dyn Hasher) {
        self.rule.terms.hash(&mut hasher);
    }

    fn cost(&self, _key: usize) -> u64 {
        self.rule.terms.share.cost.into()
    }

    fn heap_bytes(&self) -> usize {
        self.owner.len().saturating_add(self.id.len())
    }

    fn wait(&self, _key: usize) -> Millis {
        self.rule.wait
    }

    fn caller(&self) -> Option<Caller<'_>> {
        Some(Caller { owner: &self.owner, tag: &self.id })
    }
}
