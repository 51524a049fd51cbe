//! Bounds on each integer that hold wherever it is defined.
//!
//! One forward walk finds them, from constants, extents and the indices of loops. They owe nothing to checks or
//! branches, so they stay true wherever an instruction moves. A value that may wrap, or that a loop carries, has the
//! whole range of its type.

use super::indices::is_operator;
use crate::ir::{BinaryOp, Definition, Function, MAX_ELEMENTS, Op, Region, Scalar, UnaryOp, Value};

/// The difference of two numbers of less than this size is under 2⁶², which leaves room in an `i64` for a few lanes.
const SAFE_MAGNITUDE: i128 = 1 << 61;

/// Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub least: i128,
    pub greatest: i128,
}

impl Interval {
    fn new(least: i128, greatest: i128) -> Self {
        Interval { least, greatest }
    }

    fn point(number: i128) -> Self {
        Interval::new(number, number)
    }

    fn of_type(scalar: Scalar) -> Self {
        let (least, greatest) = scalar.range();
        Interval { least, greatest }
    }

    fn union(self, other: Self) -> Self {
        Interval::new(self.least.min(other.least), self.greatest.max(other.greatest))
    }

    pub fn fits(self, scalar: Scalar) -> bool {
        self.union(Interval::of_type(scalar)) == Interval::of_type(scalar)
    }
}

pub struct Intervals(Vec<Interval>);

impl Intervals {
    pub fn of_function(function: &Function) -> Self {
        let initial = function.values().map(|value| match (function.constant(value), function.definition(value)) {
            (Some(known), _) if !known.scalar().is_float() => Interval::point(known.as_integer()),
            (_, Definition::Extent(..)) => Interval::new(0, MAX_ELEMENTS.into()),
            _ => Interval::of_type(function.scalar(value)),
        });
        let mut intervals = Intervals(initial.collect());
        intervals.visit(function, Function::ROOT);
        intervals
    }

    pub fn of(&self, value: Value) -> Interval {
        self.0[value.index()]
    }

    pub fn fits(&self, value: Value, scalar: Scalar) -> bool {
        self.of(value).fits(scalar)
    }

    /// Whether `value` is so far from overflow that it can be moved by a few lanes, or subtracted from another such.
    pub fn is_far_from_overflow(&self, value: Value) -> bool {
        let interval = self.of(value);
        -SAFE_MAGNITUDE < interval.least && interval.greatest < SAFE_MAGNITUDE
    }

    /// The operand and the count, if `op` shifts an index right by a bit or two, as upsampling does.
    pub fn small_shift(&self, function: &Function, op: &Op) -> Option<(Value, u32)> {
        let &Op::Binary(op, a, b) = op else { return None };
        let shift = match (op, function.integer(b)?) {
            (BinaryOp::Shr, count @ 1..=2) => count as u32,
            (BinaryOp::Div, divisor @ (2 | 4)) if self.of(a).least >= 0 => divisor.ilog2(),
            _ => return None,
        };
        (function.scalar(a) == Scalar::I64 && self.is_far_from_overflow(a)).then_some((a, shift))
    }

    /// Bounds on the exact result, before it wraps.
    pub fn of_binary(&self, op: BinaryOp, a: Value, b: Value) -> Option<Interval> {
        let (a, b) = (self.of(a), self.of(b));
        let corners = |op: fn(i128, i128) -> i128| {
            let corners =
                [op(a.least, b.least), op(a.least, b.greatest), op(a.greatest, b.least), op(a.greatest, b.greatest)];
            corners.into_iter().map(Interval::point).reduce(Interval::union)
        };
        match op {
            BinaryOp::Add => corners(|x, y| x + y),
            BinaryOp::Sub => corners(|x, y| x - y),
            BinaryOp::Mul => corners(i128::saturating_mul),
            BinaryOp::Min => corners(i128::min),
            BinaryOp::Max => corners(i128::max),
            BinaryOp::Div if b.least >= 0 => corners(|x, y| x / y.max(1)),
            BinaryOp::Rem => {
                let most = (b.least.abs().max(b.greatest.abs()) - 1).max(0);
                Some(Interval::new(a.least.clamp(-most, 0), a.greatest.clamp(0, most)))
            }
            BinaryOp::And => {
                let nonnegative = [a, b].into_iter().filter(|operand| operand.least >= 0);
                Some(Interval::new(0, nonnegative.map(|operand| operand.greatest).min()?))
            }
            BinaryOp::Or | BinaryOp::Xor if a.least >= 0 && b.least >= 0 => {
                let bits = i128::BITS - a.greatest.max(b.greatest).leading_zeros();
                Some(Interval::new(0, (1 << bits) - 1))
            }
            BinaryOp::Shr => Some(a.union(Interval::point(0))),
            _ => None,
        }
    }

    fn visit(&mut self, function: &Function, region: Region) {
        for &inst in function.insts(region) {
            let op = function.op(inst);
            for nested in op.regions() {
                self.bound_indices(function, op, nested);
                self.visit(function, nested);
            }
            for (k, &result) in function.results(inst).iter().enumerate() {
                let scalar = function.scalar(result);
                if scalar.is_integer()
                    && !function.is_array(result)
                    && let Some(exact) = self.of_result(function, op, k)
                    && exact.fits(scalar)
                {
                    self.0[result.index()] = exact;
                }
            }
        }
    }

    fn bound_indices(&mut self, function: &Function, owner: &Op, region: Region) {
        let (extents, greatest_extent) = match owner {
            Op::Loop { trips, .. } => (trips.as_slice(), i64::MAX),
            _ if is_operator(function, region) => return,
            _ => (owner.space().unwrap_or_default(), MAX_ELEMENTS),
        };
        for (&index, &extent) in function.parameters(region).iter().zip(extents) {
            let trips = self.of(extent).greatest.clamp(1, greatest_extent.into());
            self.0[index.index()] = Interval::new(0, trips - 1);
        }
    }

    /// Bounds on result `k` of `op`, before it wraps.
    fn of_result(&self, function: &Function, op: &Op, k: usize) -> Option<Interval> {
        match *op {
            Op::Binary(BinaryOp::Shr, a, b)
                if function.integer(b).is_some_and(|count| (0..function.scalar(a).bits().into()).contains(&count)) =>
            {
                let count = self.of(b).least;
                Some(Interval::new(self.of(a).least >> count, self.of(a).greatest >> count))
            }
            Op::Binary(op, a, b) => self.of_binary(op, a, b),
            Op::Unary(UnaryOp::Neg, a) => Some(Interval::new(-self.of(a).greatest, -self.of(a).least)),
            Op::Unary(UnaryOp::Abs, a) => Some(Interval::new(0, self.of(a).greatest.max(-self.of(a).least))),
            Op::Unary(UnaryOp::Popcount | UnaryOp::Clz | UnaryOp::Ctz, a) => {
                Some(Interval::new(0, function.scalar(a).bits().into()))
            }
            Op::Convert(_, a) if !function.scalar(a).is_float() => Some(self.of(a)),
            Op::Select(_, a, b) => Some(self.of(a).union(self.of(b))),
            Op::If { then, otherwise, .. } => {
                Some(self.of(function.yields(then)[k]).union(self.of(function.yields(otherwise)[k])))
            }
            _ => None,
        }
    }
}
