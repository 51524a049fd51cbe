//! Indices as polynomials, so that a stride may be a product of extents.

use crate::ir::{BinaryOp, Builder, Definition, Function, MAX_ELEMENTS, Op, Region, Scalar, UnaryOp, Value};
use smallvec::{SmallVec, smallvec};
use std::collections::BTreeMap;

/// How many operations are taken apart for one value. That is enough for an offset into an array of the highest rank.
const MAX_OPERATIONS: u32 = 64;
/// A product with more terms than this stays an atom.
pub(super) const MAX_TERMS: usize = 32;

/// Values to be multiplied, oldest first. One may occur several times.
pub type Factors = SmallVec<[Value; 3]>;

/// A sum of products of *atoms*, which are the `i64` values that are no sum or product themselves. It wraps as `i64`
/// does, so it always equals the value that it was made from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Polynomial {
    /// No coefficient is zero.
    terms: BTreeMap<Factors, i64>,
}

impl Polynomial {
    pub fn number(number: i64) -> Self {
        Self::term(Factors::new(), number)
    }

    pub fn atom(value: Value) -> Self {
        Self::term(smallvec![value], 1)
    }

    pub fn term(factors: Factors, coefficient: i64) -> Self {
        let mut polynomial = Polynomial::default();
        polynomial.add_term(factors, coefficient);
        polynomial
    }

    pub fn of(function: &Function, value: Value) -> Self {
        Self::of_open(function, value, &|_| true)
    }

    /// Values from outside `region` are not taken apart, so a kernel has all the atoms that it needs.
    pub fn within(function: &Function, value: Value, region: Region) -> Self {
        Self::of_open(function, value, &|part| function.defined_in(part, region))
    }

    /// `value` as a single term: only products are taken apart.
    pub fn of_factors(function: &Function, value: Value) -> Self {
        Self::of_open(function, value, &|part| {
            matches!(function.producing_op(part), Some(Op::Binary(BinaryOp::Mul, ..)))
        })
    }

    /// Only the values that are `open` are taken apart.
    fn of_open(function: &Function, value: Value, open: &dyn Fn(Value) -> bool) -> Self {
        let mut fuel = MAX_OPERATIONS;
        Self::expand(function, value, open, &mut fuel)
    }

    fn expand(function: &Function, value: Value, open: &dyn Fn(Value) -> bool, fuel: &mut u32) -> Self {
        if let Some(number) = function.integer(value) {
            return Self::number(number);
        }
        if *fuel == 0 || function.scalar(value) != Scalar::I64 || !open(value) {
            return Self::atom(value);
        }
        match function.producing_op(value) {
            Some(&Op::Unary(UnaryOp::Neg, operand)) => {
                *fuel -= 1;
                Self::expand(function, operand, open, fuel).scaled(-1)
            }
            Some(&Op::Binary(op @ (BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul), left, right)) => {
                *fuel -= 1;
                let left = Self::expand(function, left, open, fuel);
                let right = Self::expand(function, right, open, fuel);
                match op {
                    BinaryOp::Add => left.plus(&right),
                    BinaryOp::Sub => left.minus(&right),
                    _ if left.terms.len() * right.terms.len() <= MAX_TERMS => left.times(&right),
                    _ => Self::atom(value),
                }
            }
            _ => Self::atom(value),
        }
    }

    /// The offset of `index` in `shape`.
    pub fn row_major(function: &Function, index: &[Value], shape: &[Value]) -> Self {
        let mut offset = Self::default();
        for (&subscript, &extent) in index.iter().zip(shape) {
            offset = offset.times(&Self::of(function, extent)).plus(&Self::of(function, subscript));
        }
        offset
    }

    /// Whether it is a short sum of extents and of the indices of parallel loops, and so cannot wrap.
    pub fn is_far_from_overflow(&self, function: &Function) -> bool {
        // Each term is then at most 2⁵⁷, and their sum at most 2⁶⁰.
        const MAX_COEFFICIENT: u64 = 2;
        const MAX_SUMMANDS: usize = 8;
        let is_bounded = |atom: Value| match function.definition(atom) {
            Definition::Extent(..) => true,
            Definition::Parameter(region, axis) => match function.owning_op(region) {
                Some(op) => op.regions()[0] == region && axis < op.space().unwrap_or_default().len(),
                None => false,
            },
            _ => false,
        };
        let is_small = |(factors, coefficient): (&[Value], i64)| match *factors {
            [] => coefficient.unsigned_abs() <= MAX_ELEMENTS as u64,
            [atom] => coefficient.unsigned_abs() <= MAX_COEFFICIENT && is_bounded(atom),
            _ => false,
        };
        self.terms.len() <= MAX_SUMMANDS && self.terms().all(is_small)
    }

    fn add_term(&mut self, mut factors: Factors, coefficient: i64) {
        factors.sort_unstable();
        let sum = self.terms.remove(&factors).unwrap_or(0).wrapping_add(coefficient);
        if sum != 0 {
            self.terms.insert(factors, sum);
        }
    }

    pub fn terms(&self) -> impl Iterator<Item = (&[Value], i64)> {
        self.terms.iter().map(|(factors, &coefficient)| (&factors[..], coefficient))
    }

    /// The factors of all terms. An atom is repeated as often as it occurs.
    pub fn atoms(&self) -> impl Iterator<Item = Value> {
        self.terms.keys().flatten().copied()
    }

    pub fn is_zero(&self) -> bool {
        self.terms.is_empty()
    }

    pub fn as_number(&self) -> Option<i64> {
        let has_atoms = self.atoms().next().is_some();
        if has_atoms { None } else { Some(self.constant()) }
    }

    /// The term that has no atom.
    pub fn constant(&self) -> i64 {
        self.terms.get(&Factors::new()).copied().unwrap_or(0)
    }

    pub fn plus(&self, other: &Self) -> Self {
        let mut sum = self.clone();
        for (factors, coefficient) in other.terms() {
            sum.add_term(factors.into(), coefficient);
        }
        sum
    }

    pub fn minus(&self, other: &Self) -> Self {
        self.plus(&other.scaled(-1))
    }

    pub fn offset(&self, by: i64) -> Self {
        self.plus(&Self::number(by))
    }

    pub fn scaled(&self, by: i64) -> Self {
        self.times(&Self::number(by))
    }

    pub fn times(&self, other: &Self) -> Self {
        let mut product = Polynomial::default();
        for (left, left_coefficient) in self.terms() {
            for (right, right_coefficient) in other.terms() {
                let factors = left.iter().chain(right).copied().collect();
                product.add_term(factors, left_coefficient.wrapping_mul(right_coefficient));
            }
        }
        product
    }

    /// The terms that have an atom which is `chosen`, and the others.
    pub fn partition(&self, chosen: impl Fn(Value) -> bool) -> (Self, Self) {
        let terms = self.terms.clone().into_iter();
        let (with, without) = terms.partition(|(factors, _)| factors.iter().any(|&atom| chosen(atom)));
        (Polynomial { terms: with }, Polynomial { terms: without })
    }

    /// The quotient and the rest, where the rest has the terms that are no multiple of `coefficient * factors`.
    pub fn divide(&self, factors: &[Value], coefficient: i64) -> (Self, Self) {
        let (mut quotient, mut rest) = (Polynomial::default(), Polynomial::default());
        for (own_factors, own_coefficient) in self.terms() {
            match without(own_factors, factors) {
                Some(left) if own_coefficient.checked_rem(coefficient) == Some(0) => {
                    quotient.add_term(left, own_coefficient / coefficient)
                }
                _ => rest.add_term(own_factors.into(), own_coefficient),
            }
        }
        (quotient, rest)
    }

    /// The quotient, if `divisor` leaves no rest.
    pub fn exact_quotient(&self, divisor: &Self) -> Option<Self> {
        // Long division: the divisor's term of the highest degree says what the next terms of the quotient are.
        let (factors, coefficient) = divisor.terms().max_by_key(|&(factors, _)| (factors.len(), factors))?;
        let (mut quotient, mut rest) = (Polynomial::default(), self.clone());
        for _ in 0..MAX_TERMS {
            let (step, _) = rest.divide(factors, coefficient);
            if step.is_zero() {
                break;
            }
            rest = rest.minus(&step.times(divisor));
            quotient = quotient.plus(&step);
        }
        rest.is_zero().then_some(quotient)
    }

    /// Replaces each of `atoms` with the polynomial at its place in `replacements`.
    pub fn substitute(&self, atoms: &[Value], replacements: &[Self]) -> Self {
        let mut sum = Polynomial::default();
        for (factors, coefficient) in self.terms() {
            let mut product = Self::number(coefficient);
            for &factor in factors {
                product = match atoms.iter().position(|&atom| atom == factor) {
                    Some(place) => product.times(&replacements[place]),
                    None => product.times(&Self::atom(factor)),
                };
            }
            sum = sum.plus(&product);
        }
        sum
    }

    /// The stride and the rest, if this is `stride * atom + rest` with `atom` in neither.
    pub fn linear_in(&self, atom: Value) -> Option<(Self, Self)> {
        let (stride, rest) = self.divide(&[atom], 1);
        let is_linear = stride.atoms().all(|other| other != atom);
        is_linear.then_some((stride, rest))
    }

    /// Computes it from the values that `atom` gives. The oldest atoms are added first, so that the builder can take
    /// the leading part of the sum out of inner loops.
    pub fn emit(&self, b: &mut Builder, atom: impl Fn(Value) -> Value) -> Value {
        let mut terms: Vec<(Vec<Value>, i64)> = Vec::new();
        for (factors, coefficient) in self.terms() {
            let mut factors: Vec<Value> = factors.iter().map(|&factor| atom(factor)).collect();
            factors.sort_by_key(|&factor| b.depth_of(factor));
            terms.push((factors, coefficient));
        }
        terms.sort_by_key(|(factors, _)| factors.last().and_then(|&factor| b.depth_of(factor)));
        let mut sum = b.i64(0);
        for (factors, coefficient) in terms {
            let mut product = b.i64(if coefficient == -1 { 1 } else { coefficient });
            for factor in factors {
                product = b.mul(product, factor);
            }
            sum = if coefficient == -1 { b.sub(sum, product) } else { b.add(sum, product) };
        }
        sum
    }
}

/// `factors` less one of each of `removed`, if it has them all.
fn without(factors: &[Value], removed: &[Value]) -> Option<Factors> {
    let mut left = Factors::from(factors);
    for factor in removed {
        let place = left.iter().position(|other| other == factor)?;
        left.remove(place);
    }
    Some(left)
}
