//! The native back end: compiles kernels to SIMD machine code, which the runtime's gang of threads runs.

mod ahead;
mod compile;
mod cpu;
mod loaded;
mod loader;
mod machine_code;
mod skeleton;

pub use ahead::{Compilation, compile_ahead};

use crate::backend::{Backend, Compiled, Outlined};
use crate::cache::{self, Cache};
use crate::error::Result;
use crate::ir::{self, Function};
use crate::llvm::Compilers;
use crate::options::Options;
use crate::passes;
use crate::plan::Planned;
use crate::sched;
use accel_runtime::context::Context;
use accel_runtime::isa::Isa;
use accel_runtime::native::Host;
use compile::Toolchain;
use cpu::Cpu;
use loaded::Loaded;
use loader::Image;
use machine_code::MachineCode;
use std::sync::Arc;

pub struct Native(Arc<Shared>);

/// What all the programs of a target share.
struct Shared {
    host: Arc<Host>,
    cpu: Cpu,
    compilers: Compilers,
    programs: Cache<MachineCode>,
    deferred_functions: Cache<Image>,
}

impl Shared {
    fn toolchain(&self) -> Toolchain<'_> {
        Toolchain { cpu: &self.cpu, compilers: &self.compilers, threads: self.host.threads() }
    }
}

impl Native {
    /// Without `isa`, code is tuned for this machine's processor.
    pub fn new(config: sched::Config, isa: Option<Isa>, schedule_seed: Option<u64>) -> Result<Native> {
        let host = Arc::new(Host::new(sched::Gang::new(config)?));
        let cpu = Cpu::new(isa, schedule_seed);
        host.enable_routines();
        let (programs, deferred_functions) = (Cache::from_environment(), Cache::from_environment());
        Ok(Native(Arc::new(Shared { host, compilers: cpu.compilers(), cpu, programs, deferred_functions })))
    }
}

impl Backend for Native {
    fn optimise(&self, function: Function, options: &Options) -> Result<Function> {
        passes::optimise(&function, options, self.0.cpu.abilities())
    }

    fn cache_key(&self) -> Option<Vec<u8>> {
        Some(cache::bytes_of(&self.0.cpu))
    }

    fn compile(&self, program: ir::Program, options: &Options) -> Result<Arc<dyn Compiled>> {
        let planned = Planned::new(program.function, self.0.cpu.abilities());
        Ok(Arc::new(Loaded::compile(self.0.clone(), &program.name, planned, options.precompile)?))
    }

    fn restore(&self, program: Outlined, options: &Options) -> Result<Arc<dyn Compiled>> {
        Ok(Arc::new(Loaded::restore(self.0.clone(), program, options.precompile)?))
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
