//! Makes a C library of programs, which runs without the compiler. `docs/export.md` describes the result.
//!
//! Each entry point gets an [`interface`] in C, and is compiled for every instruction set of the architecture, and
//! for GPUs on request. The [`header`] declares the interfaces, the [`glue`] defines them over
//! `accel_runtime::exported`, and the system's C [`toolchain`] joins glue, kernels and runtime.

mod glue;
mod header;
mod interface;
mod names;
mod runtime;
mod settings;
mod toolchain;

pub use interface::Interface;
pub use names::library_name_of;
pub use settings::Settings;

use crate::error::Result;
use crate::fail;
use crate::ir::{self, Callback, Function, Op};
use crate::lang::{self, Sources};
use crate::native::{self, Compilation};
use crate::options::Options;
use crate::process::thread;
use crate::{passes, ptx, sched};
use accel_runtime::exported::description::GpuVersion;
use runtime::Edition;
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use toolchain::{Contents, Toolchain};

/// A program to export.
pub struct Entry {
    /// The program before the passes. Its C function is called `LIBRARY_NAME`, where `NAME` is the program's.
    pub program: ir::Program,
    pub options: Options,
    /// The foreign functions that the library's user must define although they have fallbacks. The user always defines
    /// those that have none.
    pub foreign: BTreeSet<String>,
}

impl Entry {
    /// The entry points of `sources` that have these names, or if there are no names, all that can be run.
    pub fn from_sources(sources: &Sources, names: &[String], options: &Options) -> Result<Vec<Entry>> {
        thread::on_large_stack(sources.bytes() / lang::BYTES_PER_OPERATION, || {
            let names = if names.is_empty() { &lang::entry_points(sources)? } else { names };
            let entry = |name: &String| {
                let options = Options { entry: Some(name.clone()), ..options.clone() };
                Ok(Entry { program: lang::compile_sources(sources, &options)?, options, foreign: BTreeSet::new() })
            };
            names.iter().map(entry).collect()
        })
    }

    pub fn mentions_foreign(&self, name: &str) -> bool {
        let is_call = |op: &Op| matches!(op, Op::Foreign { function, .. } if &*function.name == name);
        self.program.function.region_contains(Function::ROOT, &is_call)
    }

    fn link(&self) -> Result<Linked> {
        let function = &self.program.function;
        let mut have_fallbacks = BTreeSet::new();
        for inst in function.all_insts() {
            if let Op::Registered(name) = function.op(inst) {
                have_fallbacks.insert(&**name);
            }
        }
        // The runtime gives the plan its real callbacks.
        let placeholder = Callback(Arc::new(|_| Ok(())));
        let is_defined = |name: &str| self.foreign.contains(name) || !have_fallbacks.contains(name);
        let linked = passes::link_and_prepare(function.clone(), |name| is_defined(name).then(|| placeholder.clone()))?;
        let mut called = BTreeSet::new();
        for inst in linked.all_insts() {
            if let Op::Foreign { function, .. } = linked.op(inst) {
                called.insert(function.name.to_string());
            }
        }
        Ok(Linked { function: linked, foreign: called.into_iter().collect() })
    }
}

/// An entry point that is ready for the passes.
struct Linked {
    function: Function,
    /// The foreign functions that it calls.
    foreign: Vec<String>,
}

/// An entry point that has been compiled.
struct Exported<'a> {
    program: &'a ir::Program,
    /// The name of the C function.
    symbol: String,
    interface: Interface,
    foreign: Vec<String>,
    versions: Vec<Compilation>,
    gpu_version: Option<GpuVersion>,
}

struct Library<'a> {
    name: &'a str,
    functions: Vec<Exported<'a>>,
}

impl Library<'_> {
    fn foreign(&self) -> BTreeSet<&str> {
        self.functions.iter().flat_map(|function| &function.foreign).map(String::as_str).collect()
    }

    fn versions(&self) -> impl Iterator<Item = &Compilation> {
        self.functions.iter().flat_map(|function| &function.versions)
    }

    fn has_ptx(&self) -> bool {
        self.functions.iter().any(|function| function.gpu_version.is_some())
    }

    fn edition(&self) -> Edition {
        if self.has_ptx() {
            Edition::Gpu
        } else if self.versions().any(|version| version.needs_routines) {
            Edition::Full
        } else {
            Edition::Basic
        }
    }
}

/// Writes `NAME.h` and `libNAME.a` or `libNAME.so` to `folder`, which is made if need be. A failure leaves any earlier
/// files as they were.
pub fn export(name: &str, entries: &[Entry], folder: &Path, settings: &Settings) -> Result<()> {
    if entries.is_empty() {
        fail!(Argument, "there is nothing to export");
    }
    let symbols = names::function_symbols(name, entries.iter().map(|entry| entry.program.name.as_str()))?;
    let toolchain = Toolchain::new(settings, runtime::find(settings)?, folder)?;
    let operations = entries.iter().map(|entry| entry.program.function.inst_count()).max().unwrap_or(0);
    let library =
        Library { name, functions: thread::on_large_stack(operations, || compile(entries, symbols, settings))? };
    let public = names::public_symbols(&library)?;
    toolchain.build(&Contents {
        name,
        header: header::write(&library),
        needs_main_header: !library.foreign().is_empty(),
        glue: glue::write(&library),
        objects: library.versions().flat_map(|version| &version.objects).map(Vec::as_slice).collect(),
        public,
        edition: library.edition(),
    })
}

fn compile<'a>(entries: &'a [Entry], symbols: Vec<String>, settings: &Settings) -> Result<Vec<Exported<'a>>> {
    let linked: Vec<Linked> = entries.iter().map(Entry::link).collect::<Result<_>>()?;
    let isas = settings.architecture.isas();
    let versions = thread::map(entries.len() * isas.len(), sched::available_cpus(), |job| {
        let (entry, isa) = (job / isas.len(), isas[job % isas.len()]);
        let prefix = format!("acc_{}", symbols[entry]);
        native::compile_ahead(&linked[entry].function, &entries[entry].options, isa, &prefix)
    })?;
    let mut versions = versions.into_iter();
    let mut functions = Vec::new();
    for ((Entry { program, options, .. }, symbol), Linked { function, foreign }) in
        entries.iter().zip(symbols).zip(linked)
    {
        let versions = versions.by_ref().take(isas.len()).collect();
        let gpu_version = if settings.has_ptx { Some(ptx::compile_ahead(&function, options)?) } else { None };
        functions.push(Exported { program, symbol, interface: Interface::of(program), foreign, versions, gpu_version });
    }
    Ok(functions)
}
