//! Device memory, as a pool's allocator.

use super::equipment::{Equipment, Event};
use super::{Address, During, Entry, Gpu, Module, Queue};
use crate::error::Result;
use crate::memory::{Allocator, COPYING_THREADS, Fence, Location, Route, Transfer, Walk};
use crate::process::thread;
use crate::scalar::MAX_RANK;
use cust::error::CudaError;
use cust::memory::{DevicePointer, LockedBuffer, cuda_free, cuda_malloc};
use cust::sys::{self, CUmemorytype, CUresult};
use once_cell::sync::OnceCell;
use std::ffi::CString;
use std::ptr::{self, NonNull};
use std::sync::Arc;

/// Only a copy with page-locked memory may overlap other streams' kernels. So a longer one than this goes through
/// two such buffers of this size, of which the host works on one and the device on the other.
const STAGE_BYTES: usize = 1 << 20;
/// What one thread stages at a time where several share a copy. That takes ten times as long as starting the thread.
const PIECE_BYTES: usize = 4 << 20;

/// The parameter of `strided.ptx` has room for an axis more than an array has.
const WALK_WORDS: usize = 4 + 3 * (MAX_RANK + 1);
/// The threads in each block of that kernel.
const WALK_THREADS: u32 = 256;

pub struct DeviceMemory {
    gpu: Arc<Gpu>,
    /// Loaded when it is first needed.
    strided_copy: OnceCell<(Entry, Module)>,
}

impl DeviceMemory {
    pub fn new(gpu: &Arc<Gpu>) -> DeviceMemory {
        DeviceMemory { gpu: gpu.clone(), strided_copy: OnceCell::new() }
    }

    /// Whether one thread could not stage the transfer as fast as the device takes it.
    fn is_worth_sharing(&self, transfer: &Transfer) -> Result<bool> {
        if transfer.route == Route::Within || transfer.rows != 1 || transfer.bytes < 2 * PIECE_BYTES {
            return Ok(false);
        }
        let _entered = self.gpu.enter()?;
        let host = if transfer.route == Route::FromHost { transfer.from } else { transfer.to };
        Ok(self.gpu.has_own_streams() && !is_page_locked(host))
    }

    /// # Safety
    /// As for [`Allocator::copy`], and there is one row.
    unsafe fn copy_in_pieces(&self, transfer: &Transfer) -> Result<()> {
        let Transfer { route, bytes, .. } = *transfer;
        let to = transfer.to.expose_provenance();
        let from = transfer.from.expose_provenance();
        thread::share("accel-copy", COPYING_THREADS, bytes.div_ceil(PIECE_BYTES), |piece| {
            let start = piece * PIECE_BYTES;
            let to = ptr::with_exposed_provenance_mut(to + start);
            let from = ptr::with_exposed_provenance(from + start);
            let bytes = PIECE_BYTES.min(bytes - start);
            unsafe { self.copy(&Transfer { route, to, from, bytes, rows: 1, to_pitch: bytes, from_pitch: bytes }) }
        })
    }

    /// # Safety
    /// As for [`Allocator::rearrange`].
    unsafe fn walk(&self, walk: &Walk) -> Result<()> {
        let mut queue = self.gpu.queue()?;
        let &(entry, _) = self.strided_copy.get_or_try_init(|| -> Result<_> {
            let module = Module::load(&self.gpu, &CString::new(include_str!("strided.ptx")).expect("PTX has no NUL"))?;
            Ok((module.entry("strided_copy", WALK_THREADS)?, module))
        })?;
        // The kernel copies units of the largest size, up to 8 bytes, to which everything is aligned. A complex number
        // is aligned only as its parts are, so the units of an element may form one more axis.
        let unit = 1 << (walk.element | walk.to.addr() | walk.from.addr() | 8).trailing_zeros();
        let parts = [walk.element as isize / unit, unit, unit];
        let axes = || [parts].into_iter().filter(|parts| parts[0] > 1).chain(walk.axes.iter().copied().rev());
        let count = axes().map(|axis| axis[0] as u64).product::<u64>();
        let mut words = vec![walk.to as u64, walk.from as u64, unit as u64, count];
        words.extend(axes().flatten().map(|word| word as u64));
        words.resize(WALK_WORDS, 0);
        let blocks = count.div_ceil(WALK_THREADS.into()).min(entry.resident_blocks.into()) as u32;
        unsafe { queue.launch(entry, blocks, &words) }?;
        queue.finish()
    }
}

fn is_page_locked(host: *const u8) -> bool {
    // SAFETY: the driver only looks the address up.
    unsafe { sys::cuMemHostGetFlags(&mut 0, host.cast_mut().cast()) == CUresult::CUDA_SUCCESS }
}

/// For all of these, the transfer or the ranges are valid until the queue's work is over.
impl Queue<'_> {
    /// Queues the copy in one call, which the driver may refuse for its pitches.
    unsafe fn copy_rows(&mut self, transfer: &Transfer) -> CUresult {
        let side =
            |on_host| if on_host { CUmemorytype::CU_MEMORYTYPE_HOST } else { CUmemorytype::CU_MEMORYTYPE_DEVICE };
        let copy = sys::CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: side(transfer.route == Route::FromHost),
            srcHost: transfer.from.cast(),
            srcDevice: transfer.from as Address,
            srcArray: ptr::null_mut(),
            srcPitch: transfer.from_pitch,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: side(transfer.route == Route::ToHost),
            dstHost: transfer.to.cast(),
            dstDevice: transfer.to as Address,
            dstArray: ptr::null_mut(),
            dstPitch: transfer.to_pitch,
            WidthInBytes: transfer.bytes,
            Height: transfer.rows,
        };
        unsafe { sys::cuMemcpy2DAsync_v2(&copy, self.equipment().stream.0) }
    }

    unsafe fn copy_row(&mut self, transfer: &Transfer, row: usize) -> Result<()> {
        let to = transfer.to.wrapping_add(row * transfer.to_pitch);
        let from = transfer.from.wrapping_add(row * transfer.from_pitch);
        let bytes = transfer.bytes;
        let is_staged = |host| bytes > STAGE_BYTES && !is_page_locked(host);
        unsafe {
            match transfer.route {
                Route::Within => self.copy(to as Address, from as Address, bytes),
                Route::FromHost if is_staged(from) => self.upload_in_stages(to as Address, from, bytes),
                Route::FromHost => self.upload(to as Address, from, bytes),
                Route::ToHost if is_staged(to) => self.download_in_stages(to, from as Address, bytes),
                Route::ToHost => self.download(to, from as Address, bytes),
            }
        }
    }

    /// The buffer for the `k`-th stage of a copy.
    fn stage(&mut self, k: usize) -> Result<*mut u8> {
        let staging = match &mut self.equipment().staging {
            Some(staging) => staging,
            none => none.insert(LockedBuffer::new(&0, 2 * STAGE_BYTES).during("locking host memory")?),
        };
        Ok(staging.as_mut_ptr().wrapping_add(k % 2 * STAGE_BYTES))
    }

    fn mark_stage(&mut self, k: usize) -> Result<()> {
        let Equipment { stream, events, .. } = self.equipment();
        events[k % 2].record(*stream)
    }

    fn await_stage(&mut self, k: usize) -> Result<()> {
        self.equipment().events[k % 2].wait(|| Ok(()))
    }

    unsafe fn upload_in_stages(&mut self, to: Address, from: *const u8, bytes: usize) -> Result<()> {
        for (k, start) in (0..bytes).step_by(STAGE_BYTES).enumerate() {
            let stage = self.stage(k)?;
            let length = STAGE_BYTES.min(bytes - start);
            self.await_stage(k)?;
            unsafe {
                stage.copy_from_nonoverlapping(from.add(start), length);
                self.upload(to + start as u64, stage, length)?;
            }
            self.mark_stage(k)?;
        }
        Ok(())
    }

    unsafe fn download_in_stages(&mut self, to: *mut u8, from: Address, bytes: usize) -> Result<()> {
        let stages = bytes.div_ceil(STAGE_BYTES);
        let length = |k: usize| STAGE_BYTES.min(bytes - k * STAGE_BYTES);
        for k in 0..=stages {
            if k < stages {
                let stage = self.stage(k)?;
                unsafe { self.download(stage, from + (k * STAGE_BYTES) as u64, length(k)) }?;
                self.mark_stage(k)?;
            }
            if let Some(k) = k.checked_sub(1) {
                self.await_stage(k)?;
                unsafe { to.add(k * STAGE_BYTES).copy_from_nonoverlapping(self.stage(k)?, length(k)) };
            }
        }
        Ok(())
    }
}

/// A point in the stream of the thread that made it.
struct StreamFence {
    gpu: Arc<Gpu>,
    /// It is `None` only while `self` is being dropped.
    event: Option<Event>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for StreamFence {}

impl Fence for StreamFence {
    fn wait(&self, poll: &dyn Fn() -> Result<()>) -> Result<()> {
        let _entered = self.gpu.enter()?;
        self.event.as_ref().expect("a fence has its marker").wait(poll)
    }
}

impl Drop for StreamFence {
    fn drop(&mut self) {
        match self.gpu.enter_to_release() {
            Ok(_entered) => self.event = None,
            Err(_) => std::mem::forget(self.event.take()),
        }
    }
}

impl Allocator for DeviceMemory {
    fn location(&self) -> Location {
        Location::Cuda(self.gpu.ordinal)
    }

    fn total_bytes(&self) -> usize {
        self.gpu.total_bytes
    }

    fn allocate(&self, bytes: usize) -> Result<Option<NonNull<u8>>> {
        let _entered = self.gpu.enter()?;
        // SAFETY: the host never dereferences the result.
        match unsafe { cuda_malloc::<u8>(bytes) } {
            Err(CudaError::OutOfMemory) => Ok(None),
            block => Ok(NonNull::new(block.during("allocating memory")?.as_raw() as *mut u8)),
        }
    }

    unsafe fn free(&self, block: NonNull<u8>, _bytes: usize) {
        if let Ok(_entered) = self.gpu.enter_to_release() {
            // An error has nobody to go to.
            let _ = unsafe { cuda_free(DevicePointer::<u8>::from_raw(block.as_ptr() as Address)) };
        }
    }

    unsafe fn copy(&self, transfer: &Transfer) -> Result<()> {
        if self.is_worth_sharing(transfer)? {
            return unsafe { self.copy_in_pieces(transfer) };
        }
        let mut queue = self.gpu.queue()?;
        // One row needs no 2D copy, and the driver may refuse one for its pitches.
        match (transfer.rows > 1).then(|| unsafe { queue.copy_rows(transfer) }) {
            None | Some(CUresult::CUDA_ERROR_INVALID_VALUE) => {
                (0..transfer.rows).try_for_each(|row| unsafe { queue.copy_row(transfer, row) })?
            }
            Some(status) => status.during("copying")?,
        }
        queue.finish()
    }

    unsafe fn rearrange(&self, walk: &Walk) -> Option<Result<()>> {
        Some(unsafe { self.walk(walk) })
    }

    fn fence(&self) -> Result<Option<Box<dyn Fence>>> {
        let Some(stream) = self.gpu.callers_stream.filter(|stream| stream.is_per_thread()) else { return Ok(None) };
        let _entered = self.gpu.enter()?;
        let event = Event::new()?;
        event.record(stream)?;
        Ok(Some(Box::new(StreamFence { gpu: self.gpu.clone(), event: Some(event) })))
    }

    unsafe fn zero(&self, data: *mut u8, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        let mut queue = self.gpu.queue()?;
        unsafe { queue.zero(data as Address, bytes) }?;
        queue.finish()
    }
}
