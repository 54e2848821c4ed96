//! `redis-rl sandbox`: a throw-away server with the module, for as long as a command runs.

mod files;
mod keeper;

use std::io::{self, Write};
use std::process::ExitCode;

use nix::sys::signal::Signal;

use crate::failure::{Failure, Result, Status, warn};
use crate::job::{Ending, Job, Signals, Until};
use crate::options::SandboxOptions;
use keeper::Keeper;
pub use keeper::keep;

pub async fn run(options: SandboxOptions) -> Result<ExitCode> {
    let module = files::module(options.module)?;
    let server = files::server(options.server)?;
    let mut signals = Signals::catch()?;
    let mut keeper = Keeper::start(&server, &module)?;
    let url = tokio::select! {
        url = keeper.url() => url?,
        signal = signals.next() => return Ok(end(keeper, Ending::Killed(signal as i32))),
    };
    let Some(url) = url else {
        // The keeper has said why.
        return Ok(Status::Unavailable.into());
    };
    if options.command.is_empty() {
        return serve(keeper, &url, &mut signals).await;
    }
    let job = Job::start(&options.command, ("REDIS_URL", &url), Until::ItsOwnEnd, None)?;
    Ok(end(keeper, job.run(&mut signals).await?))
}

/// Runs until a signal comes, or the server ends by itself.
async fn serve(mut keeper: Keeper, url: &str, signals: &mut Signals) -> Result<ExitCode> {
    writeln!(io::stdout(), "{url}").map_err(Failure::system("print"))?;
    warn("the server is ready; Ctrl-C stops it, and its data is then gone");
    loop {
        match signals.next_or_child().await {
            Signal::SIGCHLD if keeper.has_ended() => return Ok(Status::Unavailable.into()),
            Signal::SIGCHLD => {}
            signal => return Ok(end(keeper, Ending::Killed(signal as i32))),
        }
    }
}

/// The server must be gone first, because passing on a Ctrl-C ends this process on the spot.
fn end(keeper: Keeper, ending: Ending) -> ExitCode {
    drop(keeper);
    ending.pass_on()
}
