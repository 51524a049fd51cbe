//! Finds the sums of a nest's indices that each value is a function of.
//!
//! `w[di] * a[clamp(i + di)]` depends on two indices, but the read of `a` sees only their sum. It has one *coordinate*,
//! and takes as many different values as that does.

use crate::analysis::Polynomial;
use crate::ir::{BinaryOp, Function, Inst, Op, Region, Scalar, UnaryOp, Value};
use rustc_hash::FxHashMap;

/// A sum of indices, each with its sign, the oldest first.
pub type Coordinate = Vec<(Value, i64)>;

pub struct Coordinates<'a> {
    function: &'a Function,
    body: Region,
    /// No two coordinates of a value share an index. A value that is absent depends on more than indices.
    of_value: FxHashMap<Value, Vec<Coordinate>>,
    /// The values that are a coordinate plus something from outside.
    sums: FxHashMap<Value, Polynomial>,
}

impl<'a> Coordinates<'a> {
    /// Starts the analysis of the nest whose outermost region is `body`.
    pub fn new(function: &'a Function, body: Region) -> Self {
        Coordinates { function, body, of_value: FxHashMap::default(), sums: FxHashMap::default() }
    }

    pub fn add_index(&mut self, index: Value) {
        self.of_value.insert(index, vec![vec![(index, 1)]]);
        self.sums.insert(index, Polynomial::atom(index));
    }

    /// Works out the coordinates of the results of `inst`. Everything that it uses must have been added.
    pub fn add(&mut self, inst: Inst) {
        let results = self.function.results(inst);
        if let Some(sum) = self.sum(self.function.op(inst)) {
            let coordinate: Coordinate = sum.terms().map(|(index, sign)| (index[0], sign)).collect();
            self.of_value.insert(results[0], if coordinate.is_empty() { vec![] } else { vec![coordinate] });
            self.sums.insert(results[0], sum);
        } else if let Some(coordinates) = self.of_inst(inst) {
            self.of_value.extend(results.iter().map(|&result| (result, coordinates.clone())));
        }
    }

    pub fn of(&self, value: Value) -> Option<&[Coordinate]> {
        if self.function.defined_in(value, self.body) {
            self.of_value.get(&value).map(Vec::as_slice)
        } else {
            Some(&[])
        }
    }

    /// The combined coordinates of all the values that `inst` uses.
    pub fn of_inst(&self, inst: Inst) -> Option<Vec<Coordinate>> {
        let mut all: Vec<Coordinate> = Vec::new();
        for value in self.function.free_values(inst) {
            all.extend_from_slice(self.of(value)?);
        }
        all.sort_unstable();
        all.dedup();
        // Coordinates that share an index fall apart into their indices.
        let occurrences = |index: Value| all.iter().flatten().filter(|&&(other, _)| other == index).count();
        let mut apart = Vec::new();
        for coordinate in &all {
            if coordinate.iter().all(|&(index, _)| occurrences(index) == 1) {
                apart.push(coordinate.clone());
            } else {
                apart.extend(coordinate.iter().map(|&(index, _)| vec![(index, 1)]));
            }
        }
        apart.sort_unstable();
        apart.dedup();
        Some(apart)
    }

    /// The part of the result of `op` that moves, if that is a sum of indices.
    fn sum(&self, op: &Op) -> Option<Polynomial> {
        let moving = |value: Value| {
            let is_invariant = self.function.scalar(value) == Scalar::I64 && self.of(value)?.is_empty();
            if is_invariant { Some(Polynomial::default()) } else { self.sums.get(&value).cloned() }
        };
        let sum = match *op {
            Op::Binary(BinaryOp::Add, a, b) => moving(a)?.plus(&moving(b)?),
            Op::Binary(BinaryOp::Sub, a, b) => moving(a)?.minus(&moving(b)?),
            Op::Unary(UnaryOp::Neg, a) => moving(a)?.scaled(-1),
            _ => return None,
        };
        let has_unit_strides = sum.terms().all(|(_, stride)| stride.abs() == 1);
        has_unit_strides.then_some(sum)
    }
}
