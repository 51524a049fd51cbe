//! Keeps `exit` from taking the driver apart while another thread is inside its compiler.

use crate::error::Result;
use crate::fail;
use crate::process::exit;
use crate::process::fork::PerProcess;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LazyLock, PoisonError, RwLock};

/// The thread that called `exit`, once one has. It is read-locked during each compilation.
static EXITING: LazyLock<PerProcess<RwLock<Option<libc::pthread_t>>>> = LazyLock::new(PerProcess::default);

fn this_thread() -> libc::pthread_t {
    // SAFETY: has no preconditions.
    unsafe { libc::pthread_self() }
}

/// Call this once the driver has started. Our handler is then newer than the driver's, so it runs first.
pub fn watch() {
    extern "C" fn wait_for_compilations() {
        *EXITING.get().write().unwrap_or_else(PoisonError::into_inner) = Some(this_thread());
    }
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    if !IS_WATCHING.swap(true, Relaxed) {
        exit::call_at_exit(wait_for_compilations);
    }
}

/// Does `work`, for which `exit` waits. After that only the exiting thread may begin any.
pub fn postponed<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let exiting = EXITING.get().read().unwrap_or_else(PoisonError::into_inner);
    if exiting.is_some_and(|thread| thread != this_thread()) {
        fail!(Cancelled, "the process is exiting");
    }
    work()
}
