//! Settings that the process was started with.

use std::ffi::OsString;
use std::io::Write;

/// The value of an environment variable. It is `None` if that is unset or empty, and in a set-user-ID process, whose
/// caller must not choose files for it.
pub fn variable(name: &str) -> Option<OsString> {
    // SAFETY: has no preconditions.
    let is_privileged = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    std::env::var_os(name).filter(|value| !value.is_empty() && !is_privileged)
}

/// Prints a warning. It is for a setting that cannot be followed, where there is no call that could return an error.
pub fn warn(message: std::fmt::Arguments) {
    // A closed stderr is no reason to fail. One write keeps the line whole.
    let _ = std::io::stderr().write_all(format!("accel: {message}\n").as_bytes());
}
