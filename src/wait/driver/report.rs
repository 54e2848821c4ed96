//! `INFO rl` and `RL.INFO` show who waits.

use std::sync::TryLockError;

use super::host::{STATE, has_any_queue};
use crate::core::error::{Error, Result};
use crate::core::sync::exclusive;
use crate::core::time::Now;
use crate::decide::describe::{MAX_LISTED, WaiterView, Waiters};
use crate::server::{Arg, Context, report_bug};
use crate::wait::order::WaitingCall;

/// Gives the name and the value of each field that `INFO rl` has about waiting.
pub fn counts() -> Vec<(&'static str, u64)> {
    match STATE.try_lock() {
        Ok(state) => state.fields(),
        Err(TryLockError::Poisoned(state)) => state.into_inner().fields(),
        // A crash report asks for these too, perhaps while the state is held.
        Err(TryLockError::WouldBlock) => Vec::new(),
    }
}

pub fn waiters_at(ctx: &Context, key: Arg, now: Now) -> Result<Waiters> {
    if !has_any_queue() {
        return Ok(Waiters::default());
    }
    let state = exclusive(&STATE);
    let listing = state.scheduler.list(ctx.db(), key.bytes(), MAX_LISTED);
    if let Err(Error::Bug(what)) = listing {
        report_bug(what);
    }
    let listing = listing?;
    let first = listing.first.into_iter().map(|WaitingCall { call, ticket, .. }| WaiterView {
        owner: call.request.terms().caller().map(|caller| caller.owner.to_vec()),
        client_id: call.client_id,
        waited: ticket.waited(state.clock().at(now)),
        priority: ticket.priority(),
        inbox_name: call.address.as_ref().map(|address| address.name.to_vec()),
        tenant: call.share.as_ref().map(|share| share.tenant.to_vec()),
    });
    let tenants = listing.tenants.into_iter().map(|(name, count)| (name.to_vec(), count));
    Ok(Waiters { count: listing.count, first: first.collect(), tenants: tenants.collect() })
}
