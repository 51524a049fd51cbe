//! Common operations and index arithmetic, as one call each.

use super::Builder;
use crate::ir::{BinaryOp, CompareOp, Constant, Failure, Op, Operator, Scalar, UnaryOp, Value};
use std::sync::Arc;

/// The longest inner axis of constant length that an empty placeholder keeps. `Fft` needs the last extent of its operand
/// to stay the constant 2. A huge constant must not stay, since loops and tables over that axis would still be made.
const MAX_PLACEHOLDER_ROW: i64 = 255;

impl Operator {
    /// The one that applies a commutative operation to one scalar.
    pub fn of(b: &mut Builder, op: BinaryOp, scalar: Scalar) -> Operator {
        let operands = b.open_element(&[scalar; 2]);
        let result = b.binary(op, operands[0], operands[1]);
        Operator { region: b.close(vec![result]), identity: op.identity(scalar).map(|neutral| vec![neutral]) }
    }
}

impl Builder {
    pub fn i64(&mut self, value: i64) -> Value {
        self.literal(Constant::i64(value))
    }

    pub fn bool(&mut self, value: bool) -> Value {
        self.literal(Constant::bool(value))
    }

    pub fn zero(&mut self, scalar: Scalar) -> Value {
        self.literal(Constant::zero(scalar))
    }

    pub fn unary(&mut self, op: UnaryOp, a: Value) -> Value {
        self.pure(Op::Unary(op, a))
    }

    pub fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Value {
        self.pure(Op::Binary(op, a, b))
    }

    pub fn compare(&mut self, op: CompareOp, a: Value, b: Value) -> Value {
        self.pure(Op::Compare(op, a, b))
    }

    pub fn add(&mut self, a: Value, b: Value) -> Value {
        self.binary(BinaryOp::Add, a, b)
    }

    pub fn sub(&mut self, a: Value, b: Value) -> Value {
        self.binary(BinaryOp::Sub, a, b)
    }

    pub fn mul(&mut self, a: Value, b: Value) -> Value {
        self.binary(BinaryOp::Mul, a, b)
    }

    pub fn div(&mut self, a: Value, b: Value) -> Value {
        self.binary(BinaryOp::Div, a, b)
    }

    pub fn min(&mut self, a: Value, b: Value) -> Value {
        self.binary(BinaryOp::Min, a, b)
    }

    pub fn max(&mut self, a: Value, b: Value) -> Value {
        self.binary(BinaryOp::Max, a, b)
    }

    /// Of an `i64`.
    pub fn add_constant(&mut self, a: Value, constant: i64) -> Value {
        let constant = self.i64(constant);
        self.add(a, constant)
    }

    /// Of a number that is not negative and far from overflow.
    pub fn div_ceil(&mut self, dividend: Value, divisor: Value) -> Value {
        let (sum, one) = (self.add(dividend, divisor), self.i64(1));
        let padded = self.sub(sum, one);
        self.binary(BinaryOp::Div, padded, divisor)
    }

    pub fn and(&mut self, a: Value, b: Value) -> Value {
        self.binary(BinaryOp::And, a, b)
    }

    pub fn or(&mut self, a: Value, b: Value) -> Value {
        self.binary(BinaryOp::Or, a, b)
    }

    pub fn less(&mut self, a: Value, b: Value) -> Value {
        self.compare(CompareOp::Lt, a, b)
    }

    pub fn select(&mut self, condition: Value, a: Value, b: Value) -> Value {
        self.pure(Op::Select(condition, a, b))
    }

    /// Field by field.
    pub fn select_all(&mut self, condition: Value, if_true: &[Value], if_false: &[Value]) -> Vec<Value> {
        if_true.iter().zip(if_false).map(|(&a, &b)| self.select(condition, a, b)).collect()
    }

    pub fn convert(&mut self, to: Scalar, a: Value) -> Value {
        self.pure(Op::Convert(to, a))
    }

    pub fn index(&mut self, array: Value, index: &[Value]) -> Value {
        self.pure(Op::Index { array, index: index.to_vec() })
    }

    /// A read that is safe at any `index`, which has a subscript for each axis.
    pub fn index_or_zero(&mut self, array: Value, index: &[Value]) -> Value {
        let mut is_inside = self.bool(true);
        for (&subscript, extent) in index.iter().zip(self.shape(array).to_vec()) {
            let on_axis = self.in_bounds(subscript, extent);
            is_inside = self.and(is_inside, on_axis);
        }
        self.branch(is_inside, |b| vec![b.index(array, index)], |b| vec![b.zero(b.scalar(array))])[0]
    }

    /// The element of each of `arrays` at one index.
    pub fn index_all(&mut self, arrays: &[Value], index: &[Value]) -> Vec<Value> {
        arrays.iter().map(|&array| self.index(array, index)).collect()
    }

    pub fn check(&mut self, holds: Value, failure: Failure, details: Vec<Value>) {
        self.push(Op::Check { holds, failure: Arc::new(failure), details });
    }

    /// `0 <= index && index < extent`, in the form that range analysis and the emitter know best.
    pub fn in_bounds(&mut self, index: Value, extent: Value) -> Value {
        let zero = self.i64(0);
        let (above, below) = (self.compare(CompareOp::Le, zero, index), self.less(index, extent));
        self.and(above, below)
    }

    /// The product of `extents`.
    pub fn size(&mut self, extents: &[Value]) -> Value {
        let one = self.i64(1);
        extents.iter().fold(one, |size, &extent| self.mul(size, extent))
    }

    /// The row-major offset of `index` in `shape`.
    pub fn offset(&mut self, index: &[Value], shape: &[Value]) -> Value {
        let zero = self.i64(0);
        index.iter().zip(shape).fold(zero, |outer, (&i, &extent)| {
            let start = self.mul(outer, extent);
            self.add(start, i)
        })
    }

    /// The index in `shape` of a row-major offset.
    pub fn unflatten(&mut self, mut offset: Value, shape: &[Value]) -> Vec<Value> {
        let mut index = vec![offset; shape.len()];
        for axis in (1..shape.len()).rev() {
            index[axis] = self.binary(BinaryOp::Rem, offset, shape[axis]);
            offset = self.binary(BinaryOp::Div, offset, shape[axis]);
            index[0] = offset;
        }
        index
    }

    pub fn generate(&mut self, shape: &[Value], body: impl FnOnce(&mut Self, &[Value]) -> Vec<Value>) -> Vec<Value> {
        let index = self.open_indexed(shape.len());
        let yields = body(self, &index);
        let body = self.close(yields);
        self.push(Op::Generate { shape: shape.to_vec(), body })
    }

    /// An array of zeros, or for an empty `shape` the scalar.
    pub fn zeros(&mut self, scalar: Scalar, shape: &[Value]) -> Value {
        let zero = self.zero(scalar);
        if shape.is_empty() { zero } else { self.generate(shape, |_, _| vec![zero])[0] }
    }

    /// Zeros that stand for `like` on a path that does not make it. An array is empty, except that with `keeps_shape`
    /// it has those of the extents that are known here.
    pub fn placeholder(&mut self, like: Value, keeps_shape: bool) -> Value {
        let empty = self.i64(0);
        let mut shape = Vec::new();
        for (axis, &extent) in self.shape(like).iter().enumerate() {
            let is_short = self.integer(extent).is_some_and(|length| (0..=MAX_PLACEHOLDER_ROW).contains(&length));
            let is_known_here = self.depth_of(extent).is_some();
            let stays = (axis > 0 && is_short) || (keeps_shape && is_known_here);
            shape.push(if stays { extent } else { empty });
        }
        self.zeros(self.scalar(like), &shape)
    }

    pub fn branch(
        &mut self,
        condition: Value,
        then: impl FnOnce(&mut Self) -> Vec<Value>,
        otherwise: impl FnOnce(&mut Self) -> Vec<Value>,
    ) -> Vec<Value> {
        if let Some(known) = self.constant(condition) {
            return if known.is_true() { then(self) } else { otherwise(self) };
        }
        self.open_branch();
        let yields = then(self);
        let then = self.close(yields);
        self.open_branch();
        let yields = otherwise(self);
        let otherwise = self.close(yields);
        self.push(Op::If { condition, then, otherwise })
    }

    /// A `Loop` whose arrays keep their extents. `body` gets the counter and the carried values.
    pub fn repeat(
        &mut self,
        trips: Option<Value>,
        init: &[Value],
        body: impl FnOnce(&mut Self, Value, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let (counter, carried) = self.open_loop(init, |_, _| false);
        let yields = body(self, counter, &carried);
        let body = self.close(yields);
        self.push(Op::Loop { trips, init: init.to_vec(), body })
    }
}
