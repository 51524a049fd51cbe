//! The one error type, shared by every layer.

use serde::{Deserialize, Serialize};
use std::fmt;

/// What went wrong. Each kind has its own status in the C API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ErrorKind {
    Argument,
    Syntax,
    Type,
    Shape,
    Bounds,
    Arithmetic,
    Assert,
    Memory,
    Unsupported,
    Device,
    Cancelled,
    Limit,
    Internal,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub kind: ErrorKind,
    /// All that the user reads, the location included.
    pub message: String,
    pub location: Option<Box<Location>>,
}

/// A place in a source, counted from 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Location {
    /// Empty if the source is no file.
    pub file: String,
    pub line: u32,
    /// In characters, or 0 if it is not known.
    pub column: u32,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Location { file, line, column } = self;
        match (file.as_str(), column) {
            ("", 0) => write!(f, "line {line}"),
            ("", _) => write!(f, "{line}:{column}"),
            _ => write!(f, "{file}:{line}:{column}"),
        }
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Error { kind, message: message.into(), location: None }
    }

    /// Records where the error is, and starts its message with that.
    pub fn at(self, location: Option<Location>) -> Self {
        let Some(location) = location else { return self };
        Error { kind: self.kind, message: format!("{location}: {}", self.message), location: Some(Box::new(location)) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Returns an error of the named kind with a formatted message.
#[macro_export]
macro_rules! fail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::error::Error::new($crate::error::ErrorKind::$kind, format!($($message)+)))
    };
}
