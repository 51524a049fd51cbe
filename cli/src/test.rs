//! `accel test`

use crate::failure::{Failure, counted};
use crate::program::{Settings, read_sources};
use accel::jit::{Program, Target, check_sources, parse_options};
use accel::lang::{Severity, Sources};
use accel::testing::{self, Case, Expectation};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(clap::Args)]
pub struct Arguments {
    /// Source files, or folders to search for .acc files
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    settings: Settings,
}

struct Suite<'a> {
    settings: &'a Settings,
    target: Arc<Target>,
    passed: usize,
    failed: usize,
}

pub fn main(arguments: &Arguments) -> Result<(), Failure> {
    let mut files = Vec::new();
    for path in &arguments.paths {
        let unreadable = |cause| Failure::usage(format!("cannot read {}: {cause}", path.display()));
        if path == Path::new("-") || !path.metadata().map_err(unreadable)?.is_dir() {
            files.push(path.clone());
        } else {
            files.extend(testing::find_files(path, "acc").map_err(unreadable)?);
        }
    }
    if files.is_empty() {
        return Err(Failure::usage("found no .acc file to test"));
    }
    let target = Target::new(&arguments.settings.target)?;
    let mut suite = Suite { settings: &arguments.settings, target, passed: 0, failed: 0 };
    for file in &files {
        suite.test_file(file)?;
    }
    writeln!(io::stdout(), "{} passed, {} failed", suite.passed, suite.failed)?;
    if suite.failed == 0 { Ok(()) } else { Err(Failure::new(format!("{} failed", counted(suite.failed, "case")))) }
}

impl Suite<'_> {
    fn test_file(&mut self, file: &Path) -> Result<(), Failure> {
        let name = file.display().to_string();
        let sources = match read_sources(file, &parse_options(&self.settings.options)?) {
            Ok(sources) => sources,
            Err(error) => return self.record(&name, Err(error.message)),
        };
        let cases = match testing::cases(sources.text()) {
            Ok(cases) => cases,
            Err(problem) => return self.record(&name, Err(problem)),
        };
        if let [Case { expectation: Expectation::Builds, .. }] = cases[..] {
            // It may be a module, which has no entry point to build.
            let error = check_sources(&sources)?.into_iter().find(|found| found.severity == Severity::Error);
            return self.record(&name, error.map_or(Ok(()), |found| Err(found.error.message)));
        }
        // A target shares a program between the cases for as long as it is held.
        let mut held = Vec::new();
        for case in &cases {
            let program = self.build(&sources, case);
            let is_plan_as_written =
                self.settings.options.is_empty() && self.settings.target.trim().starts_with("native");
            self.record(&format!("{name}:{}", case.line), case.check(&program, is_plan_as_written))?;
            held.push(program);
        }
        Ok(())
    }

    fn build(&self, sources: &Sources, case: &Case) -> accel::error::Result<Arc<Program>> {
        let options = parse_options(&format!("{},{}", case.settings.build_options(), self.settings.options))?;
        Program::from_sources(&self.target, sources, &options)
    }

    fn record(&mut self, place: &str, outcome: Result<(), String>) -> Result<(), Failure> {
        match outcome {
            Ok(()) => self.passed += 1,
            Err(problem) => {
                self.failed += 1;
                writeln!(io::stdout(), "FAILED {place}: {problem}")?;
            }
        }
        Ok(())
    }
}
