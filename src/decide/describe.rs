//! What a key holds, in words and numbers for people.

use crate::core::change::Stored;
use crate::core::codec::{Kind, Reader};
use crate::core::error::Result;
use crate::core::time::{Millis, Now, UnixMs};
use crate::decide::claim::idem::{Idem, Status};
use crate::decide::claim::lock::Lock;
use crate::decide::claim::page::Guard;
use crate::decide::combined::receipt::Receipt;
use crate::decide::limit::ban;
use crate::decide::limit::bucket::Level;
use crate::decide::limit::fixed;
use crate::decide::limit::slide::Hits;
use crate::decide::limit::throttle;

/// A list shows this many items, so that the largest key is described quickly too.
pub const MAX_LISTED: usize = 100;

/// This is what an operator sees of one waiter.
#[allow(dead_code)]
pub struct WaiterView {
    pub owner: Option<Vec<u8>>,
    pub client_id: u64,
    pub waited: Millis,
}

/// These are the callers that wait at one key.
#[derive(Default)]
#[allow(dead_code)]
pub struct Waiters {
    pub count: usize,
    pub first: Vec<WaiterView>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Value<'a> {
    Nil,
    Integer(i64),
    Bytes(&'a [u8]),
    List(Vec<Vec<Field<'a>>>),
}

pub type Field<'a> = (&'static str, Value<'a>);
/// `None` for state that has ended.
type Description<'a> = Option<Vec<Field<'a>>>;

fn number(name: &'static str, number: impl TryInto<i64>) -> Field<'static> {
    (name, Value::Integer(number.try_into().unwrap_or(i64::MAX)))
}

fn text<'a>(name: &'static str, bytes: &'a [u8]) -> Field<'a> {
    (name, if bytes.is_empty() { Value::Nil } else { Value::Bytes(bytes) })
}

fn list<'a, T>(name: &'static str, items: &[T], describe: impl Fn(&T) -> Vec<Field<'a>>) -> Field<'a> {
    (name, Value::List(items.iter().take(MAX_LISTED).map(describe).collect()))
}

fn state<'a>(
    kind: &'static str,
    ttl: Millis,
    fields: impl IntoIterator<Item = Field<'a>>,
) -> Description<'a> {
    let common = [text("kind", kind.as_bytes()), number("ttl_ms", ttl.0)];
    (ttl > Millis::ZERO).then(|| common.into_iter().chain(fields).collect())
}

pub fn describe(stored: Stored<'_>, waiting: usize, now: Now) -> Result<Description<'_>> {
    let waiting = number("waiting", waiting);
    Ok(match Kind::of(stored.value) {
        None => return decimal(stored, now.ms),
        Some(Kind::Ban) => state("ban", now.ms.until(ban::read_end(stored.value)?), []),
        Some(Kind::Slide) => Hits::read(stored.value, now.ms)?.and_then(|hits| {
            let usage = hits.usage(now.ms);
            state(
                "slide",
                usage.reset_after,
                [number("used", usage.used), number("entries", hits.live_slots())],
            )
        }),
        Some(Kind::Bucket) => Level::read(stored.value, now)?.and_then(|level| {
            let (usage, rate) = (level.usage(now), level.rate);
            let fields = [
                number("used", usage.used),
                number("refill", rate.limit),
                number("window_ms", rate.window.0),
            ];
            state("bucket", usage.reset_after, fields)
        }),
        Some(Kind::Receipt | Kind::MixedReceipt) => {
            Receipt::read(Some(stored), now.ms)?.and_then(|found| receipt(&found, now.ms))
        }
        Some(Kind::Page) => page(&Guard::read(Some(stored), now.ms)?),
        Some(Kind::Idem) => idem(&Idem::read(Some(stored), now.ms)?, waiting, now.ms),
        Some(Kind::Lock) => lock(&Lock::read(Some(stored), now)?, waiting, now.ms),
    })
}

fn decimal(stored: Stored<'_>, now: UnixMs) -> Result<Description<'_>> {
    if let Ok(full_at_ns) = throttle::read_full_at_ns(stored.value) {
        return Ok(state("bucket", now.until(throttle::in_ms(full_at_ns)), [text("format", b"cl.throttle")]));
    }
    // A kind that this version does not know is reported as the decoders report it.
    let count = fixed::read_count(stored.value)
        .map_err(|foreign| Reader::open(Kind::Ban, stored.value).err().unwrap_or(foreign))?;
    let ttl =
        stored.expires_at.map_or(number("ttl_ms", -1), |ends_at| number("ttl_ms", now.until(ends_at).0));
    Ok(Some(vec![text("kind", b"fixed"), ttl, number("used", count)]))
}

fn receipt<'a>(receipt: &Receipt<'a>, now: UnixMs) -> Description<'a> {
    let rules = list("rules", &receipt.entries, |entry| {
        let real_cost = entry.real_cost.map_or(("real_cost", Value::Nil), |cost| number("real_cost", cost));
        vec![("key", Value::Bytes(entry.key)), text("rule", entry.rule_text), real_cost]
    });
    state("receipt", now.until(receipt.ends_at), [number("settled", receipt.is_settled()), rules])
}

fn page<'a>(guard: &Guard<'a>) -> Description<'a> {
    let claims = list("claims", &guard.claims, |claim| {
        vec![
            text("owner", claim.owner),
            number("offset", claim.rows.start),
            number("limit", claim.rows.end.saturating_sub(claim.rows.start)),
            number("lease_ms", guard.time_left(claim.lease_ends_at).0),
        ]
    });
    let fields = [
        number("next_offset", guard.served.lowest_missing()),
        number("range_count", guard.served.ranges().len()),
        number("claim_count", guard.claims.len()),
        claims,
    ];
    state("page", guard.time_left(UnixMs::MAX), fields)
}

fn idem<'a>(idem: &Idem<'a>, waiting: Field<'a>, now: UnixMs) -> Description<'a> {
    let record = idem.record?;
    let status = record.status(now);
    let fields = [
        text("status", status.name().as_bytes()),
        text("owner", record.owner),
        number("attempt", record.attempt),
        number("lease_ms", if let Status::Busy { lease_left } = status { lease_left.0 } else { 0 }),
        idem.result.map_or(("result_bytes", Value::Nil), |result| number("result_bytes", result.len())),
        waiting,
    ];
    state("idem", now.until(record.ends_at()), fields)
}

fn lock<'a>(lock: &Lock<'a>, waiting: Field<'a>, now: UnixMs) -> Description<'a> {
    let holders = list("holders", &lock.holders, |holder| {
        vec![
            text("owner", holder.owner),
            number("fence", holder.fence),
            number("lease_ms", now.until(holder.ends_at).0),
            number("holds", holder.ids.len()),
            number("permits", holder.permits),
        ]
    });
    state("lock", now.until(lock.ends_at()?), [number("holder_count", lock.holders.len()), holders, waiting])
}
