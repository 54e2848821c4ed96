//! A description tells people what a key holds. `RL.INFO` and `RL.SCAN` send it.

use strum::{IntoStaticStr, VariantArray};

use super::claim::idem::{Idem, Status};
use super::claim::lock::Lock;
use super::claim::page::Guard;
use super::combined::receipt::Receipt;
use super::limit::bucket::Level;
use super::limit::controls::ControlledKey;
use super::limit::slide::Hits;
use super::limit::{fixed, throttle};
use crate::core::change::Stored;
use crate::core::codec::Kind;
use crate::core::error::Result;
use crate::core::time::{Millis, Now, UnixMs};
use crate::core::words::Keyword;

/// A list shows this many items, so that the largest key is described quickly too.
pub const MAX_LISTED: usize = 100;

pub struct WaiterView {
    pub owner: Option<Vec<u8>>,
    pub client_id: u64,
    pub waited: Millis,
    pub priority: i8,
    pub inbox_name: Option<Vec<u8>>,
    pub tenant: Option<Vec<u8>>,
}

/// `Waiters` counts the callers that wait at one key, and lists the first of them.
#[derive(Default)]
pub struct Waiters {
    pub count: usize,
    pub first: Vec<WaiterView>,
    /// Of the tenants that share by the key, these have the most waiting calls.
    pub tenants: Vec<(Vec<u8>, usize)>,
}

/// A key kind is the `kind` of a key as `RL.INFO` names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum KeyKind {
    Fixed,
    Slide,
    Bucket,
    Ban,
    Override,
    Receipt,
    Page,
    Idem,
    Lock,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Value {
    Nil,
    Integer(i64),
    Bytes(Vec<u8>),
    Map(Vec<Field>),
    List(Vec<Vec<Field>>),
}

pub type Field = (&'static str, Value);
/// State that has ended has no description.
type Description = Option<Vec<Field>>;

fn number(name: &'static str, number: impl TryInto<i64>) -> Field {
    (name, Value::Integer(number.try_into().unwrap_or(i64::MAX)))
}

pub fn text(name: &'static str, bytes: impl AsRef<[u8]>) -> Field {
    (name, if bytes.as_ref().is_empty() { Value::Nil } else { Value::Bytes(bytes.as_ref().into()) })
}

fn list<T>(name: &'static str, items: &[T], describe: impl Fn(&T) -> Vec<Field>) -> Field {
    (name, Value::List(items.iter().take(MAX_LISTED).map(describe).collect()))
}

fn state(kind: KeyKind, ttl: Millis, fields: impl IntoIterator<Item = Field>) -> Description {
    let common = [text("kind", kind.name()), number("ttl_ms", ttl.0)];
    (ttl > Millis::ZERO).then(|| common.into_iter().chain(fields).collect())
}

pub fn describe(stored: Stored, waiters: &Waiters, now: Now) -> Result<Description> {
    let description = match Kind::of(stored.value) {
        Some(kind) if kind.is_receipt() => {
            return Ok(Receipt::read(Some(stored), now.ms)?.and_then(|found| receipt(&found, now.ms)));
        }
        Some(Kind::Page) => return Ok(page(&Guard::read(Some(stored), now.ms)?)),
        Some(Kind::Idem | Kind::NotedIdem) => idem(&Idem::read(Some(stored), now.ms)?, now.ms),
        _ => {
            if let Ok(full_at_ns) = throttle::read_full_at_ns(stored.value) {
                let ttl = now.ms.until(throttle::in_ms(full_at_ns));
                return Ok(state(KeyKind::Bucket, ttl, [text("format", "cl.throttle")]));
            }
            under_controls(&ControlledKey::read(Some(stored), now)?, now)?
        }
    };
    let listed = list("waiters", &waiters.first, |waiter| {
        let owner = text("owner", waiter.owner.as_deref().unwrap_or_default());
        vec![
            owner,
            number("client_id", waiter.client_id),
            number("waited_ms", waiter.waited.0),
            number("priority", waiter.priority),
            text("inbox", waiter.inbox_name.as_deref().unwrap_or_default()),
            text("tenant", waiter.tenant.as_deref().unwrap_or_default()),
        ]
    });
    let mut queue = vec![number("waiting", waiters.count), listed];
    if waiters.count > 0 || !waiters.tenants.is_empty() {
        queue.push(list("tenants", &waiters.tenants, |(name, count)| {
            vec![text("name", name), number("waiting", *count)]
        }));
    }
    Ok(description.map(|fields| fields.into_iter().chain(queue).collect()))
}

/// A usage view shows what a limiter has counted, or who holds a lock. `reset_after` is `None` for a counter without a TTL.
struct UsageView {
    kind: KeyKind,
    reset_after: Option<Millis>,
    fields: Vec<Field>,
}

fn usage(key: &ControlledKey, now: Now) -> Result<Option<UsageView>> {
    let Some(Stored { value, expires_at }) = key.usage else { return Ok(None) };
    Ok(match Kind::of(value) {
        Some(kind) if kind.is_lock() => lock(&Lock::read(key.usage, &[], now)?, now.ms)?,
        Some(Kind::Slide) => Hits::read(value, now.ms)?.map(|hits| {
            let usage = hits.usage(now.ms);
            let fields = vec![number("used", usage.used), number("entries", hits.live_slots())];
            UsageView { kind: KeyKind::Slide, reset_after: Some(usage.reset_after), fields }
        }),
        Some(Kind::Bucket) => Level::read(value, key.controls.limit_override, now)?.map(|level| {
            let (usage, rate) = (level.usage(now), level.rate);
            let fields = vec![
                number("used", usage.used),
                number("refill", rate.limit),
                number("window_ms", rate.window.0),
            ];
            UsageView { kind: KeyKind::Bucket, reset_after: Some(usage.reset_after), fields }
        }),
        _ => Some(UsageView {
            kind: KeyKind::Fixed,
            reset_after: expires_at.map(|ends_at| now.ms.until(ends_at)),
            fields: vec![number("used", fixed::read_count(value)?)],
        }),
    })
}

fn under_controls(key: &ControlledKey, now: Now) -> Result<Description> {
    let time = |name, span: Option<Millis>| span.map_or(number(name, -1), |span| number(name, span.0));
    let usage = usage(key, now)?;
    let controls_left = now.ms.until(key.controls.ends_at());
    if controls_left == Millis::ZERO {
        let common = |usage: &UsageView| [text("kind", usage.kind.name()), time("ttl_ms", usage.reset_after)];
        return Ok(usage.map(|usage| common(&usage).into_iter().chain(usage.fields).collect()));
    }
    let mut kind = KeyKind::Override;
    let mut ttl = controls_left;
    let mut fields = Vec::new();
    if let Some(usage) = usage {
        kind = usage.kind;
        ttl = ttl.max(usage.reset_after.unwrap_or_default());
        fields = usage.fields;
        fields.push(time("reset_after_ms", usage.reset_after));
    }
    if let ban_left @ Millis(1..) = key.controls.ban_left(now.ms) {
        kind = KeyKind::Ban;
        fields.push(number("banned_ms", ban_left.0));
    }
    fields.extend(key.controls.standing_override(now.ms).map(|limit| {
        (
            "override",
            Value::Map(vec![number("limit", limit.limit), number("ttl_ms", now.ms.until(limit.ends_at).0)]),
        )
    }));
    Ok(state(kind, ttl, fields))
}

fn receipt(receipt: &Receipt, now: UnixMs) -> Description {
    let rules = list("rules", &receipt.entries, |entry| {
        let real_cost = entry.real_cost.map_or(("real_cost", Value::Nil), |cost| number("real_cost", cost));
        vec![("key", Value::Bytes(entry.key.into())), text("rule", entry.rule_text), real_cost]
    });
    let choice = receipt.choice.as_ref().map(|choice| text("choice", &choice.name));
    let fields = [number("settled", receipt.is_settled()), rules].into_iter().chain(choice);
    state(KeyKind::Receipt, now.until(receipt.ends_at), fields)
}

fn page(guard: &Guard) -> Description {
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
    state(KeyKind::Page, guard.time_left(UnixMs::MAX), fields)
}

fn idem(idem: &Idem, now: UnixMs) -> Description {
    let record = idem.record?;
    let status = record.status(now);
    let fields = [
        text("status", status.name()),
        text("owner", record.owner),
        number("attempt", record.attempt),
        number("lease_ms", if let Status::Busy { lease_left } = status { lease_left.0 } else { 0 }),
        idem.result.map_or(("result_bytes", Value::Nil), |result| number("result_bytes", result.len())),
        text("note", record.note),
    ];
    state(KeyKind::Idem, now.until(record.ends_at()), fields)
}

fn lock(lock: &Lock, now: UnixMs) -> Result<Option<UsageView>> {
    let holders = list("holders", &lock.other_holders(MAX_LISTED)?, |holder| {
        vec![
            text("owner", holder.owner),
            number("fence", holder.fence),
            number("lease_ms", now.until(holder.ends_at).0),
            number("holds", holder.ids.len()),
            number("permits", holder.share.permits),
            // A fence is the time of the grant in microseconds.
            number("held_ms", UnixMs(holder.fence / 1_000).until(now).0),
            number("cost", holder.share.cost),
        ]
    });
    let totals = lock.totals();
    let fields = vec![number("holder_count", totals.holders), holders];
    let view = UsageView { kind: KeyKind::Lock, reset_after: Some(now.until(totals.latest_end)), fields };
    Ok((totals.holders > 0).then_some(view))
}
