//! The interpreter that runs the steps of a plan.
//!
//! Safety, for every `unsafe` block here: an array's slot holds the address of as many elements as its extents' slots
//! say, the IR has checked each offset, and the passes have made each update safe to do in place.

use super::filters::{FilterSize, ROOM_FOR_SAMPLING};
use super::storage::Storage;
use super::{Allocation, Column, Device, Plan, Routine, Sense, Slot, SpacedArray, Step, Transform};
use crate::call::check;
use crate::error::{Location, Result};
use crate::executable::{Control, Dense, Shape};
use crate::failure::interpolate;
use crate::foreign::{Foreign, Located};
use crate::memory::Buffer;
use crate::process::output::Line;
use crate::scalar::{Constant, Scalar};
use smallvec::SmallVec;
use std::sync::Arc;

/// A result is copied to a smaller buffer if its own is more than this many times as large as it needs, so that the
/// caller does not keep the rest alive.
const MAX_WASTE_FACTOR: usize = 4;
/// That test counts each result as a page larger than it is, so that the results in small buffers are never copied.
const WASTE_ALLOWANCE_BYTES: usize = 4096;
/// One pass over an array of this size takes some microseconds, beside which a launch costs little.
const SMALL_BYTES: usize = 64 << 10;
/// Copying this much takes far less time than one trip on the host.
const BYTES_PER_TRIP: usize = 64;

/// The state of one run.
struct Frame<'a, D> {
    plan: &'a Plan,
    device: &'a mut D,
    outputs: &'a mut [Option<Dense>],
    /// The contents of each slot.
    words: SmallVec<[u64; 64]>,
    storage: Storage,
    line: Line,
}

impl Plan {
    /// # Safety
    /// As for [`crate::executable::Executable::run`], and `device` runs this plan's kernels.
    #[inline]
    pub unsafe fn run(
        &self,
        device: &mut impl Device,
        inputs: &[Dense],
        outputs: &mut [Option<Dense>],
        control: &Control,
    ) -> Result<()> {
        let mut frame = Frame {
            plan: self,
            device,
            outputs,
            words: SmallVec::from_slice(&self.initial),
            storage: Storage::default(),
            line: Line::default(),
        };
        for (&slot, input) in self.inputs.iter().zip(inputs) {
            for (&extent, &given) in frame.extents(slot).iter().zip(&input.shape) {
                frame.set(extent, given as u64);
            }
            if self.is_array(slot) {
                frame.set(slot, input.data as u64);
            } else {
                let scalar = frame.scalar(slot);
                let bytes = unsafe { std::slice::from_raw_parts(input.data, scalar.bytes()) };
                frame.set(slot, word_of(scalar, bytes));
            }
        }
        let outcome = frame.run(control);
        frame.device.finish(outcome)
    }
}

fn word_of(scalar: Scalar, bytes: &[u8]) -> u64 {
    Constant::from_bytes(scalar, bytes).bits()
}

/// A loop of that many trips runs as one kernel, its driver, if none of its arrays is larger than this.
fn max_driver_bytes(trips: i64) -> usize {
    (trips.max(0) as usize).saturating_mul(BYTES_PER_TRIP).max(SMALL_BYTES)
}

impl<'a, D: Device> Frame<'a, D> {
    fn get(&self, slot: Slot) -> u64 {
        self.words[slot.index()]
    }

    fn set(&mut self, slot: Slot, word: u64) {
        self.words[slot.index()] = word;
    }

    fn scalar(&self, slot: Slot) -> Scalar {
        self.plan.types[slot.index()].scalar
    }

    fn extents(&self, slot: Slot) -> &'a [Slot] {
        &self.plan.types[slot.index()].extents
    }

    fn constant(&self, slot: Slot) -> Constant {
        Constant::from_bits(self.scalar(slot), self.get(slot))
    }

    fn address(&self, array: Slot) -> *mut u8 {
        self.get(array) as *mut u8
    }

    /// The strides of `array`, unless it is dense.
    fn spacing(&self, array: Slot) -> Option<&'a SpacedArray<Slot>> {
        self.plan.spaced.iter().find(|spaced| spaced.array == array)
    }

    /// The address of the element at a row-major `offset`.
    fn element(&self, array: Slot, offset: Slot) -> *mut u8 {
        let distance = match self.spacing(array) {
            Some(spaced) => self.spaced_distance(spaced, self.get(offset)),
            None => self.get(offset),
        };
        self.get(array).wrapping_add(distance.wrapping_mul(self.scalar(array).bytes() as u64)) as *mut u8
    }

    /// How many scalars from the first element of an array the one at a row-major `offset` lies.
    fn spaced_distance(&self, spaced: &SpacedArray<Slot>, offset: u64) -> u64 {
        let mut distance = offset.wrapping_mul(self.get(spaced.step));
        for gap in &spaced.gaps {
            let block_size: i64 = self.shape(spaced.array)[gap.first_axis..].iter().product();
            distance = distance.wrapping_add((offset / block_size as u64).wrapping_mul(self.get(gap.skip)));
        }
        distance
    }

    fn shape(&self, array: Slot) -> Shape {
        self.extents(array).iter().map(|&extent| self.get(extent) as i64).collect()
    }

    fn has_shape(&self, array: Slot, shape: &[i64]) -> bool {
        self.extents(array).iter().zip(shape).all(|(&extent, &given)| self.get(extent) == given as u64)
    }

    fn bytes(&self, array: Slot) -> usize {
        let extents = self.extents(array).iter().map(|&extent| self.get(extent) as usize);
        extents.fold(self.scalar(array).bytes(), usize::saturating_mul)
    }

    #[inline]
    fn run(&mut self, control: &Control) -> Result<()> {
        let mut next = 0;
        while let Some(step) = self.plan.steps.get(next) {
            next = self.step(step, control)?.unwrap_or(next + 1);
        }
        for (output, &slot) in self.plan.outputs.iter().enumerate() {
            self.deliver(output, slot)?;
        }
        Ok(())
    }

    /// Returns the step to go to, unless it is the next.
    #[inline]
    fn step(&mut self, step: &Step, control: &Control) -> Result<Option<usize>> {
        match *step {
            Step::Arithmetic { to, operation } => self.set(to, operation.evaluate(|x| self.constant(x)).bits()),
            Step::Check { holds, ref failure, ref details } => {
                if self.get(holds) == 0 {
                    let details: Vec<i64> = details.iter().map(|&detail| self.get(detail) as i64).collect();
                    return Err(failure.report(&details));
                }
            }
            Step::Print { ref text, ref values } => self.print(text, values)?,
            Step::Jump { to } => return Ok(Some(to)),
            Step::JumpUnless { condition, to } => {
                if self.get(condition) == 0 {
                    return Ok(Some(to));
                }
            }
            Step::JumpIfDone { counter, trips, to } => {
                if self.get(counter) as i64 >= self.get(trips) as i64 {
                    return Ok(Some(to));
                }
            }
            Step::JumpIfSmall { ref arrays, trips, to } => {
                let max_bytes = max_driver_bytes(self.get(trips) as i64);
                if arrays.iter().all(|&array| self.bytes(array) <= max_bytes) {
                    return Ok(Some(to));
                }
            }
            Step::Repeat { counter, to } => {
                control.poll()?;
                self.device.end_trip()?;
                self.words[counter.index()] += 1;
                return Ok(Some(to));
            }
            Step::Assign { to, from } => self.assign(to, from),
            Step::Release(slot) => self.release(slot),
            Step::Allocate(allocation) => self.allocate(allocation)?,
            Step::Read { to, array, offset } => {
                let scalar = self.scalar(array);
                let bytes = &mut [0; 8][..scalar.bytes()];
                unsafe { self.device.read(self.element(array, offset), bytes)? };
                self.set(to, word_of(scalar, bytes));
            }
            Step::Write { from, array, offset } => self.write(self.element(array, offset), from)?,
            Step::Fill { array, ref items } => self.fill(array, items)?,
            Step::Copy { to, from } => self.copy(self.address(to), from)?,
            Step::Routine { ref routine, ref arguments, ref results } => self.routine(routine, arguments, results)?,
            Step::Launch(number) => self.launch(number)?,
            Step::Reserve { kernel, length, ref results, output } => self.reserve(kernel, length, results, output)?,
            Step::RepeatIfFull { ref results, room, to } => {
                let kept = self.get(self.extents(results[0])[0]);
                if kept > self.get(room) {
                    for &result in results {
                        self.release(result);
                    }
                    return Ok(Some(to));
                }
            }
            Step::CheckOutputShape { output, array } => self.check_output_shape(output, array)?,
        }
        Ok(None)
    }

    #[cold]
    fn print(&mut self, text: &[String], values: &[Slot]) -> Result<()> {
        // Nothing may be printed if an earlier kernel has failed.
        self.device.synchronise()?;
        let text = interpolate(text, values.iter().map(|&value| self.constant(value)));
        self.line.write(&text)
    }

    fn fill(&mut self, array: Slot, items: &[Slot]) -> Result<()> {
        let mut bytes: SmallVec<[u8; 256]> = SmallVec::new();
        for &item in items {
            bytes.extend_from_slice(&self.get(item).to_le_bytes()[..self.scalar(array).bytes()]);
        }
        unsafe { self.device.write(self.address(array), &bytes) }
    }

    /// Records the size of `values`, and the memory that is in use, in a counter of the profile.
    #[cold]
    fn count_bytes(&self, counter: usize, values: &[Slot]) {
        let arrays = values.iter().filter(|&&value| self.plan.is_array(value));
        let bytes: usize = arrays.map(|&array| self.bytes(array)).sum();
        self.device.profile().count_bytes(counter, bytes, self.device.pool().statistics().in_use);
    }

    fn routine(&mut self, routine: &Routine, arguments: &[Slot], results: &[Slot]) -> Result<()> {
        if self.device.profile().is_counting() {
            self.count_bytes(self.plan.counter_of(routine.name()), &[arguments, results].concat());
        }
        match routine {
            Routine::Sort => self.sort(arguments, results),
            Routine::Fft { axis, sense } => self.fft(arguments[0], results[0], *axis, *sense),
            Routine::Foreign { function, location } => self.call_foreign(function, location, arguments, results),
        }
    }

    #[inline]
    fn launch(&mut self, number: usize) -> Result<()> {
        let kernel = &self.plan.kernels[number];
        if self.device.profile().is_counting() {
            self.count_bytes(number, &kernel.arguments);
        }
        let mut words: SmallVec<[u64; 32]> = SmallVec::from_elem(0, kernel.arguments.len().max(kernel.returns.len()));
        for (word, &argument) in words.iter_mut().zip(&kernel.arguments) {
            *word = self.get(argument);
        }
        unsafe { self.device.launch(number, &mut words)? };
        for (&slot, &word) in kernel.returns.iter().zip(&words) {
            self.set(slot, word);
        }
        for &array in kernel.new_buffers.iter().rev() {
            let buffer = self.device.take_given().expect("the kernel has given each of its arrays");
            self.assign_buffer(array, buffer);
        }
        Ok(())
    }

    /// Makes `buffer` the storage of `array`, and releases its old storage.
    fn assign_buffer(&mut self, array: Slot, buffer: Buffer) {
        self.set(array, buffer.as_ptr() as u64);
        self.release(array);
        self.storage.insert(array, buffer);
    }

    /// See [`Step::Reserve`], and [`super::filters`] for the method.
    fn reserve(&mut self, kernel: usize, length: Slot, results: &[Slot], output: Option<usize>) -> Result<()> {
        let extent = self.extents(results[0])[0];
        let element_bytes = results.iter().map(|&result| self.scalar(result).bytes() as i64).sum();
        let size = FilterSize { length: self.get(length) as i64, element_bytes };
        let room = match self.given_output(output) {
            Some(given) => given.shape.first().map_or(0, |&room| room.min(size.length)),
            None if size.is_worth_sampling() => {
                self.set(extent, ROOM_FOR_SAMPLING as u64);
                self.launch(kernel)?;
                size.room(self.get(extent) as i64, self.device.pool())
            }
            None => size.length,
        };
        self.set(extent, room as u64);
        Ok(())
    }

    fn release(&mut self, slot: Slot) {
        if let Some(buffer) = self.storage.release(slot) {
            self.device.retire(buffer);
        }
    }

    fn assign(&mut self, to: Slot, from: Slot) {
        if to != from {
            self.set(to, self.get(from));
            self.release(to);
            self.storage.share(to, from);
        }
    }

    /// The caller's array for that output, if there is one.
    fn given_output(&self, output: Option<usize>) -> Option<&Dense> {
        self.outputs[output?].as_ref()
    }

    /// Gives an array the caller's storage if it can, or else a dying operand's, or else a new buffer.
    fn allocate(&mut self, Allocation { array, output, recycles, is_filtered }: Allocation) -> Result<()> {
        if let Some(output) = output
            && self.spacing(array).is_some()
        {
            // The kernel is compiled for the strides of the caller's array, so it can write nowhere else.
            self.check_output_shape(output, array)?;
        }
        if let Some(given) = self.given_output(output)
            && (is_filtered || self.has_shape(array, &given.shape))
        {
            let data = given.data;
            if is_filtered {
                let room = given.shape.first().map_or(1, |&extent| extent as u64);
                let extent = self.extents(array)[0];
                self.set(extent, self.get(extent).min(room));
            }
            self.set(array, data as u64);
            return Ok(());
        }
        if let Some(old) = recycles
            && self.storage.is_sole_holder(old)
        {
            self.assign(array, old);
            return Ok(());
        }
        let buffer = self.device.allocate(self.bytes(array))?;
        self.assign_buffer(array, buffer);
        Ok(())
    }

    fn write(&mut self, address: *mut u8, from: Slot) -> Result<()> {
        let word = self.get(from);
        let bytes = self.scalar(from).bytes();
        unsafe { self.device.write(address, &word.to_le_bytes()[..bytes]) }
    }

    fn copy(&mut self, to: *mut u8, array: Slot) -> Result<()> {
        let from = self.address(array);
        let bytes = self.bytes(array);
        if to == from || bytes == 0 {
            return Ok(());
        }
        unsafe { self.device.copy(to, from, bytes) }
    }

    fn sort(&mut self, arguments: &[Slot], results: &[Slot]) -> Result<()> {
        let column = |k: usize| {
            let &from = arguments.get(k)?;
            Some(Column { scalar: self.scalar(from), from: self.address(from), to: self.address(results[k]) })
        };
        let keys = column(0).expect("there are keys");
        let payload = column(1);
        let shape = self.shape(results[0]);
        let (&length, outer) = shape.split_last().expect("keys are an array");
        if shape.contains(&0) {
            return Ok(());
        }
        unsafe { self.device.sort(outer.iter().product::<i64>() as usize, length as usize, keys, payload) }
    }

    fn fft(&mut self, from: Slot, to: Slot, axis: usize, sense: Sense) -> Result<()> {
        let scalar = self.scalar(from);
        let shape = self.shape(from);
        if shape.contains(&0) {
            return Ok(());
        }
        let outer = shape[..axis].iter().product::<i64>() as usize;
        let length = shape[axis] as usize;
        // The last axis holds the two parts of a complex number.
        let inner = shape[axis + 1..shape.len() - 1].iter().product::<i64>() as usize;
        let (from, to) = (self.address(from), self.address(to));
        unsafe { self.device.fft(Transform { scalar, sense, outer, length, inner, from, to }) }
    }

    fn call_foreign(
        &mut self,
        function: &Foreign,
        location: &Option<Location>,
        arguments: &[Slot],
        results: &[Slot],
    ) -> Result<()> {
        let scalars = arguments.iter().filter(|&&argument| !self.plan.is_array(argument));
        let scalars: SmallVec<[_; 8]> = scalars.map(|&scalar| self.constant(scalar)).collect();
        let [arrays, results]: [SmallVec<[Located; 4]>; 2] = [arguments, results].map(|slots| {
            let arrays = slots.iter().filter(|&&slot| self.plan.is_array(slot));
            arrays.map(|&array| (self.address(array), self.shape(array)[..].into())).collect()
        });
        let call = |stream| function.call(|| location.clone(), &scalars, &arrays, &results, stream);
        self.device.call_foreign(&function.name, &call)
    }

    /// Fails if the caller has given an array for that output, and its shape is not that of `slot`.
    fn check_output_shape(&self, output: usize, slot: Slot) -> Result<()> {
        match &self.outputs[output] {
            Some(given) if !self.has_shape(slot, &given.shape) => {
                check::output_shape(output, &given.shape, &self.shape(slot))
            }
            _ => Ok(()),
        }
    }

    /// Copies a result to its output, unless it was computed there.
    #[inline]
    fn deliver(&mut self, output: usize, slot: Slot) -> Result<()> {
        self.check_output_shape(output, slot)?;
        let data = match &self.outputs[output] {
            Some(given) => given.data,
            None => self.new_output(output, slot)?,
        };
        if self.plan.is_array(slot) { self.copy(data, slot) } else { self.write(data, slot) }
    }

    /// Makes the array for an output that the caller has not given. It takes over the result's own buffer if it can.
    fn new_output(&mut self, output: usize, slot: Slot) -> Result<*mut u8> {
        let bytes = self.bytes(slot);
        let wastes_little = |buffer: &Buffer| buffer.capacity() / MAX_WASTE_FACTOR <= bytes + WASTE_ALLOWANCE_BYTES;
        let own = if self.plan.is_array(slot) { self.storage.take(self.address(slot), wastes_little) } else { None };
        let buffer = match own {
            Some(buffer) => buffer,
            None => self.device.allocate(bytes)?,
        };
        let data = buffer.as_ptr();
        self.outputs[output] = Some(Dense { data, shape: self.shape(slot), owner: Some(Arc::new(buffer)) });
        Ok(data)
    }
}
