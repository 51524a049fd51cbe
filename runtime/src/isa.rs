//! Kinds of processor and their instruction sets. [`arch`](crate::arch) says which of them this machine has.

use serde::{Deserialize, Serialize};

/// A kind of processor. An object file is for one of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Architecture {
    X86_64,
    Aarch64,
}

impl Architecture {
    pub const NAMED: [(&str, Architecture); 2] = [("x86_64", Architecture::X86_64), ("aarch64", Architecture::Aarch64)];

    /// Each includes those before it.
    pub fn isas(self) -> &'static [Isa] {
        match self {
            Architecture::X86_64 => &[Isa::Sse2, Isa::Avx2, Isa::Avx512],
            Architecture::Aarch64 => &[Isa::Neon],
        }
    }

    /// As both LLVM and Rust name Linux on it.
    pub fn triple(self) -> &'static str {
        match self {
            Architecture::X86_64 => "x86_64-unknown-linux-gnu",
            Architecture::Aarch64 => "aarch64-unknown-linux-gnu",
        }
    }

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].0
    }
}

/// The instruction sets that code can be limited to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Isa {
    Sse2,
    Avx2,
    Avx512,
    Neon,
}

impl Isa {
    pub const NAMED: [(&str, Isa); 4] =
        [("sse2", Isa::Sse2), ("avx2", Isa::Avx2), ("avx512", Isa::Avx512), ("neon", Isa::Neon)];

    pub fn architecture(self) -> Architecture {
        match self {
            Isa::Sse2 | Isa::Avx2 | Isa::Avx512 => Architecture::X86_64,
            Isa::Neon => Architecture::Aarch64,
        }
    }

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].0
    }
}
