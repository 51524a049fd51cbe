//! Arrays that are accessed together, one for each field of a tuple, an element or a run of them at a time.

use super::{Batch, Thread};
use crate::ir::{Scalar, Value};
use crate::llvm::{Reg, Ty};

/// The widest access that every architecture has.
pub const VECTOR_BYTES: usize = 16;

/// The element type and the address of each array.
pub struct Fields(pub Vec<(Scalar, Reg)>);

impl Fields {
    pub fn of(t: &Thread, arrays: &[Value]) -> Fields {
        Fields(arrays.iter().map(|&array| (t.f.scalar(array), t.uniform(array))).collect())
    }

    /// New arrays in the block's shared memory.
    pub fn shared(t: &Thread, scalars: impl IntoIterator<Item = Scalar>, length: i64) -> Fields {
        Fields(scalars.into_iter().map(|scalar| (scalar, t.shared(t.stored_type(scalar), length))).collect())
    }

    /// The same arrays from `offset` on.
    pub fn after(&self, t: &Thread, offset: Reg) -> Fields {
        Fields(self.0.iter().map(|&(scalar, base)| (scalar, t.element_address(scalar, base, offset))).collect())
    }

    /// Whether a run that starts at a multiple of its length can be accessed at once.
    pub fn are_aligned(&self, t: &Thread, run: usize) -> Reg {
        let mut are_aligned = t.bool(true);
        for &(scalar, base) in &self.0 {
            if t.is_spaced(base) {
                return t.bool(false);
            }
            let low_bits = (run * scalar.bytes()).min(VECTOR_BYTES) as i64 - 1;
            are_aligned = t.and(are_aligned, t.is_zero(t.and(t.narrow(t.to_word(base)), t.i32(low_bits))));
        }
        are_aligned
    }

    /// The scalars of each of `count` elements.
    pub fn read_run(&self, t: &Thread, offset: Reg, count: usize) -> Vec<Vec<Reg>> {
        let mut elements = vec![Vec::new(); count];
        for &(scalar, base) in &self.0 {
            for (element, value) in elements.iter_mut().zip(t.read_run(scalar, base, offset, count)) {
                element.push(value);
            }
        }
        elements
    }

    pub fn write_run(&self, t: &Thread, offset: Reg, elements: &[Vec<Reg>]) {
        for (k, &(scalar, base)) in self.0.iter().enumerate() {
            t.write_run(scalar, base, offset, &Vec::from_iter(elements.iter().map(|element| element[k])));
        }
    }

    pub fn read(&self, t: &Thread, batch: &Batch) -> Vec<Vec<Reg>> {
        batch.positions().step_by(batch.run).flat_map(|position| self.read_run(t, position, batch.run)).collect()
    }

    /// Writes the items that are in range.
    pub fn write(&self, t: &Thread, batch: &Batch, elements: &[Vec<Reg>]) {
        for (first, run) in batch.items.iter().step_by(batch.run).zip(elements.chunks(batch.run)) {
            t.when(first.is_in_range, || self.write_run(t, first.position, run));
        }
    }
}

/// Vector accesses. The length of each run is a power of two, and its start is aligned.
impl Thread<'_, '_> {
    /// The vector that holds that many elements. Narrow ones are packed into words.
    fn vector_for(&self, scalar: Scalar, count: usize) -> Ty {
        let bits = (8 * scalar.bytes() * count) as u32;
        match scalar.bytes() {
            1 | 2 => self.int_type(bits.min(32)).times(bits.div_ceil(32)),
            _ => self.stored_type(scalar).times(count as u32),
        }
    }

    pub fn read_run(&self, scalar: Scalar, base: Reg, offset: Reg, count: usize) -> Vec<Reg> {
        if count == 1 {
            return vec![self.read_scalar(scalar, base, offset)];
        }
        let stored = self.stored_type(scalar);
        let at_once = count.min(VECTOR_BYTES / scalar.bytes());
        let ty = self.vector_for(scalar, at_once);
        let mut values = Vec::new();
        for first in (0..count as i64).step_by(at_once) {
            let address = self.element_address(scalar, base, self.plus(offset, first));
            let vector = self.align(self.load(ty, address), (at_once * scalar.bytes()) as u32);
            for bit in (0..ty.width() * ty.bits()).step_by(stored.bits() as usize) {
                let lane = self.i64((bit / ty.bits()).into());
                let mut value = if ty.width() == 1 { vector } else { self.extract(vector, lane) };
                if stored.bits() < ty.bits() {
                    let shifted = self.shift_right(value, self.i32((bit % ty.bits()).into()));
                    value = self.bitcast(self.resize_unsigned(shifted, stored.bits()), stored);
                }
                values.push(if scalar == Scalar::Bool { self.non_zero(value) } else { value });
            }
        }
        values
    }

    pub fn write_run(&self, scalar: Scalar, base: Reg, offset: Reg, values: &[Reg]) {
        if let [value] = *values {
            return self.write_scalar(scalar, base, offset, value);
        }
        let at_once = values.len().min(VECTOR_BYTES / scalar.bytes());
        let ty = self.vector_for(scalar, at_once);
        for (first, values) in (0..).step_by(at_once).zip(values.chunks(at_once)) {
            let mut vector = ty.zero();
            for (lane, values) in (0..).zip(values.chunks(at_once / ty.width() as usize)) {
                let word = if let [value] = *values { value } else { self.pack(scalar, values, ty.bits()) };
                vector = if ty.width() == 1 { word } else { self.insert(vector, self.i64(lane), word) };
            }
            let address = self.element_address(scalar, base, self.plus(offset, first));
            self.align(self.store(address, vector), (at_once * scalar.bytes()) as u32);
        }
    }

    /// Packs narrow values into one integer of that many bits, the first in the lowest.
    fn pack(&self, scalar: Scalar, values: &[Reg], bits: u32) -> Reg {
        let mut word = self.int_type(bits).zero();
        for (bit, &value) in (0..).step_by(8 * scalar.bytes()).zip(values) {
            let widened = self.resize_unsigned(self.bits_of(self.to_stored(scalar, value)), bits);
            word = self.or(word, self.shift_left(widened, self.i32(bit)));
        }
        word
    }
}
