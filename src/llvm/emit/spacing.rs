//! Reads and writes of arrays that are not dense.
//!
//! Everywhere else an element has a row-major *offset*. Here that becomes its *place*: its distance in memory from the
//! first element, counted in elements. For a matrix, `place = offset * step + offset / row_length * skip`.
//!
//! That division is slow. But an offset was usually just computed as `row * row_length + column`, so `row` is taken as
//! a guess and checked, and the division only runs if the guess is wrong.

use super::{Emitter, Lanes, Val};
use crate::ir::{BinaryOp, Scalar, Value};
use crate::llvm::Reg;
use accel_runtime::plan::SpacedArray;
use inkwell::llvm_sys::LLVMOpcode::{LLVMAdd, LLVMMul, LLVMSub};
use std::rc::Rc;

/// The search for the row of an offset goes through at most this many nested sums.
const MAX_GUESS_DEPTH: u32 = 6;

/// A [`SpacedArray`] in registers.
pub(super) struct Spaced {
    /// The address of the first element. It is in another register than the array's, so it counts as a dense array,
    /// whose offsets are the places.
    memory: Reg,
    /// The distance between neighbours in a row.
    step: Reg,
    gaps: Vec<Gap>,
}

/// A gap in memory after each *block* of some innermost axes, such as each row.
struct Gap {
    /// The extents of a block.
    extents: Vec<Reg>,
    /// The number of elements in a block.
    size: Reg,
    /// How many blocks the array has.
    count: Reg,
    /// What each block adds to the places of those after it.
    skip: Reg,
}

impl Emitter<'_> {
    /// Records the spacing of those `arrays` that are among a kernel's `arguments`, so that they are accessed in place.
    /// The arguments must be bound.
    pub fn bind_spacings(&self, arrays: &[SpacedArray<Value>], arguments: &[Value]) {
        for array in arrays.iter().filter(|array| arguments.contains(&array.array)) {
            let base = self.uniform(array.array);
            let shape = self.uniforms(self.f.shape(array.array));
            let mut gaps = Vec::new();
            for gap in &array.gaps {
                let (outer, inner) = shape.split_at(gap.first_axis);
                let (size, count) = (self.product(inner), self.product(outer));
                gaps.push(Gap { extents: inner.to_vec(), size, count, skip: self.uniform(gap.skip) });
            }
            let step = array.known_step.map_or_else(|| self.uniform(array.step), |step| self.i64(step));
            let memory = self.byte_address(base, self.i64(0));
            self.spaced.borrow_mut().insert(base, Rc::new(Spaced { memory, step, gaps }));
        }
    }

    /// Whether neighbouring elements of the array at `base` might not be neighbours in memory.
    pub fn is_spaced(&self, base: Reg) -> bool {
        self.spaced.borrow().contains_key(&base)
    }

    /// Whether no two neighbours in a row of the array are neighbours in memory, as with a field of structs.
    pub fn is_scattered(&self, storage: Val) -> bool {
        self.spacing_of(storage).is_some_and(|array| !matches!(array.step.known(), Some(-1..=1)))
    }

    /// Whether each block of that many innermost axes is dense, so that its address can stand for an array.
    pub fn has_dense_rows(&self, storage: Val, rank: usize) -> bool {
        self.spacing_of(storage)
            .is_none_or(|array| array.step.known() == Some(1) && array.gaps.iter().all(|gap| gap.extents.len() >= rank))
    }

    pub(super) fn spacing_of(&self, storage: Val) -> Option<Rc<Spaced>> {
        let Val::Uniform(base) = storage else { return None };
        self.spaced.borrow().get(&base).cloned()
    }

    pub(super) fn spaced_address(&self, scalar: Scalar, array: &Spaced, offset: Reg) -> Reg {
        self.element_address(scalar, array.memory, self.place(array, offset))
    }

    /// Reads at the IR's value `offset`, and makes use of a guess that it is linear.
    pub(super) fn index_spaced(&self, scalar: Scalar, array: &Spaced, offset: Value, lanes: Lanes) -> Val {
        let at = self.value(offset);
        let (Val::Varying(_), Some(guess)) = (at, self.guessed(at)) else {
            return self.read_spaced(scalar, array, at, lanes);
        };
        let direct = || self.spread(self.read_spaced(scalar, array, guess.value, lanes), lanes);
        let by_lane = || self.read_spaced_by_lane(scalar, array, lanes, |lane| self.lane_of(offset, lane));
        Val::Varying(self.choose(guess.when, self.lane_type(scalar, lanes), direct, by_lane))
    }

    pub(super) fn read_spaced(&self, scalar: Scalar, array: &Spaced, offset: Val, lanes: Lanes) -> Val {
        let memory = Val::Uniform(array.memory);
        if let Val::Uniform(offset) = offset {
            return self.read(scalar, memory, Val::Uniform(self.place(array, offset)), lanes);
        }
        let read_evenly = |first: Reg, distance: Reg| match distance.known() {
            Some(0) => self.spread(self.read(scalar, memory, Val::Uniform(first), lanes), lanes),
            Some(stride) => self.read(scalar, memory, Val::Linear { base: first, stride }, lanes).reg(),
            None => self.loaded(scalar, self.read_strided(scalar, array.memory, first, distance, lanes), lanes),
        };
        if let Some((first, distance)) = self.even_places(array, offset, lanes) {
            return Val::Varying(read_evenly(first, distance));
        }
        let Val::Linear { base, stride } = offset else {
            return self.read(scalar, memory, Val::Varying(self.places(array, offset, lanes)), lanes);
        };
        let (first, is_in_one_row) = self.place_of_range(array, base, stride * i64::from(lanes.width - 1));
        Val::Varying(self.choose(
            is_in_one_row,
            self.lane_type(scalar, lanes),
            || read_evenly(first, self.times(array.step, stride)),
            || self.read_spaced_by_lane(scalar, array, lanes, |lane| self.lane(offset, Scalar::I64, lane)),
        ))
    }

    fn read_spaced_by_lane(&self, scalar: Scalar, array: &Spaced, lanes: Lanes, at: impl FnOnce(Reg) -> Reg) -> Reg {
        let stored = self.read_by_lane(scalar, array.memory, lanes, |lane| self.place(array, at(lane)));
        self.loaded(scalar, stored, lanes)
    }

    pub(super) fn write_spaced(&self, scalar: Scalar, array: &Spaced, offset: Val, value: Val, lanes: Lanes) {
        let by_lane = || {
            self.each_active(lanes, |lane| {
                let place = self.place(array, self.lane(offset, Scalar::I64, lane));
                self.write_scalar(scalar, array.memory, place, self.lane(value, scalar, lane));
            });
        };
        let write_evenly = |first: Reg, distance: Reg| match (distance.known(), lanes.mask) {
            (Some(stride @ (1 | -1)), _) => {
                self.write(scalar, Val::Uniform(array.memory), Val::Linear { base: first, stride }, value, lanes);
            }
            (_, Some(_)) => by_lane(),
            (_, None) => {
                let stored = self.to_stored(scalar, self.spread(value, lanes));
                let mut address = self.element_address(scalar, array.memory, first);
                for lane in 0..lanes.width {
                    self.store(address, self.extract(stored, self.i64(lane.into())));
                    address = self.element_address(scalar, address, distance);
                }
            }
        };
        if lanes.width == 1 {
            self.write_scalar(scalar, array.memory, self.place(array, offset.uniform()), value.uniform());
        } else if let Some((first, distance)) = self.even_places(array, offset, lanes) {
            write_evenly(first, distance);
        } else if let Val::Linear { base, stride } = offset {
            let (first, is_in_one_row) = self.place_of_range(array, base, stride * i64::from(lanes.width - 1));
            self.usually(is_in_one_row, || write_evenly(first, self.times(array.step, stride)), by_lane);
        } else {
            by_lane();
        }
    }

    /// The place of the first lane and the distance to each next, if all are sure to be that far apart.
    fn even_places(&self, array: &Spaced, offset: Val, lanes: Lanes) -> Option<(Reg, Reg)> {
        let (first, stride) = self.strided(offset)?;
        let mut distance = self.mul(stride, array.step);
        for gap in &array.gaps {
            // The stride must be a whole number of blocks. An inactive first lane might not be in any block.
            if lanes.mask.is_some() {
                return None;
            }
            let (stride, size) = (stride.known()?, gap.size.known()?);
            if stride.checked_rem(size)? != 0 {
                return None;
            }
            distance = self.add(distance, self.times(gap.skip, stride / size));
        }
        Some((self.place(array, first), distance))
    }

    /// The places of a vector of offsets.
    fn places(&self, array: &Spaced, offsets: Val, lanes: Lanes) -> Reg {
        let offsets = self.spread(offsets, lanes);
        let offsets = self.blend_active(lanes, offsets, offsets.ty().zero());
        let mut places = self.mul(offsets, self.splat(array.step, lanes.width));
        for gap in &array.gaps {
            let blocks = self.binary_op(BinaryOp::Div, Scalar::U64, offsets, self.splat(gap.size, lanes.width), false);
            places = self.add(places, self.mul(blocks, self.splat(gap.skip, lanes.width)));
        }
        places
    }

    fn place(&self, array: &Spaced, offset: Reg) -> Reg {
        self.place_of_range(array, offset, 0).0
    }

    /// The place of the offset `first`, and whether there is no gap between it and `first + reach`.
    fn place_of_range(&self, array: &Spaced, first: Reg, reach: i64) -> (Reg, Reg) {
        // Given a block for each gap, returns the place of `first`, and whether the whole range is in those blocks.
        let in_blocks = |blocks: &[Reg]| {
            let mut place = self.mul(first, array.step);
            let mut is_inside = self.bool(true);
            for (gap, &block) in array.gaps.iter().zip(blocks) {
                // The limit is the same all along a row, which leaves one comparison for each step.
                let room = self.max(self.plus(gap.size, -reach.abs()), self.i64(0));
                let limit = self.select(self.unsigned_less(block, gap.count), room, self.i64(0));
                let lowest = self.plus(self.sub(first, self.mul(block, gap.size)), reach.min(0));
                is_inside = self.and(is_inside, self.unsigned_less(lowest, limit));
                place = self.add(place, self.mul(block, gap.skip));
            }
            [place, is_inside]
        };
        let by_division = || in_blocks(&array.gaps.iter().map(|gap| self.div(first, gap.size)).collect::<Vec<_>>());
        let guesses: Option<Vec<Reg>> = array.gaps.iter().map(|gap| self.guess_block(gap, first)).collect();
        let Some(guesses) = guesses else { return by_division().into() };
        let [place, is_inside] = in_blocks(&guesses);
        let found = self.vars(&[place, self.bool(true)]);
        self.usually(is_inside, || (), || self.set_all(&found, &by_division()));
        (self.get(found[0]), self.get(found[1]))
    }

    /// The likely number of the block that `offset` is in, read off the instructions that computed `offset`.
    fn guess_block(&self, gap: &Gap, offset: Reg) -> Option<Reg> {
        if gap.size.is_constant() {
            return Some(self.div(offset, gap.size));
        }
        let mut block = offset;
        for &extent in gap.extents.iter().rev().filter(|extent| extent.known() != Some(1)) {
            block = multiple_of(block, extent, MAX_GUESS_DEPTH)?;
        }
        Some(block)
    }
}

/// What `extent` is multiplied by in some term of `sum`.
fn multiple_of(sum: Reg, extent: Reg, depth: u32) -> Option<Reg> {
    let deeper = |term: Reg| multiple_of(term, extent, depth.checked_sub(1)?);
    match sum.binary_parts()? {
        (LLVMMul, a, b) if b == extent => Some(a),
        (LLVMMul, a, b) if a == extent => Some(b),
        (LLVMAdd, a, b) => deeper(a).or_else(|| deeper(b)),
        (LLVMSub, a, _) => deeper(a),
        _ => None,
    }
}
