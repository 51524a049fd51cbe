//! A stream that one thread has to itself for a while, with what it needs to hear from the device.

use super::equipment::{Equipment, SEND_BUFFER_BYTES};
use super::gpu::Entered;
use super::{Address, During, Entry, Gpu, StreamHandle};
use crate::error::Result;
use crate::gpu::convention::record;
use cust::sys;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The most sets of equipment that a device keeps for later queues.
const MAX_IDLE: usize = 16;

/// Work that is queued here is over once this is dropped.
pub struct Queue<'a> {
    gpu: &'a Gpu,
    /// It is `None` only while `self` is being dropped.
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
    /// Marks the queue as busy, since the caller is about to add work to it.
    pub(super) fn equipment(&mut self) -> &mut Equipment {
        self.is_busy = true;
        self.equipment.as_mut().expect("a queue has its equipment")
    }

    /// The stream, for a library or a foreign function that is about to add work to it.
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

    /// The address of the record. It is all zeros, or as kernels left it in a run that ended with a zero in its first
    /// word.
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
        let Equipment {
            stream, events: [end, _], record, host_record, cancel_flag, is_clean, send_buffer_used, ..
        } = self.equipment();
        let record = record.as_device_ptr().as_raw();
        let to = host_record[..words].as_mut_ptr().cast();
        // SAFETY: the word is aligned, and the host touches it in no other way meanwhile.
        let cancel_flag = unsafe { AtomicU64::from_ptr(cancel_flag.as_mut_ptr()) };
        *is_clean = false;
        // SAFETY: both buffers have that many words, and outlive the queued work.
        unsafe { sys::cuMemcpyDtoHAsync_v2(to, record, 8 * words, stream.0) }.during("running a program")?;
        end.record(*stream)?;
        end.wait(|| {
            if is_cancelled() {
                cancel_flag.store(1, Relaxed);
            }
            Ok(())
        })?;
        *is_clean = host_record[record::STATE] == record::RUNNING;
        *send_buffer_used = 0;
        self.is_busy = false;
        Ok(&self.equipment.as_ref().expect("a queue has its equipment").host_record[..words])
    }

    /// Waits for the work so far.
    pub fn finish(&mut self) -> Result<()> {
        // SAFETY: the stream is alive.
        unsafe { sys::cuStreamSynchronize(self.stream()) }.during("working")?;
        self.equipment().send_buffer_used = 0;
        self.is_busy = false;
        Ok(())
    }

    /// Waits for the work so far, for a caller who can do nothing about an error. It tries twice, in case the error is
    /// transient, and returns whether the queue is now idle.
    pub fn drain(&mut self) -> bool {
        !self.is_busy || self.finish().or_else(|_| self.finish()).is_ok()
    }

    /// # Safety
    /// The entry's module stays loaded, its parameters are `words`, one by one or as one array, and it is safe to run
    /// on them.
    pub unsafe fn launch(&mut self, entry: Entry, blocks: u32, words: &[u64]) -> Result<()> {
        let mut arguments: smallvec::SmallVec<[_; 32]> = words.iter().map(ptr::from_ref).collect();
        let arguments = arguments.as_mut_ptr().cast();
        let stream = self.stream_for_kernels();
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
        let Equipment { send_buffer, send_buffer_used, .. } = self.equipment();
        let count = bytes.len().min(SEND_BUFFER_BYTES - *send_buffer_used);
        if count > 0 {
            let place = &mut send_buffer[*send_buffer_used..][..count];
            place.copy_from_slice(&bytes[..count]);
            let from = place.as_ptr();
            *send_buffer_used += count;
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
