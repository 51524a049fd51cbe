//! Compiles a function to object files, for machines that may be unlike this one.

use super::cpu::Cpu;
use super::skeleton;
use crate::error::Result;
use crate::ir::{Function, Op};
use crate::options::Options;
use crate::passes;
use crate::plan::Planned;
use accel_runtime::isa::Isa;
use accel_runtime::plan::Plan;
use std::sync::Arc;

pub struct Compilation {
    pub isa: Isa,
    pub plan: Arc<Plan>,
    /// Whether it sorts or transforms, on the host or inside a kernel.
    pub needs_routines: bool,
    pub objects: Vec<Vec<u8>>,
    /// The name of each kernel's function. Equal kernels have the same one.
    pub symbols: Vec<String>,
    /// These two are as in [`accel_runtime::native::Kernels`].
    pub stack_bytes: usize,
    pub streaming_bytes: i64,
}

/// `function` has not been through the passes. The names of its kernels start with `prefix`. Needs a large stack.
pub fn compile_ahead(function: &Function, options: &Options, isa: Isa, prefix: &str) -> Result<Compilation> {
    let cpu = Cpu::typical(isa);
    let planned = Planned::new(passes::optimise(function, options, cpu.abilities())?, cpu.abilities());
    let compilers = cpu.compilers();
    let distinct = planned.distinct_kernels();
    let symbol = |number: usize| format!("{prefix}_{}_kernel_{number}", isa.name());
    let mut objects = Vec::new();
    for &number in &distinct.originals {
        let code = compilers.with(|compiler| Ok(compiler.new_code()))?;
        skeleton::emit_kernel(&code, &planned, number, &symbol(number), &cpu);
        objects.extend(compilers.objects(code, 1)?);
    }
    Ok(Compilation {
        isa,
        needs_routines: planned.f.region_contains(Function::ROOT, &|op| matches!(op, Op::Sort { .. } | Op::Fft { .. })),
        objects,
        symbols: distinct.code_of.iter().map(|&place| symbol(distinct.originals[place])).collect(),
        stack_bytes: skeleton::stack_bytes(&planned),
        streaming_bytes: cpu.streaming_bytes,
        plan: planned.plan,
    })
}
