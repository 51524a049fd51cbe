//! From a finished module to machine code.

use super::Code;
use crate::error::{Error, ErrorKind, Result};
use crate::fail;
use crate::memory::Size;
use crate::process::thread::RUN_STACK;
use inkwell::OptimizationLevel;
use inkwell::llvm_sys::support::LLVMParseCommandLineOptions;
use inkwell::module::Module;
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::{CodeModel, FileType, RelocMode, Target, TargetMachine, TargetTriple};
use std::ffi::CStr;
use std::sync::Once;

/// The code arrives fused, vectorised and hoisted, so little is left to do: make SSA form, tidy, and hoist address
/// arithmetic. `instcombine` is left out on purpose. It is slow, and it narrows masks to vectors of `i1`, which
/// CPUs without mask registers then pack and unpack in every loop.
const PIPELINE: &str = "function(sroa,early-cse,simplifycfg,instsimplify,loop-mssa(licm),early-cse,adce)";

/// The part of a worker's stack that is kept for spilled registers and for a kernel's callers.
const RESERVED_STACK: usize = 2 << 20;
/// The most bytes of variables that a kernel may have.
pub(super) const MAX_STACK: u64 = (RUN_STACK - RESERVED_STACK) as u64;

/// Tighter limits on three searches whose time grows with the square of a function's size. Small functions never reach
/// them.
const SEARCH_LIMITS: [&CStr; 3] = [
    // How often the register coalescer updates a live range before it puts that off.
    c"-late-remat-update-threshold=8",
    // How many memory accesses the scheduler compares with each other.
    c"-dag-maps-huge-region=200",
    // How many terms scalar evolution flattens into one sum.
    c"-scev-addops-inline-threshold=16",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Output {
    LlvmIr,
    /// For a GPU, PTX.
    Assembly,
    Object,
}

/// LLVM's code generator for one processor. It serves one thread at a time.
pub struct Compiler {
    machine: TargetMachine,
}

// SAFETY: a target machine is tied to no thread, and this one is never shared.
unsafe impl Send for Compiler {}

pub(super) fn internal(message: impl ToString) -> Error {
    Error::new(ErrorKind::Internal, format!("LLVM: {}", message.to_string()))
}

impl Compiler {
    pub fn new(triple: &str, cpu: &str, features: &str) -> Result<Self> {
        static TARGETS: Once = Once::new();
        TARGETS.call_once(|| {
            super::targets::register();
            let arguments: Vec<_> = [c"accel"].iter().chain(&SEARCH_LIMITS).map(|text| text.as_ptr()).collect();
            // SAFETY: the strings are static. This LLVM is the library's own, so no one else's settings change.
            unsafe { LLVMParseCommandLineOptions(arguments.len() as i32, arguments.as_ptr(), c"".as_ptr()) };
        });
        let triple = TargetTriple::create(triple);
        let target = Target::from_triple(&triple).map_err(internal)?;
        let level = OptimizationLevel::Less;
        let machine = target.create_target_machine(&triple, cpu, features, level, RelocMode::PIC, CodeModel::Small);
        Ok(Compiler { machine: machine.ok_or_else(|| internal(format!("no code generator for {cpu}")))? })
    }

    /// An empty module for this processor.
    pub fn new_code(&self) -> Code {
        let code = Code::default();
        code.module.set_triple(&self.machine.get_triple());
        code.module.set_data_layout(&self.machine.get_target_data().get_data_layout());
        code
    }

    pub fn compile(&self, code: &Code, output: Output) -> Result<Vec<u8>> {
        self.compile_within(code, output, MAX_STACK)
    }

    /// Fails with `ErrorKind::Limit` if more than `max_stack` bytes of variables do not become registers.
    pub fn compile_within(&self, code: &Code, output: Output, max_stack: u64) -> Result<Vec<u8>> {
        self.optimise(code, max_stack)?;
        self.generate(&code.module, output)
    }

    pub(super) fn optimise(&self, code: &Code, max_stack: u64) -> Result<()> {
        // Malformed code would end the process further on.
        code.module.verify().map_err(internal)?;
        self.run_passes(&code.module, PIPELINE)?;
        if self.stack_bytes(code) > max_stack {
            fail!(Limit, "one kernel holds more than {} of scalars and small arrays at once", Size(max_stack as usize));
        }
        Ok(())
    }

    pub(super) fn run_passes(&self, module: &Module, passes: &str) -> Result<()> {
        module.run_passes(passes, &self.machine, PassBuilderOptions::create()).map_err(internal)
    }

    pub(super) fn generate(&self, module: &Module, output: Output) -> Result<Vec<u8>> {
        let file = match output {
            Output::LlvmIr => return Ok(module.print_to_string().to_bytes().to_vec()),
            Output::Assembly => FileType::Assembly,
            Output::Object => FileType::Object,
        };
        Ok(self.machine.write_to_memory_buffer(module, file).map_err(internal)?.as_slice().to_vec())
    }

    /// The size of all variables that did not become registers.
    pub(super) fn stack_bytes(&self, code: &Code) -> u64 {
        let layout = self.machine.get_target_data();
        let mut bytes = 0;
        for entry in code.module.get_functions().filter_map(|function| function.get_first_basic_block()) {
            for variable in entry.get_instructions().flat_map(|inst| inst.get_allocated_type()) {
                bytes += layout.get_abi_size(&variable);
            }
        }
        bytes
    }
}
