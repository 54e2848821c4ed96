use std::collections::BTreeSet;
use std::ops::Range;

use proptest::prelude::*;

use super::{FakeKey, after, at, seeded};
use crate::core::MAX_COUNT;
use crate::core::change::Change;
use crate::core::time::{Millis, Retry};
use crate::decide::claim::finish;
use crate::decide::claim::page::{Guard, Mode, PageAnswer, PageRequest, Status};

const WINDOW_MS: u64 = 60;
const ANY_ORDER: PageRequest = PageRequest {
    limit: 1,
    offset: 0,
    window: Millis(WINDOW_MS),
    mode: Mode::Serve,
    max_limit: 3,
    any_order: true,
    repeats: 0,
};

#[derive(Clone, Default, PartialEq)]
struct Model {
    ends_at: Option<u64>,
    served: BTreeSet<u64>,
    claims: Vec<(u8, Range<u64>, u64)>,
    last: (Range<u64>, u64),
    last_committer: Option<u8>,
}

impl Model {
    fn next_offset(&self) -> u64 {
        (0..).find(|row| !self.served.contains(row)).unwrap()
    }

    fn left(&self, until: u64, ms: u64) -> u64 {
        self.ends_at.unwrap_or(0).min(until).saturating_sub(ms)
    }

    fn serve(&mut self, rows: Range<u64>) {
        if !self.served.contains(&rows.start) {
            self.served.extend(rows.clone());
            self.last = (rows, 0);
        } else if self.last.0 == rows {
            self.last.1 += 1;
        }
    }

    fn request(
        &mut self,
        request: &PageRequest,
        owner: Option<u8>,
        lease_until: u64,
        ms: u64,
    ) -> (Status, Retry) {
        let rows = request.offset..request.offset + request.limit;
        let touches = |claim: &(u8, Range<u64>, u64)| {
            Some(claim.0) == owner || rows.clone().any(|row| claim.1.contains(&row))
        };
        let resent =
            self.claims.iter().find(|claim| Some(claim.0) == owner && claim.1 == rows).map(|claim| claim.2);
        let is_committer = owner.is_some() && owner == self.last_committer;
        let again = rows == self.last.0 && self.last.1 < request.repeats && !is_committer;
        let busy_ms = self
            .claims
            .iter()
            .filter(|claim| touches(claim))
            .map(|claim| self.left(claim.2, ms))
            .max()
            .unwrap_or(0);
        match resent {
            _ if request.limit > request.max_limit => return (Status::Oversize, Retry::Never),
            Some(_) => {}
            None if !again && rows.clone().any(|row| self.served.contains(&row)) => {
                return (Status::Repeat, after(self.left(u64::MAX, ms)));
            }
            None if busy_ms > 0 => return (Status::Busy, after(busy_ms)),
            None if !again && !request.any_order && rows.start != self.next_offset() => {
                return (Status::Ahead, Retry::Never);
            }
            None => {}
        }
        if request.mode != Mode::Peek {
            self.ends_at.get_or_insert(ms + WINDOW_MS);
            self.claims.retain(|claim| !touches(claim));
            self.last_committer.take_if(|_| is_committer);
            match owner {
                Some(owner) => self.claims.push((owner, rows, lease_until.max(resent.unwrap_or(0)))),
                None => self.serve(rows),
            }
        }
        (Status::Ok, after(0))
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn it_matches_the_model(steps in prop::collection::vec((0..13u8, 0..3u8, 1..16u64, 1..5u64, 0..24u64, 0..3u64), 1..80), never_expires: bool) {
        let (mut key, mut model, mut ms) = (FakeKey { never_expires, ..FakeKey::default() }, Model::default(), 0);
        for (action, owner, span, limit, pick, repeats) in steps {
            let (now, before, name) = (at(ms), model.clone(), [owner]);
            let own = model.claims.iter().position(|claim| claim.0 == owner);
            let change = match action {
                0..7 => {
                    let (offset, limit) = match (pick, own) {
                        (12..16, _) => (model.next_offset(), limit),
                        (16..21, _) if !model.last.0.is_empty() => (model.last.0.start, model.last.0.clone().count() as u64),
                        (21.., Some(place)) => (model.claims[place].1.start, model.claims[place].1.clone().count() as u64),
                        _ => (pick, limit),
                    };
                    let mode = [Mode::Peek, Mode::Serve, Mode::Serve].get(usize::from(action)).copied();
                    let claim = Mode::Claim { owner: &name, lease: Millis(span) };
                    let request = PageRequest { limit, offset, mode: mode.unwrap_or(claim), any_order: span % 2 == 0, repeats, ..ANY_ORDER };
                    let mut guard = Guard::read(key.get(now), now.ms).unwrap();
                    let (status, retry) = model.request(&request, mode.is_none().then_some(owner), ms + span, ms);
                    let (next_offset, reset_after) = (model.next_offset(), Millis(model.left(u64::MAX, ms)));
                    prop_assert_eq!(guard.request(&request), Ok(PageAnswer { status, page: offset / limit + 1, next_offset, retry, reset_after }));
                    prop_assert_eq!(guard.change() != Change::Keep, status == Status::Ok && action != 0);
                    guard.change()
                }
                7 => {
                    let (left, change) = finish::extend(key.get(now), &name, Millis(span), now).unwrap();
                    if let Some(place) = own {
                        model.claims[place].2 = model.claims[place].2.max(ms + span);
                    }
                    prop_assert_eq!(left, own.map(|place| Millis(model.left(model.claims[place].2, ms))));
                    change
                }
                8 => {
                    let (released, change) = finish::release(key.get(now), &name, None, now).unwrap();
                    prop_assert_eq!(released, own.map(|place| model.claims.remove(place)).is_some());
                    change
                }
                9 | 10 => {
                    let (committed, change) = finish::commit(key.get(now), &name, finish::Committed::Nothing, now).unwrap();
                    if let Some((_, rows, _)) = own.map(|place| model.claims.remove(place)) {
                        model.serve(rows);
                        model.last_committer = Some(owner);
                    }
                    prop_assert_eq!(committed, model.last_committer == Some(owner));
                    change
                }
                _ => {
                    ms += span;
                    Change::Keep
                }
            };
            prop_assert!(action < 7 || (change == Change::Keep) == (model == before));
            key.apply(change);
            if model.left(u64::MAX, ms) == 0 {
                model = Model::default();
            }
            prop_assert_eq!(key.ttl_ms(at(ms)), model.left(u64::MAX, ms));
        }
    }
}

#[test]
fn ranges_and_claims_are_capped() {
    let (mut guard, mut key) = (Guard::read(None, at(0).ms).unwrap(), FakeKey::default());
    assert!((0..1_023).all(|page| guard.request(&PageRequest { offset: page * 2, ..ANY_ORDER }).is_ok()));
    guard
        .request(&PageRequest {
            offset: 5_000,
            mode: Mode::Claim { owner: b"a", lease: Millis(5) },
            ..ANY_ORDER
        })
        .unwrap();
    key.apply(guard.change());
    let mut ask =
        |offset| Guard::read(key.get(at(0)), at(0).ms).unwrap().request(&PageRequest { offset, ..ANY_ORDER });
    assert!(ask(6_000).unwrap_err().to_string().contains("1024"));
    assert_eq!(ask(1).unwrap().next_offset, 3);
    assert!(
        finish::commit(key.get(at(0)), b"a", finish::Committed::ResultBytes(0), at(0))
            .unwrap_err()
            .to_string()
            .contains("RESULT")
    );
}

#[test]
fn rows_end_at_the_largest_count() {
    let ask = |offset| Guard::read(None, at(0).ms).unwrap().request(&PageRequest { offset, ..ANY_ORDER });
    assert_eq!(ask(MAX_COUNT - 1).unwrap().page, MAX_COUNT);
    assert!(ask(MAX_COUNT).is_err());
    let statuses = [Status::Ok, Status::Repeat, Status::Busy, Status::Ahead, Status::Oversize];
    assert_eq!(statuses.map(Status::name), ["ok", "repeat", "busy", "ahead", "oversize"]);
}
