//! This remembers which keys have been refused most, for `RL.TOP`.

use std::sync::Mutex;

use crate::core::frequent::RecentKeys;
use crate::core::sync::exclusive;
use crate::core::time::Now;
use crate::server::{Arg, Context};

/// This counts one sort of refusal, by key.
pub struct Refusals(Mutex<RecentKeys>);

pub static ENFORCED: Refusals = Refusals(Mutex::new(RecentKeys::new()));
/// These are the refusals that `SHADOW` rules would have made.
pub static SHADOW: Refusals = Refusals(Mutex::new(RecentKeys::new()));

impl Refusals {
    #[inline(never)]
    pub fn count(&self, ctx: &Context, key: Arg, now: Now) {
        let (db, key) = (ctx.db(), key.bytes());
        exclusive(&self.0).count(db, key, now.ms);
    }

    pub fn ranked(&self, ctx: &Context) -> Vec<(Vec<u8>, u64)> {
        exclusive(&self.0).ranked(ctx.db(), ctx.now().ms)
    }
}

pub fn forget_all() {
    [&ENFORCED, &SHADOW].into_iter().for_each(|refusals| *exclusive(&refusals.0) = RecentKeys::new());
}
