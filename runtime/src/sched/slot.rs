//! Job slots, through which the owner of a job shares it with other threads.
//!
//! A slot is reused from job to job and freed only with the gang, so any thread may read any slot at any time. Only the
//! [`OpenJob`], which lives on its owner's stack, needs guarding: other threads reach it only while they are counted as
//! helpers, and the owner does not return until it has closed the slot with no helper in it.

use super::job::Task;
use super::sleep::{Parker, WakeFence};
use super::sync::{AtomicBool, AtomicU64, Mutex, Stealer, Worker};
use crossbeam_utils::CachePadded;
use std::any::Any;
use std::ops::{ControlFlow, Range};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::{OnceLock, PoisonError};
use std::{iter, panic};

/// The position of a job in the tree of jobs that one external call has started.
#[derive(Clone, Copy)]
pub struct Nesting {
    /// The number of the outermost job's slot, or [`Self::STEP`].
    pub root: u32,
    /// The worker index that the external caller uses in all these jobs.
    pub caller: u16,
    /// Zero for the outermost job.
    pub depth: u16,
}

impl Nesting {
    /// The root of a step, which has no slot.
    pub const STEP: u32 = u32::MAX;

    /// Whether this job is a deeper one of the same external call. It need not be a descendant of `other`.
    pub fn is_deeper_than(self, other: Nesting) -> bool {
        self.root == other.root && self.depth > other.depth
    }

    fn pack(self) -> u64 {
        u64::from(self.root) << 32 | u64::from(self.caller) << 16 | u64::from(self.depth)
    }

    fn unpack(bits: u64) -> Nesting {
        Nesting { root: (bits >> 32) as u32, caller: (bits >> 16) as u16, depth: bits as u16 }
    }
}

/// A running job, as its helpers see it.
pub struct OpenJob<'a> {
    pub task: &'a Task<'a>,
    pub grains: Range<u64>,
    /// The owner's worker index.
    pub owner: usize,
    /// How many workers start with a share of the grains: the owner and those after it, wrapping around.
    pub shares: usize,
}

/// The grains that one worker has in a slot, and has not started.
pub struct WorkerQueue {
    pub has_unclaimed_share: AtomicBool,
    pub stealer: Stealer<Range<u64>>,
    deque: Worker<Range<u64>>,
}

// SAFETY: only `deque` is not `Sync`, and `WorkerQueue::deque` lets one thread at a time have it.
unsafe impl Sync for WorkerQueue {}

impl WorkerQueue {
    fn new() -> WorkerQueue {
        let deque = Worker::new_lifo();
        WorkerQueue { has_unclaimed_share: AtomicBool::new(false), stealer: deque.stealer(), deque }
    }

    /// # Safety
    /// The calling thread is the owner or a helper of the slot's job, and this is the queue of its worker index.
    pub unsafe fn deque(&self) -> &Worker<Range<u64>> {
        &self.deque
    }
}

// The states of a slot.
const FREE: u64 = 0;
/// The slot has an owner, and helpers cannot join.
const TAKEN: u64 = 1;
/// The job is open and has no helpers. Each helper adds one.
const OPEN: u64 = 2;

/// The part of a slot that changes with every job.
#[derive(Default)]
struct Header {
    state: AtomicU64,
    nesting: AtomicU64,
    job: AtomicPtr<OpenJob<'static>>,
}

pub struct JobSlot {
    pub number: u32,
    /// One for each worker index.
    pub queues: Box<[CachePadded<WorkerQueue>]>,
    pub owner_parker: Parker,
    header: CachePadded<Header>,
    abandoned: AtomicBool,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    next: OnceLock<Box<JobSlot>>,
}

impl JobSlot {
    fn new(number: u32, workers: usize) -> JobSlot {
        JobSlot {
            number,
            queues: (0..workers).map(|_| CachePadded::new(WorkerQueue::new())).collect(),
            owner_parker: Parker::default(),
            header: CachePadded::default(),
            abandoned: AtomicBool::new(false),
            panic: Mutex::new(None),
            next: OnceLock::new(),
        }
    }

    /// Deals out the shares and lets helpers join.
    ///
    /// # Safety
    /// The caller has taken the slot, and `job` stays where it is until [`Self::try_close`] succeeds.
    pub unsafe fn open(&self, job: &OpenJob, nesting: Nesting) {
        for worker in self.workers_from(job.owner).take(job.shares) {
            self.queues[worker].has_unclaimed_share.store(true, Relaxed);
        }
        self.header.job.store(std::ptr::from_ref(job).cast_mut().cast(), Relaxed);
        self.header.nesting.store(nesting.pack(), Relaxed);
        self.header.state.store(OPEN, Release);
    }

    /// Every worker index, starting with `first` and wrapping around.
    pub fn workers_from(&self, first: usize) -> impl Iterator<Item = usize> + use<> {
        (first..self.queues.len()).chain(0..first)
    }

    /// The nesting of the job, if one is open. For a thread that has not joined the job, this is only a hint.
    pub fn nesting(&self) -> Option<Nesting> {
        (self.header.state.load(Acquire) >= OPEN).then(|| Nesting::unpack(self.header.nesting.load(Relaxed)))
    }

    /// Calls `work` if a job is open, and keeps it open meanwhile.
    pub fn join_as_helper(&self, work: impl FnOnce(&OpenJob, Nesting)) {
        let header = &self.header;
        if header.state.fetch_update(Acquire, Relaxed, |state| (state >= OPEN).then_some(state + 1)).is_err() {
            return;
        }
        // SAFETY: the job stays until the slot closes, which it cannot while this helper is counted.
        work(unsafe { &*header.job.load(Relaxed) }, Nesting::unpack(header.nesting.load(Relaxed)));
        if header.state.fetch_sub(1, Release) == OPEN + 1 {
            self.owner_parker.wake(WakeFence::issue());
        }
    }

    /// Stops further helpers from joining. It fails while the job has any.
    pub fn try_close(&self) -> bool {
        let state = &self.header.state;
        state.load(Relaxed) == OPEN && state.compare_exchange(OPEN, TAKEN, AcqRel, Relaxed).is_ok()
    }

    /// Makes all threads drop the grains that have not started. [`Self::free`] resumes the `panic` on the owner.
    pub fn abandon(&self, panic: Option<Box<dyn Any + Send>>) {
        if panic.is_some() {
            *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = panic;
        }
        self.abandoned.store(true, Relaxed);
    }

    pub fn is_abandoned(&self) -> bool {
        self.abandoned.load(Relaxed)
    }

    /// Frees a closed slot, and passes on how its job ended.
    pub fn free(&self) -> ControlFlow<()> {
        if !self.is_abandoned() {
            self.header.state.store(FREE, Release);
            return ControlFlow::Continue(());
        }
        let panic = self.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
        self.abandoned.store(false, Relaxed);
        self.header.state.store(FREE, Release);
        match panic {
            Some(payload) => panic::resume_unwind(payload),
            None => ControlFlow::Break(()),
        }
    }
}

/// A linked list that only grows. Its length is the largest number of jobs that have run at once.
pub struct JobSlots {
    first: JobSlot,
}

impl JobSlots {
    pub fn new(workers: usize) -> JobSlots {
        JobSlots { first: JobSlot::new(0, workers) }
    }

    pub fn iter(&self) -> impl Iterator<Item = &JobSlot> {
        iter::successors(Some(&self.first), |slot| slot.next.get().map(Box::as_ref))
    }

    /// Takes the first free slot, or adds one.
    pub fn take(&self) -> &JobSlot {
        let mut slot = &self.first;
        loop {
            let state = &slot.header.state;
            if state.load(Relaxed) == FREE && state.compare_exchange(FREE, TAKEN, Acquire, Relaxed).is_ok() {
                return slot;
            }
            slot = slot.next.get_or_init(|| Box::new(JobSlot::new(slot.number + 1, slot.queues.len())));
        }
    }
}

impl Drop for JobSlots {
    /// Does not recurse, because the last handle may be released on a small stack.
    fn drop(&mut self) {
        let mut next = self.first.next.take();
        while let Some(mut slot) = next {
            next = slot.next.take();
        }
    }
}
