//! Test programs, whose comments give inputs and what must come of them. `docs/command.md` has the directives.
//!
//! `accel test` and the project's own tests both run on this. Nothing in the C API does.

mod directives;
mod layout;
mod tensor;
mod values;

pub use directives::{Case, Expectation, cases};
pub use layout::Layout;
pub use tensor::{Likeness, Tensor};

use crate::backend::Explanation;
use crate::error::{Error, Result};
use crate::fail;
use crate::ir::Signature;
use crate::jit::Program;
use crate::process::panic;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

/// Runs `program`, and checks that it leaves its inputs as they were.
pub fn run(program: &Program, inputs: &[Tensor], layout: Layout) -> Result<Vec<Tensor>> {
    let placed: Vec<_> = inputs.iter().map(|input| layout.place(input)).collect();
    let arrays: Vec<_> = placed.iter().map(|placed| &placed.array).collect();
    let outputs = panic::catch(|| program.run(&arrays))?;
    if let Some(k) = placed.iter().position(|placed| !placed.is_intact()) {
        fail!(Internal, "the run wrote to input {k}");
    }
    outputs.iter().map(Tensor::read).collect()
}

/// The files in `folder` and below it, in the order of their paths. Hidden folders and links to folders are left out.
pub fn find_files(folder: &Path, extension: &str) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        } else if entry.file_type()?.is_dir() {
            found.extend(find_files(&path, extension)?);
        } else if path.extension().is_some_and(|own| own == extension) {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}

impl Case {
    pub fn inputs(&self, signature: &Signature) -> Result<Vec<Tensor>, String> {
        let inputs = values::parse(&self.input, &signature.inputs)?;
        inputs.into_iter().collect::<Option<_>>().ok_or("an input cannot be `_`".into())
    }

    /// Says what is wrong, if anything. `program` was built with this case's options. The kernels are counted only if
    /// `is_plan_as_written`, since another target or further options give another plan.
    pub fn check(&self, program: &Result<Arc<Program>, Error>, is_plan_as_written: bool) -> Result<(), String> {
        let outputs = match (program, &self.expectation) {
            (Err(error), _) => Err(error.clone()),
            (Ok(_), Expectation::Builds) => return Ok(()),
            (Ok(program), &Expectation::Plan { prefix, count }) => {
                return if is_plan_as_written { check_plan(program, prefix, count) } else { Ok(()) };
            }
            (Ok(program), _) => {
                let outputs = run(program, &self.inputs(program.signature())?, self.settings.layout);
                outputs.map(|outputs| (outputs, &program.signature().outputs))
            }
        };
        match (outputs, &self.expectation) {
            (Ok((outputs, ports)), Expectation::Output(expected)) => {
                check_outputs(&outputs, &values::parse(expected, ports)?, Likeness::Within(self.settings.tolerance))
            }
            (Err(error), Expectation::Error { kind, texts })
                if format!("{:?}", error.kind) == *kind && texts.iter().all(|text| error.message.contains(text)) =>
            {
                Ok(())
            }
            (Err(error), _) => Err(format!("unexpected {:?} error: {error}", error.kind)),
            (Ok(_), _) => Err("expected an error, but the run succeeded".into()),
        }
    }
}

/// An expected value of `None` matches anything.
fn check_outputs(outputs: &[Tensor], expected: &[Option<Tensor>], likeness: Likeness) -> Result<(), String> {
    for (k, (expected, actual)) in expected.iter().zip(outputs).enumerate() {
        if let Some(expected) = expected
            && let Some(mismatch) = expected.mismatch(actual, likeness)
        {
            return Err(format!("output {k} {mismatch}"));
        }
    }
    Ok(())
}

fn check_plan(program: &Program, prefix: &str, expected: usize) -> Result<(), String> {
    let plan = program.explain(Explanation::Plan).map_err(|error| error.message)?;
    match plan.lines().filter(|line| line.trim_start().starts_with(prefix)).count() {
        count if count == expected => Ok(()),
        count => Err(format!("{count} lines of the plan start with `{prefix}`, not {expected}:\n{plan}")),
    }
}
