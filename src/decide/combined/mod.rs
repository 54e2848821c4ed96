//! These are the calls with several rules, which take all of them or none.

pub mod answer;
pub mod receipt;
pub mod reservation;
pub mod rules;
pub mod settlement;
