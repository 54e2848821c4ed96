//! A receipt records a reservation: what was charged where, what was answered, and how it was settled.

use super::answer::{CombinedAnswer, MAX_RULES, Role, RuleAnswer};
use super::choice::Choice;
use crate::core::change::{Change, Stored};
use crate::core::codec::{Kind, Reader, Writer, intact};
use crate::core::error::{Error, Quoted, Result};
use crate::core::time::{Millis, Retry, UnixMs};
use crate::decide::claim::lease::lengthen;
use crate::decide::limit::controls;
use crate::decide::limit::meter::ChargeId;
use crate::decide::limit::rule::Verdict;
use crate::decide::request::Mask;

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

/// On a receipt with a choice, one of these follows each entry.
const CHARGED: u8 = 0;
const WOULD_FIT: u8 = 1;
const WOULD_FIT_LATER: u8 = 2;
const WOULD_NEVER_FIT: u8 = 3;

impl<'a> Entry<'a> {
    /// Only an entry that `has_role` can be that of a lock or a `SHADOW` rule.
    #[inline]
    fn read(fields: &mut Reader<'a>, has_role: bool) -> Result<Self> {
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
        let shadow =
            |retry| RuleAnswer { verdict: Verdict { retry, is_shadow: true, ..verdict }, role: Role::Limit };
        let answer = match if has_role { (fields.u8()?, fields.count()?) } else { (0, 0) } {
            (0, 0) => RuleAnswer { verdict, role: Role::Limit },
            (1, fence) => RuleAnswer { verdict, role: Role::Lock { fence } },
            (2, retry_ms) => shadow(Retry::After(Millis(retry_ms))),
            (3, 0) => shadow(Retry::Never),
            _ => return Err(Error::Damaged),
        };
        Ok(Self { key, rule_text, answer, charge_id, real_cost: settled.then_some(real_cost) })
    }

    #[inline]
    fn write(&self, fields: &mut Writer, has_role: bool) {
        let Self { key, rule_text, answer: RuleAnswer { verdict, role }, charge_id, real_cost } = self;
        fields.bytes(key).bytes(rule_text);
        fields.u64(verdict.limit).u64(verdict.remaining).u64(verdict.reset_after.0);
        fields.u64(charge_id.busy_since_us).u64(charge_id.counts_until.0);
        fields.u8(real_cost.is_some().into()).u64(real_cost.unwrap_or(0));
        if has_role {
            match (role, verdict.is_shadow.then_some(verdict.retry)) {
                (Role::Limit, None) => fields.u8(0).u64(0),
                (Role::Lock { fence }, _) => fields.u8(1).u64(*fence),
                (Role::Limit, Some(Retry::After(wait))) => fields.u8(2).u64(wait.0),
                (Role::Limit, Some(Retry::Never)) => fields.u8(3).u64(0),
            };
        }
    }

    fn refuse(&mut self, retry: Retry) {
        self.answer.verdict = Verdict { allowed: false, retry, ..self.answer.verdict };
    }
}

pub struct Receipt<'a> {
    pub ends_at: UnixMs,
    pub entries: Vec<Entry<'a>>,
    /// The rules of other choices were not charged. They are kept for the answer to a resend.
    pub choice: Option<Box<Choice>>,
}

pub fn is_receipt(stored: Option<Stored>) -> bool {
    stored.and_then(|stored| Kind::of(stored.value)).is_some_and(Kind::is_receipt)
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
        let kind = Kind::of(stored.value).filter(|kind| kind.is_receipt()).unwrap_or(Kind::Receipt);
        let mut fields =
            Reader::open(kind, stored.value).map_err(|error| controls::explain(error, stored, now))?;
        let mut receipt = Self { ends_at: fields.moment()?, entries: Vec::new(), choice: None };
        if kind == Kind::ChoiceReceipt {
            receipt.choice = Some(Box::new(Choice { name: fields.bytes()?.into(), rules: Mask::default() }));
        }
        while !fields.is_empty() {
            intact(receipt.entries.len() < MAX_RULES)?;
            let mut entry = Entry::read(&mut fields, kind != Kind::Receipt)?;
            if let Some(choice) = &mut receipt.choice {
                match (fields.u8()?, fields.count()?) {
                    (CHARGED, 0) => choice.rules = choice.rules.with(receipt.entries.len()),
                    (WOULD_FIT, 0) => {}
                    (WOULD_FIT_LATER, retry_ms) => entry.refuse(Retry::After(Millis(retry_ms))),
                    (WOULD_NEVER_FIT, 0) => entry.refuse(Retry::Never),
                    _ => return Err(Error::Damaged),
                }
            }
            receipt.entries.push(entry);
        }
        intact((0..receipt.entries.len()).any(|rule| receipt.has_charged(rule)))?;
        Ok((receipt.ends_at > now).then_some(receipt))
    }

    pub fn write(&self) -> Change {
        let is_plain = |entry: &Entry| entry.answer.role == Role::Limit && !entry.answer.verdict.is_shadow;
        let kind = match self.choice {
            Some(_) => Kind::ChoiceReceipt,
            None if self.entries.iter().all(is_plain) => Kind::Receipt,
            None => Kind::MixedReceipt,
        };
        let mut fields = Writer::new(kind, self.entries.len().saturating_mul(128));
        fields.u64(self.ends_at.0);
        if let Some(choice) = &self.choice {
            fields.bytes(&choice.name);
        }
        for (rule, entry) in self.entries.iter().enumerate() {
            entry.write(&mut fields, kind != Kind::Receipt);
            if let Some(choice) = &self.choice {
                match entry.answer.verdict {
                    _ if choice.rules.has(rule) => fields.u8(CHARGED).u64(0),
                    Verdict { allowed: true, .. } => fields.u8(WOULD_FIT).u64(0),
                    Verdict { retry: Retry::After(wait), .. } => fields.u8(WOULD_FIT_LATER).u64(wait.0),
                    Verdict { retry: Retry::Never, .. } => fields.u8(WOULD_NEVER_FIT).u64(0),
                };
            }
        }
        Change::Put { value: fields.seal(), expires_at: self.ends_at }
    }

    /// Gives the answer that the call was granted with.
    pub fn answer(&self) -> CombinedAnswer {
        CombinedAnswer {
            rules: self.entries.iter().map(|entry| entry.answer).collect(),
            choice: self.choice.clone(),
        }
    }

    fn has_charged(&self, rule: usize) -> bool {
        self.choice.as_ref().is_none_or(|choice| choice.rules.has(rule))
    }

    pub fn lengthen_to(&mut self, ends_at: UnixMs) -> Change {
        if lengthen(&mut self.ends_at, ends_at) { self.write() } else { Change::Confirm }
    }

    pub fn is_settled(&self) -> bool {
        self.entries.iter().any(|entry| entry.real_cost.is_some())
    }

    /// Gives `None` for a key of another choice.
    pub fn charged_entry(&self, key: &[u8]) -> Result<Option<&Entry<'a>>> {
        match self.entries.iter().enumerate().find(|(_, entry)| entry.key == key) {
            Some((rule, entry)) => Ok(self.has_charged(rule).then_some(entry)),
            None => Err(Error::invalid(format_args!("key {} is not on the receipt", Quoted(key)))),
        }
    }

    /// Records the real costs of the named limiters. It gives false for a resend, or if only locks are named.
    pub fn settle(&mut self, real_costs: &[(&[u8], u64)]) -> Result<bool> {
        let mut limiter_costs = Vec::with_capacity(real_costs.len());
        for &(key, cost) in real_costs {
            match self.charged_entry(key)? {
                Some(entry) if entry.answer.role == Role::Limit => limiter_costs.push((key, cost)),
                None if cost > 0 => {
                    return Err(Error::invalid(format_args!(
                        "cost must be 0 for {}, whose choice was not granted, not {cost}",
                        Quoted(key)
                    )));
                }
                Some(_) | None => {}
            }
        }
        let cost_of =
            |entry: &Entry| limiter_costs.iter().find(|(key, _)| *key == entry.key).map(|(_, cost)| *cost);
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
