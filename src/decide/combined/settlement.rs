//! A settlement is a call of `RL.SETTLE`, which replaces reserved costs with real ones and releases locks.

use super::any_rule::AnyRule;
use super::receipt::Receipt;
use crate::core::change::{Change, Stored};
use crate::core::codec::Kind;
use crate::core::error::{Error, Quoted, Result};
use crate::core::time::Now;
use crate::decide::claim::lock::Lock;

/// Key 0 of the call is the receipt, and the keys of `real_costs` follow.
pub struct Settlement<'a> {
    pub receipt_name: &'a [u8],
    /// Each named key comes with its real cost. The keys all differ.
    pub real_costs: Vec<(&'a [u8], u64)>,
}

impl Settlement<'_> {
    /// Says whether the receipt exists, and gives the change of each key.
    pub fn decide(&self, stored: &[Option<Stored>], now: Now) -> Result<(bool, Vec<Change>)> {
        let named = self.real_costs.iter().copied().zip(stored.iter().skip(1).copied());
        let Some(mut receipt) = Receipt::read(stored.first().copied().flatten(), now.ms)? else {
            let mut changes = vec![Change::Keep];
            for ((key, cost), stored) in named {
                let is_lock = stored.is_some_and(|stored| Kind::of(stored.value).is_some_and(Kind::is_lock));
                changes.push(if is_lock { self.release(key, cost, stored, now)? } else { Change::Keep });
            }
            return Ok((false, changes));
        };
        let settles = receipt.settle(&self.real_costs)?;
        let mut changes = vec![if settles { receipt.write() } else { Change::Confirm }];
        for ((key, real_cost), stored) in named {
            let Some(entry) = receipt.charged_entry(key)? else {
                changes.push(Change::Keep);
                continue;
            };
            changes.push(match AnyRule::parse(entry.rule_text).map_err(|_| Error::Damaged)? {
                AnyRule::Limit(rule) if settles && !entry.answer.verdict.would_refuse() => {
                    rule.settle(entry.charge_id, real_cost, stored, now)?
                }
                AnyRule::Limit(_) => Change::Keep,
                AnyRule::Lock(_) if real_cost > 0 => return Err(cost_of_lock(key, real_cost)),
                AnyRule::Lock(_) => self.release(key, real_cost, stored, now)?,
            });
        }
        Ok((true, changes))
    }

    fn release(&self, key: &[u8], cost: u64, stored: Option<Stored>, now: Now) -> Result<Change> {
        let mut lock = Lock::read(stored, self.receipt_name, now)?;
        if lock.release(Some(self.receipt_name)) && cost > 0 {
            return Err(cost_of_lock(key, cost));
        }
        lock.change()
    }
}

fn cost_of_lock(key: &[u8], cost: u64) -> Error {
    Error::invalid(format_args!("cost must be 0 for {}, which is a lock, not {cost}", Quoted(key)))
}
