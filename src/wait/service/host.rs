//! A host gives the service its keys, its timers and its clients. It is the real server, or the simulation's.

use super::state::Writes;
use super::turn::Alarm;
use crate::core::change::Stored;
use crate::core::error::Result;
use crate::decide::any::AnyAnswer;
use crate::decide::request::Changes;
use crate::wait::answer::Answered;
use crate::wait::call::{Call, CallId};
use crate::wait::clock::ClockReading;
use crate::wait::inbox::{ReaderId, Size};
use crate::wait::order::Digest;

/// These are the values of a call's keys, and the state of the node when they were read.
#[derive(Clone, Copy)]
pub struct Keys<'a, 'v> {
    pub stored: &'a [Option<Stored<'v>>],
    pub clocks: ClockReading,
    pub last_fence: u64,
}

/// This is the part of a decision that the host stores.
#[derive(Default)]
pub struct Effects {
    pub changes: Changes,
    pub fence: Option<u64>,
}

pub trait Host {
    /// Gives the time at which the event began.
    fn clocks(&self) -> ClockReading;

    /// Lets `decide` read the call's keys, and stores its effects.
    ///
    /// Opening and writing keys runs other modules' code, which may call this module again. So the state
    /// may be held inside `decide`, but not around this function, `check_writable` or `digest`.
    fn with_keys<T>(&mut self, call: &Call, decide: impl FnOnce(Keys) -> Result<(T, Effects)>) -> Result<T>;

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

    /// Unblocks a waiting call's client.
    fn answer(&mut self, id: CallId, answered: Result<Answered>);

    fn wake_reader(&mut self, reader: ReaderId);

    /// Gives the whole room for queued calls.
    fn room(&self) -> Size;

    fn set_timer(&mut self, number: usize, alarm: Alarm);

    fn report_bug(&mut self, what: &'static str);
}
