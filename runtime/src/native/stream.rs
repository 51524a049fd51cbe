//! Writes that go past the cache, so that the lines need not be read first, and reads ahead of time.

use std::arch::x86_64::{__m128i, _MM_HINT_T0, _mm_loadu_si128, _mm_prefetch, _mm_sfence, _mm_stream_si128};
use std::ptr;

pub const CACHE_LINE: usize = 64;

/// Only whole lines are streamed.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`], and the thread calls [`finish`] before anyone touches `to` again.
#[inline(always)]
pub unsafe fn copy(to: *mut u8, from: *const u8, bytes: usize) {
    let head = to.align_offset(CACHE_LINE).min(bytes);
    let tail = bytes - (bytes - head) % CACHE_LINE;
    // SAFETY: the three parts tile the bytes, and the middle one is aligned.
    unsafe {
        for at in (head..tail).step_by(size_of::<__m128i>()) {
            _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(from.add(at).cast()));
        }
        if tail - head < bytes {
            ptr::copy_nonoverlapping(from, to, head);
            ptr::copy_nonoverlapping(from.add(tail), to.add(tail), bytes - tail);
        }
    }
}

pub fn finish() {
    // SAFETY: every x86-64 processor has SSE.
    unsafe { _mm_sfence() }
}

/// Any address will do.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    // SAFETY: this is only a hint.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
}
