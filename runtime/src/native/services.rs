//! The functions that generated code calls. It finds them through its [`Run`], so it needs no linking.
//!
//! Generated code indexes [`Run`] by [`Field`] and the table of functions by [`Service`], so each enum must list the
//! fields of its struct in order. A function that fails records its error in the `Run`, and returns [`FAILED`] or null.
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
/// A job with up to this much work for each thread runs as a step. If that work is evenly spread, stealing would gain
/// less than it loses by moving data between caches.
const MAX_STEP_WORK: u64 = 32 * GRAIN as u64;
/// More pieces than this do not balance the load any better.
const MAX_PIECES_PER_THREAD: u64 = 128;
/// A piece with more work would delay cancellation. This overrides [`MAX_PIECES_PER_THREAD`].
const MAX_PIECE_WORK: u64 = 1 << 24;
/// Scratch storage starts this far into its buffer, after the [`Buffer`] that owns it, and so still on a cache line.
const SCRATCH_HEADER: usize = 64;
/// Enough for a piece's worker index, and its start and end on each axis.
const MAX_PIECE_ARGUMENTS: usize = 2 * MAX_RANK + 8;

/// The statuses of generated functions and of services. Any status but `SUCCEEDED` is a failure.
const SUCCEEDED: u32 = 0;
pub(super) const FAILED: u32 = 1;

/// The type of every generated function. It takes the run, the values that it captured and its arguments, and returns
/// zero on success.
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

/// The closures of a scan or a filter. Generated code passes them as an array, in this order.
#[repr(C)]
struct OrderedClosures {
    /// Takes a block and a buffer, and returns the block's total.
    prepare: Closure,
    /// Takes two totals, and returns one.
    combine: Closure,
    /// Takes a block, the buffer that `prepare` filled, and the total of the earlier blocks or zeros.
    finish: Closure,
}

/// The index of each function in [`Services`].
#[derive(Clone, Copy)]
pub enum Service {
    ParallelFor,
    InOrder,
    Grow,
    Release,
    Fail,
    Sort,
    ReturnArray,
    Deferred,
}

#[repr(C)]
struct Services {
    parallel_for: unsafe extern "C" fn(&Run, &Closure, u64, *const u64, *const u64, u64, u64) -> u32,
    in_order: unsafe extern "C" fn(&Run, &OrderedClosures, u64, usize, *mut u64, usize) -> u32,
    grow: unsafe extern "C" fn(&Run, *mut u8, usize) -> *mut u8,
    release: unsafe extern "C" fn(&Run, *mut u8),
    fail: unsafe extern "C" fn(&Run, usize, usize, *const i64),
    sort: unsafe extern "C" fn(&Run, usize, usize, *const ColumnArgument, usize) -> u32,
    return_array: unsafe extern "C" fn(&Run, *const u8, usize) -> u32,
    deferred: extern "C" fn(&Run, usize, usize) -> Option<Entry>,
}

static SERVICES: Services = Services { parallel_for, in_order, grow, release, fail, sort, return_array, deferred };

/// The index of each word of a [`Run`] that generated code reads.
#[derive(Clone, Copy)]
pub enum Field {
    Services,
    Stop,
    Threads,
    Kernels,
}

/// The state of one launch of a kernel, which all its threads share.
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
        let status = unsafe { kernel(&self, ptr::without_provenance(self.kernel), words.as_mut_ptr()) };
        if status == SUCCEEDED {
            return Ok(());
        }
        // A kernel that has stopped without an error of its own was cancelled.
        Err(self.error.into_inner().unwrap_or_else(|| Error::new(ErrorKind::Cancelled, "the run was cancelled")))
    }

    /// Stops the run. Only the first error is kept.
    fn report(&self, error: Error) {
        _ = self.error.set(error);
        self.stop.store(1, Relaxed);
    }

    /// Reports the error, if there is one.
    fn ok_or_report<T>(&self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.report(error)).ok()
    }

    /// Compiles the function if need be. If that fails, it stops the run and returns `None`.
    pub(super) fn deferred_function(&self, kernel: usize, function: usize) -> Option<Entry> {
        self.ok_or_report(match self.deferred {
            Some(code) => code.function(kernel, function, self.control),
            None => Err(Error::new(ErrorKind::Internal, "the program lacks some of its code")),
        })
    }

    fn allocate(&self, bytes: usize) -> Option<Buffer> {
        self.ok_or_report(self.pool.allocate(bytes))
    }

    /// Calls the closure, unless the run has stopped. What it returns replaces the first `arguments`.
    unsafe fn call(&self, closure: &Closure, arguments: &mut [u64]) -> ControlFlow<()> {
        if self.stop.load(Relaxed) != 0 {
            return Break(());
        }
        let status = unsafe { (closure.entry)(self, closure.captured, arguments.as_mut_ptr()) };
        if status == SUCCEEDED { Continue(()) } else { Break(()) }
    }
}

/// Each thread gets as many pieces as the others. A short job is not cut any finer, so that from one step of a loop to
/// the next a thread keeps the same part of the arrays, which is still in its cache.
fn piece_count(work: u64, is_even: bool, threads: u64) -> u64 {
    let is_even_step = is_even && work <= threads * MAX_STEP_WORK;
    let per_thread = if threads == 1 || is_even_step {
        1
    } else {
        (work / (threads * STOLEN_GRAIN)).clamp(1, MAX_PIECES_PER_THREAD)
    };
    let most_worthwhile = work / GRAIN as u64;
    let fewest_for_cancellation = work / MAX_PIECE_WORK;
    (per_thread * threads).min(most_worthwhile).max(fewest_for_cancellation)
}

/// Runs a parallel loop. It calls `piece` on boxes that tile `shape`, cut at multiples of `minimum`, and passes it the
/// worker index, the box's start on each axis, and then its end on each axis. `work` is the whole loop's, in the units
/// of [`GRAIN`], and `is_even` is 1 if all indices take about as long.
unsafe extern "C" fn parallel_for(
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
    let count = division.count();
    let piece = *piece;
    // The action owns what it needs, since each pointer that another core follows is one more wait for a cache line.
    let action = move |mut numbers: Range<u64>, worker: usize| {
        let flow = numbers.try_for_each(|number| {
            let ranges = division.piece(number);
            let bounds = ranges.iter().map(|range| range.start).chain(ranges.iter().map(|range| range.end));
            let mut arguments: ArrayVec<u64, MAX_PIECE_ARGUMENTS> = [worker as u64].into_iter().chain(bounds).collect();
            unsafe { run.call(&piece, &mut arguments) }
        });
        stream::finish();
        flow
    };
    let flow = if work <= run.threads * MAX_STEP_WORK {
        run.gang.run_step(run.name, count, &action)
    } else {
        run.gang.run(Job { name: run.name, range: 0..count, grain: 1 }, &action)
    };
    if flow.is_break() { FAILED } else { SUCCEEDED }
}

type Words = SmallVec<[u64; 6]>;

/// A scan or a filter in generated code, as the gang runs it.
struct OrderedJob<'a> {
    run: &'a Run<'a>,
    closures: &'a OrderedClosures,
    /// The number of words in a total.
    fields: usize,
    /// The address of the buffers, of which each worker has two. The first holds the worker's own block, and the second
    /// a block that it totals because another worker is late.
    buffers: usize,
    buffer_bytes: usize,
}

impl OrderedJob<'_> {
    fn buffer_address(&self, buffer: usize) -> u64 {
        (self.buffers + buffer * self.buffer_bytes) as u64
    }

    fn total_into(&self, block: u64, buffer: usize) -> ControlFlow<(), Words> {
        let mut arguments = Words::from_elem(0, self.fields.max(2));
        arguments[..2].copy_from_slice(&[block, self.buffer_address(buffer)]);
        unsafe { self.run.call(&self.closures.prepare, &mut arguments)? };
        arguments.truncate(self.fields);
        Continue(arguments)
    }
}

impl Ordered for OrderedJob<'_> {
    type Total = Words;

    fn prepare(&self, block: u64, worker: usize) -> ControlFlow<(), Words> {
        self.total_into(block, 2 * worker)
    }

    fn total(&self, block: u64, worker: usize) -> ControlFlow<(), Words> {
        self.total_into(block, 2 * worker + 1)
    }

    fn combine(&self, left: &Words, right: &Words) -> ControlFlow<(), Words> {
        let mut arguments: Words = left.iter().chain(right).copied().collect();
        unsafe { self.run.call(&self.closures.combine, &mut arguments)? };
        arguments.truncate(self.fields);
        Continue(arguments)
    }

    fn finish(&self, block: u64, worker: usize, before: Option<&Words>) -> ControlFlow<()> {
        let mut arguments = Words::from_slice(&[block, self.buffer_address(2 * worker)]);
        arguments.extend((0..self.fields).map(|field| before.map_or(0, |before| before[field])));
        let flow = unsafe { self.run.call(&self.closures.finish, &mut arguments) };
        stream::finish();
        flow
    }
}

/// Runs a scan or a filter over `blocks` blocks, each of which needs a buffer of `buffer_bytes`. A total has `fields`
/// words. If there is any block, this writes the total of all the blocks to `total`.
unsafe extern "C" fn in_order(
    run: &Run,
    closures: &OrderedClosures,
    blocks: u64,
    buffer_bytes: usize,
    total: *mut u64,
    fields: usize,
) -> u32 {
    let buffer_count = if blocks > 1 { 2 * run.threads as usize } else { 1 };
    let Some(buffers) = run.allocate(buffer_count * buffer_bytes) else { return FAILED };
    let job = OrderedJob { run, closures, fields, buffers: buffers.as_ptr() as usize, buffer_bytes };
    let Continue(grand_total) = run.gang.run_ordered(run.name, blocks, &job) else { return FAILED };
    if let Some(words) = grand_total {
        unsafe { ptr::copy_nonoverlapping(words.as_ptr(), total, fields) };
    }
    SUCCEEDED
}

/// Frees the scratch storage `old`, which may be null, and returns new storage of `bytes`, or null if there is no
/// memory. The contents are not kept.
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

/// Frees storage from [`grow`], which may be null.
unsafe extern "C" fn release(_: &Run, scratch: *mut u8) {
    if !scratch.is_null() {
        drop(unsafe { scratch.sub(SCRATCH_HEADER).cast::<Buffer>().read() });
    }
}

/// A [`Column`] as a kernel writes it.
#[repr(C)]
struct ColumnArgument {
    /// An index into [`Scalar::ALL`].
    scalar: usize,
    from: *const u8,
    to: *mut u8,
}

/// Sorts rows of that length. The columns are the keys and, if there are two, the payload.
unsafe extern "C" fn sort(run: &Run, rows: usize, length: usize, columns: *const ColumnArgument, count: usize) -> u32 {
    let columns = unsafe { slice::from_raw_parts(columns, count) };
    let column =
        |&ColumnArgument { scalar, from, to }: &ColumnArgument| Column { scalar: Scalar::ALL[scalar], from, to };
    let keys = column(&columns[0]);
    let payload = columns.get(1).map(column);
    let team = Team::new("sort", run.gang, run.pool, run.control);
    let sorted = unsafe { (run.host.routines().sort)(team, rows, length, keys, payload) };
    if run.ok_or_report(sorted).is_some() { SUCCEEDED } else { FAILED }
}

/// Reports a failed check. `check` is an index into the kernel's `failures`, and `values` go into its message.
unsafe extern "C" fn fail(run: &Run, kernel: usize, check: usize, values: *const i64) {
    let failure = &run.plan.kernels[kernel].failures[check];
    run.report(failure.report(unsafe { slice::from_raw_parts(values, failure.detail_count()) }));
}

/// Copies an array that a driver has made to a new buffer, which the plan takes over after the launch.
unsafe extern "C" fn return_array(run: &Run, from: *const u8, bytes: usize) -> u32 {
    let Some(buffer) = run.allocate(bytes) else { return FAILED };
    if bytes > 0 {
        unsafe { ptr::copy_nonoverlapping(from, buffer.as_ptr(), bytes) };
    }
    run.given.lock().unwrap_or_else(PoisonError::into_inner).push(buffer);
    SUCCEEDED
}

/// Returns a function of the kernel that the build has left out, or null if it cannot be compiled.
extern "C" fn deferred(run: &Run, kernel: usize, function: usize) -> Option<Entry> {
    run.deferred_function(kernel, function)
}
