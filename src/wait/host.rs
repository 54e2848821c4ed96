//! A host gives the service its keys, its timers and its clients. It is the real server, or the simulation's.

use std::sync::Arc;

use super::agenda::Writes;
use super::call::Call;
use super::queue::Digest;
use super::turn::Alarm;
use super::waiter::{Place, ReaderId};
use crate::core::change::Stored;
use crate::core::error::Result;
use crate::core::time::Now;
use crate::decide::any::AnyAnswer;
use crate::decide::request::{Changes, Decision, Outcome};

/// These are the values of a call's keys, and the state of the node when they were read.
#[derive(Clone, Copy)]
pub struct Reading<'a, 'v> {
    pub stored: &'a [Option<Stored<'v>>],
    pub now: Now,
    pub last_fence: u64,
}

/// An attachment is the end of a key's value. The duplicates of a request share one copy of that value.
#[derive(Clone, Debug)]
pub struct Attachment {
    pub value: Arc<[u8]>,
    pub length: usize,
}

impl Attachment {
    pub fn bytes(&self) -> &[u8] {
        self.value.get(self.value.len().saturating_sub(self.length)..).unwrap_or_default()
    }
}

/// The part of a decision that goes to the client.
#[derive(Clone, Debug)]
pub struct Answered {
    pub answer: AnyAnswer,
    pub outcome: Outcome,
    pub attachment: Option<Attachment>,
}

/// The part of a decision that the host stores.
#[derive(Default)]
pub struct Effects {
    pub changes: Changes,
    pub fence: Option<u64>,
}

/// `first_value` gives a copy of the call's first key. It is asked only if the decision has an attachment.
pub fn split(decision: Decision<AnyAnswer>, first_value: impl FnOnce() -> Arc<[u8]>) -> (Answered, Effects) {
    let Decision { answer, outcome, changes, attachment, fence } = decision;
    let attachment = attachment.map(|bytes| Attachment { value: first_value(), length: bytes.len() });
    (Answered { answer, outcome, attachment }, Effects { changes, fence })
}

pub trait Host {
    /// Lets `decide` read the call's keys, and stores its effects.
    ///
    /// Opening and writing keys runs other modules' code, which may call this module again. So the scheduler
    /// may be held inside `decide`, but not around this function, `check_writable` or `digest`.
    fn with_keys<T>(
        &mut self,
        call: &Call,
        decide: impl FnOnce(Reading) -> Result<(T, Effects)>,
    ) -> Result<T>;

    /// Says whether the running command has passed the server's checks for all of the call's keys.
    fn has_checked(&self, call: &Call) -> bool;

    /// Fails if the call's user has lost one of its keys since it arrived.
    fn check_rights(&self, call: &Call) -> Result<()>;

    /// Makes the checks that the server would make before a fresh call wrote these keys.
    fn check_writable(&mut self, call: &Call) -> Result<()>;

    fn writes(&self) -> Writes;

    /// Gives `None` if the key cannot be read.
    fn digest(&mut self, db: i32, key: &[u8]) -> Option<Digest>;

    /// Counts an answer in the statistics. This happens once for each call.
    fn count(&mut self, call: &Call, answer: &AnyAnswer);

    /// Unblocks a waiter's client.
    fn answer(&mut self, place: Place, answered: Result<Answered>);

    fn wake_reader(&mut self, reader: ReaderId);

    /// Gives the setting `rl.max-waiters`.
    fn max_waiters(&self) -> usize;

    fn set_timer(&mut self, number: usize, alarm: Alarm);

    fn report_bug(&mut self, what: &'static str);
}
