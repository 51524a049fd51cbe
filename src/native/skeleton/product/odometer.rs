//! Counts through a box in row-major order, dividing only at the start.

use crate::llvm::{Code, Reg, Var};

pub struct Odometer<'a> {
    extents: &'a [Reg],
    digits: Vec<Var>,
}

impl<'a> Odometer<'a> {
    /// The index in a box of these extents that has that row-major offset.
    pub fn digits_of(code: &Code, mut offset: Reg, extents: &[Reg]) -> Vec<Reg> {
        let mut digits = vec![offset; extents.len()];
        for axis in (1..extents.len()).rev() {
            let extent = code.max(extents[axis], code.i64(1));
            digits[axis] = code.rem(offset, extent);
            offset = code.div(offset, extent);
            digits[0] = offset;
        }
        digits
    }

    pub fn new(code: &Code, extents: &'a [Reg], first: &[Reg]) -> Self {
        Odometer { extents, digits: code.vars(first) }
    }

    pub fn digits(&self, code: &Code) -> Vec<Reg> {
        code.get_all(&self.digits)
    }

    pub fn advance(&self, code: &Code) {
        let mut carry = code.i64(1);
        for (axis, &digit) in self.digits.iter().enumerate().rev() {
            let next = code.add(code.get(digit), carry);
            let wraps = code.and(code.bool(axis > 0), code.equal(next, self.extents[axis]));
            code.set(digit, code.select(wraps, code.i64(0), next));
            carry = code.resize_unsigned(wraps, 64);
        }
    }
}
