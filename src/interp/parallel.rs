//! The parallel operations, one element after another.

use super::array::{Array, size, unflatten};
use super::machine::{Data, Datum, Machine, require_shape};
use crate::analysis::rounds;
use crate::error::Result;
use crate::fail;
use crate::ir::{Constant, Direction, Inst, Op, Operator, Region, Value};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// If an operator rounds, a running total takes at most this many terms, and the totals are then combined in the same
/// way. Rounding errors then grow with the logarithm of the length.
const BLOCK: usize = 64;

/// The targets of a permute.
struct Totals<'a> {
    arrays: Vec<Array>,
    operator: Option<&'a Operator>,
    /// Whether the operator rounds, so that the updates are combined in blocks.
    is_blocked: bool,
    /// How many updates each offset has had, if they are combined in blocks.
    terms: FxHashMap<usize, usize>,
    /// The totals that were put aside after a block of terms, with their offsets. They are further updates.
    full: Vec<(usize, Data)>,
}

impl Totals<'_> {
    fn update(&mut self, machine: &mut Machine, offset: usize, new: Data) -> Result<()> {
        let Some(operator) = self.operator else { return store(&mut self.arrays, offset, &new) };
        let old = load(&self.arrays, offset);
        if self.is_blocked {
            let terms = self.terms.entry(offset).or_default();
            *terms += 1;
            if terms.is_multiple_of(BLOCK) {
                self.full.push((offset, old));
                return store(&mut self.arrays, offset, &new);
            }
        }
        store(&mut self.arrays, offset, &machine.combine(operator, new, old)?)
    }
}

impl Machine<'_> {
    pub fn execute_parallel(&mut self, inst: Inst) -> Result<Data> {
        let (op, results) = (self.function.op(inst), self.function.results(inst));
        let space = self.integers(op.space().unwrap_or_default());
        match op {
            Op::Generate { body, .. } => self.generate(&space, *body, results),
            Op::Fold { seed, element, operator, .. } => {
                self.fold(size(&space)?, seed.as_deref(), *element, operator, results)
            }
            Op::Scan { axis, direction, element, operator, finish, .. } => {
                let scanned = self.scan(&space, *axis, *direction, *element, operator)?;
                self.finish_scan(&space, &scanned, *finish, results)
            }
            Op::Permute { targets, element, operator, .. } => {
                let targets = self.take(inst, targets);
                self.permute(targets, &space, *element, operator.as_ref())
            }
            Op::Compact { element, .. } => self.compact(&space, *element, results),
            Op::Sort { keys, payload } => self.sort(*keys, *payload, results),
            Op::Fft { array, axis, sense } => self.fft(*array, *axis, *sense),
            Op::Foreign { function, arguments, .. } => self.foreign(inst, function, arguments),
            _ => unreachable!("{op:?} is not parallel"),
        }
    }

    fn generate(&mut self, space: &[i64], body: Region, results: &[Value]) -> Result<Data> {
        let mut arrays = self.allocate(results)?;
        for offset in 0..size(space)? {
            store(&mut arrays, offset, &self.call(body, index(offset, space))?)?;
        }
        Ok(into_data(arrays))
    }

    fn fold(
        &mut self,
        length: usize,
        seed: Option<&[Value]>,
        element: Region,
        operator: &Operator,
        results: &[Value],
    ) -> Result<Data> {
        let mut stored = self.allocate(&results[self.function.yields(operator.region).len()..])?;
        let mut total = match (seed.map(|seed| self.data(seed)), length) {
            (None, 0) => fail!(Internal, "a fold has neither a seed nor elements"),
            (Some(seed), 0) => seed,
            (None, _) => self.fold_pairwise(0..length, element, operator, &mut stored)?,
            (Some(seed), _) => {
                let rest = self.fold_pairwise(0..length, element, operator, &mut stored)?;
                self.combine(operator, seed, rest)?
            }
        };
        total.extend(into_data(stored));
        Ok(total)
    }

    /// Halving the range keeps the error of a float sum from growing with its length.
    fn fold_pairwise(
        &mut self,
        range: Range<usize>,
        element: Region,
        operator: &Operator,
        stored: &mut [Array],
    ) -> Result<Data> {
        if range.len() == 1 {
            let mut yields = self.call(element, [Datum::Scalar(Constant::i64(range.start as i64))])?;
            let folded = yields.len() - stored.len();
            store(stored, range.start, &yields[folded..])?;
            yields.truncate(folded);
            return Ok(yields);
        }
        let middle = range.start + range.len() / 2;
        let left = self.fold_pairwise(range.start..middle, element, operator, stored)?;
        let right = self.fold_pairwise(middle..range.end, element, operator, stored)?;
        self.combine(operator, left, right)
    }

    fn scan(
        &mut self,
        space: &[i64],
        axis: usize,
        direction: Direction,
        element: Region,
        operator: &Operator,
    ) -> Result<Vec<Array>> {
        let mut scanned = self.allocate_as(self.function.yields(element), space)?;
        let (count, stride) = (size(space)?, size(&space[axis + 1..])?);
        let offset = |step: usize| if direction == Direction::Left { step } else { count - 1 - step };
        for step in 0..count {
            store(&mut scanned, offset(step), &self.call(element, index(offset(step), space))?)?;
        }
        // Each round makes the scanned stretches `BLOCK` times as long, so that rounding errors stay small.
        let length = space[axis] as usize;
        let block = if rounds(self.function, operator) { BLOCK } else { length };
        let mut stretch = 1;
        while count > 0 && stretch < length {
            for step in 0..count {
                let position = step / stride % length;
                if (position / stretch).is_multiple_of(block) {
                    continue;
                }
                let end_of_previous_stretch = step - (position % stretch + 1) * stride;
                let before = load(&scanned, offset(end_of_previous_stretch));
                let own = load(&scanned, offset(step));
                let (left, right) = if direction == Direction::Left { (before, own) } else { (own, before) };
                store(&mut scanned, offset(step), &self.combine(operator, left, right)?)?;
            }
            stretch = stretch.saturating_mul(block);
        }
        Ok(scanned)
    }

    fn finish_scan(&mut self, space: &[i64], scanned: &[Array], finish: Region, results: &[Value]) -> Result<Data> {
        let mut arrays = self.allocate(results)?;
        for offset in 0..size(space)? {
            store(&mut arrays, offset, &self.call(finish, index(offset, space).chain(load(scanned, offset)))?)?;
        }
        Ok(into_data(arrays))
    }

    fn permute(&mut self, targets: Data, space: &[i64], element: Region, operator: Option<&Operator>) -> Result<Data> {
        let arrays = targets.into_iter().map(|target| target.into_array(self.pool)).collect::<Result<Vec<_>>>()?;
        let is_blocked = operator.is_some_and(|operator| rounds(self.function, operator));
        let mut totals = Totals { arrays, operator, is_blocked, terms: FxHashMap::default(), full: Vec::new() };
        for source in 0..size(space)? {
            let yields = self.call(element, index(source, space))?;
            let [keep, offset, fields @ ..] = &yields[..] else { unreachable!("the verifier has counted the yields") };
            if keep.scalar().is_true() {
                let offset = totals.arrays[0].locate(&[offset.scalar().as_i64()])?;
                totals.update(self, offset, Data::from(fields))?;
            }
        }
        while !totals.full.is_empty() {
            for (offset, total) in std::mem::take(&mut totals.full) {
                totals.update(self, offset, total)?;
            }
        }
        Ok(into_data(totals.arrays))
    }

    fn compact(&mut self, space: &[i64], element: Region, results: &[Value]) -> Result<Data> {
        let mut arrays = self.allocate_as(results, space)?;
        let mut kept = 0;
        for offset in 0..size(space)? {
            let yields = self.call(element, index(offset, space))?;
            if yields[0].scalar().is_true() {
                store(&mut arrays, kept, &yields[1..])?;
                kept += 1;
            }
        }
        for array in &mut arrays {
            array.truncate(kept);
        }
        Ok(into_data(arrays))
    }

    fn combine(&mut self, operator: &Operator, left: Data, right: Data) -> Result<Data> {
        self.call(operator.region, left.into_iter().chain(right))
    }

    /// An array for each value, of its type and shape.
    pub fn allocate(&self, values: &[Value]) -> Result<Vec<Array>> {
        let mut arrays = Vec::with_capacity(values.len());
        for &value in values {
            let shape = self.integers(self.function.shape(value));
            arrays.push(Array::zeroed(self.pool, self.function.scalar(value), &shape)?);
        }
        Ok(arrays)
    }

    /// An array for each value, of its scalar type and the given shape.
    fn allocate_as(&self, values: &[Value], shape: &[i64]) -> Result<Vec<Array>> {
        values.iter().map(|&value| Array::zeroed(self.pool, self.function.scalar(value), shape)).collect()
    }
}

/// The arguments of an element region at a row-major offset in `space`.
fn index(offset: usize, space: &[i64]) -> impl Iterator<Item = Datum> + use<> {
    unflatten(offset, space).into_iter().map(|i| Datum::Scalar(Constant::i64(i)))
}

fn load(arrays: &[Array], offset: usize) -> Data {
    arrays.iter().map(|array| Datum::Scalar(array.get(offset))).collect()
}

/// Writes an element, or a whole subarray, of each array.
fn store(arrays: &mut [Array], offset: usize, data: &[Datum]) -> Result<()> {
    for (array, datum) in arrays.iter_mut().zip(data) {
        match datum {
            Datum::Scalar(scalar) => array.set(offset, *scalar),
            Datum::Array(block) => {
                require_shape(block, &array.shape()[array.shape().len() - block.shape().len()..])?;
                array.set_block(offset, block);
            }
        }
    }
    Ok(())
}

fn into_data(arrays: Vec<Array>) -> Data {
    arrays.into_iter().map(Datum::from).collect()
}
