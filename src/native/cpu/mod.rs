//! The processor that code is generated for, which need not be of the kind that this process runs on.
//!
//! What differs between kinds is behind [`Instructions`]. Nothing else that generates code knows which kind it is.

mod aarch64;
mod x86_64;

use crate::ir::Scalar;
use crate::llvm::{Code, Compiler, Compilers, Emitter, Reg};
use crate::math::Features;
use crate::passes::{Abilities, FftLibrary};
use crate::schedule::{Processor, Registers};
use accel_runtime::isa::Isa;
use accel_runtime::native::streaming_bytes;
use inkwell::targets::TargetMachine;

/// What an instruction set offers, and the operations that LLVM has no portable form for. The default of a method says
/// that the instruction set lacks the operation, and the emitter then uses plain code.
pub trait Instructions {
    /// LLVM's name for a processor that has these instructions and no others.
    fn plainest_model(&self) -> &'static str;

    /// What to add to a model's features or take from them, as LLVM writes that.
    fn feature_changes(&self) -> &'static str {
        ""
    }

    fn registers(&self) -> Registers;

    fn math_features(&self) -> Features;

    /// Emits a short delay, for a loop that waits for another thread.
    fn pause(&self, code: &Code);

    /// Whether there are masked loads and stores of this size.
    fn masks_memory(&self, _scalar: Scalar) -> bool {
        false
    }

    /// The longest array that [`Self::lookup`] can read on that many lanes.
    fn lookup_entries(&self, _scalar: Scalar, _width: u32) -> i64 {
        0
    }

    /// Reads by shuffling from a short array, given by its address and size. Any offset is safe.
    fn lookup(&self, _code: &Code, _scalar: Scalar, _array: [Reg; 2], _offsets: Reg) -> Reg {
        unreachable!("no array is short enough")
    }

    /// The hardware's estimate, refined to within 4 ULP. Every width gives the same bits.
    fn rsqrt(&self, _e: &Emitter, _x: Reg) -> Option<Reg> {
        None
    }

    /// How many lanes of 32 or 64 bits [`Self::compress`] takes, if it is available.
    fn compress_lanes(&self, bits: u32) -> Option<u32>;

    /// Moves the lanes whose bits are set in the word `kept` to the front of a register of integers.
    fn compress(&self, code: &Code, vector: Reg, kept: Reg) -> Reg;
}

fn instructions_of(isa: Isa) -> &'static dyn Instructions {
    match isa {
        Isa::Sse2 => &x86_64::Level::Sse2,
        Isa::Avx2 => &x86_64::Level::Avx2,
        Isa::Avx512 => &x86_64::Level::Avx512,
        Isa::Neon => &aarch64::Neon,
    }
}

#[derive(Clone, Debug, Hash)]
pub struct Cpu {
    pub isa: Isa,
    /// LLVM's name for the processor. The features are in LLVM's notation too.
    pub model: String,
    features: String,
    /// Results larger than this are written past the cache.
    pub streaming_bytes: i64,
    pub processor: Processor,
}

impl Cpu {
    /// This machine's processor, or the plainest one that has `isa`. With a `seed`, its schedules are random.
    pub fn new(isa: Option<Isa>, seed: Option<u64>) -> Cpu {
        let is_this_machine = isa.is_none();
        let isa = isa.unwrap_or_else(Isa::host);
        let instructions = instructions_of(isa);
        let (model, mut features) = if is_this_machine {
            (TargetMachine::get_host_cpu_name().to_string(), TargetMachine::get_host_cpu_features().to_string())
        } else {
            (instructions.plainest_model().into(), String::new())
        };
        // LLVM skips an empty item, and lets the last word on a feature stand.
        features += ",";
        features += instructions.feature_changes();
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as i64);
        let core = Processor::core(instructions.registers(), cores);
        let processor = seed.map_or(core, |seed| core.with_random_schedules(seed));
        Cpu { isa, model, features, streaming_bytes: streaming_bytes(), processor }
    }

    /// A processor that has `isa`, for code that is compiled on one machine and run on others.
    pub fn typical(isa: Isa) -> Cpu {
        let mut cpu = Cpu::new(Some(isa), None);
        // Neither number changes the bits of a result. They suit eight cores that share 32 MiB of cache.
        cpu.processor.cores = 8;
        cpu.streaming_bytes = 16 << 20;
        cpu
    }

    pub fn instructions(&self) -> &'static dyn Instructions {
        instructions_of(self.isa)
    }

    pub fn compilers(&self) -> Compilers {
        let (model, features) = (self.model.clone(), self.features.clone());
        let triple = self.isa.architecture().triple();
        Compilers::new(move || Compiler::new(triple, &model, &features))
    }

    pub fn abilities(&self) -> Abilities {
        Abilities {
            features: self.instructions().math_features(),
            has_cores: true,
            processor: self.processor,
            fft: FftLibrary::Complete,
        }
    }

    pub fn registers(&self) -> Registers {
        self.processor.registers
    }

    /// A scatter prefetches its targets if they have more elements than this. On AMD's processors the third-level cache
    /// is fast enough to wait for.
    pub fn cached_targets(&self) -> i64 {
        if self.model.starts_with("znver") { 1 << 21 } else { 1 << 18 }
    }

    /// Without mask registers, AMD's processors take about forty operations for a masked store.
    pub fn has_slow_masked_stores(&self) -> bool {
        self.model.starts_with("znver") && !self.registers().has_masks
    }

    pub fn set_attributes(&self, code: &Code, function: Reg) {
        code.set_attribute(function, "prefer-vector-width", Some(&self.registers().bits.to_string()));
        // A frame that is larger than the guard page must not step over it.
        code.set_attribute(function, "probe-stack", Some("inline-asm"));
    }
}
