//! Gives each live thread a small index, by which a pool picks its cache for small blocks. A new thread takes the index
//! of one that has ended, and so reuses that one's blocks.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// The number of indices. Threads beyond this many share them.
pub const COUNT: usize = u64::BITS as usize;

/// A bit for each index.
static TAKEN: AtomicU64 = AtomicU64::new(0);

enum ThreadIndex {
    Own(usize),
    Shared(usize),
}

impl ThreadIndex {
    fn take() -> ThreadIndex {
        static NEXT_SHARED: AtomicUsize = AtomicUsize::new(0);
        // Adding one carries into the lowest clear bit, and overflows if there is none.
        let set_lowest_clear_bit = |taken: u64| Some(taken | taken.checked_add(1)?);
        match TAKEN.fetch_update(Relaxed, Relaxed, set_lowest_clear_bit) {
            Ok(taken) => ThreadIndex::Own(taken.trailing_ones() as usize),
            Err(_) => ThreadIndex::Shared(NEXT_SHARED.fetch_add(1, Relaxed) % COUNT),
        }
    }
}

impl Drop for ThreadIndex {
    fn drop(&mut self) {
        if let ThreadIndex::Own(index) = *self {
            TAKEN.fetch_and(!(1 << index), Relaxed);
        }
    }
}

/// The calling thread's index, which is below [`COUNT`].
pub fn current() -> usize {
    thread_local!(static INDEX: ThreadIndex = ThreadIndex::take());
    // A thread that is ending has given up its index, and shares the first.
    INDEX.try_with(|(ThreadIndex::Own(index) | ThreadIndex::Shared(index))| *index).unwrap_or(0)
}
