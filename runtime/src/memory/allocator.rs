//! The interface to one kind of memory, the host's or a device's: allocating it, and copying to, from and within it.

use crate::error::Result;
use std::ptr::NonNull;

/// Which memory an address belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Host,
    /// That of the CUDA device with this ordinal.
    Cuda(i32),
}

/// Which ends of a copy are in an allocator's memory. The others are on the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    FromHost,
    ToHost,
    Within,
}

/// A copy of `rows` rows of `bytes` bytes. A pitch is the distance between rows, and at least `bytes`.
#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub route: Route,
    pub to: *mut u8,
    pub from: *const u8,
    pub bytes: usize,
    pub rows: usize,
    pub to_pitch: usize,
    pub from_pitch: usize,
}

/// A copy between any two layouts within an allocator's memory.
pub struct Walk<'a> {
    pub to: *mut u8,
    pub from: *const u8,
    /// The size of an element in bytes.
    pub element: usize,
    /// The extent of each axis and its strides in bytes, in `to` and then in `from`. The outermost comes first.
    pub axes: &'a [[isize; 3]],
}

/// The threads that copy between the host and a device. One core copies at about a quarter of the speed of the bus to a
/// device.
pub const COPYING_THREADS: usize = 4;

/// Work that a thread had queued on a device, and that another thread must wait for.
pub trait Fence: Send {
    /// Calls `poll` now and then, and ends early if that fails.
    fn wait(&self, poll: &dyn Fn() -> Result<()>) -> Result<()>;
}

pub trait Allocator: Send + Sync {
    fn location(&self) -> Location;

    /// The size of the whole memory.
    fn total_bytes(&self) -> usize;

    /// A block that starts on a cache line, or `None` if there is no room. `bytes` is not zero.
    fn allocate(&self, bytes: usize) -> Result<Option<NonNull<u8>>>;

    /// # Safety
    /// The block came from [`Self::allocate`] with this size, and is not used again.
    unsafe fn free(&self, block: NonNull<u8>, bytes: usize);

    /// Returns once the copy is complete.
    ///
    /// # Safety
    /// Both ends are valid, lie where the route says, and don't overlap.
    unsafe fn copy(&self, transfer: &Transfer) -> Result<()>;

    /// Like [`Self::copy`], if there is a faster way than a transfer for each row.
    ///
    /// # Safety
    /// Both ends are valid, and don't overlap.
    unsafe fn rearrange(&self, _walk: &Walk) -> Option<Result<()>> {
        None
    }

    /// What this thread has queued so far, if another thread's copies and runs would not wait for it by themselves.
    fn fence(&self) -> Result<Option<Box<dyn Fence>>> {
        Ok(None)
    }

    /// # Safety
    /// The bytes are valid and in this memory.
    unsafe fn zero(&self, data: *mut u8, bytes: usize) -> Result<()>;
}
