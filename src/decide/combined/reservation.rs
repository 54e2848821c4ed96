//! A reservation is a call of `RL.RESERVE`. It has several rules, and a receipt that makes it safe to resend.

use std::borrow::Cow;
use std::hash::Hasher;

use super::answer::{Answers, Role, RuleAnswer};
use super::receipt::{Entry, MAX_KEY_BYTES, Receipt};
use super::rules::{AnyRule, Rules};
use crate::core::change::{Change, Stored};
use crate::core::error::{Error, Result};
use crate::core::time::{Millis, Now, Retry};
use crate::core::words::MAX_NAME_BYTES;
use crate::decide::claim::lock::Lock;
use crate::decide::limit::rule::Verdict;
use crate::decide::request::{Caller, Changes, Decision, Delay, Outcome, Request, Situation, Waitable};

/// A pair is a rule's key and text, as the receipt stores them.
type Pair<'a> = [Cow<'a, [u8]>; 2];

/// A reservation holds the parsed arguments of `RL.RESERVE`. Its key 0 is the receipt, and the keys of its
/// rules follow.
pub struct Reservation<'a> {
    receipt_name: Cow<'a, [u8]>,
    ttl: Millis,
    pairs: Vec<Pair<'a>>,
    rules: Rules,
}

impl<'a> Reservation<'a> {
    pub fn parse(
        receipt_name: &'a [u8],
        ttl: Millis,
        pairs: impl ExactSizeIterator<Item = [&'a [u8]; 2]> + Clone,
        call_wait: Millis,
    ) -> Result<Self> {
        let rules = Rules::parse(pairs.clone().map(|[_, text]| text), 1, call_wait)?;
        if rules.rules.iter().any(AnyRule::peeks) {
            return Err(Error::invalid("PEEK reserves nothing; use it with RL.ALL"));
        }
        if pairs.clone().any(|[key, _]| key.len() > MAX_KEY_BYTES) {
            return Err(Error::invalid(format_args!(
                "a key on a receipt must be at most {MAX_KEY_BYTES} bytes"
            )));
        }
        if rules.rules.iter().any(AnyRule::is_lock) && !(1..=MAX_NAME_BYTES).contains(&receipt_name.len()) {
            return Err(Error::invalid(format_args!(
                "receipt must be 1 to {MAX_NAME_BYTES} bytes with a LOCK rule, whose owner it is, not {}",
                receipt_name.len()
            )));
        }
        let pairs = pairs.map(|pair| pair.map(Cow::from)).collect();
        Ok(Self { receipt_name: receipt_name.into(), ttl, pairs, rules })
    }

    pub fn into_owned(self) -> Reservation<'static> {
        let own = |bytes: Cow<[u8]>| Cow::Owned(bytes.into_owned());
        let pairs = self.pairs.into_iter().map(|pair| pair.map(own)).collect();
        Reservation { receipt_name: own(self.receipt_name), pairs, ..self }
    }

    fn is_the_call_of(&self, receipt: &Receipt) -> bool {
        let same = |(entry, ([key, _], rule)): (&Entry, (&Pair, &AnyRule))| {
            entry.key == &**key
                && AnyRule::parse(entry.rule_text)
                    .is_ok_and(|sent| sent.without_wait() == rule.without_wait())
        };
        receipt.entries.len() == self.pairs.len()
            && receipt.entries.iter().zip(self.pairs.iter().zip(&self.rules.rules)).all(same)
    }

    /// Repeats the `answer` of a queued call's grant. The work begins only now, so its receipt is renewed too.
    pub fn collect<'v>(
        &self,
        answer: Answers,
        stored: &[Option<Stored<'v>>],
        now: Now,
    ) -> Result<Decision<'v, Answers>> {
        match Receipt::read(stored.first().copied().flatten(), now.ms)? {
            Some(mut receipt) if self.is_the_call_of(&receipt) && !receipt.is_settled() => {
                self.renew(answer, receipt.lengthen_to(now.ms.plus(self.ttl)), stored, now)
            }
            // Only its answer is used, which says how the locks stand now.
            _ => Ok(spent(self.renew(answer, Change::Keep, stored, now)?.answer)),
        }
    }

    /// Repeats the `answer` of a grant and renews its leases, unless one of the locks is no longer held.
    fn renew<'v>(
        &self,
        mut answer: Answers,
        receipt_change: Change,
        stored: &[Option<Stored<'v>>],
        now: Now,
    ) -> Result<Decision<'v, Answers>> {
        let mut changes = Changes::from_iter([receipt_change]);
        for ((rule, stored), RuleAnswer { verdict, role }) in
            self.rules.rules.iter().zip(stored.iter().skip(1)).zip(&mut answer)
        {
            let (AnyRule::Lock(rule), Role::Lock { fence }) = (rule, *role) else {
                changes.push(Change::Keep);
                continue;
            };
            let mut lock = Lock::read(*stored, &self.receipt_name, now)?;
            if lock.own.as_ref().is_none_or(|holder| holder.fence != fence) {
                verdict.allowed = false;
                verdict.retry = Retry::Never;
                verdict.remaining = lock.free_permits(rule.terms.share).into();
            }
            lock.extend(rule.terms.lease);
            changes.push(lock.change()?);
        }
        if answer.iter().all(|answer| answer.verdict.allowed) {
            return Ok(Decision {
                answer,
                outcome: Outcome::Granted,
                changes,
                attachment: None,
                fence: None,
            });
        }
        Ok(without_leases(answer))
    }
}

/// Refuses every rule of a grant whose receipt has been settled or has gone.
fn spent<'v>(mut answer: Answers) -> Decision<'v, Answers> {
    for RuleAnswer { verdict, .. } in &mut answer {
        *verdict = Verdict { allowed: false, retry: Retry::Never, is_shadow: false, ..*verdict };
    }
    without_leases(answer)
}

/// Makes a refusal of what was once a grant. It changes nothing.
fn without_leases<'v>(mut answer: Answers) -> Decision<'v, Answers> {
    for RuleAnswer { verdict, role } in &mut answer {
        if let Role::Lock { fence } = role {
            *fence = 0;
            verdict.reset_after = Millis::ZERO;
        }
    }
    Decision { answer, outcome: Outcome::Informed, changes: Changes::new(), attachment: None, fence: None }
}

impl Request for Reservation<'_> {
    type Answer = Answers;
    type Changes = Changes;

    fn decide<'v>(
        &self,
        stored: &[Option<Stored<'v>>],
        situation: &Situation,
    ) -> Result<Decision<'v, Self::Answer>> {
        let now = situation.now;
        if let Some(receipt) = Receipt::read(stored.first().copied().flatten(), now.ms)? {
            if !self.is_the_call_of(&receipt) {
                return Err(Error::invalid("the receipt is for other keys or rules"));
            }
            let answer = receipt.entries.iter().map(|entry| entry.answer).collect();
            // The stored reply stands for the reserved costs, which a settlement has replaced.
            if receipt.is_settled() {
                return Ok(spent(answer));
            }
            return self.renew(answer, Change::Confirm, stored, now);
        }
        let owner = &*self.receipt_name;
        let mut charge_ids = Vec::with_capacity(self.pairs.len());
        let mut decision = self.rules.decide_for(Some(owner), stored, situation, |id| charge_ids.push(id))?;
        if let (Outcome::Granted, Some(receipt_change)) = (decision.outcome, decision.changes.first_mut()) {
            let entries = self.pairs.iter().zip(&decision.answer).zip(charge_ids).map(
                |(([key, rule_text], answer), charge_id)| Entry {
                    key,
                    rule_text,
                    answer: *answer,
                    charge_id,
                    real_cost: None,
                },
            );
            *receipt_change = Receipt { ends_at: now.ms.plus(self.ttl), entries: entries.collect() }.write();
        }
        Ok(decision)
    }
}

impl Waitable for Reservation<'_> {
    fn hash_terms(&self, hasher: &mut dyn Hasher) {
        self.rules.hash_terms(hasher);
    }

    fn wait(&self, key: usize) -> Millis {
        self.rules.wait(key)
    }

    fn caller(&self) -> Option<Caller<'_>> {
        Some(Caller { owner: &self.receipt_name, tag: &[] })
    }

    fn would_fit(&self, key: usize, stored: Option<Stored>, delay: Delay, now: Now) -> bool {
        self.rules.would_fit(key, stored, delay, now)
    }

    fn shortest_lease(&self) -> Option<Millis> {
        self.rules.shortest_lease()
    }
}
