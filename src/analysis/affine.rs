//! Integers as sums of multiples of other values, which are their *atoms*.

use super::intervals::Intervals;
use crate::ir::{BinaryOp, Function, Op, Region, Value};
use smallvec::{SmallVec, smallvec};

/// How deep an expression is taken apart.
const MAX_DEPTH: u32 = 6;
/// A product with a larger constant stays an atom. Factors then stay below 2⁹⁶ at the greatest depth.
pub(super) const MAX_MULTIPLIER: i64 = 0xffff;

/// An exact sum over the integers: nothing in it wraps.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Affine {
    /// Each atom with its factor, the oldest first. No factor is zero.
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

    pub fn of(function: &Function, intervals: &Intervals, value: Value) -> Self {
        Self::within(function, intervals, value, Function::ROOT)
    }

    /// Values from outside `region` are not taken apart.
    pub fn within(function: &Function, intervals: &Intervals, value: Value, region: Region) -> Self {
        Self::expand(function, intervals, value, region, MAX_DEPTH)
    }

    fn expand(function: &Function, intervals: &Intervals, value: Value, region: Region, depth: u32) -> Self {
        if let Some(known) = function.constant(value) {
            return Affine::number(known.as_integer());
        }
        let is_outside = region != Function::ROOT && !function.defined_in(value, region);
        if depth == 0 || is_outside {
            return Affine::atom(value);
        }
        let part = |operand: Value| Self::expand(function, intervals, operand, region, depth - 1);
        let scalar = function.scalar(value);
        let cannot_wrap = |op, a, b| intervals.of_binary(op, a, b).is_some_and(|exact| exact.fits(scalar));
        match function.producing_op(value) {
            Some(&Op::Convert(_, a)) if function.scalar(a).is_integer() && intervals.fits(a, scalar) => part(a),
            Some(&Op::Binary(op, a, b)) if cannot_wrap(op, a, b) => match (op, function.constant(b)) {
                (BinaryOp::Add, _) => part(a).plus(&part(b), 1),
                (BinaryOp::Sub, _) => part(a).minus(&part(b)),
                (BinaryOp::Mul, Some(factor))
                    if scalar.is_integer() && factor.as_integer().abs() <= MAX_MULTIPLIER.into() =>
                {
                    part(a).scaled(factor.as_integer())
                }
                _ => Affine::atom(value),
            },
            _ => Affine::atom(value),
        }
    }

    /// `self + other * factor`
    pub fn plus(&self, other: &Affine, factor: i128) -> Affine {
        let mut sum = self.clone();
        sum.constant += other.constant * factor;
        for &(atom, other_factor) in &other.terms {
            match sum.terms.binary_search_by_key(&atom, |&(own, _)| own) {
                Ok(place) => sum.terms[place].1 += other_factor * factor,
                Err(place) => sum.terms.insert(place, (atom, other_factor * factor)),
            }
        }
        sum.terms.retain(|&mut (_, factor)| factor != 0);
        sum
    }

    pub fn minus(&self, other: &Affine) -> Affine {
        self.plus(other, -1)
    }

    pub fn scaled(&self, by: i128) -> Affine {
        Affine::default().plus(self, by)
    }

    pub fn offset(mut self, by: i128) -> Affine {
        self.constant += by;
        self
    }

    /// The other terms.
    pub fn without(&self, atom: Value) -> Affine {
        self.plus(&Affine::atom(atom), -self.factor(atom))
    }

    pub fn atoms(&self) -> impl Iterator<Item = Value> {
        self.terms.iter().map(|&(atom, _)| atom)
    }

    pub fn factor(&self, atom: Value) -> i128 {
        self.terms.iter().find(|&&(own, _)| own == atom).map_or(0, |&(_, factor)| factor)
    }

    /// Whether it is safe in `i128` to multiply this by a factor of another such sum, or to evaluate it at any 64-bit
    /// values. The first needs 120 bits for the constant, and the second 88 for the terms.
    pub fn is_small(&self) -> bool {
        const MAX_TERMS: usize = 16;
        const FACTOR_LIMIT: i128 = 1 << 20;
        const CONSTANT_LIMIT: i128 = 1 << 100;
        self.terms.len() <= MAX_TERMS
            && self.constant.abs() < CONSTANT_LIMIT
            && self.terms.iter().all(|&(_, factor)| factor.abs() < FACTOR_LIMIT)
    }
}
