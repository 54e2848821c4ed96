//! An owner can hold three things for the time of a lease: a lock, a request and a page of an export.

pub mod finish;
pub mod idem;
pub mod idem_request;
pub mod lease;
pub mod lock;
pub mod lock_request;
pub mod page;
