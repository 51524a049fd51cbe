//! Code generation on several threads.

use super::compile::{MAX_STACK, internal};
use super::{Code, Compiler, Output};
use crate::error::Result;
use crate::process::{lock, thread};
use inkwell::GlobalVisibility;
use inkwell::module::{Linkage, Module};
use std::cmp::Reverse;
use std::sync::Mutex;

/// A code generator takes as long to start as to compile about this many instructions, so no thread gets fewer.
const LEAST_SHARE: usize = 50;
/// Copying a module and starting another thread on it take about a sixth of the time of compiling it.
const COPY_COST_DIVISOR: usize = 6;
/// At most this many code generators are kept between builds, since each holds most of a mebibyte of tables.
const MAX_IDLE: usize = 8;

/// The code generators for one processor. They are kept, since making one takes a tenth of a small build.
///
/// Use it only where a `fork` is postponed.
pub struct Compilers {
    make: Box<dyn Fn() -> Result<Compiler> + Send + Sync>,
    idle: Mutex<Vec<Compiler>>,
}

impl Compilers {
    pub fn new(make: impl Fn() -> Result<Compiler> + Send + Sync + 'static) -> Compilers {
        Compilers { make: Box::new(make), idle: Mutex::default() }
    }

    /// Runs `work` with a code generator that no other thread is using.
    pub fn with<T>(&self, work: impl FnOnce(&Compiler) -> Result<T>) -> Result<T> {
        let kept = lock(&self.idle).pop();
        let compiler = match kept {
            Some(compiler) => compiler,
            None => (self.make)()?,
        };
        let result = work(&compiler)?;
        let mut idle = lock(&self.idle);
        if idle.len() < MAX_IDLE {
            idle.push(compiler);
        }
        Ok(result)
    }

    /// Whether the variables of all the functions in `code` would fit on the stack even if none became a register.
    pub fn surely_fits_stack(&self, code: &Code) -> Result<bool> {
        self.with(|compiler| Ok(compiler.stack_bytes(code) <= MAX_STACK))
    }

    /// Removes all but the function `kept` and what it refers to. `kept` becomes the exported function, and takes over
    /// the name `exported`.
    pub fn extract(&self, code: &Code, kept: &str, exported: &str) -> Result<()> {
        let find = |name| code.module.get_function(name).ok_or_else(|| internal(format!("there is no `{name}`")));
        let (old, new) = (find(exported)?, find(kept)?);
        old.set_linkage(Linkage::Internal);
        old.as_global_value().set_name("");
        new.set_linkage(Linkage::External);
        new.as_global_value().set_name(exported);
        self.with(|compiler| compiler.run_passes(&code.module, "globaldce"))
    }

    /// The text of what [`Self::objects`] would make of `code`.
    pub fn listing(&self, code: Code, output: Output) -> Result<Vec<u8>> {
        self.with(|compiler| compiler.compile(&code, output))
    }

    /// Up to `threads` object files, which together define the functions of `code` and refer to each other by name.
    pub fn objects(&self, code: Code, threads: usize) -> Result<Vec<Vec<u8>>> {
        self.with(|compiler| compiler.optimise(&code, MAX_STACK))?;
        let owners = share_out(&code.module, threads);
        let shares = owners.iter().max().map_or(1, |last| last + 1);
        if shares == 1 {
            return self.with(|compiler| Ok(vec![compiler.generate(&code.module, Output::Object)?]));
        }
        // The first share has the largest function, so it takes the module itself, and the others read copies.
        let bitcode = code.to_bitcode();
        let original = Mutex::new(Some(code));
        thread::map(shares, shares, |share| {
            let original = if share == 0 { lock(&original).take() } else { None };
            let code = match original {
                Some(code) => code,
                None => Code::from_bitcode(&bitcode)?,
            };
            let module = &code.module;
            let defined = module.get_functions().filter(|function| function.count_basic_blocks() > 0);
            for (function, &owner) in defined.zip(&owners) {
                function.set_linkage(if owner == share { Linkage::External } else { Linkage::AvailableExternally });
                function.as_global_value().set_visibility(GlobalVisibility::Hidden);
            }
            self.with(|compiler| {
                compiler.run_passes(module, "elim-avail-extern,globaldce")?;
                compiler.generate(module, Output::Object)
            })
        })
    }
}

/// For each function that `module` defines, the number of the thread that compiles it. The largest are dealt first.
fn share_out(module: &Module, threads: usize) -> Vec<usize> {
    let mut sizes = Vec::new();
    for function in module.get_functions().filter(|function| function.count_basic_blocks() > 0) {
        sizes.push(function.get_basic_block_iter().map(|block| block.get_instructions().count()).sum::<usize>());
    }
    let mut order: Vec<usize> = (0..sizes.len()).collect();
    order.sort_by_key(|&function| Reverse(sizes[function]));
    let large_functions = sizes.iter().filter(|&&size| size >= LEAST_SHARE).count();
    let mut loads = vec![0; threads.min(large_functions).max(1)];
    let mut owners = vec![0; sizes.len()];
    for function in order {
        let lightest = (0..loads.len()).min_by_key(|&thread| loads[thread]).expect("there is a thread");
        loads[lightest] += sizes[function];
        owners[function] = lightest;
    }
    let total: usize = loads.iter().sum();
    let saved = total - loads.iter().max().expect("there is a thread");
    if saved < total / COPY_COST_DIVISOR {
        owners.fill(0);
    }
    owners
}
