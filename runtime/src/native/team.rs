//! The threads and memory that a sort or a Fourier transform may use, and the signal that stops it.

use crate::error::Result;
use crate::executable::Control;
use crate::memory::{HUGE_PAGE, Pool};
use crate::native::stream::CACHE_LINE;
use crate::sched::{Gang, Job};
use std::ops::{ControlFlow, Range};
use std::sync::{Arc, OnceLock};
use std::{mem, slice};

#[derive(Clone, Copy)]
pub struct Team<'a> {
    /// Of its jobs.
    name: &'a str,
    gang: &'a Gang,
    pool: &'a Arc<Pool>,
    control: &'a Control,
    /// The gang's, or 1 where the other threads have work of their own.
    pub threads: usize,
}

impl<'a> Team<'a> {
    pub fn new(name: &'a str, gang: &'a Gang, pool: &'a Arc<Pool>, control: &'a Control) -> Team<'a> {
        Team { name, gang, pool, control, threads: gang.threads() }
    }

    pub fn alone(self) -> Team<'a> {
        Team { threads: 1, ..self }
    }

    pub fn check_cancelled(self) -> Result<()> {
        self.control.poll()
    }

    pub fn pool(self) -> &'a Arc<Pool> {
        self.pool
    }

    /// Has the system back `elements` with memory, a huge page at a time. Otherwise one step that writes all over
    /// them would wait for every page to be cleared, and could not be cancelled meanwhile.
    ///
    /// # Safety
    /// The elements are valid, and nobody else touches them meanwhile.
    pub unsafe fn fault_in<T>(self, elements: *mut T, count: usize) -> Result<()> {
        const FEW_PAGES: usize = 4;
        let (start, pages) = (elements.expose_provenance(), count * size_of::<T>() / HUGE_PAGE);
        if pages <= FEW_PAGES {
            return Ok(());
        }
        self.run(pages, 1, 0, &|page, _| {
            let byte = std::ptr::with_exposed_provenance_mut::<u8>(start + page.start * HUGE_PAGE);
            // SAFETY: the caller's promise, and each page is in one piece.
            unsafe { byte.write_volatile(byte.read_volatile()) };
            Ok(())
        })
    }

    pub fn with_scratch<T>(self, bytes: usize, body: impl FnOnce(Scratch) -> Result<T>) -> Result<T> {
        if bytes == 0 {
            return body(Scratch(&mut []));
        }
        let buffer = self.pool.allocate(bytes)?;
        // SAFETY: the buffer is ours, and that long.
        body(Scratch(unsafe { slice::from_raw_parts_mut(buffer.as_ptr(), bytes) }))
    }

    /// Calls `action` on each grain of `0..count`, with the worker's own scratch, until the first error.
    pub fn run(
        self,
        count: usize,
        grain: usize,
        scratch_bytes: usize,
        action: &(dyn Fn(Range<usize>, Scratch) -> Result<()> + Sync),
    ) -> Result<()> {
        let step = |piece: Range<usize>, scratch: &mut [u8]| {
            self.check_cancelled()?;
            action(piece, Scratch(scratch))
        };
        if self.threads == 1 || count <= grain {
            let mut pieces = (0..count).step_by(grain).map(|start| start..count.min(start + grain));
            return self.with_scratch(scratch_bytes, |scratch| pieces.try_for_each(|piece| step(piece, scratch.0)));
        }
        let each = scratch_bytes.next_multiple_of(CACHE_LINE);
        self.with_scratch(each * self.threads, |scratch| {
            let (all, error) = (scratch.0.as_mut_ptr().expose_provenance(), OnceLock::new());
            _ = self.gang.run(
                Job { name: self.name, range: 0..count as u64, grain: grain as u64 },
                &|piece, worker| {
                    let own = std::ptr::with_exposed_provenance_mut(all + worker * each);
                    // SAFETY: one thread at a time has this worker index, and so this part of the scratch.
                    let own = unsafe { slice::from_raw_parts_mut(own, each) };
                    match step(piece.start as usize..piece.end as usize, own) {
                        Ok(()) => ControlFlow::Continue(()),
                        Err(cause) => ControlFlow::Break(_ = error.set(cause)),
                    }
                },
            );
            error.into_inner().map_or(Ok(()), Err)
        })
    }
}

/// # Safety
/// Every bit pattern is a value, and the alignment divides a cache line.
pub unsafe trait Plain: Copy + Send + Sync + 'static {}

macro_rules! plain {
    // SAFETY: integers, or nothing.
    ($($type:ty),*) => { $(unsafe impl Plain for $type {})* };
}

plain!((), i8, i16, i32, i64, u8, u16, u32, u64, usize);

/// Memory to cut arrays from, each on cache lines of its own. Their contents are unspecified.
pub struct Scratch<'a>(pub &'a mut [u8]);

impl<'a> Scratch<'a> {
    pub fn bytes<T>(count: usize) -> usize {
        (count * size_of::<T>()).next_multiple_of(CACHE_LINE)
    }

    pub fn take<T: Plain>(&mut self, count: usize) -> &'a mut [T] {
        if count == 0 {
            return &mut [];
        }
        let taken;
        (taken, self.0) = mem::take(&mut self.0).split_at_mut(Self::bytes::<T>(count));
        let start = taken.as_mut_ptr().cast::<T>();
        assert!(start.is_aligned());
        // SAFETY: the bytes are enough, aligned and ours alone, and any will do for a `T`.
        unsafe { slice::from_raw_parts_mut(start, count) }
    }
}
