//! The command's processes, as the watchdog sees them: its own descendants.
//!
//! Some leave the command's process group, as `timeout` and `setsid` do. Only Linux shows those.

use std::collections::BTreeSet;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpid, getsid};

/// A family that forks as fast as it is stopped must not keep its killer busy for ever.
const MAX_KILL_ROUNDS: usize = 100;

pub struct Family {
    /// It is `None` once the group has emptied, since the system may then give its id to another.
    group: Option<Pid>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Daemons {
    Included,
    LeftAlone,
}

struct Member {
    pid: Pid,
    group: Pid,
    /// It has left the session, or descends from one that has. That is how a daemon asks not to be waited for.
    is_daemon: bool,
    /// It runs under another wrapper inside this one, which passes signals on to it.
    has_inner_wrapper: bool,
}

struct Process {
    pid: Pid,
    parent: Pid,
    group: Pid,
    session: Pid,
    is_wrapper: bool,
}

impl Family {
    pub fn of(leader: Pid) -> Self {
        Self { group: Some(leader) }
    }

    pub fn forget_an_empty_group(&mut self) {
        if self.group.is_some_and(|group| killpg(group, None) == Err(Errno::ESRCH)) {
            self.group = None;
        }
    }

    pub fn has_only_daemons(&self) -> bool {
        self.group.is_none() && members().iter().all(|member| member.is_daemon)
    }

    /// Gives `None` once all have gone. The list lacks those that this system does not show.
    pub fn survivors(&self) -> Option<Vec<i32>> {
        let pids: Vec<i32> = members().iter().map(|member| member.pid.as_raw()).collect();
        (self.group.is_some() || !pids.is_empty()).then_some(pids)
    }

    pub fn signal_group(&self, signal: Signal) {
        if let Some(group) = self.group {
            let _ = killpg(group, signal);
        }
    }

    /// A stopped process acts on a signal only once it continues.
    pub fn send(&self, signal: Signal, daemons: Daemons) {
        let members = members();
        for signal in [signal, Signal::SIGCONT] {
            self.signal_group(signal);
            for member in &members {
                let hears_anyway = Some(member.group) == self.group || member.has_inner_wrapper;
                if !hears_anyway && (daemons == Daemons::Included || !member.is_daemon) {
                    let _ = kill(member.pid, signal);
                }
            }
        }
    }

    /// Freezes all members first, so that none forks while the others die.
    pub fn kill(&self) {
        self.signal_group(Signal::SIGSTOP);
        let mut frozen = BTreeSet::new();
        for _ in 0..MAX_KILL_ROUNDS {
            let frozen_before = frozen.len();
            for member in members() {
                if frozen.insert(member.pid) {
                    let _ = kill(member.pid, Signal::SIGSTOP);
                }
            }
            if frozen.len() == frozen_before {
                break;
            }
        }
        self.signal_group(Signal::SIGKILL);
        for pid in frozen {
            let _ = kill(pid, Signal::SIGKILL);
        }
    }
}

/// A dead process counts until it is reaped, since it may have forked after the search had passed.
fn members() -> Vec<Member> {
    let (own_pid, own_session) = (getpid(), getsid(None).ok());
    let mut strangers = processes();
    let children = strangers.extract_if(.., |process| process.parent == own_pid);
    let mut found: Vec<_> = children.map(|child| (child, false, false)).collect();
    let mut members = Vec::new();
    while let Some((process, has_daemon_above, has_inner_wrapper)) = found.pop() {
        let is_daemon = has_daemon_above || Some(process.session) != own_session;
        let children = strangers.extract_if(.., |child| child.parent == process.pid);
        found.extend(children.map(|child| (child, is_daemon, has_inner_wrapper || process.is_wrapper)));
        members.push(Member { pid: process.pid, group: process.group, is_daemon, has_inner_wrapper });
    }
    members
}

/// A process that ends during the search is left out.
#[cfg(target_os = "linux")]
fn processes() -> Vec<Process> {
    let read = |process: procfs::process::Process| {
        let stat = process.stat().ok()?;
        Some(Process {
            pid: Pid::from_raw(stat.pid),
            parent: Pid::from_raw(stat.ppid),
            group: Pid::from_raw(stat.pgrp),
            session: Pid::from_raw(stat.session),
            is_wrapper: stat.comm == "redis-rl",
        })
    };
    procfs::process::all_processes().into_iter().flatten().flatten().filter_map(read).collect()
}

#[cfg(not(target_os = "linux"))]
fn processes() -> Vec<Process> {
    Vec::new()
}
