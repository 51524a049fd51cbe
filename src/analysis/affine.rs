//! Integers as sums of multiples of other values.

use super::Intervals;
use crate::ir::{BinaryOp, Function, Op, Region, Value};
use smallvec::{SmallVec, smallvec};

/// How deep an expression is taken apart.
const DEPTH: u32 = 6;

/// An exact sum over the integers: nothing in it wraps.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Affine {
    /// In order of age, with no zero factor.
    pub terms: SmallVec<[(Value, i128); 4]>,
    pub constant: i128,
}

impl Affine {
    pub fn number(constant: i128) -> Self {
        Affine { terms: SmallVec::new(), constant }
    }

    pub fn atom(value: Value) -> Self {
        Affine { terms: smallvec![(value, 1)], constant: 0 }
    }

    pub fn of(f: &Function, intervals: &Intervals, value: Value) -> Self {
        Self::within(f, intervals, value, Function::ROOT)
    }

    /// Values from outside `region` are not taken apart.
    pub fn within(f: &Function, intervals: &Intervals, value: Value, region: Region) -> Self {
        Self::expand(f, intervals, value, region, DEPTH)
    }

    fn expand(f: &Function, intervals: &Intervals, value: Value, region: Region, depth: u32) -> Self {
        if let Some(known) = f.constant(value) {
            return Affine::number(known.as_integer());
        }
        let part = |operand: Value| Self::expand(f, intervals, operand, region, depth - 1);
        let scalar = f.scalar(value);
        match f.producing_op(value) {
            _ if depth == 0 || region != Function::ROOT && !f.defined_in(value, region) => Affine::atom(value),
            Some(&Op::Convert(_, a)) if f.scalar(a).is_integer() && intervals.fits(a, scalar) => part(a),
            Some(&Op::Binary(op, a, b)) if intervals.of_binary(op, a, b).is_some_and(|exact| exact.fits(scalar)) => {
                match (op, f.integer(b)) {
                    (BinaryOp::Add, _) => part(a).plus(&part(b), 1),
                    (BinaryOp::Sub, _) => part(a).plus(&part(b), -1),
                    (BinaryOp::Mul, Some(factor @ -0xffff..=0xffff)) if intervals.of(b).least == factor.into() => {
                        Affine::default().plus(&part(a), factor.into())
                    }
                    _ => Affine::atom(value),
                }
            }
            _ => Affine::atom(value),
        }
    }

    /// `self + other * factor`
    pub fn plus(&self, other: &Affine, factor: i128) -> Affine {
        let mut sum = self.clone();
        sum.constant += other.constant * factor;
        for &(value, times) in &other.terms {
            match sum.terms.binary_search_by_key(&value, |term| term.0) {
                Ok(place) => sum.terms[place].1 += times * factor,
                Err(place) => sum.terms.insert(place, (value, times * factor)),
            }
        }
        sum.terms.retain(|term| term.1 != 0);
        sum
    }

    pub fn offset(mut self, by: i128) -> Affine {
        self.constant += by;
        self
    }

    /// The factor of `value`.
    pub fn factor(&self, value: Value) -> i128 {
        self.terms.iter().find(|term| term.0 == value).map_or(0, |term| term.1)
    }

    /// Whether products with another such sum's factors are safe in `i128`.
    pub fn is_small(&self) -> bool {
        self.terms.len() <= 16 && self.constant.abs() < 1 << 100 && self.terms.iter().all(|term| term.1.abs() < 1 << 20)
    }
}
