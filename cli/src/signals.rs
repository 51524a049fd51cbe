//! Ctrl-C, and readers that have gone away.

use crate::failure::{Failure, INTERRUPTED};
use accel::jit::Task;
use signal_hook::consts::{SIGINT, SIGPIPE};
use signal_hook::flag;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

/// Short enough to feel immediate.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct Interrupt {
    /// Whether Ctrl-C ends the process at once, as it does unless a task is being waited for.
    is_fatal: Arc<AtomicBool>,
}

pub fn install() -> Result<Interrupt, Failure> {
    let is_fatal = Arc::new(AtomicBool::new(true));
    let register = || -> io::Result<_> {
        // Rust ignores SIGPIPE, but a command ends quietly when `head` has read enough.
        flag::register_conditional_default(SIGPIPE, Arc::new(AtomicBool::new(true)))?;
        flag::register_conditional_shutdown(SIGINT, INTERRUPTED.into(), is_fatal.clone())?;
        flag::register(SIGINT, is_fatal.clone())
    };
    register().map_err(|cause| Failure::new(format!("cannot handle signals: {cause}")))?;
    Ok(Interrupt { is_fatal })
}

impl Interrupt {
    /// Waits for `task`. The first Ctrl-C cancels it, and a second ends the process.
    pub fn wait_for(&self, task: &Task) -> Result<(), Failure> {
        self.is_fatal.store(false, SeqCst);
        while !task.wait(POLL_INTERVAL) {
            if self.is_fatal.load(SeqCst) {
                task.cancel();
            }
        }
        if self.is_fatal.swap(true, SeqCst) { Err(Failure::interrupted()) } else { Ok(()) }
    }
}
