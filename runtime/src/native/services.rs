//! What generated code calls. It finds these functions through its [`Run`], so it needs no linking.
//!
//! Safety, for every `unsafe` block here: the pointers and counts come from the skeletons, which pass what is
//! documented on each function, and stay valid until that returns.

use super::team::Team;
use super::{DeferredCode, Host, Program, stream};
use crate::error::{Error, ErrorKind, Result};
use crate::executable::Control;
use crate::memory::{Buffer, Pool};
use crate::plan::{Column, Plan};
use crate::scalar::{MAX_RANK, Scalar};
use crate::sched::{Division, Gang, Job, Ordered};
use arrayvec::ArrayVec;
use smallvec::SmallVec;
use std::ops::ControlFlow::{self, Break, Continue};
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::{ptr, slice};

/// The least work that is worth a piece of a job, in simple instructions. It takes a few microseconds.
pub const GRAIN: i64 = 1 << 16;
/// The least work that is worth taking from another thread, whose cache has its data.
const STOLEN_GRAIN: u64 = 4 * GRAIN as u64;
/// Up to this much even work for each thread, stealing gains less than it loses by moving data between caches.
const LONGEST_STEP: u64 = 32 * GRAIN as u64;
/// More pieces than this balance no better...
const PIECES_PER_THREAD: u64 = 128;
/// ...but a larger piece would delay cancellation.
const LARGEST_PIECE: u64 = 1 << 24;
/// Scratch storage starts this far into its buffer, after the handle.
const SCRATCH_HEADER: usize = 64;

/// Every generated function: the run, the values that it captured, and its arguments. Zero means success.
///
/// A kernel captures nothing, and gets its own number in that place, since equal kernels share their code.
pub type Entry = unsafe extern "C" fn(&Run, *const u64, *mut u64) -> u32;

#[derive(Clone, Copy)]
#[repr(C)]
struct Closure {
    entry: Entry,
    captured: *const u64,
}

// SAFETY: the captured words are only read, and the skeletons make closures to be shared.
unsafe impl Sync for Closure {}

/// The places in [`Services`].
#[derive(Clone, Copy)]
pub enum Service {
    Share,
    InOrder,
    Grow,
    Release,
    Fail,
    Sort,
    Give,
    Deferred,
}

#[repr(C)]
struct Services {
    share: unsafe extern "C" fn(&Run, &Closure, u64, *const u64, *const u64, u64, u64) -> u32,
    in_order: unsafe extern "C" fn(&Run, &[Closure; 3], u64, usize, *mut u64, usize) -> u32,
    grow: unsafe extern "C" fn(&Run, *mut u8, usize) -> *mut u8,
    release: unsafe extern "C" fn(&Run, *mut u8),
    fail: unsafe extern "C" fn(&Run, usize, usize, *const i64),
    sort: unsafe extern "C" fn(&Run, usize, usize, *const SortedColumn, usize) -> u32,
    give: unsafe extern "C" fn(&Run, *const u8, usize) -> u32,
    deferred: extern "C" fn(&Run, usize, usize) -> Option<Entry>,
}

static SERVICES: Services = Services { share, in_order, grow, release, fail, sort, give, deferred };

/// The words of a [`Run`] that generated code reads.
#[derive(Clone, Copy)]
pub enum Field {
    Services,
    Stop,
    Threads,
    Kernels,
}

/// One launch.
#[repr(C)]
pub struct Run<'a> {
    services: &'static Services,
    /// Not zero once the run has failed or was cancelled.
    stop: &'a AtomicU32,
    threads: u64,
    /// The address of the table of the program's kernels.
    kernels: usize,
    control: &'a Control,
    host: &'a Host,
    gang: &'a Gang,
    pool: &'a Arc<Pool>,
    plan: &'a Plan,
    deferred: Option<&'a dyn DeferredCode>,
    /// The number of the kernel that the host launches.
    kernel: usize,
    name: &'a str,
    error: OnceLock<Error>,
    /// The arrays that a driver hands to the host, in their order.
    given: &'a Mutex<Vec<Buffer>>,
}

impl<'a> Run<'a> {
    #[inline]
    pub fn new(program: &'a Program, kernel: usize, control: &'a Control, given: &'a Mutex<Vec<Buffer>>) -> Self {
        let Program { host, plan, kernels, deferred, .. } = program;
        Run {
            services: &SERVICES,
            stop: &control.cancelled,
            threads: host.gang.threads() as u64,
            kernels: kernels.entries.as_ptr().expose_provenance(),
            control,
            host,
            gang: &host.gang,
            pool: &host.pool,
            plan,
            deferred: deferred.as_deref(),
            kernel,
            name: &plan.kernels[kernel].name,
            error: OnceLock::new(),
            given,
        }
    }

    /// # Safety
    /// `kernel` was generated for this function, and `words` are its arguments.
    #[inline]
    pub unsafe fn launch(self, kernel: Entry, words: &mut [u64]) -> Result<()> {
        match unsafe { kernel(&self, ptr::without_provenance(self.kernel), words.as_mut_ptr()) } {
            0 => Ok(()),
            _ => Err(self
                .error
                .into_inner()
                .unwrap_or_else(|| Error::new(ErrorKind::Cancelled, "the run was cancelled"))),
        }
    }

    fn report(&self, error: Error) {
        _ = self.error.set(error);
        self.stop.store(1, Relaxed);
    }

    /// Gives nothing if the run has failed over it.
    pub(super) fn deferred_function(&self, kernel: usize, function: usize) -> Option<Entry> {
        let missing = || Err(Error::new(ErrorKind::Internal, "the program lacks some of its code"));
        let found = self.deferred.map_or_else(missing, |code| code.function(kernel, function, self.control));
        found.map_err(|error| self.report(error)).ok()
    }

    fn allocate(&self, bytes: usize) -> Option<Buffer> {
        self.pool.allocate(bytes).map_err(|error| self.report(error)).ok()
    }

    unsafe fn call(&self, closure: &Closure, arguments: &mut [u64]) -> ControlFlow<()> {
        let goes_on = self.stop.load(Relaxed) == 0
            && unsafe { (closure.entry)(self, closure.captured, arguments.as_mut_ptr()) } == 0;
        if goes_on { Continue(()) } else { Break(()) }
    }
}

/// Each thread gets as many pieces as the others. A short job is not cut any finer, so that from one step of a loop to
/// the next a thread keeps the same part of the arrays, which is still in its cache.
fn piece_count(work: u64, is_even: bool, threads: u64) -> u64 {
    let is_whole = threads == 1 || is_even && work <= threads * LONGEST_STEP;
    let each = if is_whole { 1 } else { (work / (threads * STOLEN_GRAIN)).clamp(1, PIECES_PER_THREAD) };
    (work / GRAIN as u64).min(each * threads).max(work / LARGEST_PIECE)
}

/// Calls `piece` on boxes that tile `shape`, cut at multiples of `minimum`. Its arguments are the worker, the first
/// index and the end index. `is_even` is 1 if all indices take about as long.
unsafe extern "C" fn share(
    run: &Run,
    piece: &Closure,
    rank: u64,
    shape: *const u64,
    minimum: *const u64,
    work: u64,
    is_even: u64,
) -> u32 {
    let [shape, minimum] = [shape, minimum].map(|words| unsafe { slice::from_raw_parts(words, rank as usize) });
    let division = Division::new(shape, minimum, piece_count(work, is_even != 0, run.threads));
    let (count, piece) = (division.count(), *piece);
    // The action owns what it needs, since each pointer that another core follows is one more wait for a cache line.
    let action = move |mut numbers: Range<u64>, worker: usize| {
        let flow = numbers.try_for_each(|number| {
            let ranges = division.piece(number);
            let bounds = ranges.iter().map(|range| range.start).chain(ranges.iter().map(|range| range.end));
            let mut arguments: ArrayVec<u64, { 2 * MAX_RANK + 8 }> =
                [worker as u64].into_iter().chain(bounds).collect();
            unsafe { run.call(&piece, &mut arguments) }
        });
        stream::finish();
        flow
    };
    let flow = match work <= run.threads * LONGEST_STEP {
        true => run.gang.run_step(run.name, count, &action),
        false => run.gang.run(Job { name: run.name, range: 0..count, grain: 1 }, &action),
    };
    flow.is_break().into()
}

type Words = SmallVec<[u64; 6]>;

struct Blocks<'a> {
    run: &'a Run<'a>,
    closures: &'a [Closure; 3],
    fields: usize,
    /// Two for each worker: the second takes the blocks that it must total for another.
    buffers: usize,
    bytes: usize,
}

impl Blocks<'_> {
    fn total_into(&self, block: u64, buffer: usize) -> ControlFlow<(), Words> {
        let mut arguments = Words::from_elem(0, self.fields.max(2));
        arguments[..2].copy_from_slice(&[block, (self.buffers + buffer * self.bytes) as u64]);
        unsafe { self.run.call(&self.closures[0], &mut arguments)? };
        arguments.truncate(self.fields);
        Continue(arguments)
    }
}

impl Ordered for Blocks<'_> {
    type Total = Words;

    fn prepare(&self, block: u64, worker: usize) -> ControlFlow<(), Words> {
        self.total_into(block, 2 * worker)
    }

    fn total(&self, block: u64, worker: usize) -> ControlFlow<(), Words> {
        self.total_into(block, 2 * worker + 1)
    }

    fn combine(&self, left: &Words, right: &Words) -> ControlFlow<(), Words> {
        let mut arguments: Words = left.iter().chain(right).copied().collect();
        unsafe { self.run.call(&self.closures[1], &mut arguments)? };
        arguments.truncate(self.fields);
        Continue(arguments)
    }

    fn finish(&self, block: u64, worker: usize, before: Option<&Words>) -> ControlFlow<()> {
        let mut arguments = Words::from_slice(&[block, (self.buffers + 2 * worker * self.bytes) as u64]);
        arguments.extend((0..self.fields).map(|field| before.map_or(0, |before| before[field])));
        let flow = unsafe { self.run.call(&self.closures[2], &mut arguments) };
        stream::finish();
        flow
    }
}

/// Runs an ordered job whose totals have `fields` words, and leaves the grand total in `total`. The closures are:
/// from a block and a buffer of `bytes` to the block's total; from two totals to one; and the last step, which gets
/// the block, that buffer and the total before it, or zeros.
unsafe extern "C" fn in_order(
    run: &Run,
    closures: &[Closure; 3],
    blocks: u64,
    bytes: usize,
    total: *mut u64,
    fields: usize,
) -> u32 {
    let count = if blocks > 1 { 2 * run.threads as usize } else { 1 };
    let Some(buffer) = run.allocate(count * bytes) else { return 1 };
    let work = Blocks { run, closures, fields, buffers: buffer.as_ptr() as usize, bytes };
    let Continue(all) = run.gang.run_ordered(run.name, blocks, &work) else { return 1 };
    all.inspect(|all| unsafe { ptr::copy_nonoverlapping(all.as_ptr(), total, fields) });
    0
}

/// Replaces scratch storage, which may be null, with some of `bytes`. Returns null if there is none to be had.
unsafe extern "C" fn grow(run: &Run, old: *mut u8, bytes: usize) -> *mut u8 {
    const { assert!(size_of::<Buffer>() <= SCRATCH_HEADER) };
    unsafe { release(run, old) };
    let Some(buffer) = run.allocate(bytes.saturating_add(SCRATCH_HEADER)) else { return ptr::null_mut() };
    let start = buffer.as_ptr();
    unsafe {
        start.cast::<Buffer>().write(buffer);
        start.add(SCRATCH_HEADER)
    }
}

unsafe extern "C" fn release(_: &Run, scratch: *mut u8) {
    if !scratch.is_null() {
        drop(unsafe { scratch.sub(SCRATCH_HEADER).cast::<Buffer>().read() });
    }
}

/// A [`Column`] as a kernel writes it.
#[repr(C)]
struct SortedColumn {
    /// Its place in [`Scalar::ALL`].
    scalar: usize,
    from: *const u8,
    to: *mut u8,
}

/// Sorts rows of that length. The columns are the keys and, if there are two, the payload.
unsafe extern "C" fn sort(run: &Run, rows: usize, length: usize, columns: *const SortedColumn, count: usize) -> u32 {
    let columns = unsafe { slice::from_raw_parts(columns, count) };
    let column = |&SortedColumn { scalar, from, to }: &SortedColumn| Column { scalar: Scalar::ALL[scalar], from, to };
    let (keys, payload) = (column(&columns[0]), columns.get(1).map(column));
    let team = Team::new("sort", run.gang, run.pool, run.control);
    let sorted = unsafe { (run.host.routines().sort)(team, rows, length, keys, payload) };
    sorted.map_err(|error| run.report(error)).is_err().into()
}

/// `check` is a place among the checks of the kernel of that number.
unsafe extern "C" fn fail(run: &Run, kernel: usize, check: usize, values: *const i64) {
    let failure = &run.plan.kernels[kernel].failures[check];
    run.report(failure.report(unsafe { slice::from_raw_parts(values, failure.detail_count()) }));
}

/// Copies an array to a new buffer, for the host.
unsafe extern "C" fn give(run: &Run, from: *const u8, bytes: usize) -> u32 {
    let Some(buffer) = run.allocate(bytes) else { return 1 };
    if bytes > 0 {
        unsafe { ptr::copy_nonoverlapping(from, buffer.as_ptr(), bytes) };
    }
    run.given.lock().unwrap_or_else(PoisonError::into_inner).push(buffer);
    0
}

/// A function that the build has left out of the kernel of that number, or null if the run has failed over it.
extern "C" fn deferred(run: &Run, kernel: usize, function: usize) -> Option<Entry> {
    run.deferred_function(kernel, function)
}
