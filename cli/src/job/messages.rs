//! What the wrapper and the watchdog tell each other, as JSON on two pipes.

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

/// When a command counts as ended.
#[derive(Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString)]
pub enum Until {
    ItsOwnEnd,
    /// Daemons do not count.
    ItsLastProcessEnds,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Kill the command after this time, unless another such order comes first.
    KillIn(Duration),
    PassOn(i32),
    Stop,
}

/// The watchdog sends one, and then ends.
#[derive(Clone, Serialize, Deserialize)]
pub enum Report {
    Ended(Ending),
    Stopped {
        /// These processes have outlived KILL. It is `None` if nothing is left of the command.
        survivors: Option<Vec<i32>>,
    },
    /// This stands for a report that never came.
    WatchdogKilled,
}

impl Report {
    pub fn describe_stop(&self, cause: &str) -> String {
        match self {
            Self::Stopped { survivors: Some(survivors) } => {
                let pids: String = survivors.iter().take(10).map(|pid| format!(" {pid}")).collect();
                format!("{cause}, and the command could not be stopped; processes still run{pids}")
            }
            Self::WatchdogKilled => format!("{cause}; processes of the command may still run"),
            // Other systems do not show a process's descendants.
            _ if cfg!(target_os = "linux") => format!("stopped the command, because {cause}"),
            _ => format!("stopped the command's process group, because {cause}"),
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Ending {
    Exited(i32),
    /// This is a number, because a real-time signal has no name.
    Killed(i32),
}

impl Ending {
    /// Gives the status that a shell would show.
    pub fn pass_on(self) -> ExitCode {
        let status = match self {
            Self::Exited(status) => status,
            Self::Killed(signal) => {
                if signal == Signal::SIGINT as i32 {
                    // A shell leaves its loop after Ctrl-C only if its child really died of that signal.
                    let _ = signal_hook::low_level::emulate_default_handler(signal);
                }
                signal.saturating_add(128)
            }
        };
        u8::try_from(status).map_or(ExitCode::FAILURE, ExitCode::from)
    }
}

/// A failure means that the other side has ended. Each side learns that from the pipe that it reads.
pub fn send(mut pipe: impl Write, message: &impl Serialize) {
    if let Ok(text) = serde_json::to_string(message) {
        let _ = pipe.write_all(format!("{text}\n").as_bytes());
    }
}
