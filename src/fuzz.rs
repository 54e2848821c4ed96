//! What the fuzz targets run. The tests below run the same on seeded input.

use strum::VariantArray;

use crate::core::MAX_COUNT;
use crate::core::change::{Change, Stored};
use crate::core::codec::{Kind, Writer};
use crate::core::error::Result;
use crate::core::time::{Millis, Now};
use crate::decide::claim::finish;
use crate::decide::claim::idem;
use crate::decide::claim::lock;
use crate::decide::claim::page;
use crate::decide::combined::receipt::Receipt;
use crate::decide::describe::describe;
use crate::decide::limit::bucket::Rate;
use crate::decide::limit::fixed::Window;
use crate::decide::limit::rule::{Check, Limiter, Mode, Rule};
use crate::decide::limit::throttle::Throttle;

const NOW_US: u64 = 1_800_000_000_000_000;
const SPAN: Millis = Millis(1_000);

/// Each entry is an argument. Every error must be short, printable ASCII.
pub fn arguments(data: &[u8]) {
    let args: Vec<&[u8]> = data.split(|byte| *byte == b'\n').collect();
    for error in crate::command::parse_every_way(&args) {
        let text = error.to_string();
        assert!(text.starts_with("ERR ") && text.len() < 400, "{text}");
        assert!(text.bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{text:?}");
    }
}

/// Reads `data` as a value, and as a kind, a tail's length and fields under a right checksum.
pub fn stored_value(data: &[u8]) {
    use_every_way(data);
    if let [kind, tail_bytes, rest @ ..] = data {
        let (fields, tail) = rest.split_at(rest.len().saturating_sub(usize::from(*tail_bytes)));
        let mut writer = Writer::new(Kind::VARIANTS[usize::from(*kind) % Kind::VARIANTS.len()], 0);
        for byte in fields {
            writer.u8(*byte);
        }
        use_every_way(&[&writer.seal(), tail].concat());
    }
}

/// Whatever is put must be readable again, and a patch must lie inside the value.
fn use_every_way(value: &[u8]) {
    let now = Now::from_unix_us(NOW_US);
    let stored = Stored { value, expires_at: Some(now.ms.plus(SPAN)) };
    let _ = describe(stored, 0, now);
    for change in changes(Some(stored), now).into_iter().flatten() {
        match change {
            Change::Put { value, .. } | Change::Replace { value } => {
                assert!(describe(Stored { value: &value, ..stored }, 0, now).is_ok())
            }
            Change::Patch { offset, bytes, .. } => assert!(offset + bytes.len() <= value.len()),
            _ => {}
        }
    }
}

fn changes(stored: Option<Stored>, now: Now) -> Vec<Result<Change>> {
    let mode = page::Mode::Claim { owner: b"a", lease: SPAN };
    let request = page::PageRequest {
        limit: 2,
        offset: 4,
        window: SPAN,
        mode,
        max_limit: 2,
        any_order: true,
        repeats: 1,
    };
    let mut changes = vec![
        finish::extend(stored, b"a", SPAN, now).map(|done| done.1),
        finish::release(stored, b"a", None, now).map(|done| done.1),
        finish::commit(stored, b"a", None, now).map(|done| done.1),
        Throttle::new(5, 1, 1).and_then(|throttle| throttle.decide(1, stored, now)).map(|done| done.1),
        Receipt::read(stored, now.ms).map(|receipt| receipt.map_or(Change::Keep, |receipt| receipt.write())),
        page::Guard::read(stored, now.ms)
            .and_then(|mut guard| guard.request(&request).map(|_| guard.change())),
        lock::Lock::read(stored, now).and_then(|mut lock| {
            lock.acquire(b"a", b"", lock::Terms { lease: SPAN, permits: 2 }, &lock::LastFence::new(0))?;
            Ok(lock.change())
        }),
        idem::Idem::read(stored, now.ms).map(|mut idem| {
            idem.claim(b"a", b"", idem::Terms { ttl: SPAN, lease: SPAN, allows_takeover: true });
            idem.change()
        }),
    ];
    let rate = Rate { limit: 5, window: SPAN };
    for limiter in
        [Limiter::Fixed(Window::FromFirstCharge(SPAN)), Limiter::Slide(SPAN), Limiter::Bucket(rate)]
    {
        for (cost, mode) in [(2, Mode::Charge), (MAX_COUNT, Mode::Force)] {
            let rule = Rule {
                limiter: limiter.clone(),
                capacity: 5,
                cost,
                mode,
                ban: Some(SPAN),
                max_delay: Millis::ZERO,
                wait: Millis::ZERO,
            };
            let decision = rule.check(Check { charges: true, ..Check::default() }, stored, now);
            let charge_id = decision.as_ref().map(|decision| decision.charge_id).unwrap_or_default();
            changes.push(decision.map(|decision| decision.change));
            changes.push(rule.settle(charge_id, 1, stored, now));
        }
    }
    changes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seeded_arguments() {
        let words = "0 1 10 -1 1.5h 1M 1mo . 9007199254740992 inf COST peek FORCE BAN ALIGN UTC +08:00 +99 BURST \
            MAXDELAY OWNER LEASE ID WAIT SHARED PERMITS REPEATS FINGERPRINT FIXED BUCKET 一 \0 \r";
        let words: Vec<&str> = words.split(' ').collect();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let args: Vec<&str> =
                (0..random.usize(..8)).filter_map(|_| random.choice(&words).copied()).collect();
            arguments(args.join("\n").as_bytes());
        }
    }

    #[test]
    fn seeded_values() {
        let written = changes(None, Now::from_unix_us(NOW_US - 5_000)).into_iter().flatten();
        let mut random = fastrand::Rng::with_seed(1);
        for change in written {
            let Change::Put { value, .. } = change else { continue };
            stored_value(&value);
            let Some(kind) = Kind::VARIANTS.iter().position(|kind| Kind::of(&value) == Some(*kind)) else {
                continue;
            };
            let tail_bytes = value.len() - 13 - usize::from(value[9]);
            for _ in 0..200 {
                let mut data = [&[kind as u8, tail_bytes as u8], &value[13..]].concat();
                let place = random.usize(2..data.len());
                data[place] = random.choice([0, 1, 2, 255, data[place] ^ 16]).unwrap();
                stored_value(&data);
            }
        }
    }
}
