//! One budget bounds the work on all queues in one turn of the server's event loop.
//!
//! A turn has one timer for each task, because the server replicates a timer's writes as one transaction, and
//! that must not span two slots of a cluster. Timers that are set during a turn fire in the next.

use std::collections::BTreeSet;

use crate::core::time::Millis;
use crate::wait::clock::SteadyMs;

/// A unit of work takes about two microseconds.
pub type Work = usize;

const WORK_PER_TURN: Work = 1_024;
/// Tidying up one entry opens no key and sends no reply.
pub const TIDYING: Work = 1;
/// A call whose inbox has closed is taken out of several collections.
pub const EVICTING: Work = 3;
/// A blocked client has a socket of its own, which the server writes to after the turn.
pub const UNBLOCKING: Work = 16;
/// No more tasks than this fit into a turn's budget.
pub const MAX_TIMERS: usize = 128;

/// Gives the work of deciding and answering one waiter.
pub fn deciding(key_count: usize, attachment_bytes: usize) -> Work {
    key_count.saturating_add(1).saturating_mul(4).saturating_add(attachment_bytes / 1_024)
}

/// An alarm says what to do with one of the numbered timers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alarm {
    SetAfter(Millis),
    Stop,
}

#[derive(Default)]
pub struct Turn {
    work_done: Work,
    /// These timers are set, all for the same moment.
    timers: BTreeSet<usize>,
    fires_at: SteadyMs,
    has_begun: bool,
}

impl Turn {
    pub fn has_budget(&self) -> bool {
        self.work_done < WORK_PER_TURN
    }

    pub fn spend(&mut self, work: Work) {
        self.work_done = self.work_done.saturating_add(work);
    }

    /// The first timer of a turn renews the budget.
    pub fn on_timer(&mut self, number: usize) {
        self.timers.remove(&number);
        if !self.has_begun {
            self.has_begun = true;
            self.work_done = 0;
        }
    }

    /// Says whether a timer is set that fires by `moment`.
    pub fn comes_by(&self, moment: SteadyMs) -> bool {
        !self.timers.is_empty() && self.fires_at <= moment
    }

    pub fn has_timers(&self) -> bool {
        !self.timers.is_empty()
    }

    /// The server keeps its timers on the wall clock, so a step of that clock has moved them.
    pub fn set_timers_again(&mut self) {
        self.fires_at = SteadyMs::MAX;
    }

    pub fn stop_timers(&mut self) -> Vec<(usize, Alarm)> {
        std::mem::take(self).timers.into_iter().map(|number| (number, Alarm::Stop)).collect()
    }

    /// Plans the next turn, with at least `count` timers.
    pub fn set_timers(&mut self, count: usize, due_at: SteadyMs, now: SteadyMs) -> Vec<(usize, Alarm)> {
        self.timers.extend(0..count);
        self.fires_at = due_at;
        self.has_begun = false;
        self.timers.iter().map(|number| (*number, Alarm::SetAfter(now.until(due_at)))).collect()
    }
}
