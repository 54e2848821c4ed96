//! The sum over all primaries. Its fields are the fields of `--json`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::sample::{KeyCounts, Sample};
use crate::text::{key_name, printable};

#[derive(Serialize)]
pub struct View {
    /// The addresses of the primaries that answered.
    pub nodes: Vec<String>,
    /// One line for each primary that did not.
    pub problems: Vec<String>,
    pub commands: BTreeMap<String, Rates>,
    pub shadow: Rates,
    pub waiters: u64,
    pub wait_queues: u64,
    pub refused_keys: Vec<RefusedKey>,
    pub shadow_keys: Vec<RefusedKey>,
}

#[derive(Serialize)]
pub struct Rates {
    pub calls_per_s: f64,
    pub refused_per_s: f64,
}

#[derive(Serialize)]
pub struct RefusedKey {
    pub key: String,
    pub refusals: u64,
}

/// Each primary's sample, by its address.
pub type Samples = BTreeMap<String, Sample>;

impl View {
    /// A primary that is not in `earlier` adds nothing to the rates yet.
    pub fn new(earlier: &Samples, now: &Samples, problems: &[String], key_count: u8) -> Self {
        let per_second = |name: String| {
            let rates =
                now.iter().filter_map(|(node, sample)| Some(sample.per_second(earlier.get(node)?, &name)));
            rates.fold(0.0, |sum, rate| sum + rate)
        };
        let rates = |command: &str| {
            let [allowed, refused] =
                ["allowed", "refused"].map(|verdict| per_second(format!("{command}_{verdict}")));
            Rates { calls_per_s: rounded(allowed + refused), refused_per_s: rounded(refused) }
        };
        let total = |name| now.values().map(|sample| sample.counter(name)).fold(0, u64::saturating_add);
        let fields = now.values().flat_map(|sample| sample.counters.keys());
        let commands =
            fields.filter_map(|field| field.strip_suffix("_allowed")).filter(|name| *name != "shadow");
        let lines = |line: &String| printable(line.as_bytes());
        Self {
            nodes: now.keys().map(lines).collect(),
            problems: problems.iter().map(lines).collect(),
            commands: commands.map(|name| (printable(name.as_bytes()), rates(name))).collect(),
            shadow: rates("shadow"),
            waiters: total("waiters"),
            wait_queues: total("wait_queues"),
            refused_keys: most_refused(now.values().map(|sample| &sample.refused_keys), key_count),
            shadow_keys: most_refused(now.values().map(|sample| &sample.shadow_keys), key_count),
        }
    }
}

fn rounded(rate: f64) -> f64 {
    (rate * 100.0).round() / 100.0
}

/// A key whose slot has moved is counted on two nodes.
fn most_refused<'a>(nodes: impl Iterator<Item = &'a KeyCounts>, key_count: u8) -> Vec<RefusedKey> {
    let mut totals = BTreeMap::<&[u8], u64>::new();
    for (key, refusals) in nodes.flatten() {
        let total = totals.entry(key).or_default();
        *total = total.saturating_add(*refusals);
    }
    let mut keys: Vec<_> =
        totals.into_iter().map(|(key, refusals)| RefusedKey { key: key_name(key), refusals }).collect();
    keys.sort_by_key(|key| Reverse(key.refusals));
    keys.truncate(key_count.into());
    keys
}
