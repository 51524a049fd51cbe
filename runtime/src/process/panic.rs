//! Turns panics into errors, without printing them.

use crate::error::Result;
use crate::fail;
use std::any::Any;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
    /// Where this thread last panicked.
    static PLACE: Cell<Option<String>> = const { Cell::new(None) };
}

/// Does `work`, and reports a panic in it as `ErrorKind::Internal`.
#[inline]
pub fn catch<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(install_hook);
    let outer = CATCHING.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    CATCHING.set(outer);
    outcome.unwrap_or_else(report)
}

#[cold]
fn report<T>(payload: Box<dyn Any + Send>) -> Result<T> {
    let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
    let place = match PLACE.try_with(Cell::take) {
        Ok(Some(place)) => format!(" at {place}"),
        _ => String::new(),
    };
    fail!(Internal, "a bug in Accel{place}: {}", text.unwrap_or("no details"))
}

/// Other panics are still printed, since a Rust program that links this crate shares the hook.
fn install_hook() {
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        let is_our_thread = || std::thread::current().name().is_some_and(|name| name.starts_with("accel"));
        if CATCHING.get() || is_our_thread() {
            let _ = PLACE.try_with(|place| place.set(info.location().map(ToString::to_string)));
        } else {
            print(info);
        }
    }));
}

/// Locks a mutex even if it is poisoned. A panic that was caught fails one call, and must not fail the later ones.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use crate::error::ErrorKind;

    #[test]
    fn a_panic_becomes_an_error_with_its_text_and_place() {
        let error = super::catch::<()>(|| panic!("lost {} marbles", 3)).unwrap_err();
        assert_eq!(error.kind, ErrorKind::Internal);
        assert!(error.message.contains("panic.rs") && error.message.ends_with("lost 3 marbles"), "{error}");
    }
}
