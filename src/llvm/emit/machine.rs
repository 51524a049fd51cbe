//! All that the emitter leaves to a back end: how a kernel fails, allocates and runs in parallel, and which instructions
//! the processor has. The defaults suit a processor without any special instructions.

use super::Emitter;
use crate::ir::{Inst, MathFn, Scalar};
use crate::llvm::Reg;

pub trait Machine {
    /// Reports that the `Check` instruction failed, and ends the current block.
    fn fail(&self, e: &Emitter, check: Inst, details: &[Reg]);

    /// Storage of at least `bytes` that is private to the running thread, and lasts until this place in the code
    /// runs again or its function returns.
    fn scratch(&self, e: &Emitter, bytes: Reg) -> Reg;

    /// Whether one more small array may go on the stack. If not, it gets scratch.
    fn takes_on_stack(&self, _bytes: i64) -> bool {
        true
    }

    /// Leaves if the run has failed or was cancelled. Emitted in every loop that might run for long.
    fn poll(&self, e: &Emitter);

    /// Emits a parallel operation that was met on a single lane, and binds its results. If this returns false,
    /// the emitter makes a sequential loop of it.
    fn parallel(&self, _e: &Emitter, _inst: Inst) -> bool {
        false
    }

    /// Calls a kernel that was compiled for `inst` on its own, and binds its results. Returns whether there is one.
    fn call_kernel(&self, _e: &Emitter, _inst: Inst) -> bool {
        false
    }

    /// Whether there are masked loads and stores of this size.
    fn masks_memory(&self, _scalar: Scalar) -> bool {
        false
    }

    /// Whether a masked store takes longer than a few plain ones.
    fn has_slow_masked_stores(&self) -> bool {
        false
    }

    /// The longest array that [`Self::lookup`] can read on that many lanes.
    fn lookup_entries(&self, _scalar: Scalar, _width: u32) -> i64 {
        0
    }

    /// Reads by shuffling from a short array, given by its address and size. Any offset is safe.
    fn lookup(&self, _e: &Emitter, _scalar: Scalar, _array: [Reg; 2], _offsets: Reg) -> Reg {
        unreachable!("no array is short enough")
    }

    /// A reciprocal square root that is faster than a root and a division, if there is one.
    fn rsqrt(&self, _e: &Emitter, _x: Reg) -> Option<Reg> {
        None
    }

    /// One of the math functions that the passes leave whole for this machine.
    fn approximate(&self, _e: &Emitter, function: MathFn, _x: Reg) -> Reg {
        unreachable!("{function:?} is expanded before it is emitted")
    }
}
