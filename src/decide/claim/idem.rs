//! An idempotency record says who is working on a request, or what came of it.

use super::lease::lengthen;
use crate::core::MAX_COUNT;
use crate::core::change::{Change, Stored};
use crate::core::codec::{Kind, Reader, Writer, intact};
use crate::core::error::Result;
use crate::core::time::{Millis, Retry, UnixMs};
use crate::decide::limit::controls;

pub const MAX_FINGERPRINT_BYTES: usize = 1_024;
pub const MAX_NOTE_BYTES: usize = 1_024;

#[inline]
fn kind(has_note: bool) -> Kind {
    if has_note { Kind::NotedIdem } else { Kind::Idem }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Terms {
    pub ttl: Millis,
    pub lease: Millis,
    pub takeover: Takeover,
}

/// A takeover runs a request again after its claim has lapsed, although the first run may have done the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Takeover {
    /// The caller takes nothing over. A later caller may take its claim over.
    Unasked,
    Asks,
    /// The caller takes nothing over, and nobody may take its claim over.
    Forbids,
}

/// The status tells a caller whether to do the work, and if not, why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    New,
    Recovered,
    Busy { lease_left: Millis },
    Done,
    Mismatch,
    Unknown,
}

impl Status {
    pub fn proceeds(self) -> bool {
        matches!(self, Self::New | Self::Recovered)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::New => "new",
            Self::Recovered => "recovered",
            Self::Busy { .. } => "busy",
            Self::Done => "done",
            Self::Mismatch => "mismatch",
            Self::Unknown => "unknown",
        }
    }

    pub fn retry(self) -> Retry {
        match self {
            Self::New | Self::Recovered => Retry::NOW,
            Self::Busy { lease_left } => Retry::After(lease_left),
            Self::Done | Self::Mismatch | Self::Unknown => Retry::Never,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standing {
    pub status: Status,
    pub attempt: u64,
}

/// A claim is one owner's right to work on the request until its lease ends.
#[derive(Clone, Copy, Debug)]
struct Claim {
    lease_ends_at: UnixMs,
    ttl: Millis,
    allows_takeover: bool,
}

impl Claim {
    /// A resend never weakens a claim.
    fn renewed_by(self, resent: Self) -> Self {
        Self {
            lease_ends_at: self.lease_ends_at.max(resent.lease_ends_at),
            ttl: self.ttl.max(resent.ttl),
            allows_takeover: self.allows_takeover && resent.allows_takeover,
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    /// The work is not done. The record has no owner if its claim was released.
    Open(Claim),
    /// The result, if any, follows the fields.
    Done { ends_at: UnixMs, result_bytes: Option<usize> },
}

/// The result is not part of the record, because it can be large and is never copied with it.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub owner: &'a [u8],
    pub attempt: u64,
    fingerprint: &'a [u8],
    /// It tells a person which request an open claim is. It is empty if there is none.
    pub note: &'a [u8],
    phase: Phase,
}

impl Record<'_> {
    pub fn ends_at(&self) -> UnixMs {
        match self.phase {
            Phase::Open(Claim { lease_ends_at, ttl, .. }) => lease_ends_at.plus(ttl),
            Phase::Done { ends_at, .. } => ends_at,
        }
    }

    /// Gives the status that a caller with the right fingerprint sees, if it is not the owner.
    pub fn status(&self, now: UnixMs) -> Status {
        match self.phase {
            Phase::Done { .. } => Status::Done,
            Phase::Open(Claim { lease_ends_at, .. }) if lease_ends_at > now && !self.owner.is_empty() => {
                Status::Busy { lease_left: now.until(lease_ends_at) }
            }
            Phase::Open(Claim { .. }) => Status::Unknown,
        }
    }
}

/// The methods change only this copy of the key. `change` then gives the write that stores it.
#[derive(Debug)]
pub struct Idem<'a> {
    pub record: Option<Record<'a>>,
    /// An earlier call has committed this result.
    pub result: Option<&'a [u8]>,
    /// A claim has taken over a lapsed or released record.
    pub took_over: bool,
    changed: bool,
    now: UnixMs,
}

impl<'a> Idem<'a> {
    #[inline(always)]
    pub fn read(stored: Option<Stored<'a>>, now: UnixMs) -> Result<Self> {
        let mut idem = Self { record: None, result: None, took_over: false, changed: false, now };
        let Some(stored) = stored else { return Ok(idem) };
        let has_note = Kind::NotedIdem.is_claimed_by(stored.value);
        let (mut fields, tail) = Reader::open_with_tail(kind(has_note), stored.value)
            .map_err(|error| controls::explain(error, stored, now))?;
        let owner = fields.bytes()?;
        let fingerprint = fields.bytes()?;
        let attempt = fields.count()?;
        let (phase, result) = if fields.flag()? {
            let ends_at = fields.moment()?;
            let has_result = fields.flag()?;
            intact(fields.u64()? == tail.len() as u64)?;
            let result = has_result.then_some(tail);
            (Phase::Done { ends_at, result_bytes: result.map(<[u8]>::len) }, result)
        } else {
            let lease_ends_at = fields.moment()?;
            let allows_takeover = fields.flag()?;
            (Phase::Open(Claim { lease_ends_at, allows_takeover, ttl: fields.duration()? }), None)
        };
        let note = if has_note { fields.bytes()? } else { &[] };
        fields.finish()?;
        intact(attempt > 0 && (result.is_some() || tail.is_empty()))?;
        let record = Record { owner, attempt, fingerprint, note, phase };
        if record.ends_at() > now {
            idem.record = Some(record);
            idem.result = result;
        }
        Ok(idem)
    }

    /// Gives what the calls so far have changed. After a commit, the result is to be appended to the value.
    #[inline(always)]
    pub fn change(&self) -> Change {
        if !self.changed {
            return Change::Keep;
        }
        let Some(record) = &self.record else { return Change::Delete };
        let names_bytes = record.owner.len().saturating_add(record.fingerprint.len());
        let mut fields = Writer::new(kind(!record.note.is_empty()), names_bytes.saturating_add(30));
        fields.bytes(record.owner).bytes(record.fingerprint).u64(record.attempt);
        match record.phase {
            Phase::Open(Claim { lease_ends_at, ttl, allows_takeover }) => {
                fields.u8(0).u64(lease_ends_at.0).u8(allows_takeover.into()).u64(ttl.0)
            }
            Phase::Done { ends_at, result_bytes } => fields
                .u8(1)
                .u64(ends_at.0)
                .u8(result_bytes.is_some().into())
                .u64(result_bytes.unwrap_or(0) as u64),
        };
        if !record.note.is_empty() {
            fields.bytes(record.note);
        }
        Change::Put { value: fields.seal(), expires_at: record.ends_at() }
    }

    fn store(&mut self, record: Option<Record<'a>>) {
        self.record = record;
        self.changed = true;
    }

    pub fn peek(&self, fingerprint: &[u8]) -> Standing {
        match &self.record {
            None => Standing { status: Status::New, attempt: 1 },
            Some(record) => Standing {
                status: if record.fingerprint == fingerprint {
                    record.status(self.now)
                } else {
                    Status::Mismatch
                },
                attempt: record.attempt,
            },
        }
    }

    /// Marks a new request as done in one call, so that its duplicates are filtered out.
    pub fn filter(&mut self, fingerprint: &'a [u8], ttl: Millis) -> Standing {
        let outcome = self.peek(fingerprint);
        if outcome.status == Status::New {
            let phase = Phase::Done { ends_at: self.now.plus(ttl), result_bytes: None };
            self.store(Some(Record { owner: &[], attempt: 1, fingerprint, note: &[], phase }));
        }
        outcome
    }

    #[inline]
    pub fn claim(&mut self, owner: &'a [u8], fingerprint: &'a [u8], terms: Terms) -> Standing {
        let seen = self.peek(fingerprint);
        let Terms { ttl, lease, takeover } = terms;
        let allows_takeover = takeover != Takeover::Forbids;
        let asked = Claim { lease_ends_at: self.now.plus(lease), ttl, allows_takeover };
        let (attempt, claim) = match self.record.map(|record| (record.owner, record.phase)) {
            None => (1, asked),
            Some(_) if seen.status == Status::Mismatch => return seen,
            Some((claimant, Phase::Open(held))) if claimant == owner => {
                (seen.attempt, held.renewed_by(asked))
            }
            Some((_, Phase::Open(held)))
                if seen.status == Status::Unknown && held.allows_takeover && takeover == Takeover::Asks =>
            {
                self.took_over = true;
                (seen.attempt.saturating_add(1).min(MAX_COUNT), asked)
            }
            Some(_) => return seen,
        };
        let note = self.record.map(|earlier| earlier.note).unwrap_or_default();
        self.store(Some(Record { owner, attempt, fingerprint, note, phase: Phase::Open(claim) }));
        Standing { status: if attempt == 1 { Status::New } else { Status::Recovered }, attempt }
    }

    /// Replaces the note of a claim that has just been made. Without a new note, an earlier attempt's stays.
    #[inline]
    pub fn annotate(&mut self, note: &'a [u8]) {
        if !note.is_empty()
            && let Some(record) = &mut self.record
        {
            record.note = note;
        }
    }

    pub fn record_of(&self, owner: &[u8]) -> Option<Record<'a>> {
        self.record.filter(|record| record.owner == owner)
    }

    /// Lengthens the lease and gives what is left of it, if `owner` has the claim.
    pub fn extend(&mut self, owner: &[u8], lease: Millis) -> Option<Millis> {
        let record = self.record.as_mut().filter(|record| record.owner == owner)?;
        let Phase::Open(Claim { lease_ends_at, .. }) = &mut record.phase else { return None };
        self.changed |= lengthen(lease_ends_at, self.now.plus(lease));
        Some(self.now.until(*lease_ends_at))
    }

    pub fn release(&mut self, owner: &[u8]) -> bool {
        let Some(record @ Record { phase: Phase::Open(Claim { ttl, .. }), .. }) = self.record_of(owner)
        else {
            return false;
        };
        // After a takeover, the next caller must still hear that work may have happened.
        let phase = Phase::Open(Claim { lease_ends_at: self.now, ttl, allows_takeover: true });
        self.store((record.attempt > 1).then_some(Record { owner: &[], phase, ..record }));
        true
    }

    #[inline]
    pub fn commit(&mut self, owner: &[u8], result_bytes: Option<usize>) -> bool {
        let Some(record) = self.record_of(owner) else { return false };
        if let Phase::Open(Claim { ttl, .. }) = record.phase {
            let phase = Phase::Done { ends_at: self.now.plus(ttl), result_bytes };
            self.store(Some(Record { note: &[], phase, ..record }));
        }
        true
    }
}
