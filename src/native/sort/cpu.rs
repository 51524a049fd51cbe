//! What the sort does differently on different processors.

use super::records::Plain;

pub const CACHE_LINE: usize = 64;

/// Runs a closure marked `#[inline(always)]` with wider vectors than the library is compiled for, if there are any.
#[inline(always)]
pub fn with_wide_vectors<T>(body: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2<T>(body: impl FnOnce() -> T) -> T {
            body()
        }
        // SAFETY: the feature is there.
        return unsafe { with_avx2(body) };
    }
    body()
}

/// Copies past the cache if `to` is whole lines, which then need not be read first.
///
/// # Safety
/// The thread calls [`finish_streaming`] before anyone touches `to` again.
#[inline(always)]
pub unsafe fn stream<T: Plain>(from: &[T], to: &mut [T]) {
    #[cfg(target_arch = "x86_64")]
    if (to.as_ptr().addr() | size_of_val(to)).is_multiple_of(CACHE_LINE) && from.len() == to.len() {
        use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_stream_si128};
        let vectors = size_of_val(to) / size_of::<__m128i>();
        let (from, to) = (from.as_ptr().cast::<__m128i>(), to.as_mut_ptr().cast::<__m128i>());
        // SAFETY: both slices have that many vectors, and `to` is aligned.
        return (0..vectors).for_each(|i| unsafe { _mm_stream_si128(to.add(i), _mm_loadu_si128(from.add(i))) });
    }
    to.copy_from_slice(from);
}

pub fn finish_streaming() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE.
    unsafe {
        std::arch::x86_64::_mm_sfence()
    }
}
