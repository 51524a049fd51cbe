//! Runs exported functions on the CPU, with the kernels of one instruction set.

use super::Parts;
use super::description::{Description, Version};
use super::target::Processor;
use crate::context::Context;
use crate::error::Result;
use crate::executable::Executable;
use crate::fail;
use crate::isa::Isa;
use crate::native::{Host, Kernels, Program};
use crate::plan::Plan;
use crate::sched::Gang;
use crate::spec::Spec;
use std::slice;
use std::sync::Arc;

struct Cpu {
    host: Arc<Host>,
    isa: Isa,
}

pub fn open(spec: &Spec, parts: &Parts) -> Result<Box<dyn Processor>> {
    let isa = spec.isa.unwrap_or_else(Isa::host);
    if !isa.runs_here() {
        fail!(Unsupported, "the target is set to {}, but this processor has only {}", isa.name(), Isa::host().name());
    }
    // Workers start lazily, since a short call needs none. Pinned ones start now, so that a bad CPU is reported.
    let gang = if spec.cpus.is_some() { Gang::new(spec.gang()) } else { Gang::dormant(spec.gang()) }?;
    let host = Arc::new(Host::new(gang));
    (parts.enable_routines)(&host);
    Ok(Box::new(Cpu { host, isa }))
}

impl Processor for Cpu {
    fn context(&self) -> Context {
        self.host.context()
    }

    unsafe fn load(
        &self,
        description: &Description,
        symbols: *const usize,
        link: &dyn Fn(&mut Plan),
    ) -> Result<Arc<dyn Executable>> {
        let version = description.versions.iter().find(|version| version.isa == self.isa);
        let version = version.expect("a library has code for each instruction set of its architecture");
        let mut plan = version.decode_plan();
        link(&mut plan);
        // SAFETY: the description says what the table holds.
        let entries = unsafe { slice::from_raw_parts(symbols.add(version.first_kernel), plan.kernels.len()) }.to_vec();
        let Version { stack_bytes, streaming_bytes, .. } = *version;
        let kernels = Kernels { entries, isa: self.isa, stack_bytes, streaming_bytes };
        let profile = plan.profile();
        // SAFETY: the kernels were compiled for this plan, and are in the library that calls them.
        Ok(Arc::new(unsafe { Program::new(self.host.clone(), Arc::new(plan), kernels, Arc::new(profile)) }))
    }
}
