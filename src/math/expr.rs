//! Extends [`crate::ir::expr`] with multiply-adds that suit the target, polynomials and tables.

use super::Features;
use crate::ir::expr::{self, Operand};
use crate::ir::{Constant, Op, Scalar};

pub type Formula<'a> = expr::Formula<'a, Features>;
pub type Expr<'a> = expr::Expr<'a, Features>;

/// A polynomial of this many coefficients is evaluated as two chains.
const MIN_SPLIT_COEFFICIENTS: usize = 10;

/// Numbers that differ between `f32` and `f64`.
pub struct Table {
    pub single: &'static [f32],
    pub double: &'static [f64],
}

impl Expr<'_> {
    pub fn is_single(self) -> bool {
        self.scalar() == Scalar::F32
    }

    pub fn features(self) -> Features {
        self.formula.context
    }

    /// The numbers in `table` for this expression's type.
    pub fn numbers(self, table: &Table) -> Vec<f64> {
        if self.is_single() { table.single.iter().copied().map(f64::from).collect() } else { table.double.to_vec() }
    }

    /// The minimum, except that a NaN in `self` stays. That takes one instruction where `Min` takes three.
    pub fn at_most(self, limit: impl Operand<Self>) -> Self {
        self.unless(self.gt(limit), limit)
    }

    /// The maximum, except that a NaN in `self` stays.
    pub fn at_least(self, limit: impl Operand<Self>) -> Self {
        self.unless(self.lt(limit), limit)
    }

    /// `self * factor + addend`, rounded once if the target can, and otherwise twice.
    pub fn mul_add(self, factor: impl Operand<Self>, addend: impl Operand<Self>) -> Self {
        if self.features().fma {
            self.formula.pure(Op::Fma(self.value, factor.beside(self).value, addend.beside(self).value))
        } else {
            self * factor + addend
        }
    }

    pub fn polynomial(self, table: &Table) -> Self {
        let coefficients = self.numbers(table);
        if coefficients.len() < MIN_SPLIT_COEFFICIENTS {
            return self.horner(coefficients.into_iter());
        }
        // Two chains halve the latency for one more multiply. The largest terms stay in one, which rounds less.
        let (head, tail) = coefficients.split_at(2);
        let chain = |first: usize| (self * self).horner(tail[first..].iter().copied().step_by(2));
        let odd = chain(1);
        let even = chain(0);
        odd.mul_add(self, even).mul_add(self, head[1]).mul_add(self, head[0])
    }

    fn horner(self, mut coefficients: impl DoubleEndedIterator<Item = f64>) -> Self {
        let highest = self.constant(coefficients.next_back().expect("the table covers this type"));
        coefficients.rfold(highest, |sum, coefficient| sum.mul_add(self, coefficient))
    }

    /// The element of `table` at this index, which must be in range, as an `f64`.
    pub fn look_up(self, table: &[u32]) -> Self {
        let item = |&item: &u32| self.formula.literal(Constant::from_integer(Scalar::F64, item.into())).value;
        let array = self.formula.pure(Op::Vector(table.iter().map(item).collect())).value;
        self.formula.pure(Op::Index { array, index: vec![self.convert(Scalar::I64).value] })
    }
}
