//! The command's descendants. Some leave its process group, as `timeout` and `setsid` do.
//!
//! While the wrapper lives, they all descend from it, because it adopts orphans. After its death, they are
//! known by a mark: a variable with a random name, which they have inherited.

use std::collections::BTreeSet;
use std::process::Command;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpgrp, getpid, getsid};

/// Other systems do not show a process's descendants, so there only the process group is known.
pub const IS_VISIBLE: bool = cfg!(target_os = "linux");
/// A mark's name starts with this. Its value is the wrapper's process group.
const MARK_PREFIX: &str = "RL_JOB_";
/// A family that forks as fast as it is stopped must not keep its killer busy for ever.
const MAX_KILL_ROUNDS: usize = 100;

pub struct Family {
    pub mark: String,
    wrapper: Option<Pid>,
    /// Reading every process's variables is slow, so only the watchdog does it.
    searches_for_mark: bool,
    /// These descend from the wrapper too, but are no part of the command.
    pub bystanders: Vec<Pid>,
}

pub struct Member {
    pub pid: Pid,
    pub group: Pid,
    /// It has left the session, or descends from one that has. That is how a daemon asks not to be waited for.
    pub is_daemon: bool,
    /// It runs under another wrapper inside this one, which passes signals on to it.
    pub has_inner_wrapper: bool,
}

struct Process {
    pid: Pid,
    parent: Pid,
    group: Pid,
    session: Pid,
    is_wrapper: bool,
    has_mark: bool,
}

impl Family {
    /// Gives the family of the command that this process is about to start.
    ///
    /// Children that it has already are bystanders: a sandbox's server, or what a script started before its `exec`.
    pub fn new() -> Self {
        let mark = format!("{MARK_PREFIX}{}", uuid::Uuid::new_v4().simple());
        let family = Self { mark, wrapper: Some(getpid()), searches_for_mark: false, bystanders: Vec::new() };
        let earlier = family.members();
        family.without(earlier.iter().map(|member| member.pid))
    }

    pub fn seen_from_outside(mark: String, wrapper: Option<Pid>) -> Self {
        Self { mark, wrapper, searches_for_mark: true, bystanders: Vec::new() }
    }

    pub fn without(mut self, bystanders: impl IntoIterator<Item = Pid>) -> Self {
        self.bystanders.extend(bystanders);
        self
    }

    pub fn mark(&self, command: &mut Command) {
        command.env(&self.mark, getpgrp().to_string());
    }

    /// A dead process counts until it is reaped, since it may have forked after the search had passed.
    pub fn members(&self) -> Vec<Member> {
        let own_session = getsid(None).ok();
        let mut strangers = self.processes();
        strangers.retain(|process| !self.bystanders.contains(&process.pid));
        let is_root = |process: &mut Process| Some(process.parent) == self.wrapper || process.has_mark;
        let mut found: Vec<_> = strangers.extract_if(.., is_root).map(|root| (root, false, false)).collect();
        let mut members = Vec::new();
        while let Some((process, has_daemon_above, has_inner_wrapper)) = found.pop() {
            let is_daemon = has_daemon_above || Some(process.session) != own_session;
            let children = strangers.extract_if(.., |child| child.parent == process.pid);
            found.extend(children.map(|child| (child, is_daemon, has_inner_wrapper || process.is_wrapper)));
            members.push(Member { pid: process.pid, group: process.group, is_daemon, has_inner_wrapper });
        }
        members
    }

    /// Freezes all members first, so that none forks or loses its parent before it has been found.
    pub fn kill(&self, group: Option<Pid>) {
        signal_group(group, Signal::SIGSTOP);
        let mut frozen = BTreeSet::new();
        for _ in 0..MAX_KILL_ROUNDS {
            let frozen_before = frozen.len();
            for member in self.members() {
                if frozen.insert(member.pid) {
                    let _ = kill(member.pid, Signal::SIGSTOP);
                }
            }
            if frozen.len() == frozen_before {
                break;
            }
        }
        signal_group(group, Signal::SIGKILL);
        for pid in frozen {
            let _ = kill(pid, Signal::SIGKILL);
        }
    }

    /// A process that ends during the search is left out.
    #[cfg(target_os = "linux")]
    fn processes(&self) -> Vec<Process> {
        let read = |process: procfs::process::Process| {
            let stat = process.stat().ok()?;
            let has_mark = self.searches_for_mark
                && process.environ().is_ok_and(|names| names.contains_key(std::ffi::OsStr::new(&self.mark)));
            Some(Process {
                pid: Pid::from_raw(stat.pid),
                parent: Pid::from_raw(stat.ppid),
                group: Pid::from_raw(stat.pgrp),
                session: Pid::from_raw(stat.session),
                is_wrapper: stat.comm == "redis-rl",
                has_mark,
            })
        };
        procfs::process::all_processes().into_iter().flatten().flatten().filter_map(read).collect()
    }

    #[cfg(not(target_os = "linux"))]
    fn processes(&self) -> Vec<Process> {
        Vec::new()
    }
}

/// Gives the process groups of the wrappers inside which this one runs.
pub fn outer_wrapper_groups() -> Vec<Pid> {
    let marks = std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with(MARK_PREFIX));
    marks.filter_map(|(_, group)| group.to_str()?.parse().ok()).map(Pid::from_raw).collect()
}

/// A group that has already gone needs no signal.
pub fn signal_group(group: Option<Pid>, signal: Signal) {
    if let Some(group) = group {
        let _ = killpg(group, signal);
    }
}
