//! The record of a reservation: what was charged where, what was answered, and how it was settled.

use super::change::{Change, Stored};
use super::codec::{Kind, Reader, Writer, intact};
use super::combined::MAX_RULES;
use super::error::{Error, Quoted, Result};
use super::limiter::Verdict;
use super::meter::Mark;
use super::time::{Millis, Retry, UnixMs};

/// A receipt holds the names of its keys, so these are bounded.
pub const MAX_KEY_BYTES: usize = 4_096;

#[derive(Clone, Copy, Debug)]
pub struct Line<'a> {
    pub key: &'a [u8],
    /// As the caller wrote it.
    pub rule_text: &'a [u8],
    pub verdict: Verdict,
    pub mark: Mark,
    pub real_cost: Option<u64>,
}

pub struct Receipt<'a> {
    pub ends_at: UnixMs,
    pub lines: Vec<Line<'a>>,
}

impl<'a> Receipt<'a> {
    /// `None` if there is none, or it has ended.
    pub fn read(stored: Option<Stored<'a>>, now: UnixMs) -> Result<Option<Self>> {
        let Some(stored) = stored else { return Ok(None) };
        let mut fields = Reader::open(Kind::Receipt, stored.value)?;
        let mut receipt = Self { ends_at: fields.moment()?, lines: Vec::new() };
        while !fields.is_empty() {
            let (key, rule_text) = (fields.bytes()?, fields.bytes()?);
            let verdict = Verdict {
                allowed: true,
                limit: fields.count()?,
                remaining: fields.count()?,
                retry: Retry::NOW,
                reset_after: Millis(fields.count()?),
            };
            let mark = Mark { busy_since_us: fields.u64()?, counts_until: fields.moment()? };
            let (settled, real_cost) = (fields.flag()?, fields.count()?);
            intact(receipt.lines.len() < MAX_RULES)?;
            receipt.lines.push(Line {
                key,
                rule_text,
                verdict,
                mark,
                real_cost: settled.then_some(real_cost),
            });
        }
        intact(!receipt.lines.is_empty())?;
        Ok((receipt.ends_at > now).then_some(receipt))
    }

    pub fn write(&self) -> Change {
        let mut fields = Writer::new(Kind::Receipt, self.lines.len().saturating_mul(128));
        fields.u64(self.ends_at.0);
        for Line { key, rule_text, verdict, mark, real_cost } in &self.lines {
            fields.bytes(key).bytes(rule_text);
            fields.u64(verdict.limit).u64(verdict.remaining).u64(verdict.reset_after.0);
            fields.u64(mark.busy_since_us).u64(mark.counts_until.0);
            fields.u8(real_cost.is_some().into()).u64(real_cost.unwrap_or(0));
        }
        Change::Put { value: fields.seal(), expires_at: self.ends_at }
    }

    pub fn is_settled(&self) -> bool {
        self.lines.iter().any(|line| line.real_cost.is_some())
    }

    /// Records the real costs of distinct keys. Gives the line of each, or `None` for a resend.
    pub fn settle(&mut self, real_costs: &[(&[u8], u64)]) -> Result<Option<Vec<Line<'a>>>> {
        let mut lines: Vec<Line> = self.lines.iter().map(|line| Line { real_cost: None, ..*line }).collect();
        let mut named = Vec::with_capacity(real_costs.len());
        for (key, real_cost) in real_costs {
            let Some(line) = lines.iter_mut().find(|line| line.key == *key) else {
                return Err(Error::invalid(format_args!("key {} is not on the receipt", Quoted(key))));
            };
            line.real_cost = Some(*real_cost);
            named.push(*line);
        }
        if !self.is_settled() {
            self.lines = lines;
            Ok(Some(named))
        } else if self.lines.iter().zip(&lines).all(|(old, new)| old.real_cost == new.real_cost) {
            Ok(None)
        } else {
            Err(Error::invalid("the receipt was already settled with other costs"))
        }
    }
}
