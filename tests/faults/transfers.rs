//! Calls that wait for two locks and two limits at once, and the check of what they were told.

use std::sync::Mutex;

use crate::router::Router;
use crate::workload::TAG;

const ACCOUNTS: usize = 3;
const BUDGET: i64 = 1_000_000_000;
const RESERVED_COST: i64 = 2;
/// This is the higher one, because a refund is dropped when `MIGRATE` shifts the end of a window.
const REAL_COST: i64 = 5;

#[derive(Default)]
struct History {
    /// This is what was left of the count after each grant.
    remaining: Vec<i64>,
    /// For each account, these are the fences as holders came, and `None` as they went.
    holds: [Vec<Option<i64>>; ACCOUNTS],
}

#[derive(Default)]
pub struct Transfers(Mutex<History>);

impl Transfers {
    /// `choice` picks two accounts and their order, so that opposite transfers meet.
    pub fn make_one(&self, router: &mut Router, owner: &str, choice: usize, wait: &str) {
        let accounts = [choice % ACCOUNTS, (choice + 1 + choice % 2) % ACCOUNTS];
        let [from, to] = accounts.map(|account| format!("{TAG}account{account}"));
        let (receipt, lock) = (format!("{TAG}t{owner}"), format!("'LOCK 1h WAIT {wait}'"));
        let grant = router.run(&format!(
            "RL.RESERVE {receipt} 1h {from} {lock} {to} {lock} {TAG}transfers 'FIXED {BUDGET} 1h' \
             {TAG}fees 'FIXED {BUDGET} 1h COST {RESERVED_COST}' {TAG}pace 'BUCKET 500 1s BURST 1 WAIT {wait}'"
        ));
        if grant.number(0) == 0 {
            return;
        }
        // A lock's reply has six values between its brackets, and its fence is the last.
        let (fences, remaining) = ([grant.number(12), grant.number(20)], grant.number(25));
        self.record(accounts, fences.map(Some));
        self.0.lock().unwrap().remaining.push(remaining);
        for key in [&from, &to] {
            assert_ne!(router.run(&format!("RL.EXTEND {key} {receipt} 1h")).number(0), 0, "a grant was lost");
        }
        self.record(accounts, [None; 2]);
        router.run(&format!("RL.SETTLE {receipt} {from} 0 {TAG}fees {REAL_COST}")).assert("1");
        router.run(&format!("RL.SETTLE {receipt} {to} 0")).assert("1");
    }

    fn record(&self, accounts: [usize; 2], events: [Option<i64>; 2]) {
        let mut history = self.0.lock().unwrap();
        accounts.into_iter().zip(events).for_each(|(account, event)| history.holds[account].push(event));
    }

    pub fn check(self, router: &mut Router) {
        let History { mut remaining, holds } = self.0.into_inner().unwrap();
        let granted = remaining.len() as i64;
        remaining.sort_unstable();
        assert_eq!(remaining, Vec::from_iter(BUDGET - granted..BUDGET), "each grant counts once");
        router.run(&format!("GET {TAG}transfers")).assert(&granted.to_string());
        router.run(&format!("GET {TAG}fees")).assert(&(granted * REAL_COST).to_string());
        for (account, holds) in holds.iter().enumerate() {
            assert!(!holds.is_empty(), "account {account} was never locked");
            assert!(holds.chunks(2).all(|hold| matches!(hold, [Some(_), None])), "two holders at once");
            assert!(holds.iter().flatten().is_sorted_by(|earlier, later| earlier < later), "a fence fell");
            router.run(&format!("RL.INFO {TAG}account{account}")).assert("nil");
        }
    }
}
