//! Tells `perf` the names of generated code, through the map file that it looks for.

use crate::process::environment::{variable, warn};
use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

/// Does nothing unless `ACCEL_PERF_MAP` is `on` or `1`.
pub fn name_code(address: usize, size: usize, name: &str) {
    if !variable("ACCEL_PERF_MAP").is_some_and(|value| value.eq_ignore_ascii_case("on") || value == "1") {
        return;
    }
    let path = format!("/tmp/perf-{}.map", std::process::id());
    // Other compilers in the process append too, and anyone may have left a link or a pipe there.
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = OpenOptions::new().append(true).create(true).mode(0o600).custom_flags(flags).open(&path);
    if let Err(cause) = file.and_then(|mut file| file.write_all(line(address, size, name).as_bytes())) {
        warn(format_args!("cannot write {path}: {cause}"));
    }
}

pub(super) fn line(address: usize, size: usize, name: &str) -> String {
    format!("{address:x} {size:x} {}\n", name.replace(char::is_control, " "))
}
