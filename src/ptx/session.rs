//! One run on the GPU: turns each step of the plan into work on a stream.

use super::code::{Parameters, record};
use super::driver::Address;
use super::launch::Launch;
use super::modules::Modules;
use super::resources::Resources;
use super::skeleton::Sort;
use super::source::Source;
use super::stream::Stream;
use crate::error::Result;
use crate::ir::{Scalar, Sense, Value};
use crate::memory::{Buffer, Pool};
use crate::trace::Profile;
use accel_runtime::executable::{Control, Dense, Executable};
use accel_runtime::plan::{Column, Device, Transform};
use smallvec::smallvec;
use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// The least scratch that a kernel starts with.
const MIN_HEAP: i64 = 64 << 10;
const MAX_BLOCKS: i64 = i32::MAX as i64;

/// What a run needs of its program.
#[derive(Clone, Copy)]
pub struct Parts<'s> {
    pub resources: &'s Resources,
    pub source: &'s Source,
    pub modules: &'s Modules,
    pub profile: &'s Profile,
    /// Gives a program that transforms the middle axis of its one input, without scaling and without cuFFT.
    pub own_transform: &'s dyn Fn(Scalar, Sense) -> Result<&'s dyn Executable>,
}

pub struct Session<'s> {
    stream: Stream<'s>,
    program: Parts<'s>,
    control: &'s Control,
}

/// The scratch of one launch.
#[derive(Clone, Copy)]
struct Heap {
    address: Address,
    bytes: i64,
    max_blocks: i64,
}

const NO_HEAP: Heap = Heap { address: 0, bytes: 0, max_blocks: MAX_BLOCKS };

impl<'s> Session<'s> {
    pub fn new(program: Parts<'s>, control: &'s Control) -> Result<Self> {
        Ok(Session { stream: Stream::new(program.resources, control, &program.source.failures)?, program, control })
    }

    /// # Safety
    /// As for [`Device::fft`].
    unsafe fn transform_with_own_kernels(&mut self, transform: Transform) -> Result<()> {
        let Transform { scalar, sense, outer, length, inner, from, to } = transform;
        let program = (self.program.own_transform)(scalar, sense)?;
        let shape = [outer as i64, length as i64, inner as i64, 2].into_iter().collect();
        let (input, mut outputs) = (Dense { data: from.cast_mut(), shape, owner: None }, [None]);
        // That run has a stream of its own.
        self.stream.wait(0)?;
        unsafe { program.run(&[input], &mut outputs, self.control) }?;
        let [Some(Dense { data, owner, .. })] = outputs else { unreachable!("a run sets every output") };
        self.stream.temporaries.extend(owner.and_then(Arc::into_inner));
        let bytes = outer * length * inner * 2 * scalar.bytes();
        unsafe { self.stream.queue()?.copy(to as Address, data as Address, bytes) }
    }

    /// Runs one step, whose time goes to that counter of the profile.
    fn timed(&mut self, counter: usize, queue: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let profile = self.program.profile;
        profile.time(counter, || {
            queue(self)?;
            self.stream.end_step()?;
            if profile.is_timing() { self.stream.catch_up() } else { Ok(()) }
        })
    }

    fn run_routine(&mut self, name: &str, queue: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.timed(self.program.source.plan.plan.counter_of(name), queue)
    }

    fn queue_sort(&mut self, rows: usize, length: usize, keys: Column, payload: Option<Column>) -> Result<()> {
        let (source, sort) =
            (self.program.source, Sort { keys: keys.scalar, payload: payload.map(|payload| payload.scalar) });
        let place = source.sorts.iter().position(|&known| known == sort).expect("each sort has its module");
        let mut launch = Launch {
            f: &source.plan.f,
            common: smallvec![self.stream.record, 0, 0, 0, 0, self.stream.cancel_flag],
            stream: &mut self.stream,
            module: self.program.modules.all[source.kernels.len() + place].load()?,
            arguments: &[],
            words: &[],
            max_blocks: MAX_BLOCKS,
        };
        sort.launch(&mut launch, rows as i64, length as i64, [Some(keys), payload])
    }

    fn queue_kernel(&mut self, number: usize, words: &[u64], heap: Heap, returns: Address) -> Result<()> {
        let (source, module) = (self.program.source, self.program.modules.all[number].load()?);
        let (f, kernel, own) = (&source.plan.f, &source.plan.kernels[number], &source.kernels[number]);
        let common = smallvec![
            self.stream.record,
            own.first_check,
            heap.address,
            heap.bytes as u64,
            returns,
            self.stream.cancel_flag
        ];
        let mut launch = Launch {
            f,
            stream: &mut self.stream,
            module,
            arguments: &kernel.arguments,
            words,
            common,
            max_blocks: heap.max_blocks,
        };
        for extent in Parameters::divided(f, kernel) {
            launch.common.extend(Parameters::reciprocal(launch.size(&[*extent]) as u64));
        }
        if words.len() > Parameters::MAX_ARGUMENTS {
            let address = launch.stream.temporary(size_of_val(words))?;
            // SAFETY: it has that size, and words are bytes.
            unsafe { launch.stream.send(address, words.align_to().1) }?;
            launch.common.push(address);
        } else {
            launch.common.extend_from_slice(words);
        }
        own.skeleton.launch(&mut launch)
    }

    /// The arrays that the kernel both reads and writes: their addresses and sizes.
    fn updated_in_place(&self, number: usize, words: &[u64]) -> Vec<(Address, usize)> {
        let (f, kernel) = (&self.program.source.plan.f, &self.program.source.plan.kernels[number]);
        let arguments = || kernel.arguments.iter().copied().zip(words.iter().copied());
        let word = |value: Value| {
            f.integer(value).map_or_else(
                || arguments().find(|argument| argument.0 == value).map(|found| found.1),
                |known| Some(known as u64),
            )
        };
        let is_made = |array: &Value| f.results(kernel.inst).contains(array);
        let written = f.op(kernel.inst).operands().into_iter().filter(|&operand| f.is_array(operand));
        let written: Vec<u64> =
            written.chain(kernel.arguments.iter().copied().filter(is_made)).filter_map(word).collect();
        let bytes = |array: Value| {
            f.shape(array).iter().filter_map(|&extent| word(extent)).product::<u64>() as usize * f.scalar(array).bytes()
        };
        let updated =
            arguments().filter(|(value, address)| f.is_array(*value) && !is_made(value) && written.contains(address));
        updated.map(|(array, address)| (address, bytes(array))).filter(|found| found.1 > 0).collect()
    }

    /// Only the threads know how much scratch they need. So this launches with what sufficed last time, and if that
    /// runs out, puts back what was updated and tries again with more, or with fewer blocks.
    fn run_with_scratch(&mut self, number: usize, words: &[u64], returns: Address) -> Result<()> {
        let (last_demand, budget) = (&self.program.source.kernels[number].demand, self.stream.budget());
        let mut backups = Vec::new();
        for (address, bytes) in self.updated_in_place(number, words) {
            backups.push((address, self.stream.temporary(bytes)?, bytes));
        }
        // SAFETY, for the copies and fills: these ranges are the arrays, their backups and the record.
        backups
            .iter()
            .try_for_each(|&(array, backup, bytes)| unsafe { self.stream.queue()?.copy(backup, array, bytes) })?;
        let (kept, counter) = (self.stream.temporaries.len(), self.stream.word_of_record(record::DEMAND));
        let max_blocks = self.program.modules.all[number].load()?.most_resident();
        let mut heap = Heap { address: 0, bytes: last_demand.load(Relaxed).max(MIN_HEAP).min(budget), max_blocks };
        loop {
            heap.address = self.stream.temporary(heap.bytes as usize)?;
            unsafe { self.stream.queue()?.zero(counter, 8) }?;
            self.queue_kernel(number, words, heap, returns)?;
            let record = self.stream.wait(0)?;
            let demand = record[record::DEMAND].min(1 << 60) as i64;
            if record[record::STATE] == 0 {
                last_demand.store(demand, Relaxed);
                return Ok(());
            }
            self.stream.temporaries.truncate(kept);
            let demand = demand.max(heap.bytes);
            if heap.bytes < budget || heap.max_blocks == 1 {
                heap.bytes = if heap.bytes < budget { (4 * demand).min(budget) } else { demand + demand / 4 };
            } else {
                heap.max_blocks = (heap.max_blocks / (demand / budget + 1).max(2)).max(1);
            }
            let record = self.stream.record;
            unsafe { self.stream.queue()?.zero(record, 8 * record::WORDS) }?;
            backups
                .iter()
                .try_for_each(|&(array, backup, bytes)| unsafe { self.stream.queue()?.copy(array, backup, bytes) })?;
        }
    }

    fn run_kernel(&mut self, number: usize, words: &mut [u64]) -> Result<()> {
        let kernel = &self.program.source.plan.kernels[number];
        let (arguments, count) = (&words[..kernel.arguments.len()], kernel.returns.len());
        let fits = record::RETURNS + count <= record::ARRIVALS;
        let returns =
            if fits { self.stream.word_of_record(record::RETURNS) } else { self.stream.temporary(8 * count)? };
        match self.program.modules.all[number].uses_scratch() {
            true => self.run_with_scratch(number, arguments, returns)?,
            false => self.queue_kernel(number, arguments, NO_HEAP, returns)?,
        }
        if !fits {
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
        &self.program.resources.pool
    }

    fn allocate(&mut self, bytes: usize) -> Result<Buffer> {
        self.stream.allocate(bytes)
    }

    fn retire(&mut self, buffer: Buffer) {
        self.stream.retire(buffer);
    }

    fn profile(&self) -> &Profile {
        self.program.profile
    }

    fn catch_up(&mut self) -> Result<()> {
        self.stream.catch_up()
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
        self.run_routine("sort", |session| session.queue_sort(rows, length, keys, payload))
    }

    unsafe fn fft(&mut self, transform: Transform) -> Result<()> {
        self.run_routine("fft", |session| match unsafe { session.stream.transform_with_library(transform) } {
            Some(queued) => queued,
            None => unsafe { session.transform_with_own_kernels(transform) },
        })
    }

    fn call_foreign(&mut self, name: &str, call: &dyn Fn(*mut c_void) -> Result<()>) -> Result<()> {
        self.run_routine(name, |session| {
            // After a failed check the inputs hold anything, which the host's code need not expect.
            if !session.program.source.failures.is_empty() || session.control.is_cancelled() {
                session.stream.catch_up()?;
            }
            call(session.stream.queue()?.lend_stream().0.cast())
        })
    }
}
