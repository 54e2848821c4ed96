//! Starting a child through this program, which ties it to its parent's life and then becomes it.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::failure::{Failure, Result, Status};

/// Prepares to run this program again, in a new process group.
pub fn own_program(subcommand: &str) -> Result<Command> {
    // Linux's link still works when an upgrade has replaced the file during a long wait.
    let path = match std::path::Path::new("/proc/self/exe") {
        link if link.exists() => link.into(),
        _ => std::env::current_exe().map_err(Failure::system("find this program's file"))?,
    };
    let mut command = Command::new(path);
    command.arg0("redis-rl").arg(subcommand).process_group(0);
    Ok(command)
}

/// Prepares to run `words` through `launch`.
pub fn tied_to_this_process(words: &[OsString]) -> Result<Command> {
    let mut launcher = own_program("launch")?;
    launcher.arg("--").arg(std::process::id().to_string()).args(words);
    Ok(launcher)
}

/// Returns only if the program cannot be run.
pub fn launch(parent_pid: i32, program: &OsStr, arguments: &[OsString]) -> Failure {
    // This covers a kill of the parent, which could otherwise not end its child.
    #[cfg(target_os = "linux")]
    if let Err(error) = nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL) {
        return Failure::system("tie the command to its parent")(error);
    }
    if nix::unistd::getppid().as_raw() != parent_pid {
        return Failure::new(Status::Lost, "the watchdog ended before the command started");
    }
    let error = Command::new(program).args(arguments).exec();
    let status = if error.kind() == ErrorKind::NotFound { Status::NotFound } else { Status::CannotRun };
    Failure::new(status, format_args!("cannot run '{}': {error}", program.display()))
}
