//! The fuzz targets run the functions in this file. The tests below run the same ones on seeded input.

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
use crate::decide::combined::reservation::Reservation;
use crate::decide::combined::settlement::Settlement;
use crate::decide::describe::describe;
use crate::decide::limit::bucket::Rate;
use crate::decide::limit::controls::ControlledKey;
use crate::decide::limit::fixed::Window;
use crate::decide::limit::meter::Override;
use crate::decide::limit::rule::{Check, Limiter, Mode, Rule};
use crate::decide::limit::slide::Span;
use crate::decide::limit::throttle::Throttle;
use crate::decide::request::{Request, Situation};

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
    // A call reads only some groups of a lock's table, so it can copy damage that lies in another.
    let is_damaged_lock =
        describe(stored, &Default::default(), now).is_err() && Kind::of(value).is_some_and(Kind::is_lock);
    for change in changes(Some(stored), now).into_iter().flatten() {
        match change {
            Change::Put { value, .. } | Change::Replace { value } => {
                assert!(
                    is_damaged_lock
                        || describe(Stored { value: &value, ..stored }, &Default::default(), now).is_ok()
                )
            }
            Change::Patch { offset, bytes, .. } => assert!(offset + bytes.len() <= value.len()),
            Change::Patches { .. } => {
                let (value, _) = change.applied_to(Some(stored)).unwrap();
                assert!(lock::Lock::read(Some(Stored { value: &value, ..stored }), b"a", now).is_ok());
            }
            _ => {}
        }
    }
}

/// Runs a lock through the calls that `data` spells, and then damages it in one byte.
pub fn lock_calls(data: &[u8]) {
    let (mut value, mut now_us) = (Vec::new(), NOW_US);
    for &[action, owner, size] in data.as_chunks().0 {
        now_us += u64::from(action >> 6) * 1_000;
        let (now, owner, id) =
            (Now::from_unix_us(now_us), vec![owner; 1 + usize::from(owner)], vec![7; size.into()]);
        let stored = (!value.is_empty()).then_some(Stored { value: &value, expires_at: None });
        let span = Millis(1 + u64::from(size));
        let mut lock = lock::Lock::read(stored, &owner, now).unwrap();
        let weight_before = lock.totals().weight;
        let share =
            lock::Share { permits: 200, cost: if action & 32 == 0 { 1 } else { 1 + u16::from(size % 8) } };
        let controlled = || ControlledKey::read(stored, now).unwrap();
        let mut change_of_controls = None;
        match action % 32 {
            0 => change_of_controls = Some(controlled().ban(Millis(2)).unwrap().1),
            1 => {
                let limit = Override { limit: size.into(), ends_at: now.ms.plus(span) };
                change_of_controls = Some(controlled().set_override(Some(limit)).unwrap().1);
            }
            2..8 => _ = lock.release(None),
            8..14 => _ = lock.extend(span),
            _ => _ = lock.acquire(&id, lock::Terms { lease: span, share }, 0),
        }
        let (totals, change) = (lock.totals(), change_of_controls.unwrap_or(lock.change().unwrap()));
        assert!(totals.weight <= weight_before.max(lock.permits_of(share)));
        drop(lock);
        value = change.applied_to(stored).unwrap_or_default().0;
        let stored = (!value.is_empty()).then_some(Stored { value: &value, expires_at: None });
        assert_eq!(lock::Lock::read(stored, &[], now).unwrap().totals(), totals);
    }
    let place = data.iter().map(|byte| usize::from(*byte)).sum::<usize>() % value.len().max(1);
    value.get_mut(place).into_iter().for_each(|byte| *byte ^= 1);
    use_every_way(&value);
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
        finish::commit(stored, b"a", finish::Committed::Nothing, now).map(|done| done.1),
        Throttle::new(5, 1, 1).and_then(|throttle| throttle.decide(1, stored, now)).map(|done| done.1),
        Receipt::read(stored, now.ms).map(|receipt| receipt.map_or(Change::Keep, |receipt| receipt.write())),
        page::Guard::read(stored, now.ms)
            .and_then(|mut guard| guard.request(&request).map(|_| guard.change())),
        lock::Lock::read(stored, b"a", now).and_then(|mut lock| {
            lock.acquire(b"", lock::Terms { lease: SPAN, share: lock::Share { permits: 2, cost: 1 } }, 0)?;
            lock.change()
        }),
        idem::Idem::read(stored, now.ms).map(|mut idem| {
            idem.claim(b"a", b"", idem::Terms { ttl: SPAN, lease: SPAN, takeover: idem::Takeover::Asks });
            idem.change()
        }),
    ];
    changes.push(lock::Lock::read(stored, b"b", now).and_then(|mut lock| {
        lock.acquire(b"", lock::Terms { lease: SPAN, share: lock::Share { permits: 9, cost: 3 } }, 0)?;
        lock.change()
    }));
    let key = || ControlledKey::read(stored, now);
    let limit = Some(Override { limit: 7, ends_at: now.ms.plus(SPAN) });
    changes.push(key().and_then(|key| Ok(key.ban(SPAN)?.1)));
    changes.push(key().and_then(|key| Ok(key.unban()?.1)));
    changes.extend([limit, None].map(|limit| key().and_then(|key| Ok(key.set_override(limit)?.1))));
    changes.push(finish::commit(stored, b"a", finish::Committed::Rows(1), now).map(|done| done.1));
    let rules = [[&b"k"[..], b"LOCK 1s PERMITS 2"], [b"s", b"FIXED 0 1s SHADOW"]];
    let choices = [[&b"k"[..], b"LOCK 1s CHOICE a TENANT t"], [b"s", b"FIXED 0 1s CHOICE b"]];
    let [reservation, choosing] = [rules, choices]
        .map(|rules| Reservation::parse(b"a", SPAN, rules.into_iter(), &mut Default::default()).unwrap());
    let settlement = Settlement { receipt_name: b"a", real_costs: vec![(b"k", 0), (b"s", 1)] };
    for keys in [[stored, None, None], [None, stored, None]] {
        let decisions = [&reservation, &choosing].map(|call| call.decide(&keys, &Situation::alone(now, 0)));
        changes.extend(decisions.into_iter().flatten().flat_map(|decision| decision.changes).map(Ok));
        changes.extend(settlement.decide(&keys, now).into_iter().flat_map(|done| done.1).map(Ok));
    }
    let rate = Rate { limit: 5, window: SPAN };
    for limiter in [
        Limiter::Fixed(Window::FromFirstCharge(SPAN)),
        Limiter::Slide(Span { window: SPAN, grain: None }),
        Limiter::Bucket(rate),
    ] {
        for (cost, mode) in [(2, Mode::Charge), (MAX_COUNT, Mode::Force)] {
            let rule = Rule {
                limiter: limiter.clone(),
                capacity: 5,
                cost,
                mode,
                ban: Some(SPAN),
                max_delay: Millis::ZERO,
                has_burst: false,
                is_shadow: false,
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
            MAXDELAY OWNER LEASE ID WAIT SHARED PERMITS REPEATS FINGERPRINT FIXED BUCKET LOCK SHADOW GRAIN ROWS OFF COUNT KIND STATUS PRIORITY INBOX TENANT WEIGHT CHOICE NOTE MATCH Z -100 --1 1e3 1m0s PT1M 一 \0 \r";
        let words: Vec<&str> = words.split(' ').collect();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let args: Vec<&str> =
                (0..random.usize(..8)).filter_map(|_| random.choice(&words).copied()).collect();
            arguments(args.join("\n").as_bytes());
        }
    }

    #[test]
    fn seeded_lock_calls() {
        let mut random = fastrand::Rng::with_seed(1);
        (0..20).for_each(|_| lock_calls(&Vec::from_iter((0..600).map(|_| random.u8(..)))));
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
