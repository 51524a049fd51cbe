//! Compiles the kernels of a plan, side by side.

use super::cpu::Cpu;
use super::skeleton;
use crate::error::Result;
use crate::llvm::{Code, Compilers, Output};
use crate::options::Precompile;
use crate::plan::Planned;
use crate::process::{lock, thread};
use accel_runtime::native::KERNEL_FUNCTION;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::sync::Mutex;

/// The name of the function that a module exports. All have the same, so that equal kernels give equal modules.
const ENTRY: &str = "kernel_0";

/// What a build makes of a plan's kernels. It is written with `Vec<u8>` for `Bytes`, and read with `&[u8]`.
#[derive(Serialize, Deserialize)]
pub struct Archive<Bytes> {
    pub modules: Vec<Module<Bytes>>,
    /// For each kernel, the index of its module.
    pub module_of: Vec<usize>,
}

/// The code of a kernel, and of all that equal it.
#[derive(Serialize, Deserialize)]
pub struct Module<Bytes> {
    /// The object files. There are none if the kernel's own function is deferred.
    pub objects: Vec<Bytes>,
    pub deferred_closures: usize,
    /// What [`Toolchain::deferred_objects`] compiles later. It is empty if nothing is deferred.
    pub bitcode: Bytes,
}

pub struct Toolchain<'a> {
    pub cpu: &'a Cpu,
    pub compilers: &'a Compilers,
    pub threads: usize,
}

/// A kernel in LLVM's IR.
struct Emitted {
    code: Code,
    is_deferred: bool,
    deferred_closures: usize,
}

impl Emitted {
    /// Whether none of its functions is deferred.
    fn is_whole(&self) -> bool {
        !self.is_deferred && self.deferred_closures == 0
    }
}

impl Toolchain<'_> {
    /// Compiles all kernels. If there are more threads than kernels, the functions of each kernel are shared out too.
    ///
    /// Kernels that are equal or similar are emitted once. Others may still come to the same module, and that is
    /// compiled once.
    pub fn archive(&self, planned: &Planned, precompile: Precompile) -> Result<Archive<Vec<u8>>> {
        let distinct =
            planned.dissimilar_kernels(|planned, number| Ok(self.emit(planned, number, ENTRY)?.to_bitcode()))?;
        let count = distinct.originals.len();
        let first_with_bitcode = Mutex::new(HashMap::new());
        // Each task returns the first task that has emitted the same bitcode, and only that one returns a module.
        let compiled = thread::map(count, self.threads, |task| {
            let emitted = self.emit_deferring(planned, distinct.originals[task], precompile)?;
            let bitcode = if count == 1 && emitted.is_whole() { Vec::new() } else { emitted.code.to_bitcode() };
            let first = *lock(&first_with_bitcode).entry(bitcode.clone()).or_insert(task);
            if first != task {
                return Ok((first, None));
            }
            Ok((first, Some(self.module(emitted, bitcode, self.threads.div_ceil(count))?)))
        })?;
        let mut modules = Vec::new();
        let mut first_of_task = Vec::new();
        let mut module_of_task = Vec::new();
        for (first, module) in compiled {
            first_of_task.push(first);
            module_of_task.push(modules.len());
            modules.extend(module);
        }
        let module_of = distinct.code_of.iter().map(|&task| module_of_task[first_of_task[task]]).collect();
        Ok(Archive { modules, module_of })
    }

    fn module(&self, emitted: Emitted, bitcode: Vec<u8>, threads: usize) -> Result<Module<Vec<u8>>> {
        let bitcode = if emitted.is_whole() { Vec::new() } else { bitcode };
        let Emitted { code, is_deferred, deferred_closures } = emitted;
        if is_deferred {
            return Ok(Module { objects: Vec::new(), deferred_closures, bitcode });
        }
        if deferred_closures > 0 {
            self.compilers.extract(&code, ENTRY, ENTRY)?;
        }
        Ok(Module { objects: self.compilers.objects(code, threads)?, deferred_closures, bitcode })
    }

    /// The objects of the function that has this number in a module's `bitcode`.
    pub fn deferred_objects(&self, bitcode: &[u8], function: usize) -> Result<Vec<Vec<u8>>> {
        let code = Code::from_bitcode(bitcode)?;
        let name = if function == KERNEL_FUNCTION { ENTRY.into() } else { skeleton::deferred_name(function) };
        self.compilers.extract(&code, &name, ENTRY)?;
        self.compilers.objects(code, self.threads)
    }

    fn emit_deferring(&self, planned: &Planned, number: usize, precompile: Precompile) -> Result<Emitted> {
        let code = self.compilers.with(|compiler| Ok(compiler.new_code()))?;
        let deferred_closures = skeleton::emit_kernel_deferring(&code, planned, number, ENTRY, self.cpu, precompile);
        let is_deferred = match precompile {
            Precompile::All => false,
            // A driver is its loop's version for short arrays.
            Precompile::Usual => planned.kernels[number].is_driver,
            Precompile::None => true,
        };
        let emitted = Emitted { code, is_deferred, deferred_closures };
        // Functions call each other, so whether they exceed the stack can only be judged for all of them together.
        if emitted.is_whole() || self.compilers.surely_fits_stack(&emitted.code)? {
            return Ok(emitted);
        }
        self.emit_deferring(planned, number, Precompile::All)
    }

    /// The text of all kernels, as if none of their code were deferred.
    pub fn listing(&self, planned: &Planned, output: Output) -> Result<String> {
        let listings = thread::map(planned.kernels.len(), self.threads, |number| {
            let code = self.emit(planned, number, &format!("kernel_{number}"))?;
            self.compilers.listing(code, output)
        })?;
        Ok(String::from_utf8_lossy(&listings.concat()).into_owned())
    }

    fn emit(&self, planned: &Planned, number: usize, name: &str) -> Result<Code> {
        let code = self.compilers.with(|compiler| Ok(compiler.new_code()))?;
        skeleton::emit_kernel(&code, planned, number, name, self.cpu);
        Ok(code)
    }
}
