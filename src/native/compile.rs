//! Compiles the kernels of a plan, side by side.

use super::cpu::Cpu;
use super::skeleton;
use crate::error::Result;
use crate::llvm::{Code, Output};
use crate::plan::Plan;
use crate::process::thread;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// One output per kernel.
pub fn kernels(plan: &Plan, cpu: &Cpu, threads: usize, output: Output) -> Result<Vec<Vec<u8>>> {
    let next = AtomicUsize::new(0);
    let work = || {
        let compiler = cpu.compiler()?;
        let numbers =
            std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&number| number < plan.kernels.len());
        let compile = |number: usize| {
            let code = Code::default();
            compiler.prepare(&code);
            skeleton::emit_kernel(&code, plan, number, cpu);
            Ok((number, compiler.compile(&code, output)?))
        };
        numbers.map(compile).collect::<Result<Vec<_>>>()
    };
    let mut compiled: Vec<_> =
        thread::on_several(threads.min(plan.kernels.len()), work)?.into_iter().flatten().collect();
    compiled.sort_by_key(|&(number, _)| number);
    Ok(compiled.into_iter().map(|(_, bytes)| bytes).collect())
}
