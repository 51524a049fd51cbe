//! Running on aarch64.

use super::Quicksort;
use crate::isa::{Architecture, Isa};
use std::arch::asm;

pub const ARCHITECTURE: Architecture = Architecture::Aarch64;

/// Linux requires NEON.
pub fn best_isa() -> Isa {
    Isa::Neon
}

/// Only calls `body`, since the library is already compiled for NEON's vectors.
#[inline(always)]
pub fn with_wide_vectors<T>(body: impl FnOnce() -> T) -> T {
    body()
}

/// There is no quicksort for NEON, so the radix sort takes all keys.
pub fn quicksort<T>() -> Option<Quicksort<T>> {
    None
}

/// A thread's floating-point mode and exception flags, which are the registers FPCR and FPSR.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FloatState {
    mode: u64,
    flags: u64,
}

impl FloatState {
    /// Rounds upwards and flushes to zero.
    #[cfg(test)]
    pub const UNUSUAL: FloatState = FloatState { mode: 0x140_0000, flags: 0 };

    #[inline]
    pub fn current() -> FloatState {
        let (mode, flags);
        // SAFETY: only reads.
        unsafe { asm!("mrs {}, fpcr", "mrs {}, fpsr", out(reg) mode, out(reg) flags, options(nostack)) };
        FloatState { mode, flags }
    }

    /// The same flags, in the mode that Rust and generated code assume.
    #[inline]
    pub fn in_standard_mode(self) -> FloatState {
        FloatState { mode: 0, ..self }
    }

    #[inline]
    pub fn make_current(self) {
        // SAFETY: this is the mode that Rust assumes, or the one that the host called us in.
        unsafe { asm!("msr fpcr, {}", "msr fpsr, {}", in(reg) self.mode, in(reg) self.flags, options(nostack)) };
    }
}

/// Copies whole cache lines. Arm's cores notice a run of stores that fill lines, and stream it by themselves.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline(always)]
pub unsafe fn stream_lines(to: *mut u8, from: *const u8, bytes: usize) {
    // SAFETY: the caller's promise.
    unsafe { std::ptr::copy_nonoverlapping(from, to, bytes) }
}

/// A release orders the non-temporal stores of generated code like any others.
#[inline]
pub fn finish_streaming() {}

/// Starts to load a cache line. The address need not be valid.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    // SAFETY: this is only a hint.
    unsafe { asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags)) };
}

/// Lets every thread run instructions that were just written.
///
/// The instruction caches do not see stores, so the lines are cleaned and invalidated. A core may also have fetched
/// instructions from an earlier program at these addresses, which `membarrier` makes it discard. Where the kernel
/// refuses that call, a core discards them at its next interrupt or system call, or when it pauses to wait for a job.
pub fn publish_code(code: &[u8]) {
    unsafe extern "C" {
        /// From the compiler's runtime library.
        fn __clear_cache(start: *const u8, end: *const u8);
    }
    let range = code.as_ptr_range();
    // SAFETY: the range is mapped, and neither call changes what memory holds.
    unsafe {
        __clear_cache(range.start, range.end);
        // Registering again costs next to nothing.
        libc::syscall(libc::SYS_membarrier, libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE, 0, 0);
        libc::syscall(libc::SYS_membarrier, libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE, 0, 0);
    }
}
