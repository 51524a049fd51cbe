//! Programs: one entry point, compiled for one target.

use super::Target;
use crate::backend::{Executable, Explanation};
use crate::cache;
use crate::error::Result;
use crate::ir::{self, Signature};
use crate::lang;
use crate::options::Options;
use crate::process::{fork, thread};
use crate::trace::{self, Activity, Profile};
use std::ffi::{CStr, CString};
use std::sync::Arc;

pub struct Program {
    /// Empty only during the drop.
    executable: Option<Box<dyn Executable>>,
    target: Arc<Target>,
    signature: Signature,
    /// Those of the entry point, the inputs and the outputs, kept with a terminator so that C can borrow them.
    names: Vec<CString>,
}

/// What makes two builds the same.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Origin {
    Source(String, Options),
    /// Everything in the IR, source positions included, since errors at run time quote them.
    Ir(Vec<u8>, Options),
}

impl Program {
    /// Compiles `source`, unless the target has a live program that was built from the same.
    pub fn build(target: &Arc<Target>, source: &str, options: &Options) -> Result<Arc<Program>> {
        target.programs().get_or_make(Origin::Source(source.into(), options.clone()), || {
            thread::on_large_stack(|| {
                let program = trace::span(Activity::Build, "read the source", || lang::compile(source, options))?;
                Program::compile(target, &program, options)
            })
        })
    }

    /// The same for a program that another front end has made.
    pub fn from_ir(target: &Arc<Target>, program: &ir::Program, options: &Options) -> Result<Arc<Program>> {
        target.programs().get_or_make(Origin::Ir(cache::bytes_of(program), options.clone()), || {
            thread::on_large_stack(|| Program::compile(target, program, options))
        })
    }

    fn compile(target: &Arc<Target>, program: &ir::Program, options: &Options) -> Result<Program> {
        let ir::Program { name, signature, .. } = program;
        let ports = signature.inputs.iter().chain(&signature.outputs).map(|port| &port.name);
        let compile = || target.backend().compile(program, options);
        Ok(Program {
            executable: Some(trace::span(Activity::Build, format_args!("build {name}"), compile)?),
            target: target.clone(),
            signature: signature.clone(),
            names: [name]
                .into_iter()
                .chain(ports)
                .map(|name| CString::new(name.as_str()).unwrap_or_default())
                .collect(),
        })
    }

    pub fn target(&self) -> &Arc<Target> {
        &self.target
    }

    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// The entry point's.
    pub fn name(&self) -> &CStr {
        &self.names[0]
    }

    pub fn input_names(&self) -> &[CString] {
        &self.names[1..][..self.signature.inputs.len()]
    }

    pub fn output_names(&self) -> &[CString] {
        &self.names[1 + self.signature.inputs.len()..]
    }

    pub fn explain(&self, form: Explanation) -> Result<String> {
        thread::on_large_stack(|| self.executable().explain(form))
    }

    pub fn profile(&self) -> Option<&Profile> {
        self.executable().profile()
    }

    pub(super) fn executable(&self) -> &dyn Executable {
        self.executable.as_deref().expect("the program is alive")
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // Unloading code takes the linker's locks.
        fork::postponed(|| self.executable = None);
    }
}
