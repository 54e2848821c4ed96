//! The first moments of the command's process, before it becomes the command.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::failure::{Failure, Status};

/// Returns only if the program cannot be run.
pub fn launch(wrapper_pid: i32, program: &OsStr, arguments: &[OsString]) -> Failure {
    // This covers the time before the watchdog knows the group, and a kill that takes the watchdog too.
    #[cfg(target_os = "linux")]
    if let Err(error) = nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL) {
        return Failure::system("tie the command to its wrapper")(error);
    }
    if nix::unistd::getppid().as_raw() != wrapper_pid {
        return Failure::new(Status::Lost, "the wrapper ended before the command started");
    }
    let error = Command::new(program).args(arguments).exec();
    let status = if error.kind() == ErrorKind::NotFound { Status::NotFound } else { Status::CannotRun };
    Failure::new(status, format_args!("cannot run '{}': {error}", program.display()))
}
