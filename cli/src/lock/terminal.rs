//! Lending the terminal to the command. Only the foreground process group may read it.

use std::fs::File;
use std::io::{self, IsTerminal};

use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, getpgrp, getpid, tcgetpgrp, tcsetpgrp};

/// The wrapper's controlling terminal. Dropping it takes the terminal back.
pub struct Terminal {
    file: File,
    borrower: Pid,
}

impl Terminal {
    /// Call this after the command has started, so that it does not inherit the blocked signal.
    pub fn open(borrower: Pid) -> Option<Self> {
        let file = File::open("/dev/tty").ok()?;
        // Otherwise the wrapper would be stopped when it writes, or takes the terminal back.
        SigSet::from(Signal::SIGTTOU).thread_block().ok()?;
        Some(Self { file, borrower })
    }

    /// In a script or a pipeline, others share the terminal and Ctrl-C. There the command gets
    /// the terminal only when it tries to use it.
    pub fn is_used_by_hand() -> bool {
        getpgrp() == getpid() && io::stdin().is_terminal() && io::stdout().is_terminal()
    }

    /// False while the wrapper is in the background, and has nothing to lend.
    pub fn lend(&self) -> bool {
        self.pass(getpgrp(), self.borrower) || tcgetpgrp(&self.file) == Ok(self.borrower)
    }

    fn pass(&self, from: Pid, to: Pid) -> bool {
        tcgetpgrp(&self.file) == Ok(from) && tcsetpgrp(&self.file, to).is_ok()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.pass(self.borrower, getpgrp());
    }
}
