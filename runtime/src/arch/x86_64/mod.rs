//! Running on x86-64.

mod quicksort;

pub use quicksort::quicksort;

use crate::isa::{Architecture, Isa};
use std::arch::asm;
use std::arch::x86_64::{__m128i, _MM_HINT_T0, _mm_loadu_si128, _mm_prefetch, _mm_sfence, _mm_stream_si128};

pub const ARCHITECTURE: Architecture = Architecture::X86_64;

pub fn best_isa() -> Isa {
    macro_rules! has {
        ($($feature:tt)+) => { $(is_x86_feature_detected!($feature))&&+ };
    }
    if !has!("avx2" "fma" "f16c" "bmi1" "bmi2" "lzcnt" "movbe") {
        Isa::Sse2
    } else if !has!("avx512f" "avx512vl" "avx512bw" "avx512dq" "avx512cd") {
        Isa::Avx2
    } else {
        Isa::Avx512
    }
}

/// Runs a closure marked `#[inline(always)]` with wider vectors than the library is compiled for, if there are any.
#[inline(always)]
pub fn with_wide_vectors<T>(body: impl FnOnce() -> T) -> T {
    #[target_feature(enable = "avx2")]
    fn with_avx2<T>(body: impl FnOnce() -> T) -> T {
        body()
    }
    // SAFETY: the feature is there.
    if is_x86_feature_detected!("avx2") { unsafe { with_avx2(body) } } else { body() }
}

/// A thread's floating-point mode and exception flags, which are the register MXCSR.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FloatState(u32);

impl FloatState {
    /// Rounds upwards and flushes to zero.
    #[cfg(test)]
    pub const UNUSUAL: FloatState = FloatState(0xdfc0);

    #[inline]
    pub fn current() -> FloatState {
        let mut state = 0;
        // SAFETY: writes only to `state`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut state, options(nostack, preserves_flags)) };
        FloatState(state)
    }

    /// The same flags, in the mode that Rust and generated code assume.
    #[inline]
    pub fn in_standard_mode(self) -> FloatState {
        const FLAGS: u32 = 0x3f;
        const MASK_ALL_EXCEPTIONS: u32 = 0x1f80;
        FloatState((self.0 & FLAGS) | MASK_ALL_EXCEPTIONS)
    }

    #[inline]
    pub fn make_current(self) {
        // SAFETY: this is the mode that Rust assumes, or the one that the host called us in.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const self.0, options(nostack)) };
    }
}

/// Copies whole cache lines, with stores that go past the cache.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`]. Both `to` and `bytes` are multiples of a line, and the thread calls
/// [`finish_streaming`] before anyone touches `to` again.
#[inline(always)]
pub unsafe fn stream_lines(to: *mut u8, from: *const u8, bytes: usize) {
    for at in (0..bytes).step_by(size_of::<__m128i>()) {
        // SAFETY: the caller's promise.
        unsafe { _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(from.add(at).cast())) };
    }
}

/// Orders this thread's streaming stores before its later ones, which a release alone does not.
#[inline]
pub fn finish_streaming() {
    // SAFETY: every x86-64 processor has SSE.
    unsafe { _mm_sfence() }
}

/// Starts to load a cache line. The address need not be valid.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    // SAFETY: this is only a hint.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
}

/// Lets every thread run instructions that were just written. Here the caches are coherent, so they already can.
pub fn publish_code(_code: &[u8]) {}
