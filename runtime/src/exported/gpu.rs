//! Runs exported functions on a GPU. Their arrays are on the host, so each call stages them as it would for the compiler.

use super::description::{Description, GpuVersion};
use super::target::Processor;
use crate::context::Context;
use crate::error::Result;
use crate::executable::{Control, Dense, Executable};
use crate::gpu::{Kernels, LazyModule, Modules, Resources, Run};
use crate::plan::Plan;
use crate::process::thread;
use crate::spec::Spec;
use crate::trace::Profile;
use std::sync::Arc;

struct Gpu(Arc<Resources>);

pub fn open(spec: &Spec) -> Result<Box<dyn Processor>> {
    let resources = thread::on_stack("accel-open", thread::RUN_STACK, || Resources::open(spec.device, None))?;
    Ok(Box::new(Gpu(resources)))
}

impl Processor for Gpu {
    fn context(&self) -> Context {
        Context::new(self.0.pool().clone())
    }

    unsafe fn load(
        &self,
        description: &Description,
        _symbols: *const usize,
        link: &dyn Fn(&mut Plan),
    ) -> Result<Arc<dyn Executable>> {
        let bytes = description.gpu_version.expect("only a library with PTX can choose a GPU");
        let GpuVersion { mut plan, recipes, text } =
            postcard::from_bytes(bytes).expect("the compiler of this runtime has encoded it");
        link(&mut plan);
        let resources = &self.0;
        let modules =
            Modules::new(resources, &text, |module| Ok(Arc::new(LazyModule::new(resources, module.clone()))))?;
        let kernels = Kernels::new(resources.clone(), recipes, Arc::new(modules));
        Ok(Arc::new(Program { profile: plan.profile(), plan, kernels }))
    }
}

struct Program {
    plan: Plan,
    kernels: Kernels,
    profile: Profile,
}

impl Executable for Program {
    unsafe fn run(&self, inputs: &[Dense], outputs: &mut [Option<Dense>], control: &Control) -> Result<()> {
        let run = Run { plan: &self.plan, profile: &self.profile, control, fallback_transform: None };
        // SAFETY: the caller's promises, and the kernels were exported with this plan.
        unsafe { self.kernels.run(run, inputs, outputs) }
    }

    fn may_overwrite(&self, output: usize, input: usize) -> bool {
        self.plan.may_overwrite(output, input)
    }

    fn forwarded_input(&self, output: usize) -> Option<usize> {
        self.plan.forwarded_input(output)
    }

    fn runs_in_chunks(&self) -> bool {
        self.kernels.runs_in_chunks()
    }

    fn profile(&self) -> Option<&Profile> {
        Some(&self.profile)
    }
}
