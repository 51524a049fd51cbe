//! From a file and the options that several subcommands share, to a program.

use crate::failure::Failure;
use accel::error::{Error, Result};
use accel::jit::{Program, Target, parse_options};
use accel::lang::{MAX_SOURCE_BYTES, Sources};
use accel::options::Options;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(clap::Args)]
pub struct Settings {
    /// Where to run: native, ptx or interp, perhaps with settings, as in native:threads=4
    #[arg(long, value_name = "SPEC", default_value = "native")]
    pub target: String,
    /// Build options, such as math=strict,checks=off
    #[arg(long, value_name = "LIST", default_value = "", hide_default_value = true)]
    pub options: String,
}

#[derive(clap::Args)]
pub struct Selection {
    /// The source, or - for the standard input
    pub file: PathBuf,
    /// Which `pub fn`, if there are several
    #[arg(long, value_name = "NAME")]
    entry: Option<String>,
    #[command(flatten)]
    settings: Settings,
}

pub struct Built {
    pub sources: Sources,
    pub program: Arc<Program>,
}

impl Selection {
    pub fn target(&self) -> &str {
        &self.settings.target
    }

    pub fn build(&self) -> Result<Built, Failure> {
        self.build_for(self.target())
    }

    /// `target` is a spec.
    pub fn build_for(&self, target: &str) -> Result<Built, Failure> {
        let options = parse_options(&self.settings.options)?;
        let options = Options { entry: self.entry.clone().or(options.entry), ..options };
        let sources = read_sources(&self.file, &options)?;
        let program = Program::from_sources(&Target::new(target)?, &sources, &options)?;
        Ok(Built { sources, program })
    }
}

impl Built {
    /// An error of a run, with its line of source.
    pub fn illustrate(&self, mut error: Error) -> Error {
        if let Some(excerpt) = error.location.as_ref().and_then(|location| self.sources.excerpt_at(location)) {
            let end_of_first_line = error.message.find('\n').unwrap_or(error.message.len());
            error.message.insert_str(end_of_first_line, &format!("\n{excerpt}"));
        }
        error
    }
}

/// The modules of the standard input are in the working directory.
pub fn read_sources(file: &Path, options: &Options) -> Result<Sources> {
    if file != Path::new("-") {
        return Sources::from_file(file, &options.search_path);
    }
    let mut text = Vec::new();
    if let Err(cause) = io::stdin().take(MAX_SOURCE_BYTES as u64 + 1).read_to_end(&mut text) {
        accel::fail!(Argument, "cannot read the standard input: {cause}");
    }
    Sources::from_text(&text, &[&[PathBuf::new()], &options.search_path[..]].concat())
}
