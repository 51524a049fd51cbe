//! One run on the GPU: turns each step of the plan into work on a stream.

use super::arguments::Arguments;
use super::convention::{CommonArguments, MAX_INLINE_ARGUMENTS, Reciprocal, record};
use super::driver::Address;
use super::launch::Launch;
use super::modules::Modules;
use super::recipe::Recipes;
use super::recipe::sort::{Operands, Sort};
use super::resources::Resources;
use super::stream::Stream;
use crate::error::Result;
use crate::executable::{Control, Dense};
use crate::fail;
use crate::memory::{Buffer, Pool};
use crate::plan::{Column, Device, Plan, Sense, Transform};
use crate::scalar::Scalar;
use crate::trace::Profile;
use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

/// The least scratch that a kernel starts with.
const MIN_HEAP: i64 = 64 << 10;
/// More than any device has. A demand is capped at this, so that it can be multiplied.
const MAX_DEMAND: u64 = 1 << 60;
/// The limit of a grid's first axis.
const MAX_BLOCKS: i64 = i32::MAX as i64;
/// Threads stop asking once the heap has run out, so their demand is only a lower bound. The next try gets this many
/// times as much, which trades memory for fewer tries.
const HEAP_GROWTH: i64 = 4;

/// Transforms the middle axis of an array of complex numbers whose parts have that type, without scaling or cuFFT.
pub type FallbackTransform<'f> = &'f dyn Fn(Scalar, Sense, Dense) -> Result<Dense>;

/// What a run needs besides its kernels and its arrays.
#[derive(Clone, Copy)]
pub struct Run<'r> {
    pub plan: &'r Plan,
    pub profile: &'r Profile,
    pub control: &'r Control,
    /// For when cuFFT makes no plan. A program whose transforms are all kernels needs none.
    pub fallback_transform: Option<FallbackTransform<'r>>,
}

/// What a run needs of its kernels.
#[derive(Clone, Copy)]
pub(super) struct KernelsView<'s> {
    pub resources: &'s Resources,
    pub recipes: &'s Recipes,
    pub modules: &'s Modules,
    pub demands: &'s [AtomicI64],
}

pub(super) struct Session<'s> {
    stream: Stream<'s>,
    kernels: KernelsView<'s>,
    run: Run<'s>,
}

/// The scratch of one launch.
#[derive(Clone, Copy)]
struct Heap {
    address: Address,
    bytes: i64,
    max_blocks: i64,
}

impl Heap {
    const NONE: Heap = Heap { address: 0, bytes: 0, max_blocks: MAX_BLOCKS };

    /// Prepares another try, after the threads have asked for at least `demand` bytes. The heap grows up to the
    /// `budget`. Then there are fewer blocks, and only a single block may have more.
    fn make_room(&mut self, demand: i64, budget: i64) {
        let demand = demand.max(self.bytes);
        if self.bytes < budget {
            self.bytes = (HEAP_GROWTH * demand).min(budget);
        } else if self.max_blocks > 1 {
            let excess = (demand / budget + 1).max(2);
            self.max_blocks = (self.max_blocks / excess).max(1);
        } else {
            self.bytes = demand + demand / 4;
        }
    }
}

/// What an array held before a kernel that may have to be run again.
struct Backup {
    array: Address,
    copy: Address,
    bytes: usize,
}

impl<'s> Session<'s> {
    pub fn new(kernels: KernelsView<'s>, run: Run<'s>) -> Result<Self> {
        let stream = Stream::new(kernels.resources, run.control, &run.plan.kernels)?;
        Ok(Session { stream, kernels, run })
    }

    /// # Safety
    /// As for [`Device::fft`].
    unsafe fn transform_without_library(&mut self, transform: Transform) -> Result<()> {
        let Some(fallback) = self.run.fallback_transform else {
            fail!(Device, "cuFFT could not plan a Fourier transform");
        };
        let Transform { scalar, sense, outer, length, inner, from, to } = transform;
        let shape = [outer as i64, length as i64, inner as i64, 2].into_iter().collect();
        // The fallback runs on a stream of its own, so its input must be complete.
        self.stream.wait(0)?;
        let result = fallback(scalar, sense, Dense { data: from.cast_mut(), shape, owner: None })?;
        self.stream.temporaries.extend(result.owner.and_then(Arc::into_inner));
        let bytes = outer * length * inner * 2 * scalar.bytes();
        // SAFETY: both have that size, and the result lasts until the end of the step.
        unsafe { self.stream.queue()?.copy(to as Address, result.data as Address, bytes) }
    }

    /// Runs one step, whose time goes to that counter of the profile.
    fn timed(&mut self, counter: usize, queue: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let profile = self.run.profile;
        profile.time(counter, || {
            queue(self)?;
            self.stream.end_step()?;
            if profile.is_timing() { self.stream.synchronise() } else { Ok(()) }
        })
    }

    fn run_routine(&mut self, name: &str, queue: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.timed(self.run.plan.counter_of(name), queue)
    }

    /// The arguments for a kernel that has no checks, needs no scratch and returns nothing.
    fn common_arguments(&self) -> CommonArguments<u64> {
        CommonArguments { record: self.stream.record, cancel_flag: self.stream.cancel_flag, ..Default::default() }
    }

    fn queue_sort(&mut self, operands: Operands) -> Result<()> {
        let KernelsView { recipes, modules, .. } = self.kernels;
        let sort = Sort { keys: operands.keys.scalar, payload: operands.payload.map(|payload| payload.scalar) };
        let place = recipes.sorts.iter().position(|&known| known == sort).expect("each sort has its module");
        let mut launch = Launch {
            leading_parameters: self.common_arguments().into_words().collect(),
            stream: &mut self.stream,
            module: modules.all()[recipes.kernels.len() + place].load()?,
            words: &[],
            max_blocks: MAX_BLOCKS,
        };
        sort.launch(&mut launch, operands)
    }

    fn queue_kernel(&mut self, number: usize, words: &[u64], heap: Heap, returns: Address) -> Result<()> {
        let kernel = &self.kernels.recipes.kernels[number];
        let common = CommonArguments {
            first_check: kernel.first_check,
            heap: heap.address,
            heap_bytes: heap.bytes as u64,
            returns,
            ..self.common_arguments()
        };
        let mut launch = Launch {
            leading_parameters: common.into_words().collect(),
            stream: &mut self.stream,
            module: self.kernels.modules.all()[number].load()?,
            words,
            max_blocks: heap.max_blocks,
        };
        for divisor in kernel.divisors.values(words) {
            launch.leading_parameters.extend(Reciprocal::of(divisor as u64).into_words());
        }
        if words.len() > MAX_INLINE_ARGUMENTS {
            let address = launch.stream.temporary(size_of_val(words))?;
            // SAFETY: it has that size, and words are bytes.
            unsafe { launch.stream.send(address, words.align_to().1) }?;
            launch.leading_parameters.push(address);
        } else {
            launch.leading_parameters.extend_from_slice(words);
        }
        kernel.recipe.launch(&mut launch)
    }

    /// Copies the arrays that the kernel both reads and writes. Only their addresses tell which those are.
    fn back_up(&mut self, number: usize, words: &[u64]) -> Result<Vec<Backup>> {
        let kernel = &self.kernels.recipes.kernels[number];
        let mut backups = Vec::new();
        for (place, size) in &kernel.existing_arrays {
            let array = words[*place];
            let bytes = size.bytes(words) as usize;
            if bytes > 0 && kernel.written_arrays.iter().any(|&written| words[written] == array) {
                let copy = self.stream.temporary(bytes)?;
                // SAFETY: both have that size.
                unsafe { self.stream.queue()?.copy(copy, array, bytes) }?;
                backups.push(Backup { array, copy, bytes });
            }
        }
        Ok(backups)
    }

    /// Undoes a launch that ran out of scratch.
    fn restore(&mut self, backups: &[Backup]) -> Result<()> {
        let record = self.stream.record;
        // SAFETY: these ranges are the record, the arrays and their copies.
        unsafe {
            self.stream.queue()?.zero(record, size_of::<[u64; record::WORDS]>())?;
            for backup in backups {
                self.stream.queue()?.copy(backup.array, backup.copy, backup.bytes)?;
            }
        }
        Ok(())
    }

    /// Only the threads know how much scratch they need. So this launches with what sufficed last time, and if that
    /// runs out, puts back what was updated and tries again with more, or with fewer blocks.
    fn run_with_scratch(&mut self, number: usize, words: &[u64], returns: Address) -> Result<()> {
        let backups = self.back_up(number, words)?;
        let lasting_temporaries = self.stream.temporaries.len();
        let demand_counter = self.stream.word_of_record(record::DEMAND);
        let last_demand = &self.kernels.demands[number];
        let budget = self.stream.budget();
        let mut heap = Heap {
            address: 0,
            bytes: last_demand.load(Relaxed).max(MIN_HEAP).min(budget),
            max_blocks: self.kernels.modules.all()[number].load()?.most_resident_blocks(),
        };
        loop {
            heap.address = self.stream.temporary(heap.bytes as usize)?;
            // SAFETY: it is a word of the record.
            unsafe { self.stream.queue()?.zero(demand_counter, size_of::<u64>()) }?;
            self.queue_kernel(number, words, heap, returns)?;
            let record = self.stream.wait(0)?;
            let demand = record[record::DEMAND].min(MAX_DEMAND) as i64;
            if record[record::STATE] == record::RUNNING {
                last_demand.store(demand, Relaxed);
                return Ok(());
            }
            self.stream.temporaries.truncate(lasting_temporaries);
            heap.make_room(demand, budget);
            self.restore(&backups)?;
        }
    }

    fn run_kernel(&mut self, number: usize, words: &mut [u64]) -> Result<()> {
        let kernel = &self.run.plan.kernels[number];
        let arguments = &words[..kernel.arguments.len()];
        let count = kernel.returns.len();
        let returns_in_record = record::RETURNS + count <= record::ARRIVALS;
        let returns = if returns_in_record {
            self.stream.word_of_record(record::RETURNS)
        } else {
            self.stream.temporary(count * size_of::<u64>())?
        };
        if self.kernels.modules.all()[number].source().uses_scratch {
            self.run_with_scratch(number, arguments, returns)?;
        } else {
            self.queue_kernel(number, arguments, Heap::NONE, returns)?;
        }
        if !returns_in_record {
            // SAFETY: the kernel has written that many words there, and any bytes make a word.
            unsafe { self.read(returns as *const u8, words[..count].align_to_mut().1) }?;
        } else if count > 0 {
            words[..count].copy_from_slice(&self.stream.wait(count)?[record::RETURNS..]);
        }
        Ok(())
    }
}

impl Device for Session<'_> {
    fn pool(&self) -> &Arc<Pool> {
        &self.kernels.resources.pool
    }

    fn allocate(&mut self, bytes: usize) -> Result<Buffer> {
        self.stream.allocate(bytes)
    }

    fn retire(&mut self, buffer: Buffer) {
        self.stream.retire(buffer);
    }

    fn profile(&self) -> &Profile {
        self.run.profile
    }

    fn synchronise(&mut self) -> Result<()> {
        self.stream.synchronise()
    }

    fn end_trip(&mut self) -> Result<()> {
        self.stream.end_trip()
    }

    fn finish(&mut self, outcome: Result<()>) -> Result<()> {
        // A kernel's failure comes first, since the host's may follow from it.
        self.stream.finish().and(outcome)
    }

    unsafe fn launch(&mut self, kernel: usize, words: &mut [u64]) -> Result<()> {
        self.timed(kernel, |session| session.run_kernel(kernel, words))
    }

    unsafe fn read(&mut self, address: *const u8, to: &mut [u8]) -> Result<()> {
        unsafe { self.stream.receive(address as Address, to) }
    }

    unsafe fn write(&mut self, address: *mut u8, from: &[u8]) -> Result<()> {
        unsafe { self.stream.send(address as Address, from) }?;
        self.stream.end_step()
    }

    unsafe fn copy(&mut self, to: *mut u8, from: *const u8, bytes: usize) -> Result<()> {
        unsafe { self.stream.queue()?.copy(to as Address, from as Address, bytes) }?;
        self.stream.end_step()
    }

    unsafe fn sort(&mut self, rows: usize, length: usize, keys: Column, payload: Option<Column>) -> Result<()> {
        let operands = Operands { rows: rows as i64, length: length as i64, keys, payload };
        self.run_routine("sort", |session| session.queue_sort(operands))
    }

    unsafe fn fft(&mut self, transform: Transform) -> Result<()> {
        self.run_routine("fft", |session| match unsafe { session.stream.transform_with_library(transform) } {
            Some(queued) => queued,
            None => unsafe { session.transform_without_library(transform) },
        })
    }

    fn call_foreign(&mut self, name: &str, call: &dyn Fn(*mut c_void) -> Result<()>) -> Result<()> {
        self.run_routine(name, |session| {
            // After a failed check the inputs hold anything, which the host's code need not expect.
            let has_checks = session.run.plan.kernels.iter().any(|kernel| !kernel.failures.is_empty());
            if has_checks || session.run.control.is_cancelled() {
                session.stream.synchronise()?;
            }
            call(session.stream.queue()?.lend_stream().0.cast())
        })
    }
}
