//! Every decision is made in this layer, as a pure function of stored values, a request and the time.

pub mod any;
pub mod claim;
pub mod combined;
pub mod describe;
pub mod labels;
pub mod limit;
pub mod queueing;
pub mod request;

#[cfg(test)]
pub mod tests;
