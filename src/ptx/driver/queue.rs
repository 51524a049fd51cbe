//! A stream that one thread has to itself for a while, with what it needs to hear from the device.

use super::gpu::Entered;
use super::{Address, During, Entry, Gpu, StreamHandle};
use crate::error::Result;
use cust::memory::{DeviceBuffer, LockedBuffer};
use cust::sys::{self, CUevent, CUevent_flags, CUresult, CUstream_flags};
use std::ptr;
use std::time::{Duration, Instant};

/// The size of the place in device memory where kernels leave messages for the host.
pub const RECORD_WORDS: usize = 512;

/// A wait spins for this long. After that it naps for a small share of the time so far.
const SPIN: Duration = Duration::from_millis(2);
const LONGEST_NAP: Duration = Duration::from_millis(1);
/// More than this many are kept only while they are in use.
const MAX_IDLE: usize = 16;

/// A point in a stream. It is made, used and dropped with the context entered.
pub(super) struct Marker(CUevent);

impl Marker {
    fn new() -> Result<Marker> {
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

/// What outlasts a [`Queue`], since it is slow to make. It is made, used and dropped with the context entered.
pub(super) struct Equipment {
    pub stream: StreamHandle,
    owns_stream: bool,
    pub markers: [Marker; 2],
    record: DeviceBuffer<u64>,
    /// Page-locked, since a copy to any other memory blocks until the kernels before it end, deaf to cancellation.
    /// The word after the record's copy is for interruptions.
    mailbox: LockedBuffer<u64>,
    /// For long copies. It is made by the first.
    pub staging: Option<LockedBuffer<u8>>,
    /// Whether the record is known to start with a zero.
    is_clean: bool,
}

// SAFETY: the buffers are owned, and the driver's handles may be used from any thread.
unsafe impl Send for Equipment {}

impl Equipment {
    fn new(callers_stream: Option<StreamHandle>) -> Result<Equipment> {
        Ok(Equipment {
            markers: [Marker::new()?, Marker::new()?],
            // SAFETY: it is cleared before its first use.
            record: unsafe { DeviceBuffer::uninitialized(RECORD_WORDS) }.during("allocating memory")?,
            mailbox: LockedBuffer::new(&0, RECORD_WORDS + 1).during("locking host memory")?,
            staging: None,
            is_clean: false,
            owns_stream: callers_stream.is_none(),
            // This kind waits for the default stream, where other libraries may still be writing an input.
            stream: callers_stream.map_or_else(|| StreamHandle::create(CUstream_flags::CU_STREAM_DEFAULT), Ok)?,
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

/// Work that is queued here is over once this is dropped.
pub struct Queue<'a> {
    gpu: &'a Gpu,
    /// Gone only while `self` is dropped.
    equipment: Option<Equipment>,
    is_busy: bool,
    _entered: Entered,
}

impl Gpu {
    pub fn queue(&self) -> Result<Queue<'_>> {
        let _entered = self.enter()?;
        let idle = self.idle().pop();
        let equipment = Some(idle.map_or_else(|| Equipment::new(self.callers_stream), Ok)?);
        Ok(Queue { gpu: self, equipment, is_busy: false, _entered })
    }
}

impl Queue<'_> {
    /// For those who are about to queue work.
    pub(super) fn equipment(&mut self) -> &mut Equipment {
        self.is_busy = true;
        self.equipment.as_mut().expect("a queue has its equipment")
    }

    /// For others who are about to queue work.
    pub fn lend_stream(&mut self) -> StreamHandle {
        self.equipment().stream
    }

    fn stream(&mut self) -> sys::CUstream {
        self.equipment().stream.0
    }

    /// The address of the record. Its first word is zero, and the others mean nothing, until a kernel writes them.
    pub fn open_record(&mut self) -> Result<Address> {
        let record = self.equipment().record.as_device_ptr().as_raw();
        if !std::mem::take(&mut self.equipment().is_clean) {
            // SAFETY: that is its size.
            unsafe { self.zero(record, 8 * RECORD_WORDS) }?;
        }
        Ok(record)
    }

    /// Waits for the work so far, and returns the first `words` of the record. If `interruption` gives a word in the
    /// meantime, that becomes the record's first while the kernels run.
    pub fn read_record(&mut self, words: usize, interruption: impl Fn() -> Option<u64>) -> Result<&[u64]> {
        let urgent = self.gpu.urgent.expect("an open GPU has this stream").0;
        let Equipment { stream, markers: [end, _], record, mailbox, is_clean, .. } = self.equipment();
        let (record, to) = (record.as_device_ptr().as_raw(), mailbox[..words].as_mut_ptr().cast());
        *is_clean = false;
        // SAFETY: both buffers have that many words, and outlive the queued work.
        unsafe { sys::cuMemcpyDtoHAsync_v2(to, record, 8 * words, stream.0) }.during("running a program")?;
        end.place(*stream)?;
        let mut interrupted = false;
        // The word is sent again and again, since it may overtake the clearing of the record.
        end.wait(|| {
            let Some(word) = interruption() else { return Ok(()) };
            (interrupted, mailbox[RECORD_WORDS]) = (true, word);
            // SAFETY: the mailbox outlives the copy. That has its own engine, whereas a fill may need a multiprocessor.
            unsafe {
                sys::cuMemcpyHtoDAsync_v2(record, mailbox[RECORD_WORDS..].as_ptr().cast(), 8, urgent)
                    .during("cancelling a run")?;
                sys::cuStreamSynchronize(urgent).during("cancelling a run")
            }
        })?;
        *is_clean = mailbox[0] == 0 && !interrupted;
        self.is_busy = false;
        Ok(&self.equipment.as_ref().expect("a queue has its equipment").mailbox[..words])
    }

    /// Waits for the work so far.
    pub fn finish(&mut self) -> Result<()> {
        // SAFETY: the stream is alive.
        unsafe { sys::cuStreamSynchronize(self.stream()) }.during("working")?;
        self.is_busy = false;
        Ok(())
    }

    /// Waits for the work so far, for those who can do nothing about an error. A second try outlasts a passing one.
    pub fn drain(&mut self) -> bool {
        !self.is_busy || self.finish().or_else(|_| self.finish()).is_ok()
    }

    /// # Safety
    /// The entry's module stays loaded, its parameters are `words`, one by one or as one array, and it is safe to run
    /// on them.
    pub unsafe fn launch(&mut self, entry: Entry, blocks: u32, words: &[u64]) -> Result<()> {
        let mut arguments: smallvec::SmallVec<[_; 32]> = words.iter().map(ptr::from_ref).collect();
        let (arguments, stream) = (arguments.as_mut_ptr().cast(), self.stream());
        self.equipment().is_clean = false;
        unsafe {
            sys::cuLaunchKernel(entry.raw, blocks, 1, 1, entry.threads, 1, 1, 0, stream, arguments, ptr::null_mut())
        }
        .during("launching a kernel")
    }

    /// # Safety
    /// The bytes are allocated.
    pub unsafe fn zero(&mut self, to: Address, bytes: usize) -> Result<()> {
        unsafe { sys::cuMemsetD8Async(to, 0, bytes, self.stream()) }.during("filling memory")
    }

    /// # Safety
    /// Both ranges are allocated, and they don't overlap.
    pub unsafe fn copy(&mut self, to: Address, from: Address, bytes: usize) -> Result<()> {
        unsafe { sys::cuMemcpyDtoDAsync_v2(to, from, bytes, self.stream()) }.during("copying")
    }

    /// Pageable memory has been read when this returns.
    ///
    /// # Safety
    /// Both ranges are valid.
    pub unsafe fn upload(&mut self, to: Address, from: *const u8, bytes: usize) -> Result<()> {
        unsafe { sys::cuMemcpyHtoDAsync_v2(to, from.cast(), bytes, self.stream()) }.during("copying from the host")
    }

    /// # Safety
    /// Both ranges stay valid until the work is over.
    pub unsafe fn download(&mut self, to: *mut u8, from: Address, bytes: usize) -> Result<()> {
        unsafe { sys::cuMemcpyDtoHAsync_v2(to.cast(), from, bytes, self.stream()) }.during("copying to the host")
    }
}

impl Drop for Queue<'_> {
    fn drop(&mut self) {
        let is_sound = self.drain();
        let mut idle = self.gpu.idle();
        let equipment = self.equipment.take();
        if is_sound && idle.len() < MAX_IDLE {
            idle.extend(equipment);
        }
    }
}
