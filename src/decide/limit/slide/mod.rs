//! In the sliding window of `RL.SLIDE`, each hit counts for exactly its own window.

mod log;
mod window;

pub use window::{Hits, SlidingWindow, Span};
