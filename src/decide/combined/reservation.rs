//! A reservation is a call of `RL.RESERVE`. It has several rules, and a receipt that makes it safe to resend.

use std::borrow::Cow;
use std::hash::Hasher;

use super::answer::{CombinedAnswer, Role, RuleAnswer};
use super::any_rule::AnyRule;
use super::receipt::{Entry, MAX_KEY_BYTES, Receipt};
use super::rules::{Case, Rules};
use crate::core::change::{Change, Stored};
use crate::core::error::{Error, Result};
use crate::core::time::{Millis, Now, Retry};
use crate::core::words::MAX_NAME_BYTES;
use crate::decide::claim::lock::Lock;
use crate::decide::limit::meter::ChargeId;
use crate::decide::limit::rule::Verdict;
use crate::decide::queueing::CallOptions;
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
        options: &mut CallOptions<'a>,
    ) -> Result<Self> {
        let rules = Rules::parse(pairs.clone().map(|[_, text]| text), 1, options)?;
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
        let same = |(entry, [key, rule_text]): (&Entry, &Pair)| {
            entry.key == &**key && AnyRule::are_alike(entry.rule_text, rule_text)
        };
        receipt.entries.len() == self.pairs.len() && receipt.entries.iter().zip(&self.pairs).all(same)
    }

    /// Repeats the `answer` of a queued call's grant. The work begins only now, so its receipt is renewed too.
    pub fn collect<'v>(
        &self,
        answer: CombinedAnswer,
        stored: &[Option<Stored<'v>>],
        now: Now,
    ) -> Result<Decision<'v, CombinedAnswer>> {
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
        mut answer: CombinedAnswer,
        receipt_change: Change,
        stored: &[Option<Stored<'v>>],
        now: Now,
    ) -> Result<Decision<'v, CombinedAnswer>> {
        let mut changes = Changes::from_iter([receipt_change]);
        for (number, (rule, stored)) in self.rules.rules.iter().zip(stored.iter().skip(1)).enumerate() {
            let (
                AnyRule::Lock(rule),
                true,
                Some(&mut RuleAnswer { ref mut verdict, role: Role::Lock { fence } }),
            ) = (rule, answer.counts(number), answer.rules.get_mut(number))
            else {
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
        if answer.is_grant() {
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
fn spent<'v>(mut answer: CombinedAnswer) -> Decision<'v, CombinedAnswer> {
    for RuleAnswer { verdict, .. } in &mut answer.rules {
        *verdict = Verdict { allowed: false, retry: Retry::Never, is_shadow: false, ..*verdict };
    }
    without_leases(answer)
}

/// Makes a refusal of what was once a grant. It changes nothing.
fn without_leases<'v>(mut answer: CombinedAnswer) -> Decision<'v, CombinedAnswer> {
    for RuleAnswer { verdict, role } in &mut answer.rules {
        if let Role::Lock { fence } = role {
            *fence = 0;
            verdict.reset_after = Millis::ZERO;
        }
    }
    Decision { answer, outcome: Outcome::Informed, changes: Changes::new(), attachment: None, fence: None }
}

impl Request for Reservation<'_> {
    type Answer = CombinedAnswer;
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
            let answer = receipt.answer();
            // The stored reply stands for the reserved costs, which a settlement has replaced.
            if receipt.is_settled() {
                return Ok(spent(answer));
            }
            return self.renew(answer, Change::Confirm, stored, now);
        }
        let case = Case { owner: Some(&self.receipt_name), stored, situation };
        let mut charge_ids = vec![ChargeId::default(); self.pairs.len()];
        let mut decision = self.rules.decide_case(case, |rule, charge_id| {
            if let Some(place) = charge_ids.get_mut(rule) {
                *place = charge_id;
            }
        })?;
        if let (Outcome::Granted, Some(receipt_change)) = (&decision.outcome, decision.changes.first_mut()) {
            let entries = self.pairs.iter().zip(&decision.answer.rules).zip(charge_ids).map(
                |(([key, rule_text], answer), charge_id)| Entry {
                    key,
                    rule_text,
                    answer: *answer,
                    charge_id,
                    real_cost: None,
                },
            );
            let (ends_at, choice) = (now.ms.plus(self.ttl), decision.answer.choice.clone());
            *receipt_change = Receipt { ends_at, entries: entries.collect(), choice }.write();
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

    fn cost(&self, key: usize) -> u64 {
        self.rules.cost(key)
    }

    fn choice_count(&self) -> usize {
        self.rules.choice_count()
    }

    fn heap_bytes(&self) -> usize {
        let texts = self.pairs.iter().flatten().chain([&self.receipt_name]);
        let own_bytes = size_of_val(&*self.pairs).saturating_add(self.rules.heap_bytes());
        texts.map(|text| text.len()).fold(own_bytes, usize::saturating_add)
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
