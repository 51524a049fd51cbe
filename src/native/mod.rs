//! The native back end: compiles kernels to SIMD machine code, which the runtime's gang of threads runs.

mod ahead;
mod compile;
mod cpu;
mod loader;
mod skeleton;

pub use ahead::{Compilation, compile_ahead};

use crate::backend::{Backend, Compiled, Explanation};
use crate::cache::{self, Cache};
use crate::error::Result;
use crate::ir::{self, Function};
use crate::llvm::{Compilers, Output};
use crate::options::Options;
use crate::passes;
use crate::plan::Planned;
use crate::process::thread;
use crate::sched;
use crate::trace::{self, Profile};
use accel_runtime::context::Context;
use accel_runtime::executable::{Control, Dense, Executable, Spacing};
use accel_runtime::native::{Host, Isa, Kernels, Program};
use compile::Toolchain;
use cpu::Cpu;
use loader::Image;
use std::sync::Arc;

pub struct Native(Arc<Shared>);

/// What all the programs of a target share.
struct Shared {
    host: Arc<Host>,
    cpu: Cpu,
    compilers: Compilers,
    images: Cache<Image>,
}

impl Shared {
    fn toolchain(&self) -> Toolchain<'_> {
        Toolchain { cpu: &self.cpu, compilers: &self.compilers, threads: self.host.threads() }
    }
}

impl Native {
    /// Without `isa`, code is tuned for this machine's processor.
    pub fn new(config: sched::Config, isa: Option<Isa>, schedule_seed: Option<u64>) -> Result<Native> {
        let (host, cpu) = (Arc::new(Host::new(sched::Gang::new(config)?)), Cpu::new(isa, schedule_seed));
        host.enable_routines();
        Ok(Native(Arc::new(Shared { host, compilers: cpu.compilers(), cpu, images: Cache::from_environment() })))
    }
}

impl Backend for Native {
    fn optimise(&self, function: Function, options: &Options) -> Result<Function> {
        passes::optimise(&function, options, self.0.cpu.abilities())
    }

    fn cache_key(&self) -> Option<Vec<u8>> {
        Some(cache::bytes_of(&self.0.cpu))
    }

    fn compile(&self, program: ir::Program, _: &Options) -> Result<Arc<dyn Compiled>> {
        let planned = Planned::new(program.function, self.0.cpu.abilities());
        let profile = Arc::new(planned.plan.profile());
        Ok(Arc::new(Loaded::new(self.0.clone(), &program.name, planned, profile)?))
    }

    fn context(&self) -> Context {
        self.0.host.context()
    }

    fn description(&self) -> String {
        let (cpu, threads) = (&self.0.cpu, self.0.host.threads());
        let plural = if threads == 1 { "" } else { "s" };
        format!("native: {threads} thread{plural} on {} with {}", cpu.model, cpu.isa.name())
    }
}

/// A program whose code is in this process, with the IR from which it can be explained or compiled for other strides.
struct Loaded {
    program: Program,
    /// Keeps the code mapped.
    _image: Arc<Image>,
    target: Arc<Shared>,
    planned: Planned,
    profile: Arc<Profile>,
    name: String,
}

impl Loaded {
    fn new(target: Arc<Shared>, name: &str, planned: Planned, profile: Arc<Profile>) -> Result<Loaded> {
        let key = (&planned.f, &planned.spaced, &target.cpu);
        let image = target.images.get(&key, || target.toolchain().objects(&planned), Image::load)?;
        for (number, kernel) in planned.plan.kernels.iter().enumerate() {
            let span = image.span(number);
            trace::name_code(span.start, span.len(), &format!("{name}: {}", kernel.name));
        }
        let kernels = Kernels {
            entries: (0..planned.kernels.len()).map(|number| image.entry(number)).collect(),
            isa: target.cpu.isa,
            stack_bytes: skeleton::stack_bytes(&planned),
            streaming_bytes: target.cpu.streaming_bytes,
        };
        // SAFETY: the image holds this plan's kernels, and is dropped after the program.
        let program = unsafe { Program::new(target.host.clone(), planned.plan.clone(), kernels, profile.clone()) };
        Ok(Loaded { program, _image: image, target, planned, profile, name: name.into() })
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

    fn admits_spacing(&self, port: usize) -> bool {
        self.planned.admits_spacing(port)
    }

    fn with_spacings(&self, spacings: &[Option<Spacing>]) -> Result<Box<dyn Executable>> {
        let variant = thread::on_large_stack(self.planned.f.inst_count(), || {
            Loaded::new(self.target.clone(), &self.name, self.planned.with_spacings(spacings), self.profile.clone())
        })?;
        Ok(Box::new(variant))
    }

    fn profile(&self) -> Option<&Profile> {
        Some(&self.profile)
    }
}

impl Compiled for Loaded {
    fn explain(&self, form: Explanation) -> Result<String> {
        let Loaded { target, planned, .. } = self;
        match form {
            Explanation::Plan => Ok(planned.explain(&|number| skeleton::describe(planned, number, &target.cpu))),
            Explanation::Ir => Ok(planned.f.to_string()),
            Explanation::LlvmIr => target.toolchain().listing(planned, Output::LlvmIr),
            Explanation::Assembly => target.toolchain().listing(planned, Output::Assembly),
        }
    }
}
