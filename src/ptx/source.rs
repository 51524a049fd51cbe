//! A plan, with a skeleton for each of its kernels.

use super::code::{Generator, record};
use super::skeleton::{self, Skeleton, Sort};
use crate::error::Result;
use crate::ir::{Failure, Function, Op};
use crate::llvm::Output;
use crate::options::MathMode;
use crate::plan::Planned;
use crate::process::thread;
use crate::sched;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;

/// All that the modules are made from.
pub struct Source {
    pub plan: Planned,
    pub math: MathMode,
    pub kernels: Vec<KernelSource>,
    pub sorts: Vec<Sort>,
    /// Those of all kernels' checks, in the order of the states that report them.
    pub failures: Vec<Arc<Failure>>,
}

pub struct KernelSource {
    pub skeleton: Box<dyn Skeleton>,
    pub first_check: u64,
    /// The bytes of scratch that its last launch needed.
    pub demand: AtomicI64,
}

impl Source {
    pub fn new(plan: Planned, math: MathMode) -> Source {
        let (f, mut kernels, mut sorts, mut failures) = (&plan.f, Vec::new(), Vec::new(), Vec::new());
        for kernel in &plan.kernels {
            let first_check = record::FIRST_CHECK + failures.len() as u64;
            kernels.push(KernelSource {
                skeleton: skeleton::choose(&plan, kernel.inst, math),
                first_check,
                demand: 0.into(),
            });
            for check in kernel.checks(f) {
                let Op::Check { failure, .. } = f.op(check) else { unreachable!("it is a check") };
                failures.push(failure.clone());
            }
        }
        f.walk_region(Function::ROOT, &mut |inst| {
            if let Op::Sort { keys, payload } = *f.op(inst) {
                let sort = Sort { keys: f.scalar(keys), payload: payload.map(|payload| f.scalar(payload)) };
                sorts.extend((!sorts.contains(&sort)).then_some(sort));
            }
        });
        Source { plan, math, kernels, sorts, failures }
    }

    pub fn generate(&self, architecture: u32, output: Output) -> Result<Vec<Vec<u8>>> {
        let (plan, distinct) = (&self.plan, self.plan.distinct_kernels());
        let count = distinct.originals.len();
        let mut texts = thread::map(count + self.sorts.len(), sched::available_cpus(), |place| {
            let generator = Generator::new(architecture)?;
            let Some(&number) = distinct.originals.get(place) else {
                return generator.build(plan, None, output, |module| self.sorts[place - count].emit(module));
            };
            generator
                .build(plan, Some(&plan.kernels[number]), output, |module| self.kernels[number].skeleton.emit(module))
        })?;
        let sorts = texts.split_off(count);
        Ok(distinct.code_of.iter().map(|&place| texts[place].clone()).chain(sorts).collect())
    }
}
