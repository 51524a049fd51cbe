//! `accel check`

use crate::failure::{Failure, counted};
use crate::program::read_sources;
use accel::jit::{check_sources, parse_options};
use accel::lang::{Diagnostic, Severity};
use std::io::{self, Write};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Arguments {
    /// The sources, or - for the standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Build options, of which only path=FOLDER matters here
    #[arg(long, value_name = "LIST", default_value = "", hide_default_value = true)]
    options: String,
}

pub fn main(arguments: &Arguments) -> Result<(), Failure> {
    let options = parse_options(&arguments.options)?;
    let mut errors = 0;
    for file in &arguments.files {
        let diagnostics = match read_sources(file, &options) {
            Ok(sources) => check_sources(&sources)?,
            Err(error) if error.location.is_some() => vec![Diagnostic { severity: Severity::Error, error }],
            Err(error) => return Err(error.into()),
        };
        for Diagnostic { severity, error } in diagnostics {
            let label = if severity == Severity::Error { "error" } else { "warning" };
            writeln!(io::stderr(), "{label}: {error}\n")?;
            errors += usize::from(severity == Severity::Error);
        }
    }
    if errors == 0 { Ok(()) } else { Err(Failure::new(format!("found {}", counted(errors, "error")))) }
}
