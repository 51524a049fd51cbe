//! A JSON array on disk that is complete after every write, so it needs no closing and survives a crash.

use std::fs::{File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

const END: &str = "\n]\n";

pub struct ArrayFile {
    file: File,
    /// Where [`END`] starts.
    length: u64,
    unwritten: String,
}

impl ArrayFile {
    /// If another process is writing `trace.json`, as a parent or another MPI rank may be, makes `trace.PID.json`.
    pub fn create(path: &Path) -> io::Result<ArrayFile> {
        let mut file = OpenOptions::new().write(true).create(true).truncate(false).open(path)?;
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            file = File::create(path.with_extension(format!("{}.json", std::process::id())))?;
        }
        file.set_len(0)?;
        Ok(ArrayFile { file, length: 0, unwritten: String::new() })
    }

    pub fn push(&mut self, element: &str) {
        let is_first = self.length == 0 && self.unwritten.is_empty();
        self.unwritten.extend([if is_first { "[\n" } else { ",\n" }, element]);
    }

    pub fn unwritten_bytes(&self) -> usize {
        self.unwritten.len()
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let added = self.unwritten.len() as u64;
        self.unwritten.push_str(END);
        self.file.write_all_at(self.unwritten.as_bytes(), self.length)?;
        self.length += added;
        self.unwritten.clear();
        Ok(())
    }
}
