//! What the runtime does differently on each kind of processor. Each module here has the same public items.
//!
//! This is about the processor that the library runs on. The one that code is generated for is a value, an
//! [`Isa`], so that any machine can compile for any other.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

#[cfg(not(any(target_arch = "aarch64", target_arch = "x86_64")))]
compile_error!("Accel runs only on x86-64 and aarch64");

use crate::isa::{Architecture, Isa};

/// Sorts `values`, which lie in `range`, using a `spare` slice that is at least as long. It is not stable.
pub type Quicksort<T> = fn(values: &mut [T], spare: &mut [T], range: [T; 2]);

impl Architecture {
    pub const HOST: Architecture = ARCHITECTURE;
}

impl Isa {
    /// The best instruction set that this machine has.
    pub fn host() -> Isa {
        best_isa()
    }

    pub fn runs_here(self) -> bool {
        self.architecture() == Architecture::HOST && self as usize <= Isa::host() as usize
    }
}
