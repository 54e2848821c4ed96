//! The signals that the wrapper catches.

use std::future::poll_fn;
use std::task::Poll;

use nix::sys::signal::Signal::{self, *};
use tokio::signal::unix::{self, SignalKind};

use crate::failure::{Failure, Result};

const PASSED_ON: [Signal; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];

pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub fn catch() -> Result<Self> {
        let listen = |signal: Signal| {
            unix::signal(SignalKind::from_raw(signal as i32)).map_err(Failure::system("catch signals"))
        };
        // A suspended wrapper could not renew its lease. The handler stays when its stream is dropped.
        drop(listen(SIGTSTP)?);
        let ignored = ignored_mask();
        let is_ignored =
            |signal: &Signal| ignored.checked_shr((*signal as u32).saturating_sub(1)).unwrap_or(0) & 1 == 1;
        let caught = PASSED_ON.into_iter().filter(|signal| !is_ignored(signal)).chain([SIGCHLD]);
        caught.map(|signal| Ok((signal, listen(signal)?))).collect::<Result<_>>().map(Self)
    }

    /// The next signal that is meant for the command.
    pub async fn next(&mut self) -> Signal {
        loop {
            match self.next_or_child().await {
                SIGCHLD => {}
                signal => return signal,
            }
        }
    }

    /// Also gives `SIGCHLD`.
    pub async fn next_or_child(&mut self) -> Signal {
        poll_fn(|context| {
            let mut streams = self.0.iter_mut();
            let arrived =
                streams.find_map(|(signal, stream)| stream.poll_recv(context).is_ready().then_some(*signal));
            arrived.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

/// A signal that `nohup` or the like has set to be ignored must stay so, for the command too.
fn ignored_mask() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0)
}
