//! A program whose code is in this process.
//!
//! A run needs only the plan and the code, which both come from the cache if they can. The IR then stays encoded until
//! the program is explained, or compiled for other strides.

use super::machine_code::{MachineCode, ProgramCode};
use super::{Shared, skeleton};
use crate::backend::{Compiled, Explanation, Outlined};
use crate::cache;
use crate::error::Result;
use crate::llvm::Output;
use crate::options::Precompile;
use crate::plan::Planned;
use crate::process::thread;
use crate::trace::Profile;
use accel_runtime::executable::{Control, Dense, Executable, Spacing};
use accel_runtime::native::{Kernels, Program};
use accel_runtime::plan::Plan;
use once_cell::race::OnceBox;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

pub struct Loaded {
    program: Program,
    source: Source,
    outline: Outline,
    profile: Arc<Profile>,
}

/// All that a run needs of the IR.
#[derive(Serialize, Deserialize)]
struct Outline {
    plan: Arc<Plan>,
    /// The most stack that a kernel takes.
    stack_bytes: usize,
    /// The number of instructions in the IR, which decides how large a stack the compiler needs for it.
    operations: usize,
}

impl Outline {
    fn of(planned: &Planned) -> Outline {
        Outline {
            plan: planned.plan.clone(),
            stack_bytes: skeleton::stack_bytes(planned),
            operations: planned.f.inst_count(),
        }
    }
}

/// What the code is compiled from.
struct Source {
    target: Arc<Shared>,
    name: Arc<str>,
    precompile: Precompile,
    /// The optimised function, encoded. It is empty once the code is loaded, if `planned` was there from the start.
    function: Vec<u8>,
    planned: OnceBox<Planned>,
}

impl Source {
    fn new(target: Arc<Shared>, name: Arc<str>, planned: Planned, precompile: Precompile) -> Source {
        let function = cache::encode(&planned.f);
        Source { target, name, precompile, function, planned: OnceBox::with_value(Box::new(planned)) }
    }

    /// Needs a large stack.
    fn planned(&self) -> Result<&Planned> {
        let plan = || Ok(Box::new(Planned::new(cache::decode(&self.function)?, self.target.cpu.abilities())));
        self.planned.get_or_try_init(plan)
    }

    /// Needs a large stack.
    fn machine_code(&self) -> Result<Arc<MachineCode>> {
        let Source { target, precompile, function, .. } = self;
        // A program that was restored from the cache, and is not planned yet, has only dense arrays.
        let spaced = self.planned.get().map_or(&[][..], |planned| &planned.spaced);
        let compile = || Ok(cache::encode(&target.toolchain().archive(self.planned()?, *precompile)?));
        target.programs.get(&(function, spaced, precompile, &target.cpu), compile, MachineCode::load)
    }
}

impl Loaded {
    pub fn compile(target: Arc<Shared>, name: &str, planned: Planned, precompile: Precompile) -> Result<Loaded> {
        let outline = Outline::of(&planned);
        let profile = Arc::new(planned.plan.profile());
        Loaded::new(Source::new(target, name.into(), planned, precompile), outline, profile)
    }

    pub fn restore(target: Arc<Shared>, program: Outlined, precompile: Precompile) -> Result<Loaded> {
        let outline: Outline = cache::decode(program.outline)?;
        let profile = Arc::new(outline.plan.profile());
        let source = Source {
            target,
            name: program.name.into(),
            precompile,
            function: program.function.to_vec(),
            planned: OnceBox::new(),
        };
        Loaded::new(source, outline, profile)
    }

    fn new(mut source: Source, outline: Outline, profile: Arc<Profile>) -> Result<Loaded> {
        let code = source.machine_code()?;
        if source.planned.get().is_some() {
            source.function = Vec::new();
        }
        let (target, plan) = (&source.target, &outline.plan);
        let code = ProgramCode {
            code,
            target: target.clone(),
            name: source.name.clone(),
            plan: plan.clone(),
            operations: outline.operations,
        };
        let kernels = Kernels {
            entries: code.entries(),
            isa: target.cpu.isa,
            stack_bytes: outline.stack_bytes,
            streaming_bytes: target.cpu.streaming_bytes,
        };
        // SAFETY: `code` holds this plan's kernels, and the program keeps it.
        let program = unsafe {
            Program::new(target.host.clone(), plan.clone(), kernels, profile.clone()).with_deferred_code(Box::new(code))
        };
        Ok(Loaded { program, source, outline, profile })
    }
}

impl Executable for Loaded {
    unsafe fn run(&self, inputs: &[Dense], outputs: &mut [Option<Dense>], control: &Control) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.program.run(inputs, outputs, control) }
    }

    fn may_overwrite(&self, output: usize, input: usize) -> bool {
        self.program.may_overwrite(output, input)
    }

    fn forwarded_input(&self, output: usize) -> Option<usize> {
        self.program.forwarded_input(output)
    }

    /// If the IR cannot be had, as when no thread can start, the run copies the array.
    fn admits_spacing(&self, port: usize) -> bool {
        let decode = || thread::on_large_stack(self.outline.operations, || self.source.planned()).ok();
        self.source.planned.get().or_else(decode).is_some_and(|planned| planned.admits_spacing(port))
    }

    fn with_spacings(&self, spacings: &[Option<Spacing>]) -> Result<Box<dyn Executable>> {
        let variant = thread::on_large_stack(self.outline.operations, || {
            let Source { target, name, precompile, .. } = &self.source;
            let planned = self.source.planned()?.with_spacings(spacings);
            let outline = Outline::of(&planned);
            Loaded::new(Source::new(target.clone(), name.clone(), planned, *precompile), outline, self.profile.clone())
        })?;
        Ok(Box::new(variant))
    }

    fn profile(&self) -> Option<&Profile> {
        Some(&self.profile)
    }
}

impl Compiled for Loaded {
    fn explain(&self, form: Explanation) -> Result<String> {
        let (target, planned) = (&self.source.target, self.source.planned()?);
        match form {
            Explanation::Plan => Ok(planned.explain(&|number| skeleton::describe(planned, number, &target.cpu))),
            Explanation::Ir => Ok(planned.f.to_string()),
            Explanation::LlvmIr => target.toolchain().listing(planned, Output::LlvmIr),
            Explanation::Assembly => target.toolchain().listing(planned, Output::Assembly),
        }
    }

    fn outline(&self) -> Option<Vec<u8>> {
        Some(cache::encode(&self.outline))
    }
}
