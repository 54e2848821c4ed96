//! What one primary reports at one moment.

use std::collections::BTreeMap;
use std::time::Instant;

use redis::cmd;

use crate::failure::Result;
use crate::link::Link;
use crate::server::REPLY_TIMEOUT;

pub type KeyCounts = Vec<(Vec<u8>, u64)>;

pub struct Sample {
    pub taken_at: Instant,
    /// The fields of `INFO rl`, without their prefix.
    pub counters: BTreeMap<String, u64>,
    pub refused_keys: KeyCounts,
    pub shadow_keys: KeyCounts,
}

impl Sample {
    pub async fn take(link: &mut Link, key_count: u8) -> Result<Self> {
        let info: String = link.call(cmd("INFO").arg("rl"), REPLY_TIMEOUT).await?;
        let taken_at = Instant::now();
        let field = |line: &str| {
            let (name, value) = line.strip_prefix("rl_")?.split_once(':')?;
            Some((name.into(), value.parse().ok()?))
        };
        let mut top = cmd("RL.TOP");
        let refused_keys = link.call(top.arg("COUNT").arg(key_count), REPLY_TIMEOUT).await?;
        let shadow_keys = link.call(top.arg("SHADOW"), REPLY_TIMEOUT).await?;
        Ok(Self { taken_at, counters: info.lines().filter_map(field).collect(), refused_keys, shadow_keys })
    }

    pub fn counter(&self, name: &str) -> u64 {
        self.counters.get(name).copied().unwrap_or(0)
    }

    /// How fast a counter has grown since `earlier`. One that fell has started again from 0.
    pub fn per_second(&self, earlier: &Self, name: &str) -> f64 {
        let growth = self.counter(name).checked_sub(earlier.counter(name)).unwrap_or(self.counter(name));
        growth as f64 / self.taken_at.duration_since(earlier.taken_at).as_secs_f64()
    }
}
