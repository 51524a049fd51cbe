//! A program that has been compiled for a device in this process.

use super::device::Device;
use super::source::{Source, abilities};
use crate::backend::{Compiled, Explanation};
use crate::error::Result;
use crate::ir::{Builder, Dimension, Op, Scalar, Sense};
use crate::options::Options;
use crate::passes::{self, FftLibrary};
use crate::process::thread;
use crate::trace::Profile;
use accel_runtime::executable::{Control, Dense, Executable, Spacing};
use accel_runtime::gpu::{Kernels, Run};
use once_cell::race::OnceBox;
use std::sync::Arc;

pub struct OnDevice {
    device: Arc<Device>,
    source: Source,
    kernels: Kernels,
    profile: Arc<Profile>,
    /// The programs that run if cuFFT makes no plan, indexed by precision and then by direction.
    fallback_transforms: [[OnceBox<OnDevice>; 2]; 2],
}

impl OnDevice {
    pub fn new(device: &Arc<Device>, source: Source) -> Result<OnDevice> {
        let profile = Arc::new(source.planned.plan.profile());
        OnDevice::with_profile(device, source, profile)
    }

    fn with_profile(device: &Arc<Device>, source: Source, profile: Arc<Profile>) -> Result<OnDevice> {
        let kernels = Kernels::new(device.resources.clone(), source.recipes(), device.modules_of(&source)?);
        Ok(OnDevice { device: device.clone(), source, kernels, profile, fallback_transforms: Default::default() })
    }

    /// A program of our own kernels that transforms the middle axis of its one input, without scaling.
    fn fallback_transform(&self, scalar: Scalar, sense: Sense) -> Result<&OnDevice> {
        let build = || {
            let mut builder = Builder::default();
            let array = builder.input(scalar, &[Dimension::Any, Dimension::Any, Dimension::Any, Dimension::Fixed(2)]);
            let results = builder.push(Op::Fft { array, axis: 1, sense });
            let options = Options::default();
            let optimised = passes::optimise(&builder.finish(results), &options, abilities(FftLibrary::None))?;
            OnDevice::new(&self.device, Source::new(optimised, options.math)).map(Box::new)
        };
        let of_precision = &self.fallback_transforms[usize::from(scalar == Scalar::F64)];
        of_precision[usize::from(sense != Sense::Forward)].get_or_try_init(|| thread::on_large_stack(0, build))
    }
}

impl Executable for OnDevice {
    unsafe fn run(&self, inputs: &[Dense], outputs: &mut [Option<Dense>], control: &Control) -> Result<()> {
        let transform = |scalar: Scalar, sense: Sense, input: Dense| {
            let mut results = [None];
            // SAFETY: the session passes a valid array of that type and rank.
            unsafe { self.fallback_transform(scalar, sense)?.run(&[input], &mut results, control) }?;
            Ok(results[0].take().expect("a run sets every output"))
        };
        let plan = &self.source.planned.plan;
        let run = Run { plan, profile: &self.profile, control, fallback_transform: Some(&transform) };
        // SAFETY: the caller's promises, and the kernels were made from this plan.
        unsafe { self.kernels.run(run, inputs, outputs) }
    }

    fn may_overwrite(&self, output: usize, input: usize) -> bool {
        self.source.planned.plan.may_overwrite(output, input)
    }

    fn forwarded_input(&self, output: usize) -> Option<usize> {
        self.source.planned.plan.forwarded_input(output)
    }

    fn admits_spacing(&self, port: usize) -> bool {
        self.source.planned.admits_spacing(port)
    }

    fn with_spacings(&self, spacings: &[Option<Spacing>]) -> Result<Box<dyn Executable>> {
        let compile =
            || OnDevice::with_profile(&self.device, self.source.with_spacings(spacings), self.profile.clone());
        Ok(Box::new(thread::on_large_stack(self.source.planned.f.inst_count(), compile)?))
    }

    fn runs_in_chunks(&self) -> bool {
        self.kernels.runs_in_chunks()
    }

    fn profile(&self) -> Option<&Profile> {
        Some(&self.profile)
    }
}

impl Compiled for OnDevice {
    fn explain(&self, form: Explanation) -> Result<String> {
        if form == Explanation::Assembly {
            let loaded = self.kernels.modules().all().iter().map(|module| module.source());
            return Ok(self.source.with_titles(loaded, "//"));
        }
        self.source.explain(form, self.device.resources.architecture())
    }
}
