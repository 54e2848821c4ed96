//! The module remembers which keys have been refused most, for `RL.TOP`.

use std::sync::Mutex;

use crate::core::frequent::RecentKeys;
use crate::core::sync::exclusive;
use crate::core::time::Now;
use crate::server::Context;

pub struct Refusals(Mutex<RecentKeys>);

pub static ENFORCED: Refusals = Refusals(Mutex::new(RecentKeys::new()));
/// The refusals that `SHADOW` rules would have made are counted apart.
pub static SHADOW: Refusals = Refusals(Mutex::new(RecentKeys::new()));

impl Refusals {
    #[inline(never)]
    pub fn count(&self, ctx: &Context, key: &[u8], now: Now) {
        exclusive(&self.0).count(ctx.db(), key, now.ms);
    }

    pub fn ranked(&self, ctx: &Context) -> Vec<(Vec<u8>, u64)> {
        exclusive(&self.0).ranked(ctx.db(), ctx.now().ms)
    }
}

pub fn forget_all() {
    for refusals in [&ENFORCED, &SHADOW] {
        *exclusive(&refusals.0) = RecentKeys::new();
    }
}
