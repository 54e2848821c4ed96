//! A combined call has several rules, and takes all of them or none.

pub mod answer;
pub mod any_rule;
pub mod choice;
pub mod receipt;
pub mod reservation;
pub mod rules;
pub mod settlement;
