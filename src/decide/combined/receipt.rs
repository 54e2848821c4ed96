//! A receipt records a reservation: what was charged where, what was answered, and how it was settled.

use super::answer::{MAX_RULES, Role, RuleAnswer};
use crate::core::change::{Change, Stored};
use crate::core::codec::{Kind, Reader, Writer, intact};
use crate::core::error::{Error, Quoted, Result};
use crate::core::time::{Millis, Retry, UnixMs};
use crate::decide::claim::lease::lengthen;
use crate::decide::limit::controls;
use crate::decide::limit::meter::ChargeId;
use crate::decide::limit::rule::Verdict;

/// A receipt holds the names of its keys, so these are bounded.
pub const MAX_KEY_BYTES: usize = 4_096;

/// A receipt has one entry for each rule.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub key: &'a [u8],
    /// The rule is kept as the caller wrote it.
    pub rule_text: &'a [u8],
    pub answer: RuleAnswer,
    pub charge_id: ChargeId,
    pub real_cost: Option<u64>,
}

pub struct Receipt<'a> {
    pub ends_at: UnixMs,
    pub entries: Vec<Entry<'a>>,
}

pub fn is_receipt(stored: Option<Stored>) -> bool {
    matches!(stored.and_then(|stored| Kind::of(stored.value)), Some(Kind::Receipt | Kind::MixedReceipt))
}

/// Makes a receipt last at least `ttl` from now. Gives the time left, or `None` if the caller has no receipt here.
pub fn extend(
    stored: Option<Stored>,
    is_owner: bool,
    ttl: Millis,
    now: UnixMs,
) -> Result<(Option<Millis>, Change)> {
    match Receipt::read(stored, now)? {
        Some(mut receipt) if is_owner => {
            let change = receipt.lengthen_to(now.plus(ttl));
            Ok((Some(now.until(receipt.ends_at)), change))
        }
        _ => Ok((None, Change::Keep)),
    }
}

impl<'a> Receipt<'a> {
    /// Gives `None` if there is no receipt, or if it has ended.
    pub fn read(stored: Option<Stored<'a>>, now: UnixMs) -> Result<Option<Self>> {
        let Some(stored) = stored else { return Ok(None) };
        let is_mixed = Kind::of(stored.value) == Some(Kind::MixedReceipt);
        let mut fields =
            Reader::open(if is_mixed { Kind::MixedReceipt } else { Kind::Receipt }, stored.value)
                .map_err(|error| controls::explain(error, stored, now))?;
        let mut receipt = Self { ends_at: fields.moment()?, entries: Vec::new() };
        while !fields.is_empty() {
            let key = fields.bytes()?;
            let rule_text = fields.bytes()?;
            let verdict = Verdict {
                allowed: true,
                limit: fields.count()?,
                remaining: fields.count()?,
                retry: Retry::NOW,
                reset_after: Millis(fields.count()?),
                is_shadow: false,
                is_peek: false,
            };
            let charge_id = ChargeId { busy_since_us: fields.u64()?, counts_until: fields.moment()? };
            let settled = fields.flag()?;
            let real_cost = fields.count()?;
            let shadow = |retry| RuleAnswer {
                verdict: Verdict { retry, is_shadow: true, ..verdict },
                role: Role::Limit,
            };
            let answer = match if is_mixed { (fields.u8()?, fields.count()?) } else { (0, 0) } {
                (0, 0) => RuleAnswer { verdict, role: Role::Limit },
                (1, fence) => RuleAnswer { verdict, role: Role::Lock { fence } },
                (2, retry_ms) => shadow(Retry::After(Millis(retry_ms))),
                (3, 0) => shadow(Retry::Never),
                _ => return Err(Error::Damaged),
            };
            intact(receipt.entries.len() < MAX_RULES)?;
            receipt.entries.push(Entry {
                key,
                rule_text,
                answer,
                charge_id,
                real_cost: settled.then_some(real_cost),
            });
        }
        intact(!receipt.entries.is_empty())?;
        Ok((receipt.ends_at > now).then_some(receipt))
    }

    pub fn write(&self) -> Change {
        let is_mixed = self
            .entries
            .iter()
            .any(|entry| entry.answer.role != Role::Limit || entry.answer.verdict.is_shadow);
        let kind = if is_mixed { Kind::MixedReceipt } else { Kind::Receipt };
        let mut fields = Writer::new(kind, self.entries.len().saturating_mul(128));
        fields.u64(self.ends_at.0);
        for Entry { key, rule_text, answer: RuleAnswer { verdict, role }, charge_id, real_cost } in
            &self.entries
        {
            fields.bytes(key).bytes(rule_text);
            fields.u64(verdict.limit).u64(verdict.remaining).u64(verdict.reset_after.0);
            fields.u64(charge_id.busy_since_us).u64(charge_id.counts_until.0);
            fields.u8(real_cost.is_some().into()).u64(real_cost.unwrap_or(0));
            if is_mixed {
                match (role, verdict.is_shadow.then_some(verdict.retry)) {
                    (Role::Limit, None) => fields.u8(0).u64(0),
                    (Role::Lock { fence }, _) => fields.u8(1).u64(*fence),
                    (Role::Limit, Some(Retry::After(wait))) => fields.u8(2).u64(wait.0),
                    (Role::Limit, Some(Retry::Never)) => fields.u8(3).u64(0),
                };
            }
        }
        Change::Put { value: fields.seal(), expires_at: self.ends_at }
    }

    pub fn lengthen_to(&mut self, ends_at: UnixMs) -> Change {
        if lengthen(&mut self.ends_at, ends_at) { self.write() } else { Change::Confirm }
    }

    pub fn is_settled(&self) -> bool {
        self.entries.iter().any(|entry| entry.real_cost.is_some())
    }

    pub fn entry(&self, key: &[u8]) -> Result<&Entry<'a>> {
        let entry = self.entries.iter().find(|entry| entry.key == key);
        entry.ok_or_else(|| Error::invalid(format_args!("key {} is not on the receipt", Quoted(key))))
    }

    /// Records the real costs of the named limiters. It gives false for a resend, or if only locks are named.
    pub fn settle(&mut self, real_costs: &[(&[u8], u64)]) -> Result<bool> {
        for (key, _) in real_costs {
            self.entry(key)?;
        }
        let cost_of = |entry: &Entry| {
            if matches!(entry.answer.role, Role::Lock { .. }) {
                return None;
            }
            real_costs.iter().find(|(key, _)| *key == entry.key).map(|(_, cost)| *cost)
        };
        let names_no_limiter = self.entries.iter().all(|entry| cost_of(entry).is_none());
        if names_no_limiter || self.entries.iter().all(|entry| entry.real_cost == cost_of(entry)) {
            return Ok(false);
        }
        if self.is_settled() {
            return Err(Error::invalid("the receipt was already settled with other costs"));
        }
        for entry in &mut self.entries {
            entry.real_cost = cost_of(entry);
        }
        Ok(true)
    }
}
