//! A plan with a skeleton for each of its kernels, and the recipes and the PTX that come of them.

use super::code::{Generator, divisors, record};
use super::skeleton::{self, Operands, Skeleton, emit_sort};
use crate::backend::Explanation;
use crate::error::Result;
use crate::ir::{Function, Op};
use crate::llvm::Output;
use crate::math::Features;
use crate::options::MathMode;
use crate::passes::{Abilities, FftLibrary};
use crate::plan::{Kernel, Planned, is_element_wise};
use crate::process::thread;
use crate::sched;
use crate::schedule::Processor;
use accel_runtime::executable::Spacing;
use accel_runtime::gpu::recipe::KernelRecipe;
use accel_runtime::gpu::recipe::sort::Sort;
use accel_runtime::gpu::{self, ModuleText, ProgramText, Recipes};
use std::fmt::Write;

/// What the passes may assume of a GPU. It is the same for every architecture, so one plan serves all.
pub fn abilities(fft: FftLibrary) -> Abilities {
    Abilities {
        features: Features { fma: true, f16_conversions: true },
        has_cores: false,
        processor: Processor::GPU,
        fft,
    }
}

pub fn has_transforms(function: &Function) -> bool {
    function.region_contains(Function::ROOT, &|op| matches!(op, Op::Fft { .. }))
}

/// cuFFT is looked for only if the function has a use for it.
pub fn fft_library_for(function: &Function) -> FftLibrary {
    if has_transforms(function) && gpu::has_fft_library() { FftLibrary::Unscaled } else { FftLibrary::None }
}

pub struct Source {
    pub planned: Planned,
    pub math: MathMode,
    /// One for each kernel of the plan.
    skeletons: Vec<Box<dyn Skeleton>>,
    sorts: Vec<Sort>,
}

impl Source {
    /// `optimised` has been through the passes.
    pub fn new(optimised: Function, math: MathMode) -> Source {
        let abilities = abilities(fft_library_for(&optimised));
        Source::of_plan(Planned::new(optimised, abilities), math)
    }

    /// The same program, specialised for inputs and outputs with these spacings.
    pub fn with_spacings(&self, spacings: &[Option<Spacing>]) -> Source {
        Source::of_plan(self.planned.with_spacings(spacings), self.math)
    }

    fn of_plan(planned: Planned, math: MathMode) -> Source {
        let skeletons = planned.kernels.iter().map(|kernel| skeleton::choose(&planned, kernel.inst, math)).collect();
        let sorts = distinct_sorts(&planned.f);
        Source { planned, math, skeletons, sorts }
    }

    pub fn recipes(&self) -> Recipes {
        let Planned { f, plan, .. } = &self.planned;
        let mut kernels = Vec::new();
        let mut first_check = record::FIRST_CHECK;
        for (number, kernel) in self.planned.kernels.iter().enumerate() {
            kernels.push(kernel_recipe(f, kernel, &*self.skeletons[number], first_check));
            first_check += plan.kernels[number].failures.len() as u64;
        }
        Recipes { kernels, sorts: self.sorts.clone(), is_element_wise: is_element_wise(f) }
    }

    /// The code for those `architectures`, of which the oldest comes first.
    pub fn generate(&self, architectures: &[u32], output: Output) -> Result<ProgramText> {
        let distinct = self.planned.distinct_kernels();
        let kernel_modules = distinct.originals.len();
        let all_modules = kernel_modules + self.sorts.len();
        let generate_one = |task: usize| {
            let place = task / architectures.len();
            let architecture = architectures[task % architectures.len()];
            let generator = Generator::new(architecture)?;
            if let Some(&number) = distinct.originals.get(place) {
                let kernel = Some(&self.planned.kernels[number]);
                generator.build(&self.planned, kernel, output, |module| self.skeletons[number].emit(module))
            } else {
                let sort = self.sorts[place - kernel_modules];
                generator.build(&self.planned, None, output, |module| emit_sort(module, sort))
            }
        };
        let texts = thread::map(all_modules * architectures.len(), sched::available_cpus(), generate_one)?;

        let mut modules = Vec::new();
        for versions in texts.chunks(architectures.len()) {
            let mut versions = versions.to_vec();
            versions.dedup_by(|newer, older| without_header(newer) == without_header(older));
            modules.push(versions);
        }
        let module_of = distinct.code_of.iter().copied().chain(kernel_modules..all_modules).collect();
        Ok(ProgramText { modules, module_of })
    }

    pub fn explain(&self, form: Explanation, architecture: u32) -> Result<String> {
        let (output, comment) = match form {
            Explanation::Plan => return Ok(self.planned.explain(&|number| self.skeletons[number].describe())),
            Explanation::Ir => return Ok(self.planned.f.to_string()),
            Explanation::LlvmIr => (Output::LlvmIr, ";"),
            Explanation::Assembly => (Output::Assembly, "//"),
        };
        let text = self.generate(&[architecture], output)?;
        Ok(self.with_titles(text.module_of.iter().map(|&place| &text.modules[place][0]), comment))
    }

    /// Joins the `modules` of the kernels and then of the sorts, each after a `comment` that names it.
    pub fn with_titles<'m>(&self, modules: impl Iterator<Item = &'m ModuleText>, comment: &str) -> String {
        let mut listing = String::new();
        for (number, module) in modules.enumerate() {
            let title = match self.planned.plan.kernels.get(number) {
                Some(kernel) => format!("kernel {number}: {}", kernel.name),
                None => "sort".into(),
            };
            _ = writeln!(listing, "{comment} {title}\n{}", module.text);
        }
        listing
    }
}

fn distinct_sorts(f: &Function) -> Vec<Sort> {
    let mut sorts = Vec::new();
    f.walk_region(Function::ROOT, &mut |inst| {
        if let Op::Sort { keys, payload } = *f.op(inst) {
            let sort = Sort { keys: f.scalar(keys), payload: payload.map(|payload| f.scalar(payload)) };
            if !sorts.contains(&sort) {
                sorts.push(sort);
            }
        }
    });
    sorts
}

fn kernel_recipe(f: &Function, kernel: &Kernel, skeleton: &dyn Skeleton, first_check: u64) -> KernelRecipe {
    let operands = Operands::of(f, kernel);
    // An operation updates the arrays among its own operands: the targets of a permute, or what a loop carries.
    let updated = f.op(kernel.inst).operands();
    let mut existing_arrays = Vec::new();
    let mut written_arrays = Vec::new();
    for (place, &argument) in kernel.arguments.iter().enumerate() {
        if !f.is_array(argument) {
            continue;
        }
        let is_result = f.results(kernel.inst).contains(&argument);
        if is_result || updated.contains(&argument) {
            written_arrays.push(place);
        }
        if !is_result && !kernel.device_scalars.contains(&argument) {
            existing_arrays.push((place, operands.size_of(argument)));
        }
    }
    KernelRecipe {
        recipe: skeleton.recipe(&operands),
        first_check,
        divisors: operands.extents(divisors(f, kernel.inst)),
        existing_arrays,
        written_arrays,
    }
}

/// All that follows the directives which name the architecture and the version of PTX.
fn without_header(module: &ModuleText) -> &str {
    module.text.split_once(".address_size").map_or(&module.text, |(_, rest)| rest)
}
