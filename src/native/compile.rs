//! Compiles the kernels of a plan, side by side.

use super::cpu::Cpu;
use super::skeleton;
use crate::cache;
use crate::error::Result;
use crate::llvm::{Code, Compilers, Output};
use crate::plan::Planned;
use crate::process::{lock, thread};
use std::collections::HashMap;
use std::sync::Mutex;

pub struct Toolchain<'a> {
    pub cpu: &'a Cpu,
    pub compilers: &'a Compilers,
    pub threads: usize,
}

impl Toolchain<'_> {
    /// What [`super::loader::Image::load`] takes. Where there are more threads than kernels, the functions of each
    /// are shared out too.
    ///
    /// Kernels that are spelt alike are emitted once. Others may still come to the same module, as when they read
    /// different rows of one array, and that is compiled once.
    pub fn objects(&self, planned: &Planned) -> Result<Vec<u8>> {
        let distinct = planned.distinct_kernels();
        let threads_each = self.threads.div_ceil(distinct.originals.len().max(1));
        let first_with_module = Mutex::new(HashMap::new());
        let compiled = thread::map(distinct.originals.len(), self.threads, |place| {
            let code = self.emit(planned, distinct.originals[place], "kernel_0")?;
            let bitcode = code.module.write_bitcode_to_memory().as_slice().to_vec();
            let first = *lock(&first_with_module).entry(bitcode).or_insert(place);
            let objects = if first == place { self.compilers.objects(code, threads_each)? } else { Vec::new() };
            Ok((first, cache::join(&objects)))
        })?;
        let code_of = distinct.code_of.iter().flat_map(|&place| compiled[place].0.to_le_bytes()).collect();
        let parts: Vec<Vec<u8>> = compiled.into_iter().map(|(_, objects)| objects).chain([code_of]).collect();
        Ok(cache::join(&parts))
    }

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
