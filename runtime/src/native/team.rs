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
    /// The name of its jobs in a trace.
    name: &'a str,
    gang: &'a Gang,
    pool: &'a Arc<Pool>,
    control: &'a Control,
    /// The number of threads in the gang, or 1 where the other threads have work of their own.
    pub threads: usize,
}

impl<'a> Team<'a> {
    pub fn new(name: &'a str, gang: &'a Gang, pool: &'a Arc<Pool>, control: &'a Control) -> Team<'a> {
        Team { name, gang, pool, control, threads: gang.threads() }
    }

    /// The same team, restricted to the calling thread.
    pub fn alone(self) -> Team<'a> {
        Team { threads: 1, ..self }
    }

    pub fn check_cancelled(self) -> Result<()> {
        self.control.poll()
    }

    pub fn pool(self) -> &'a Arc<Pool> {
        self.pool
    }

    /// Touches each huge page of `elements`, so that the system maps it. Otherwise one piece of work that writes all
    /// over them would wait for every page to be cleared, and could not be cancelled meanwhile.
    ///
    /// # Safety
    /// The elements are valid, and nobody else touches them meanwhile.
    pub unsafe fn fault_in<T>(self, elements: *mut T, count: usize) -> Result<()> {
        /// Up to this many pages are left to fault when they are written, which saves a job.
        const FEW_PAGES: usize = 4;
        let start = elements.expose_provenance();
        let pages = count * size_of::<T>() / HUGE_PAGE;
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
        let run_piece = |piece: Range<usize>, scratch: &mut [u8]| {
            self.check_cancelled()?;
            action(piece, Scratch(scratch))
        };
        if self.threads == 1 || count <= grain {
            return self.with_scratch(scratch_bytes, |scratch| {
                for start in (0..count).step_by(grain) {
                    run_piece(start..count.min(start + grain), scratch.0)?;
                }
                Ok(())
            });
        }
        let bytes_per_worker = scratch_bytes.next_multiple_of(CACHE_LINE);
        self.with_scratch(bytes_per_worker * self.threads, |scratch| {
            let scratch_address = scratch.0.as_mut_ptr().expose_provenance();
            let first_error = OnceLock::new();
            let job = Job { name: self.name, range: 0..count as u64, grain: grain as u64 };
            _ = self.gang.run(job, &|piece, worker| {
                let start = std::ptr::with_exposed_provenance_mut(scratch_address + worker * bytes_per_worker);
                // SAFETY: one thread at a time has this worker index, and so this part of the scratch.
                let own_scratch = unsafe { slice::from_raw_parts_mut(start, bytes_per_worker) };
                if let Err(error) = run_piece(piece.start as usize..piece.end as usize, own_scratch) {
                    _ = first_error.set(error);
                    return ControlFlow::Break(());
                }
                ControlFlow::Continue(())
            });
            first_error.into_inner().map_or(Ok(()), Err)
        })
    }
}

/// Plain data, which may be read from [`Scratch`] memory.
///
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
