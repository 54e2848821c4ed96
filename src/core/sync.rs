//! A caught panic poisons the mutexes that it held. The module must go on serving, so it ignores the poison.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Takes a mutex, also after a caught panic. Do not hold it across a call that can call the module back.
#[inline]
pub fn exclusive<T>(state: &Mutex<T>) -> MutexGuard<'_, T> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}
