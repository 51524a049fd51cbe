//! Non-temporal stores, which bypass the cache so that their lines need not be read first, and prefetches.

pub use crate::arch::{finish_streaming as finish, prefetch};

use crate::arch;
use std::ptr;

pub use crate::memory::CACHE_LINE;

/// Copies with non-temporal stores, except for the partial cache lines at each end.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`], and the thread calls [`finish`] before anyone touches `to` again.
#[inline(always)]
pub unsafe fn copy(to: *mut u8, from: *const u8, bytes: usize) {
    let head = to.align_offset(CACHE_LINE).min(bytes);
    let tail = bytes - (bytes - head) % CACHE_LINE;
    // SAFETY: the three parts tile the bytes, and the middle one is aligned.
    unsafe {
        arch::stream_lines(to.add(head), from.add(head), tail - head);
        if tail - head < bytes {
            ptr::copy_nonoverlapping(from, to, head);
            ptr::copy_nonoverlapping(from.add(tail), to.add(tail), bytes - tail);
        }
    }
}
