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
pub const SEND_BUFFER_BYTES: usize = 64 << 10;

/// A wait spins for this long. After that it sleeps for the time so far divided by the share, up to the longest nap.
const SPIN: Duration = Duration::from_millis(2);
const NAP_SHARE: u32 = 64;
const LONGEST_NAP: Duration = Duration::from_millis(1);

/// A point in a stream. It is made, used and dropped with the context entered.
pub(super) struct Event(CUevent);

impl Event {
    pub fn new() -> Result<Event> {
        let mut raw = ptr::null_mut();
        let flags = CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: the driver stores a handle.
        unsafe { sys::cuEventCreate(&mut raw, flags) }.during("creating an event")?;
        Ok(Event(raw))
    }

    pub fn record(&self, stream: StreamHandle) -> Result<()> {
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
                std::thread::sleep((start.elapsed() / NAP_SHARE).min(LONGEST_NAP));
            }
        }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the handle is alive.
        unsafe { sys::cuEventDestroy_v2(self.0) };
    }
}

/// The parts of a queue that are slow to make, and so outlast it. It is made, used and dropped with the context
/// entered.
pub(super) struct Equipment {
    pub stream: StreamHandle,
    owns_stream: bool,
    pub events: [Event; 2],
    pub record: DeviceBuffer<u64>,
    /// The host's copy of the record. It is page-locked, since a copy to any other memory blocks until the kernels
    /// before it end, and the host could not cancel them meanwhile.
    pub host_record: LockedBuffer<u64>,
    /// Page-locked memory is mapped, so kernels read this word where it is. A copy to the device might instead wait
    /// behind the very kernel that it is to stop, since streams share a few hardware queues.
    pub cancel_flag: LockedBuffer<u64>,
    /// Holds what is sent until the device has read it.
    pub send_buffer: LockedBuffer<u8>,
    pub send_buffer_used: usize,
    /// The two buffers that long copies go through. The first such copy makes them.
    pub staging: Option<LockedBuffer<u8>>,
    /// Whether the record is known to start with a zero.
    pub is_clean: bool,
}

// SAFETY: the buffers are owned, and the driver's handles may be used from any thread.
unsafe impl Send for Equipment {}

impl Equipment {
    pub fn new(callers_stream: Option<StreamHandle>) -> Result<Equipment> {
        Ok(Equipment {
            events: [Event::new()?, Event::new()?],
            // SAFETY: it is cleared before its first use.
            record: unsafe { DeviceBuffer::uninitialized(record::WORDS) }.during("allocating memory")?,
            host_record: LockedBuffer::new(&0, record::WORDS).during("locking host memory")?,
            cancel_flag: LockedBuffer::new(&0, 1).during("locking host memory")?,
            send_buffer: LockedBuffer::new(&0, SEND_BUFFER_BYTES).during("locking host memory")?,
            send_buffer_used: 0,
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
