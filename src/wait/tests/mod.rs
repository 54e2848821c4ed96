//! The queue, and a simulation of whole servers' worth of traffic through it.

mod cost;
mod inbox;
mod node;
mod order;
mod queue;
mod simulation;
