//! Ends the tests when a program hangs, and says which one.

use std::io::Write;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

/// Hundreds of times what a program takes, so that a busy machine does not reach it.
const PATIENCE: Duration = Duration::from_secs(180);

/// Watches until it is dropped.
pub struct Watchdog {
    _hangs_up_when_dropped: Sender<()>,
}

impl Watchdog {
    pub fn start(program: String) -> Watchdog {
        let (sender, receiver) = channel();
        std::thread::spawn(move || {
            if receiver.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
                // The harness would lose what `eprintln` captures.
                _ = writeln!(std::io::stderr(), "// This program has not ended after {PATIENCE:?}.\n{program}");
                std::process::abort();
            }
        });
        Watchdog { _hangs_up_when_dropped: sender }
    }
}
