//! The device as one run sees it: work is queued, and the host waits only when it needs a value, and at the end.
//!
//! A buffer that the run is done with may still be in use on the stream. So the run keeps it for its own later work,
//! and gives it back to the pool only after a wait.

use super::convention::record;
use super::cufft;
use super::driver::{Address, Operation, Queue};
use super::replay::Replay;
use super::resources::Resources;
use crate::error::{ErrorKind, Result};
use crate::executable::Control;
use crate::fail;
use crate::memory::Buffer;
use crate::plan::{KernelInterface, Transform};

/// The host waits after this many operations in a row, so that it notices a failure or a cancellation in a long loop.
const MAX_AHEAD: usize = 256;
/// A loop's operations are flushed once there are this many, after an even number of trips. Arrays that swap buffers in
/// each trip are then where they were the last time.
const OPERATIONS_PER_GRAPH: usize = 32;
/// The host also waits rather than keep more than this many buffers or bytes that are of no use to it.
const MAX_SPARE: usize = 32;
const MAX_SPARE_BYTES: usize = 64 << 20;
/// The memory budget for what the workers of a kernel store is the pool's limit divided by the share, up to the
/// maximum. A kernel that would exceed it gets fewer workers.
const BUDGET_SHARE: usize = 8;
const MAX_BUDGET: usize = 1 << 30;
const PAGE_BYTES: usize = 4096;

pub struct Stream<'s> {
    /// These two are dropped first. Graphs need the queue's context, and dropping the queue waits, which the buffers
    /// need.
    replay: Replay,
    queue: Queue<'s>,
    resources: &'s Resources,
    control: &'s Control,
    /// Their checks are numbered consecutively, and the record's state says which one has failed.
    kernels: &'s [KernelInterface],
    pub record: Address,
    pub cancel_flag: Address,
    /// How many operations have been queued since the last wait.
    ahead: usize,
    /// How many trips all the run's loops have made so far.
    trips: usize,
    /// The buffers that the run is done with, but that queued work may still use.
    spare: Vec<Buffer>,
    /// The buffers that last until the end of the current step.
    pub temporaries: Vec<Buffer>,
    /// The plans that queued work uses.
    fft_plans: Vec<cufft::Plan>,
}

impl<'s> Stream<'s> {
    pub fn new(resources: &'s Resources, control: &'s Control, kernels: &'s [KernelInterface]) -> Result<Self> {
        let mut queue = resources.gpu.queue()?;
        Ok(Stream {
            replay: Replay::default(),
            record: queue.open_record()?,
            cancel_flag: queue.cancel_flag(),
            queue,
            resources,
            control,
            kernels,
            ahead: 0,
            trips: 0,
            spare: Vec::new(),
            temporaries: Vec::new(),
            fft_plans: Vec::new(),
        })
    }

    pub fn word_of_record(&self, word: usize) -> Address {
        self.record + 8 * word as Address
    }

    /// # Safety
    /// The operation is safe to run, and its module stays loaded.
    pub unsafe fn submit(&mut self, operation: Operation) -> Result<()> {
        self.ahead += 1;
        if self.trips == 0 {
            return unsafe { self.queue.submit(&operation) };
        }
        self.replay.deferred.push(operation);
        Ok(())
    }

    fn flush_deferred(&mut self) -> Result<()> {
        // SAFETY: the promises of `submit`.
        unsafe { self.replay.flush(&mut self.queue) }
    }

    /// Gives the queue to a caller who is about to add work to it directly, after the deferred operations.
    pub fn queue(&mut self) -> Result<&mut Queue<'s>> {
        self.flush_deferred()?;
        self.ahead += 1;
        Ok(&mut self.queue)
    }

    /// # Safety
    /// The destination is allocated.
    pub unsafe fn send(&mut self, to: Address, bytes: &[u8]) -> Result<()> {
        let mut sent = 0;
        loop {
            sent += unsafe { self.queue()?.send(to + sent as Address, &bytes[sent..]) }?;
            if sent == bytes.len() {
                return Ok(());
            }
            self.wait(0)?;
        }
    }

    /// # Safety
    /// The source is allocated.
    pub unsafe fn receive(&mut self, from: Address, to: &mut [u8]) -> Result<()> {
        self.synchronise()?;
        let queued = unsafe { self.queue.download(to.as_mut_ptr(), from, to.len()) };
        queued.and(self.queue.finish())
    }
}

/// Waits.
impl Stream<'_> {
    /// Waits for the device. Returns the start of the record, up to the last of `returns` words.
    pub fn wait(&mut self, returns: usize) -> Result<&[u64]> {
        self.flush_deferred()?;
        let record = self.queue.read_record(record::RETURNS + returns, || self.control.is_cancelled())?;
        self.ahead = 0;
        self.spare.clear();
        self.resources.fft_plans.put_back(&mut self.fft_plans);
        self.control.poll()?;
        let state = record[record::STATE];
        if matches!(state, record::RUNNING | record::OUT_OF_SCRATCH) {
            return Ok(record);
        }
        let mut failures = self.kernels.iter().flat_map(|kernel| &kernel.failures);
        let Some(failure) = failures.nth(state.wrapping_sub(record::FIRST_CHECK) as usize) else {
            fail!(Internal, "the GPU reported the unknown state {state}");
        };
        let details: Vec<i64> = record[record::DETAILS..record::RETURNS].iter().map(|&word| word as i64).collect();
        Err(failure.report(&details))
    }

    fn wait_if_further_than(&mut self, ahead: usize) -> Result<()> {
        if self.ahead > ahead { self.wait(0).map(drop) } else { Ok(()) }
    }

    /// Waits unless the device is known to be idle.
    pub fn synchronise(&mut self) -> Result<()> {
        self.wait_if_further_than(0)
    }

    /// Ends one step of the plan. In a loop the wait is left to the end of a trip if that comes soon, since it would
    /// cut each graph at another place.
    pub fn end_step(&mut self) -> Result<()> {
        self.spare.append(&mut self.temporaries);
        self.wait_if_further_than(if self.trips == 0 { MAX_AHEAD } else { 2 * MAX_AHEAD })
    }

    pub fn end_trip(&mut self) -> Result<()> {
        self.trips += 1;
        let deferred = self.replay.deferred.len();
        let completes_graph = deferred >= OPERATIONS_PER_GRAPH && self.trips.is_multiple_of(2);
        if deferred == 0 || completes_graph {
            self.flush_deferred()?;
            self.wait_if_further_than(MAX_AHEAD)?;
        }
        Ok(())
    }

    /// Leaves the device idle, whatever happens.
    pub fn finish(&mut self) -> Result<()> {
        let waited = self.synchronise();
        if self.ahead > 0 {
            self.queue.drain();
        }
        self.resources.fft_plans.put_back(&mut self.fft_plans);
        waited
    }
}

/// Memory.
impl Stream<'_> {
    /// The bytes that the workers of one kernel may store.
    pub fn budget(&self) -> i64 {
        (self.resources.pool.limit() / BUDGET_SHARE).min(MAX_BUDGET) as i64
    }

    pub fn allocate(&mut self, bytes: usize) -> Result<Buffer> {
        // A spare buffer is reused if that wastes at most a quarter and a page.
        let is_snug =
            |buffer: &Buffer| (bytes..=bytes.saturating_add(bytes / 4 + PAGE_BYTES)).contains(&buffer.capacity());
        if let Some(place) = self.spare.iter().position(is_snug) {
            return Ok(self.spare.remove(place));
        }
        if self.spare.len() > MAX_SPARE || self.spare.iter().map(Buffer::capacity).sum::<usize>() > MAX_SPARE_BYTES {
            self.wait(0)?;
        }
        match self.resources.pool.allocate(bytes) {
            Err(error) if error.kind == ErrorKind::Memory && !self.spare.is_empty() => {
                self.wait(0)?;
                self.resources.pool.allocate(bytes)
            }
            outcome => outcome,
        }
    }

    /// Memory that lasts until the end of the step.
    pub fn temporary(&mut self, bytes: usize) -> Result<Address> {
        let buffer = self.allocate(bytes)?;
        let address = buffer.as_ptr() as Address;
        self.temporaries.push(buffer);
        Ok(address)
    }

    /// Takes a buffer that only the operations so far need.
    pub fn retire(&mut self, buffer: Buffer) {
        if self.ahead > 0 {
            self.spare.push(buffer);
        }
    }
}

/// Fourier transforms.
impl Stream<'_> {
    /// Queues the transform, unless cuFFT can make no plan for it.
    ///
    /// # Safety
    /// As for [`crate::plan::Device::fft`].
    pub unsafe fn transform_with_library(&mut self, transform: Transform) -> Option<Result<()>> {
        let plan = match self.fft_plans.iter().position(|plan| plan.suits(&transform)) {
            Some(place) => self.fft_plans.swap_remove(place),
            None => self.resources.fft_plans.take(&transform).ok()?,
        };
        let queued = unsafe { self.transform_with_plan(&plan, transform) };
        self.fft_plans.push(plan);
        Some(queued)
    }

    /// cuFFT needs whole complex numbers to be aligned, and a caller's array may have only their parts so.
    unsafe fn transform_with_plan(&mut self, plan: &cufft::Plan, transform: Transform) -> Result<()> {
        let element = 2 * transform.scalar.bytes();
        let bytes = transform.outer * transform.length * transform.inner * element;
        let mut aligned = transform;
        if !transform.from.addr().is_multiple_of(element) {
            aligned.from = self.temporary(bytes)? as *const u8;
            unsafe { self.queue()?.copy(aligned.from as Address, transform.from as Address, bytes) }?;
        }
        if !transform.to.addr().is_multiple_of(element) {
            aligned.to = self.temporary(bytes)? as *mut u8;
        }
        let work = self.temporary(plan.work_bytes)?;
        unsafe { plan.queue(&aligned, work, self.queue()?.lend_stream()) }?;
        if aligned.to != transform.to {
            unsafe { self.queue()?.copy(transform.to as Address, aligned.to as Address, bytes) }?;
        }
        Ok(())
    }
}
