//! The stream, events and buffers that a queue works with. A device keeps them for its next queue.

use super::During;
use super::stream::StreamHandle;
use crate::error::Result;
use crate::gpu::convention::record;
use cust::memory::{DeviceBuffer, LockedBuffer};
use cust::sys::{self, CUevent, CUevent_flags, CUresult};
use std::ptr;
use std::time::{Duration, Instant};

/// How much a queue can send between two waits.
pub const OUTBOX_BYTES: usize = 64 << 10;

/// A wait spins for this long. After that it naps for a small share of the time so far.
const SPIN: Duration = Duration::from_millis(2);
const LONGEST_NAP: Duration = Duration::from_millis(1);

/// A point in a stream. It is made, used and dropped with the context entered.
pub(super) struct Marker(CUevent);

impl Marker {
    pub fn new() -> Result<Marker> {
        let (mut raw, flags) = (ptr::null_mut(), CUevent_flags::CU_EVENT_DISABLE_TIMING as u32);
        // SAFETY: the driver stores a handle.
        unsafe { sys::cuEventCreate(&mut raw, flags) }.during("creating an event")?;
        Ok(Marker(raw))
    }

    pub fn place(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: both handles are alive.
        unsafe { sys::cuEventRecord(self.0, stream.0) }.during("recording an event")
    }

    /// Waits until the stream has got this far, calling `meanwhile` now and then.
    pub fn wait(&self, mut meanwhile: impl FnMut() -> Result<()>) -> Result<()> {
        let start = Instant::now();
        loop {
            // SAFETY: the handle is alive.
            match unsafe { sys::cuEventQuery(self.0) } {
                CUresult::CUDA_ERROR_NOT_READY => meanwhile()?,
                status => return status.during("working"),
            }
            if start.elapsed() > SPIN {
                std::thread::sleep((start.elapsed() / 64).min(LONGEST_NAP));
            }
        }
    }
}

impl Drop for Marker {
    fn drop(&mut self) {
        // SAFETY: the handle is alive.
        unsafe { sys::cuEventDestroy_v2(self.0) };
    }
}

/// What outlasts a queue, since it is slow to make. It is made, used and dropped with the context entered.
pub(super) struct Equipment {
    pub stream: StreamHandle,
    owns_stream: bool,
    pub markers: [Marker; 2],
    pub record: DeviceBuffer<u64>,
    /// Page-locked, since a copy to any other memory blocks until the kernels before it end, deaf to cancellation.
    pub mailbox: LockedBuffer<u64>,
    /// Page-locked memory is mapped, so kernels read this word where it is. A copy to the device might instead wait
    /// behind the very kernel that it is to stop, since streams share a few hardware queues.
    pub cancel_flag: LockedBuffer<u64>,
    /// Holds what is sent until the device has read it.
    pub outbox: LockedBuffer<u8>,
    pub outbox_used: usize,
    /// For long copies. It is made by the first.
    pub staging: Option<LockedBuffer<u8>>,
    /// Whether the record is known to start with a zero.
    pub is_clean: bool,
}

// SAFETY: the buffers are owned, and the driver's handles may be used from any thread.
unsafe impl Send for Equipment {}

impl Equipment {
    pub fn new(callers_stream: Option<StreamHandle>) -> Result<Equipment> {
        Ok(Equipment {
            markers: [Marker::new()?, Marker::new()?],
            // SAFETY: it is cleared before its first use.
            record: unsafe { DeviceBuffer::uninitialized(record::WORDS) }.during("allocating memory")?,
            mailbox: LockedBuffer::new(&0, record::WORDS).during("locking host memory")?,
            cancel_flag: LockedBuffer::new(&0, 1).during("locking host memory")?,
            outbox: LockedBuffer::new(&0, OUTBOX_BYTES).during("locking host memory")?,
            outbox_used: 0,
            staging: None,
            is_clean: false,
            owns_stream: callers_stream.is_none(),
            stream: callers_stream.map_or_else(StreamHandle::create, Ok)?,
        })
    }
}

impl Drop for Equipment {
    fn drop(&mut self) {
        if self.owns_stream {
            self.stream.destroy();
        }
    }
}
