//! This is the sliding window of `RL.SLIDE`, in which each hit counts for exactly its own window.

mod log;
mod window;

pub use window::{Hits, SlidingWindow, Span};
