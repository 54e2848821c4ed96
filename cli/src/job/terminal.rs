//! Lending the wrapper's terminal to the command. Only the foreground process group may read it.

use std::env;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::process::Command;

use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, getpgid, tcgetpgrp, tcsetpgrp};

/// This variable lists the process groups of the wrappers around a command.
const OUTER_GROUPS: &str = "RL_WRAPPER_GROUPS";

/// The controlling terminal. Dropping it gives the terminal back.
pub struct Terminal {
    file: File,
    wrapper: Pid,
    wrappers_group: Pid,
    /// The wrappers around ours cannot see that our command wants the terminal, so we take it from them.
    outer_groups: Vec<Pid>,
    borrower: Pid,
    lender: Pid,
}

pub fn tell_inner_wrappers(command: &mut Command, wrapper: Pid) {
    if let Ok(group) = getpgid(Some(wrapper)) {
        command.env(OUTER_GROUPS, format!("{group} {}", env::var(OUTER_GROUPS).unwrap_or_default()));
    }
}

impl Terminal {
    /// Call this after the command has started, so that it does not inherit the blocked signal.
    pub fn open(wrapper: Pid, borrower: Pid) -> Option<Self> {
        let file = File::open("/dev/tty").ok()?;
        // Otherwise the watchdog, which is in the background, would be stopped when it lends the terminal.
        SigSet::from(Signal::SIGTTOU).thread_block().ok()?;
        let wrappers_group = getpgid(Some(wrapper)).ok()?;
        let groups = env::var(OUTER_GROUPS).unwrap_or_default();
        let outer_groups = groups.split(' ').flat_map(str::parse).map(Pid::from_raw).collect();
        Some(Self { file, wrapper, wrappers_group, outer_groups, borrower, lender: wrappers_group })
    }

    /// In a script or a pipeline, others share the terminal and Ctrl-C. There the command gets
    /// the terminal only when it tries to use it.
    pub fn is_used_by_hand(&self) -> bool {
        // An outer wrapper makes ours the leader of a group even in a script.
        let is_in_outer_script =
            !self.outer_groups.is_empty() && tcgetpgrp(&self.file) != Ok(self.wrappers_group);
        self.wrappers_group == self.wrapper
            && !is_in_outer_script
            && io::stdin().is_terminal()
            && io::stdout().is_terminal()
    }

    /// False while the wrapper is in the background, and has nothing to lend.
    pub fn lend(&mut self) -> bool {
        let Ok(holder) = tcgetpgrp(&self.file) else { return false };
        if holder == self.wrappers_group || self.outer_groups.contains(&holder) {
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
