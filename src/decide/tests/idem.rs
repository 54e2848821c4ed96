use proptest::prelude::*;

use super::*;
use crate::decide::claim::finish;
use crate::decide::claim::idem::{Idem, Standing, Status, Takeover, Terms};

const TTL_MS: u64 = 25;

#[derive(Clone, Debug, Default, PartialEq)]
struct Record {
    owner: Option<u8>,
    fingerprint: Vec<u8>,
    attempt: u64,
    lease_until: u64,
    forgotten_at: u64,
    no_takeover: bool,
    done: bool,
    result: Option<Vec<u8>>,
}

fn ask(model: &mut Option<Record>, asked: Record, takes_over: bool, peek: bool, ms: u64) -> Standing {
    let Some(record) = model else {
        *model = (!peek).then_some(Record { attempt: 1, ..asked });
        return Standing { status: Status::New, attempt: 1 };
    };
    let status = if record.fingerprint != asked.fingerprint {
        Status::Mismatch
    } else if record.done {
        Status::Done
    } else if asked.owner.is_some() && asked.owner == record.owner {
        record.lease_until = record.lease_until.max(asked.lease_until);
        record.no_takeover |= asked.no_takeover;
        if record.attempt == 1 { Status::New } else { Status::Recovered }
    } else if record.lease_until > ms {
        Status::Busy { lease_left: Millis(record.lease_until - ms) }
    } else if asked.owner.is_none() || !takes_over || record.no_takeover {
        Status::Unknown
    } else {
        *record = Record { attempt: record.attempt + 1, ..asked };
        Status::Recovered
    };
    Standing { status, attempt: record.attempt }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn it_matches_the_model(steps in prop::collection::vec((0..12u8, 0..3u8, 1..16u64, 0..8u8), 1..60), never_expires: bool) {
        let (mut key, mut model, mut ms) = (FakeKey { never_expires, ..FakeKey::default() }, None::<Record>, 0);
        for (action, owner, span, variant) in steps {
            let (now, before, name) = (at(ms), model.clone(), [owner]);
            let fingerprint: &[u8] = if variant == 0 { b"other" } else { b"" };
            let own = model.as_mut().filter(|record| record.owner == Some(owner));
            let mut tail = Vec::new();
            let change = match action {
                0..6 => {
                    let mut idem = Idem::read(key.get(now), now.ms).unwrap();
                    let takeover = match variant { 1 => Takeover::Forbids, 2 | 3 => Takeover::Unasked, _ => Takeover::Asks };
                    let terms = Terms { ttl: Millis(TTL_MS), lease: Millis(span), takeover };
                    let mut asked = Record { fingerprint: fingerprint.to_vec(), done: true, forgotten_at: ms + TTL_MS, ..Record::default() };
                    let outcome = match action {
                        0 => idem.peek(fingerprint),
                        1 => idem.filter(fingerprint, terms.ttl),
                        _ => {
                            asked = Record { owner: Some(owner), lease_until: ms + span, no_takeover: variant == 1, done: false, ..asked };
                            idem.claim(&name, fingerprint, terms)
                        }
                    };
                    prop_assert_eq!(outcome, ask(&mut model, asked, takeover == Takeover::Asks, action == 0, ms));
                    prop_assert_eq!(idem.result, model.as_ref().and_then(|record| record.result.as_deref()));
                    prop_assert_eq!(idem.took_over, before.as_ref().is_some_and(|old| old.attempt < outcome.attempt));
                    prop_assert_eq!(idem.change() != Change::Keep, outcome.status.proceeds() && action != 0);
                    idem.change()
                }
                6 => {
                    let (left, change) = finish::extend(key.get(now), &name, Millis(span), now).unwrap();
                    let expected = own.filter(|record| !record.done).map(|record| {
                        record.lease_until = record.lease_until.max(ms + span);
                        Millis(record.lease_until - ms)
                    });
                    prop_assert_eq!(left, expected);
                    change
                }
                7 => {
                    let (released, change) = finish::release(key.get(now), &name, None, now).unwrap();
                    let open = own.filter(|record| !record.done).cloned();
                    prop_assert_eq!(released, open.is_some());
                    if let Some(record) = open {
                        model = (record.attempt > 1).then_some(Record { owner: None, lease_until: ms, no_takeover: false, ..record });
                    }
                    change
                }
                8 => {
                    let result = (variant > 1).then(|| vec![variant; usize::from(variant) - 2]);
                    let (committed, change) = finish::commit(key.get(now), &name, result.as_ref().map(Vec::len).map_or(finish::Committed::Nothing, finish::Committed::ResultBytes), now).unwrap();
                    prop_assert_eq!(committed, own.is_some());
                    if let Some(record) = own.filter(|record| !record.done) {
                        tail = result.clone().unwrap_or_default();
                        (record.done, record.result, record.forgotten_at) = (true, result, ms + TTL_MS);
                    }
                    change
                }
                _ => {
                    ms += span;
                    Change::Keep
                }
            };
            prop_assert!(action < 6 || (change == Change::Keep) == (model == before));
            key.apply(change);
            key.value.extend(tail);
            model.iter_mut().filter(|record| !record.done).for_each(|record| record.forgotten_at = record.lease_until + TTL_MS);
            model = model.filter(|record| record.forgotten_at > ms);
            prop_assert_eq!(key.ttl_ms(at(ms)), model.as_ref().map_or(0, |record| record.forgotten_at - ms));
        }
    }
}

#[test]
fn statuses_have_their_names_and_waits() {
    let statuses = [
        Status::New,
        Status::Recovered,
        Status::Busy { lease_left: Millis(5) },
        Status::Done,
        Status::Mismatch,
        Status::Unknown,
    ];
    assert_eq!(statuses.map(Status::name), ["new", "recovered", "busy", "done", "mismatch", "unknown"]);
    assert_eq!(
        statuses.map(Status::retry),
        [after(0), after(0), after(5), Retry::Never, Retry::Never, Retry::Never]
    );
}
