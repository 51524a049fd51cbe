//! Programs: one entry point, compiled for one target.
//!
//! A build first looks for its [`Origin`] among the target's live programs, and then in the disk cache. Only if neither
//! has it does the build run the front end and the passes.

use super::Target;
use super::foreign::Functions;
use crate::backend::{Backend, Compiled, Explanation, Outlined};
use crate::cache;
use crate::error::Result;
use crate::export::Entry;
use crate::ir::{self, Callback, Signature};
use crate::lang::{self, Diagnostic, Sources};
use crate::options::Options;
use crate::passes;
use crate::process::{fork, thread};
use crate::trace::{self, Activity, Profile};
use accel_runtime::call::Callable;
use accel_runtime::context::Context;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, CString};
use std::ops::Deref;
use std::sync::Arc;

pub struct Program {
    /// This is only `None` while the program is dropped.
    code: Option<Code>,
    target: Arc<Target>,
    /// What the program can be compiled from again, for other machines.
    origin: Arc<Origin>,
    /// The number of instructions before the passes, which decides how large a stack the compiler needs for them.
    operations: usize,
    names: Names,
    /// Holding these makes the host's destructors run after the executable is gone, when a fork is no longer postponed.
    callbacks: BTreeMap<String, Callback>,
}

/// The names as C strings, so that the C API can lend them out.
struct Names {
    entry: CString,
    inputs: Vec<CString>,
    outputs: Vec<CString>,
}

impl Names {
    fn new(entry: &str, signature: &Signature) -> Names {
        let terminated = |name: &str| CString::new(name).unwrap_or_default();
        Names {
            entry: terminated(entry),
            inputs: signature.inputs.iter().map(|port| terminated(&port.name)).collect(),
            outputs: signature.outputs.iter().map(|port| terminated(&port.name)).collect(),
        }
    }
}

/// One executable, as it is called and as it explains itself.
struct Code {
    callable: Callable,
    compiled: Arc<dyn Compiled>,
}

/// What makes two builds the same.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Origin {
    Source(Sources, Options),
    /// The encoded IR, source positions included, since errors at run time quote them.
    Ir(Vec<u8>, Options),
}

impl Origin {
    fn options(&self) -> &Options {
        let (Origin::Source(_, options) | Origin::Ir(_, options)) = self;
        options
    }
}

/// A program after the passes.
struct Optimised {
    program: ir::Program,
    /// The number of instructions that it had before the passes.
    operations: usize,
}

/// An [`Optimised`] program as the disk keeps it. If it has an outline, a build need not even decode the function.
#[derive(Serialize, Deserialize)]
struct Stored<'a> {
    name: &'a str,
    signature: Signature,
    operations: usize,
    function: &'a [u8],
    outline: Option<&'a [u8]>,
}

fn optimise(backend: &dyn Backend, program: ir::Program, options: &Options, foreign: &Functions) -> Result<Optimised> {
    let ir::Program { name, signature, function } = program;
    let operations = function.inst_count();
    let linked = passes::link_and_prepare(function, |name| foreign.by_name.get(name).cloned())?;
    let function = backend.optimise(linked, options)?;
    Ok(Optimised { program: ir::Program { name, signature, function }, operations })
}

fn read_source(sources: &Sources, options: &Options) -> Result<ir::Program> {
    let read = || trace::span(Activity::Build, "read the source", || lang::compile_sources(sources, options));
    thread::on_large_stack(sources.bytes() / lang::BYTES_PER_OPERATION, read)
}

/// The errors and warnings in `sources`, for all their entry points.
pub fn check_sources(sources: &Sources) -> Result<Vec<Diagnostic>> {
    thread::on_large_stack(sources.bytes() / lang::BYTES_PER_OPERATION, || Ok(lang::check(sources)))
}

impl Program {
    pub fn build(target: &Arc<Target>, source: &str, options: &Options) -> Result<Arc<Program>> {
        Program::from_sources(target, &Sources::from_text(source.as_bytes(), &options.search_path)?, options)
    }

    /// Compiles `sources`, unless the target has a live program that was built from the same.
    pub fn from_sources(target: &Arc<Target>, sources: &Sources, options: &Options) -> Result<Arc<Program>> {
        Program::get_or_build(target, Origin::Source(sources.clone(), options.clone()), options, || {
            read_source(sources, options)
        })
    }

    /// Like [`Self::from_sources`], for a program that another front end has made.
    pub fn from_ir(target: &Arc<Target>, program: &ir::Program, options: &Options) -> Result<Arc<Program>> {
        let origin = Origin::Ir(cache::encode(program), options.clone());
        Program::get_or_build(target, origin, options, || Ok(program.clone()))
    }

    /// `front_end` runs only if neither the target nor the disk has what comes of `origin`.
    fn get_or_build(
        target: &Arc<Target>,
        origin: Origin,
        options: &Options,
        front_end: impl FnOnce() -> Result<ir::Program>,
    ) -> Result<Arc<Program>> {
        let origin = Arc::new(origin);
        let backend = target.backend();
        let foreign = target.foreign().current();
        let stored_as = target.store().zip(backend.cache_key()).map(|(store, backend_key)| {
            let registered: BTreeSet<&String> = foreign.by_name.keys().collect();
            (store, cache::bytes_of(&("optimised", &origin, registered, backend_key)))
        });
        target.programs().get_or_make((origin.clone(), foreign.version), || {
            let look_up = || stored_as.as_ref().and_then(|(store, key)| store.read(key));
            let bytes = trace::span(Activity::Build, "look in the cache", look_up);
            if let Some(stored) = bytes.as_deref().and_then(|bytes| cache::decode::<Stored>(bytes).ok()) {
                return thread::on_large_stack(stored.operations, || {
                    Program::restore(target, &origin, stored, &foreign)
                });
            }
            let program = front_end()?;
            thread::on_large_stack(program.function.inst_count(), || {
                let stored_as = stored_as.as_ref().filter(|_| backend.is_cacheable(&program.function));
                let optimised =
                    trace::span(Activity::Build, "optimise", || optimise(backend, program, options, &foreign))?;
                let Some((store, key)) = stored_as else {
                    return Program::compile(target, &origin, optimised, &foreign);
                };
                let function = cache::encode(&optimised.program.function);
                let program = Program::compile(target, &origin, optimised, &foreign)?;
                store.write(key, &program.to_stored(&function));
                Ok(program)
            })
        })
    }

    /// `function` is the optimised one, encoded.
    fn to_stored(&self, function: &[u8]) -> Vec<u8> {
        // A program with callbacks gets no outline, since restoring it must decode the IR to bind them.
        let outline = if self.callbacks.is_empty() { self.code().compiled.outline() } else { None };
        cache::encode(&Stored {
            name: self.code().callable.name(),
            signature: self.signature().clone(),
            operations: self.operations,
            function,
            outline: outline.as_deref(),
        })
    }

    fn restore(target: &Arc<Target>, origin: &Arc<Origin>, stored: Stored, foreign: &Functions) -> Result<Program> {
        let Stored { name, signature, operations, function, outline } = stored;
        let Some(outline) = outline else {
            let program = ir::Program { name: name.into(), signature, function: cache::decode(function)? };
            return Program::compile(target, origin, Optimised { program, operations }, foreign);
        };
        let restore = || target.backend().restore(Outlined { name, function, outline }, origin.options());
        let compiled = trace::span(Activity::Build, format_args!("build {name}"), restore)?;
        Ok(Program::new(target, origin, name.into(), signature, operations, compiled))
    }

    fn compile(
        target: &Arc<Target>,
        origin: &Arc<Origin>,
        optimised: Optimised,
        foreign: &Functions,
    ) -> Result<Program> {
        let Optimised { mut program, operations } = optimised;
        let mut callbacks = BTreeMap::new();
        program.function.set_callbacks(|name| {
            let callback = foreign.by_name.get(name)?;
            callbacks.insert(name.into(), callback.clone());
            Some(callback.clone())
        });
        let (name, signature) = (program.name.clone(), program.signature.clone());
        let compile = || target.backend().compile(program, origin.options());
        let compiled = trace::span(Activity::Build, format_args!("build {name}"), compile)?;
        let mut program = Program::new(target, origin, name, signature, operations, compiled);
        program.callbacks = callbacks;
        Ok(program)
    }

    fn new(
        target: &Arc<Target>,
        origin: &Arc<Origin>,
        name: String,
        signature: Signature,
        operations: usize,
        compiled: Arc<dyn Compiled>,
    ) -> Program {
        let names = Names::new(&name, &signature);
        let callable = Callable::new(name, signature, compiled.clone(), Context::clone(target));
        let code = Some(Code { callable, compiled });
        Program { code, target: target.clone(), origin: origin.clone(), operations, names, callbacks: BTreeMap::new() }
    }

    pub fn target(&self) -> &Arc<Target> {
        &self.target
    }

    /// The name of the entry point.
    pub fn name(&self) -> &CStr {
        &self.names.entry
    }

    pub fn input_names(&self) -> &[CString] {
        &self.names.inputs
    }

    pub fn output_names(&self) -> &[CString] {
        &self.names.outputs
    }

    /// The program as its front end made it, with the foreign functions that it calls here.
    pub fn to_entry(&self) -> Result<Entry> {
        let (program, options) = match &*self.origin {
            Origin::Source(sources, options) => (read_source(sources, options)?, options),
            Origin::Ir(bytes, options) => (cache::decode(bytes)?, options),
        };
        Ok(Entry { program, options: options.clone(), foreign: self.callbacks.keys().cloned().collect() })
    }

    pub fn explain(&self, form: Explanation) -> Result<String> {
        thread::on_large_stack(self.operations, || self.code().compiled.explain(form))
    }

    pub fn profile(&self) -> Option<&Profile> {
        self.code().compiled.profile()
    }

    #[inline]
    fn code(&self) -> &Code {
        self.code.as_ref().expect("the program is alive")
    }
}

impl Deref for Program {
    type Target = Callable;

    #[inline]
    fn deref(&self) -> &Callable {
        &self.code().callable
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // Unloading code takes locks, which a fork must not copy while they are held.
        fork::postponed(|| self.code = None);
    }
}
