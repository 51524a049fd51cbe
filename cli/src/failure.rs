//! Why a command did not succeed, and the exit status that says so.

use accel::error::{Error, ErrorKind};
use signal_hook::consts::SIGINT;
use std::io::{self, Write};
use std::process::ExitCode;

/// What a shell reports for a command that Ctrl-C has ended.
pub const INTERRUPTED: u8 = 128 + SIGINT as u8;

pub struct Failure {
    status: u8,
    message: String,
}

impl Failure {
    /// A program is wrong, or has failed.
    pub fn new(message: impl ToString) -> Failure {
        Failure { status: 1, message: message.to_string() }
    }

    /// The command line is wrong. The status is the one that clap uses.
    pub fn usage(message: impl ToString) -> Failure {
        Failure { status: 2, message: message.to_string() }
    }

    pub fn interrupted() -> Failure {
        Failure { status: INTERRUPTED, message: "the run was cancelled".into() }
    }

    pub fn report(self) -> ExitCode {
        // If this fails too, there is no one left to tell.
        let _ = writeln!(io::stderr(), "error: {}", self.message);
        ExitCode::from(self.status)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        match error.kind {
            ErrorKind::Argument if error.location.is_none() => Failure::usage(error),
            _ => Failure::new(error),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Failure {
        Failure::new(format!("cannot write the output: {cause}"))
    }
}

/// Such as `1 error` or `3 errors`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
