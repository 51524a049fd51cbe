//! A program for the GPU: its source, and a module for each kernel.

use super::cufft;
use super::modules::{LazyModule, Modules};
use super::resources::Resources;
use super::session::{Parts, Session};
use super::source::Source;
use crate::backend::Explanation;
use crate::cache;
use crate::error::Result;
use crate::ir::{Builder, Dimension, Function, Op, Scalar, Sense};
use crate::llvm::Output;
use crate::math::Features;
use crate::options::{MathMode, Options};
use crate::passes::{self, FftLibrary};
use crate::plan::{Planned, is_element_wise};
use crate::process::{FloatMode, thread};
use crate::schedule::Processor;
use crate::trace::Profile;
use accel_runtime::executable::{Control, Dense, Executable, Spacing};
use once_cell::race::OnceBox;
use std::sync::Arc;

pub(super) fn abilities(fft: FftLibrary) -> passes::Abilities {
    passes::Abilities {
        features: Features { fma: true, f16_conversions: true },
        has_cores: false,
        processor: Processor::GPU,
        fft,
    }
}

pub struct Compiled {
    target: Arc<Resources>,
    source: Source,
    /// Those of the kernels, then those of the sorts.
    modules: Arc<Modules>,
    profile: Arc<Profile>,
    runs_in_chunks: bool,
    /// For when cuFFT makes no plan: by precision, and then by direction.
    own_transforms: [[OnceBox<Compiled>; 2]; 2],
}

impl Compiled {
    /// `optimised` has been through the passes.
    pub fn new(target: &Arc<Resources>, optimised: Function, options: &Options) -> Result<Compiled> {
        let fft = cufft::library_for(&optimised);
        let plan = Planned::new(optimised, abilities(fft));
        let profile = plan.plan.profile();
        Compiled::from_plan(target, plan, options.math, Arc::new(profile))
    }

    fn from_plan(target: &Arc<Resources>, plan: Planned, math: MathMode, profile: Arc<Profile>) -> Result<Compiled> {
        let (source, gpu) = (Source::new(plan, math), &target.gpu);
        let compile = || Ok(cache::join(&source.generate(gpu.architecture, Output::Assembly)?));
        let load = |joined: &[u8]| {
            let texts = cache::split(joined).into_iter();
            let modules =
                texts.map(|text| target.modules.get_or_make(text.to_vec(), || Ok(LazyModule::new(gpu, text))));
            Ok(Modules::new(modules.collect::<Result<_>>()?))
        };
        let key = (&source.plan.f, &source.plan.spaced, math, "ptx", gpu.architecture);
        let modules = target.programs.get(&key, compile, load)?;
        let runs_in_chunks = gpu.has_own_streams() && is_element_wise(&source.plan.f);
        Ok(Compiled {
            target: target.clone(),
            source,
            modules,
            profile,
            runs_in_chunks,
            own_transforms: Default::default(),
        })
    }

    /// A program of our own kernels that transforms the middle axis of its one input, without scaling.
    fn own_transform(&self, scalar: Scalar, sense: Sense) -> Result<&dyn Executable> {
        let build = || {
            let mut builder = Builder::default();
            let array = builder.input(scalar, &[Dimension::Any, Dimension::Any, Dimension::Any, Dimension::Fixed(2)]);
            let results = builder.push(Op::Fft { array, axis: 1, sense });
            let options = Options::default();
            let optimised = passes::optimise(&builder.finish(results), &options, abilities(FftLibrary::None))?;
            Compiled::new(&self.target, optimised, &options).map(Box::new)
        };
        let place = &self.own_transforms[usize::from(scalar == Scalar::F64)][usize::from(sense != Sense::Forward)];
        Ok(place.get_or_try_init(|| thread::on_large_stack(0, build))?)
    }
}

impl Executable for Compiled {
    unsafe fn run(&self, inputs: &[Dense], outputs: &mut [Option<Dense>], control: &Control) -> Result<()> {
        // The host does some of the arithmetic.
        let _mode = FloatMode::standard();
        let Compiled { target, source, modules, profile, .. } = self;
        let own_transform = &|scalar, sense| self.own_transform(scalar, sense);
        let parts = Parts { resources: target, source, modules, profile, own_transform };
        // SAFETY: the caller's promises, and the session runs this plan's kernels.
        unsafe { source.plan.plan.run(&mut Session::new(parts, control)?, inputs, outputs, control) }
    }

    fn may_overwrite(&self, output: usize, input: usize) -> bool {
        self.source.plan.plan.may_overwrite(output, input)
    }

    fn forwarded_input(&self, output: usize) -> Option<usize> {
        self.source.plan.plan.forwarded_input(output)
    }

    fn admits_spacing(&self, port: usize) -> bool {
        self.source.plan.admits_spacing(port)
    }

    fn with_spacings(&self, spacings: &[Option<Spacing>]) -> Result<Box<dyn Executable>> {
        let variant = thread::on_large_stack(self.source.plan.f.inst_count(), || {
            let plan = self.source.plan.with_spacings(spacings);
            Compiled::from_plan(&self.target, plan, self.source.math, self.profile.clone())
        })?;
        Ok(Box::new(variant))
    }

    fn runs_in_chunks(&self) -> bool {
        self.runs_in_chunks
    }

    fn profile(&self) -> Option<&Profile> {
        Some(&self.profile)
    }
}

impl crate::backend::Compiled for Compiled {
    fn explain(&self, form: Explanation) -> Result<String> {
        let Source { plan, kernels, .. } = &self.source;
        let texts = match form {
            Explanation::Plan => return Ok(plan.explain(&|number| kernels[number].skeleton.describe())),
            Explanation::Ir => return Ok(plan.f.to_string()),
            Explanation::LlvmIr => self.source.generate(self.target.gpu.architecture, Output::LlvmIr)?,
            Explanation::Assembly => self.modules.all.iter().map(|module| module.text().to_vec()).collect(),
        };
        let comment = if form == Explanation::LlvmIr { ";" } else { "//" };
        let title = |number: usize| {
            if number < kernels.len() {
                format!("kernel {number}: {}", plan.plan.kernels[number].name)
            } else {
                "sort".into()
            }
        };
        Ok(texts
            .iter()
            .enumerate()
            .map(|(k, text)| format!("{comment} {}\n{}\n", title(k), String::from_utf8_lossy(text)))
            .collect())
    }
}
