//! The rate limiters count what callers have used, and refuse what does not fit.

pub mod bucket;
pub mod calendar;
pub mod controls;
pub mod fixed;
pub mod meter;
pub mod rule;
pub mod slide;
pub mod text;
pub mod throttle;
