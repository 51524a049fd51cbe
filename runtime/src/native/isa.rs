//! Instruction sets, and which of them this machine has.

use serde::{Deserialize, Serialize};

/// The instruction sets that code can be limited to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Isa {
    Sse2,
    Avx2,
    Avx512,
}

impl Isa {
    pub const NAMED: [(&str, Isa); 3] = [("sse2", Isa::Sse2), ("avx2", Isa::Avx2), ("avx512", Isa::Avx512)];

    /// The best that this machine runs.
    pub fn host() -> Isa {
        macro_rules! has {
            ($($feature:tt)+) => { $(is_x86_feature_detected!($feature))&&+ };
        }
        match (
            has!("avx2" "fma" "f16c" "bmi1" "bmi2" "lzcnt" "movbe"),
            has!("avx512f" "avx512vl" "avx512bw" "avx512dq" "avx512cd"),
        ) {
            (true, true) => Isa::Avx512,
            (true, false) => Isa::Avx2,
            (false, _) => Isa::Sse2,
        }
    }

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].0
    }
}
