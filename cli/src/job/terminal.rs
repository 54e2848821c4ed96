//! Lending the terminal to the command. Only the foreground process group may read it.

use std::fs::File;
use std::io::{self, IsTerminal};

use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, getpgrp, getpid, tcgetpgrp, tcsetpgrp};

use super::family;

/// The wrapper's controlling terminal. Dropping it takes the terminal back.
pub struct Terminal {
    file: File,
    borrower: Pid,
    /// The wrappers around this one cannot see that our command wants the terminal, so we take it from them.
    outer_groups: Vec<Pid>,
    lender: Pid,
}

impl Terminal {
    /// Call this after the command has started, so that it does not inherit the blocked signal.
    pub fn open(borrower: Pid) -> Option<Self> {
        let file = File::open("/dev/tty").ok()?;
        // Otherwise the wrapper would be stopped when it writes, or takes the terminal back.
        SigSet::from(Signal::SIGTTOU).thread_block().ok()?;
        Some(Self { file, borrower, outer_groups: family::outer_wrapper_groups(), lender: getpgrp() })
    }

    /// In a script or a pipeline, others share the terminal and Ctrl-C. There the command gets
    /// the terminal only when it tries to use it.
    pub fn is_used_by_hand(&self) -> bool {
        // An outer wrapper makes this one the leader of a group even in a script.
        let is_in_outer_script = !self.outer_groups.is_empty() && tcgetpgrp(&self.file) != Ok(getpgrp());
        getpgrp() == getpid()
            && !is_in_outer_script
            && io::stdin().is_terminal()
            && io::stdout().is_terminal()
    }

    /// False while the wrapper is in the background, and has nothing to lend.
    pub fn lend(&mut self) -> bool {
        let Ok(holder) = tcgetpgrp(&self.file) else { return false };
        if holder == getpgrp() || self.outer_groups.contains(&holder) {
            self.lender = holder;
            return tcsetpgrp(&self.file, self.borrower).is_ok();
        }
        holder == self.borrower
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if tcgetpgrp(&self.file) == Ok(self.borrower) {
            let _ = tcsetpgrp(&self.file, self.lender);
        }
    }
}
