//! Every entry point catches panics, because a panic that reached the server would abort it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::context::{Context, warn};

static CAUGHT_PANICS: AtomicU64 = AtomicU64::new(0);

pub fn caught_panics() -> u64 {
    CAUGHT_PANICS.load(Relaxed)
}

/// Runs the handler of a server event that the `redis-module` crate has delivered.
pub fn on_server_event(ctx: &redis_module::Context, event: &str, handle: impl FnOnce(&mut Context)) {
    catch_panic(event, || handle(&mut Context::of(ctx)));
}

/// Counts and logs a bug that was noticed without a panic.
pub fn report_bug(what: &str) {
    CAUGHT_PANICS.fetch_add(1, Relaxed);
    warn(&format!("found a bug: {what}"));
}

/// Runs the body of an entry point. It gives `None` if the body panicked.
#[inline]
pub fn catch_panic<T>(entry_point: &str, body: impl FnOnce() -> T) -> Option<T> {
    catch(body, |cause| warn(&format!("caught a panic in {entry_point}: {}", cause.escape_default())))
}

#[inline]
fn catch<T>(body: impl FnOnce() -> T, log: impl FnOnce(&str)) -> Option<T> {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(value) => Some(value),
        Err(payload) => {
            CAUGHT_PANICS.fetch_add(1, Relaxed);
            let text = payload.downcast_ref::<String>().map(String::as_str);
            log(text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message"));
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_is_counted_and_logged() {
        let mut logged = String::new();
        assert_eq!(catch(|| 7, |cause| logged.push_str(cause)), Some(7));
        assert_eq!(catch(|| -> u8 { panic!("slot 3") }, |cause| logged.push_str(cause)), None);
        assert_eq!((logged.as_str(), caught_panics()), ("slot 3", 1));
    }
}
