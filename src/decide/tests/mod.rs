//! These tests run the decisions against naive models, on a fake key and a fake clock.

mod bucket;
mod calendar;
mod choices;
pub mod combined;
mod controls;
mod forged;
mod idem;
mod limiter_model;
pub mod lock;
mod lock_table;
mod page;
mod slide;
mod stored;
mod throttle;

use proptest::test_runner::{Config, RngSeed};

use crate::core::change::{Change, Stored};
use crate::core::time::{Millis, Now, Retry, UnixMs};
use crate::decide::limit::bucket::Rate;
use crate::decide::limit::controls::ControlledKey;
use crate::decide::limit::fixed::Window;
use crate::decide::limit::meter::Override;
use crate::decide::limit::rule::{Check, Judgement, Limiter, Mode, Rule};
use crate::decide::limit::slide::Span;

use crate::core::error::Result;
use crate::decide::combined::any_rule::AnyRule;

pub const START_MS: u64 = 1_800_000_000_000;

/// `PROPTEST_CASES` asks for more.
fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// `ms` after the start.
pub fn at(ms: u64) -> Now {
    Now::from_unix_us((START_MS + ms) * 1_000)
}

fn after(ms: u64) -> Retry {
    Retry::After(Millis(ms))
}

pub fn rule(limiter: Limiter, capacity: u64, cost: u64) -> Rule {
    Rule {
        limiter,
        capacity,
        cost,
        mode: Mode::Charge,
        ban: None,
        max_delay: Millis::ZERO,
        has_burst: false,
        is_shadow: false,
        wait: Millis::ZERO,
    }
}

pub fn fixed(limit: u64, window_ms: u64, cost: u64) -> Rule {
    rule(Limiter::Fixed(Window::FromFirstCharge(Millis(window_ms))), limit, cost)
}

pub fn slide(limit: u64, window_ms: u64, cost: u64) -> Rule {
    rule(Limiter::Slide(Span { window: Millis(window_ms), grain: None }), limit, cost)
}

pub fn bucket(limit: u64, window_ms: u64, cost: u64) -> Rule {
    rule(Limiter::Bucket(Rate::filling(limit, limit, Millis(window_ms)).unwrap()), limit, cost)
}

fn forced(rule: Rule) -> Rule {
    Rule { mode: Mode::Force, ..rule }
}

pub fn parse_text(text: &[u8]) -> Result<Rule> {
    AnyRule::parse(text)
        .map(|rule| if let AnyRule::Limit(rule) = rule { rule } else { panic!("it is a lock") })
}

impl Rule {
    /// Checks and charges a rule on a key where nobody waits.
    pub fn judge(&self, stored: Option<Stored>, now: Now) -> Result<Judgement> {
        self.check(Check { charges: true, ..Check::default() }, stored, now)
    }
}

/// A Redis string with a TTL.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FakeKey {
    pub value: Vec<u8>,
    pub expires_at: Option<UnixMs>,
    /// As if `PERSIST` followed every write.
    pub never_expires: bool,
}

impl FakeKey {
    pub fn get(&mut self, now: Now) -> Option<Stored<'_>> {
        if !self.never_expires && self.expires_at.is_some_and(|expires_at| expires_at <= now.ms) {
            self.apply(Change::Delete);
        }
        let shows_ttl = !self.never_expires && Stored::needs_ttl(&self.value);
        let expires_at = if shows_ttl { self.expires_at } else { None };
        (!self.value.is_empty()).then_some(Stored { value: &self.value, expires_at })
    }

    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Keep | Change::Confirm => {}
            Change::Delete => (self.value, self.expires_at) = (Vec::new(), None),
            Change::Expire(expires_at) => self.expires_at = Some(expires_at),
            Change::Put { value, expires_at } => (self.value, self.expires_at) = (value, Some(expires_at)),
            Change::Patch { offset, bytes, expires_at } => {
                self.value[offset..][..bytes.len()].copy_from_slice(&bytes);
                self.expires_at = expires_at.or(self.expires_at);
            }
            Change::Patches { ref patches, expires_at } => {
                assert!(patches.iter().all(|(offset, _)| *offset <= self.value.len()), "a gap would be left");
                self.value =
                    change.applied_to(Some(Stored { value: &self.value, expires_at: None })).unwrap().0;
                self.expires_at = expires_at.or(self.expires_at);
            }
            Change::PutWithoutTtl { value } => (self.value, self.expires_at) = (value, None),
            Change::Replace { value } => {
                assert!(self.expires_at.is_some(), "a key without a TTL would be made");
                self.value = value;
            }
            Change::Count { from, to } => {
                assert_eq!(self.value, from.to_string().as_bytes());
                assert_ne!(from, to);
                self.value = to.to_string().into();
            }
        }
    }

    pub fn call(&mut self, rule: &Rule, now: Now) -> Judgement {
        let decision = rule.judge(self.get(now), now).unwrap();
        self.apply(decision.change.clone());
        decision
    }

    /// Runs `RL.BAN`, `RL.UNBAN` or `RL.OVERRIDE`, and gives its answer.
    pub fn control<T>(&mut self, now: Now, decide: impl FnOnce(&ControlledKey) -> Result<(T, Change)>) -> T {
        let (answer, change) = decide(&ControlledKey::read(self.get(now), now).unwrap()).unwrap();
        self.apply(change);
        answer
    }

    pub fn ttl_ms(&self, now: Now) -> u64 {
        self.expires_at.map_or(0, |expires_at| now.ms.until(expires_at).0)
    }
}
