//! The host's memory: the C heap for small blocks, and huge pages for large ones.

use super::{Allocator, Location, Transfer, cgroup};
use crate::error::Result;
use once_cell::race::OnceNonZeroUsize;
use std::alloc::{self, Layout};
use std::mem;
use std::num::NonZeroUsize;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub const CACHE_LINE: usize = 64;
pub const HUGE_PAGE: usize = 2 << 20;
/// Mapped blocks start at one of this many pages into their first huge page. If all started alike, the arrays that
/// a kernel walks in step would compete for the same cache sets.
const COLOURS: usize = 16;

pub struct Host {
    page: usize,
    /// Found when it is first needed, since that takes as long as starting a small process.
    total_bytes: OnceNonZeroUsize,
    /// The number of blocks mapped so far, which picks the next one's colour.
    mapped: AtomicUsize,
}

impl Host {
    pub fn new() -> Self {
        // SAFETY: has no preconditions.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        Host { page, total_bytes: OnceNonZeroUsize::new(), mapped: AtomicUsize::new(0) }
    }

    fn map(&self, bytes: usize) -> Option<NonNull<u8>> {
        let colour = self.mapped.fetch_add(1, Relaxed) % COLOURS * self.page;
        let length = bytes.checked_add(colour)?.checked_next_multiple_of(self.page)?;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new mapping, with a huge page to spare, is cut down to the part that is aligned.
        unsafe {
            let mapping = libc::mmap(ptr::null_mut(), length.checked_add(HUGE_PAGE)?, access, flags, -1, 0);
            if mapping == libc::MAP_FAILED {
                return None;
            }
            let lead = mapping.addr().next_multiple_of(HUGE_PAGE) - mapping.addr();
            let start = mapping.byte_add(lead);
            if lead > 0 {
                libc::munmap(mapping, lead);
            }
            libc::munmap(start.byte_add(length), HUGE_PAGE - lead);
            libc::madvise(start, length, libc::MADV_HUGEPAGE);
            NonNull::new(start.byte_add(colour).cast())
        }
    }
}

/// The machine's memory and swap space, or less if a cgroup says so.
fn available_bytes() -> NonZeroUsize {
    // SAFETY: `sysinfo` fills a plain struct of integers.
    let machine = unsafe {
        let mut info: libc::sysinfo = mem::zeroed();
        let known = libc::sysinfo(&mut info) == 0;
        if known { (info.totalram + info.totalswap) as usize * info.mem_unit as usize } else { usize::MAX }
    };
    let bytes = machine.min(cgroup::memory_limit().unwrap_or(usize::MAX));
    NonZeroUsize::new(bytes).unwrap_or(NonZeroUsize::MIN)
}

/// The layout of a block on the heap, or `None` for one so large that it is mapped.
fn heap_layout(bytes: usize) -> Option<Layout> {
    if bytes < HUGE_PAGE { Layout::from_size_align(bytes, CACHE_LINE).ok() } else { None }
}

impl Allocator for Host {
    fn location(&self) -> Location {
        Location::Host
    }

    fn total_bytes(&self) -> usize {
        self.total_bytes.get_or_init(available_bytes).get()
    }

    fn allocate(&self, bytes: usize) -> Result<Option<NonNull<u8>>> {
        Ok(match heap_layout(bytes) {
            // SAFETY: the size is not zero.
            Some(layout) => NonNull::new(unsafe { alloc::alloc(layout) }),
            None => self.map(bytes),
        })
    }

    unsafe fn free(&self, block: NonNull<u8>, bytes: usize) {
        let colour = block.addr().get() % HUGE_PAGE;
        // SAFETY: the size tells which way `allocate` went.
        unsafe {
            match heap_layout(bytes) {
                Some(layout) => alloc::dealloc(block.as_ptr(), layout),
                None => _ = libc::munmap(block.as_ptr().sub(colour).cast(), colour + bytes),
            }
        }
    }

    unsafe fn copy(&self, &Transfer { to, from, bytes, rows, to_pitch, from_pitch, .. }: &Transfer) -> Result<()> {
        for row in 0..rows {
            // SAFETY: the caller's promise.
            unsafe { ptr::copy_nonoverlapping(from.add(row * from_pitch), to.add(row * to_pitch), bytes) };
        }
        Ok(())
    }

    unsafe fn zero(&self, data: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { data.write_bytes(0, bytes) };
        Ok(())
    }
}
