//! What programs print. It goes through C's `stdout`, and so keeps its order with the host's `printf` and `std::cout`.

use crate::error::Result;
use crate::fail;
use std::io;

/// A line that is longer than this is written in several parts, between which other threads may write.
const MAX_PENDING_BYTES: usize = 64 << 10;

unsafe extern "C" {
    static mut stdout: *mut libc::FILE;
}

/// The line that one run is printing.
#[derive(Default)]
pub struct Line(String);

impl Line {
    /// Fails if the output is a pipe that has lost its reader. Any other failure loses only the text.
    pub fn write(&mut self, text: &str) -> Result<()> {
        self.0.push_str(text);
        if !self.0.ends_with('\n') && self.0.len() <= MAX_PENDING_BYTES {
            return Ok(());
        }
        let (start, bytes) = (self.0.as_ptr().cast(), self.0.len());
        // SAFETY: the C library keeps the stream, and locks it for each call.
        let is_written = unsafe { libc::fwrite(start, 1, bytes, stdout) == bytes && libc::fflush(stdout) == 0 };
        if !is_written && io::Error::last_os_error().kind() == io::ErrorKind::BrokenPipe {
            fail!(Cancelled, "the run was cancelled, since nothing reads what it prints any more");
        }
        self.0.clear();
        Ok(())
    }
}
