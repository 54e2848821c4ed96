//! The method of Misra and Gries finds the keys that come most often in a stream, in bounded memory.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::mem;

use xxhash_rust::xxh3::xxh3_64;

use super::time::UnixMs;

/// With this many counters, a count is short by at most 1/129 of all that were counted.
const COUNTERS: usize = 128;
const BUCKETS: usize = 4 * COUNTERS;
/// A longer key is left out, so that the counters take at most about 128 KB.
const MAX_KEY_BYTES: usize = 1_024;

#[derive(Default)]
struct Counter {
    count: u64,
    hash: u64,
    db: i32,
    /// The buffer passes to the next key that gets this counter, so counting seldom allocates.
    key: Vec<u8>,
}

/// The counts cover one period. They can be too low, but are never too high.
struct FrequentKeys {
    /// The first `in_use` have a count above 0.
    counters: Vec<Counter>,
    in_use: usize,
    /// The buckets form a hash table of the counters in use. Each has a counter's index plus 1, or 0.
    buckets: [u8; BUCKETS],
}

impl FrequentKeys {
    pub const fn new() -> Self {
        Self { counters: Vec::new(), in_use: 0, buckets: [0; BUCKETS] }
    }

    #[inline]
    pub fn count(&mut self, db: i32, key: &[u8]) {
        if key.len() > MAX_KEY_BYTES {
            return;
        }
        let hash = xxh3_64(key);
        let mut bucket = hash as usize % BUCKETS;
        while let Some(counter) = self.index_in(bucket).and_then(|index| self.counters.get_mut(index)) {
            if counter.hash == hash && counter.db == db && counter.key == key {
                counter.count = counter.count.saturating_add(1);
                return;
            }
            bucket = bucket.wrapping_add(1) % BUCKETS;
        }
        if self.in_use == COUNTERS {
            return self.take_one_from_each();
        }
        if self.in_use == self.counters.len() {
            self.counters.push(Counter::default());
        }
        let Some(counter) = self.counters.get_mut(self.in_use) else { return };
        let Some(bucket) = self.buckets.get_mut(bucket) else { return };
        counter.count = 1;
        counter.hash = hash;
        counter.db = db;
        counter.key.clear();
        counter.key.reserve_exact(key.len());
        counter.key.extend_from_slice(key);
        self.in_use = self.in_use.wrapping_add(1);
        *bucket = self.in_use as u8;
    }

    fn index_in(&self, bucket: usize) -> Option<usize> {
        usize::from(*self.buckets.get(bucket)?).checked_sub(1)
    }

    /// A new key finds no free counter. It cancels out against one count of every other key.
    #[inline(never)]
    fn take_one_from_each(&mut self) {
        self.in_use = 0;
        self.buckets = [0; BUCKETS];
        for index in 0..COUNTERS {
            let Some(counter) = self.counters.get_mut(index).filter(|counter| counter.count > 1) else {
                continue;
            };
            counter.count = counter.count.wrapping_sub(1);
            let mut bucket = counter.hash as usize % BUCKETS;
            while self.index_in(bucket).is_some() {
                bucket = bucket.wrapping_add(1) % BUCKETS;
            }
            self.counters.swap(self.in_use, index);
            self.in_use = self.in_use.wrapping_add(1);
            if let Some(bucket) = self.buckets.get_mut(bucket) {
                *bucket = self.in_use as u8;
            }
        }
    }

    pub fn in_db(&self, db: i32) -> impl Iterator<Item = (&[u8], u64)> {
        let counters = self.counters.iter().take(self.in_use).filter(move |counter| counter.db == db);
        counters.map(|counter| (&counter.key[..], counter.count))
    }
}

/// The minute before this one counts too, so that the ranking does not start empty each minute.
pub struct RecentKeys {
    minute: u64,
    this_minute: FrequentKeys,
    last_minute: FrequentKeys,
}

impl RecentKeys {
    pub const fn new() -> Self {
        Self { minute: 0, this_minute: FrequentKeys::new(), last_minute: FrequentKeys::new() }
    }

    #[inline]
    pub fn count(&mut self, db: i32, key: &[u8], now: UnixMs) {
        self.move_to(now);
        self.this_minute.count(db, key);
    }

    /// Gives the keys of one database with their counts, the highest first.
    pub fn ranked(&mut self, db: i32, now: UnixMs) -> Vec<(Vec<u8>, u64)> {
        self.move_to(now);
        let mut sums = BTreeMap::<Vec<u8>, u64>::new();
        for (key, count) in self.this_minute.in_db(db).chain(self.last_minute.in_db(db)) {
            let sum = sums.entry(key.into()).or_default();
            *sum = sum.saturating_add(count);
        }
        let mut ranked = Vec::from_iter(sums);
        ranked.sort_by_key(|(_, count)| Reverse(*count));
        ranked
    }

    #[inline]
    fn move_to(&mut self, now: UnixMs) {
        let minute = now.0 / 60_000;
        if minute != self.minute {
            self.start(minute);
        }
    }

    #[cold]
    fn start(&mut self, minute: u64) {
        let ended = mem::replace(&mut self.this_minute, FrequentKeys::new());
        self.last_minute = if minute.abs_diff(self.minute) == 1 { ended } else { FrequentKeys::new() };
        self.minute = minute;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_is_never_too_high_and_short_by_at_most_a_hundredth_of_all() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut keys = FrequentKeys::new();
        let mut exact = BTreeMap::new();
        for _ in 0..100_000 {
            let most = 1 << random.u8(..20);
            let db = random.i32(0..2);
            let key = random.u32(..most).to_string();
            keys.count(db, key.as_bytes());
            *exact.entry((db, key)).or_insert(0u64) += 1;
        }
        let counted = [0, 1].map(|db| BTreeMap::from_iter(keys.in_db(db)));
        assert_eq!(counted[0].len() + counted[1].len(), keys.in_use, "a key has two counters");
        for ((db, key), exact) in exact {
            let count = counted[db as usize].get(key.as_bytes()).copied().unwrap_or(0);
            assert!(count <= exact && exact - count <= 1_000, "{key}: {count} of {exact}");
        }
    }

    #[test]
    fn a_key_is_remembered_for_one_to_two_minutes_unless_it_is_too_long() {
        let mut keys = RecentKeys::new();
        for (key, ms) in [
            (&b"a"[..], 60_000),
            (b"b", 119_999),
            (b"b", 120_000),
            (&[0; 1_024], 120_000),
            (&[0; 1_025], 120_000),
        ] {
            keys.count(0, key, UnixMs(ms));
        }
        assert_eq!(
            keys.ranked(0, UnixMs(179_999)),
            [(b"b".into(), 2), (vec![0; 1_024], 1), (b"a".into(), 1)]
        );
        assert_eq!(keys.ranked(0, UnixMs(180_000)).len(), 2);
        keys.count(0, b"c", UnixMs(180_000));
        assert_eq!(keys.ranked(0, UnixMs(300_000)), []);
    }
}
