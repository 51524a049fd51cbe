//! A handle to one of the driver's streams.

use super::During;
use crate::error::Result;
use cust::sys::{self, CUstream_flags};
use std::ptr;

/// The value of the special handle `CU_STREAM_PER_THREAD`.
const PER_THREAD: usize = 2;

/// A `CUstream`. cust's own type cannot borrow one.
#[derive(Clone, Copy)]
pub struct StreamHandle(pub sys::CUstream);

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for StreamHandle {}
unsafe impl Sync for StreamHandle {}

impl StreamHandle {
    /// Whether this is `CU_STREAM_PER_THREAD`, which names another stream on each thread.
    pub(super) fn is_per_thread(self) -> bool {
        self.0.addr() == PER_THREAD
    }

    /// The new stream waits for the default stream, where other libraries may still be writing an input.
    pub(super) fn create() -> Result<StreamHandle> {
        let mut raw = ptr::null_mut();
        let flags = CUstream_flags::CU_STREAM_DEFAULT;
        // SAFETY: the driver stores a handle.
        unsafe { sys::cuStreamCreateWithPriority(&mut raw, flags as u32, 0) }.during("creating a stream")?;
        Ok(StreamHandle(raw))
    }

    pub(super) fn destroy(self) {
        // SAFETY: the stream came from `create`, and has one owner.
        unsafe { sys::cuStreamDestroy_v2(self.0) };
    }
}
