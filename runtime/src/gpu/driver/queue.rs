//! A stream that one thread has to itself for a while, with what it needs to hear from the device.

use super::gpu::Entered;
use super::{Address, During, Entry, Gpu, StreamHandle};
use crate::error::Result;
use crate::gpu::convention::record;
use cust::memory::{DeviceBuffer, LockedBuffer};
use cust::sys::{self, CUevent, CUevent_flags, CUresult};
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// How much [`Queue::send`] takes between two waits.
const OUTBOX_BYTES: usize = 64 << 10;

/// A wait spins for this long. After that it naps for a small share of the time so far.
const SPIN: Duration = Duration::from_millis(2);
const LONGEST_NAP: Duration = Duration::from_millis(1);
/// More than this many are kept only while they are in use.
const MAX_IDLE: usize = 16;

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

/// What outlasts a [`Queue`], since it is slow to make. It is made, used and dropped with the context entered.
pub(super) struct Equipment {
    pub stream: StreamHandle,
    owns_stream: bool,
    pub markers: [Marker; 2],
    record: DeviceBuffer<u64>,
    /// Page-locked, since a copy to any other memory blocks until the kernels before it end, deaf to cancellation.
    mailbox: LockedBuffer<u64>,
    /// Page-locked memory is mapped, so kernels read this word where it is. A copy to the device might instead wait
    /// behind the very kernel that it is to stop, since streams share a few hardware queues.
    cancel_flag: LockedBuffer<u64>,
    /// Holds what is sent until the device has read it.
    outbox: LockedBuffer<u8>,
    outbox_used: usize,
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

    pub(super) fn stream_for_kernels(&mut self) -> sys::CUstream {
        self.equipment().is_clean = false;
        self.stream()
    }

    /// The address of the record. It is all zeros, or as kernels left it in a run that ended with a zero in its first word.
    pub fn open_record(&mut self) -> Result<Address> {
        let record = self.equipment().record.as_device_ptr().as_raw();
        self.equipment().cancel_flag[0] = 0;
        if !std::mem::take(&mut self.equipment().is_clean) {
            // SAFETY: that is its size.
            unsafe { self.zero(record, 8 * record::WORDS) }?;
        }
        Ok(record)
    }

    /// The address of a word in the host's memory, which kernels can read. It is zero until the run is cancelled.
    pub fn cancel_flag(&mut self) -> Address {
        self.equipment().cancel_flag.as_ptr() as Address
    }

    /// Waits for the work so far, and returns the first `words` of the record. If `is_cancelled` holds in the
    /// meantime, the flag is raised.
    pub fn read_record(&mut self, words: usize, is_cancelled: impl Fn() -> bool) -> Result<&[u64]> {
        let Equipment { stream, markers: [end, _], record, mailbox, cancel_flag, is_clean, outbox_used, .. } =
            self.equipment();
        let (record, to) = (record.as_device_ptr().as_raw(), mailbox[..words].as_mut_ptr().cast());
        // SAFETY: the word is aligned, and the host touches it in no other way meanwhile.
        let cancel_flag = unsafe { AtomicU64::from_ptr(cancel_flag.as_mut_ptr()) };
        *is_clean = false;
        // SAFETY: both buffers have that many words, and outlive the queued work.
        unsafe { sys::cuMemcpyDtoHAsync_v2(to, record, 8 * words, stream.0) }.during("running a program")?;
        end.place(*stream)?;
        end.wait(|| {
            if is_cancelled() {
                cancel_flag.store(1, Relaxed);
            }
            Ok(())
        })?;
        (*is_clean, *outbox_used) = (mailbox[0] == 0, 0);
        self.is_busy = false;
        Ok(&self.equipment.as_ref().expect("a queue has its equipment").mailbox[..words])
    }

    /// Waits for the work so far.
    pub fn finish(&mut self) -> Result<()> {
        // SAFETY: the stream is alive.
        unsafe { sys::cuStreamSynchronize(self.stream()) }.during("working")?;
        self.equipment().outbox_used = 0;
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
        let (arguments, stream) = (arguments.as_mut_ptr().cast(), self.stream_for_kernels());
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

    /// Queues a copy of as many of `bytes` as there is room for until the next wait, and returns how many that is.
    /// They have been read when this returns, which the driver promises of no asynchronous copy.
    ///
    /// # Safety
    /// The destination is allocated.
    pub unsafe fn send(&mut self, to: Address, bytes: &[u8]) -> Result<usize> {
        let Equipment { outbox, outbox_used, .. } = self.equipment();
        let count = bytes.len().min(OUTBOX_BYTES - *outbox_used);
        if count > 0 {
            let place = &mut outbox[*outbox_used..][..count];
            place.copy_from_slice(&bytes[..count]);
            let from = place.as_ptr();
            *outbox_used += count;
            unsafe { self.upload(to, from, count) }?;
        }
        Ok(count)
    }

    /// # Safety
    /// Both ranges stay valid until the work is over.
    pub(super) unsafe fn upload(&mut self, to: Address, from: *const u8, bytes: usize) -> Result<()> {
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
