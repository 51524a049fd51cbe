//! Bounds on each integer that hold wherever it is defined.

use crate::ir::{BinaryOp, Definition, Function, MAX_ELEMENTS, Op, Region, Scalar, UnaryOp, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub least: i128,
    pub greatest: i128,
}

impl Interval {
    fn new(least: i128, greatest: i128) -> Self {
        Interval { least, greatest }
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
    pub fn of_function(f: &Function) -> Self {
        let initial = f.values().map(|value| match (f.constant(value), f.definition(value)) {
            (Some(known), _) if !known.scalar().is_float() => Interval::new(known.as_integer(), known.as_integer()),
            (_, Definition::Extent(..)) => Interval::new(0, MAX_ELEMENTS.into()),
            _ => Interval::of_type(f.scalar(value)),
        });
        let mut intervals = Intervals(initial.collect());
        intervals.visit(f, Function::ROOT);
        intervals
    }

    pub fn of(&self, value: Value) -> Interval {
        self.0[value.index()]
    }

    pub fn fits(&self, value: Value, scalar: Scalar) -> bool {
        self.of(value).fits(scalar)
    }

    /// Whether `value` is so far from overflow that it can be moved by a few lanes, or subtracted from another such.
    pub fn is_tame(&self, value: Value) -> bool {
        let interval = self.of(value);
        -(1 << 61) < interval.least && interval.greatest < 1 << 61
    }

    /// The operand and the count, if `op` shifts an index right by a bit or two, as upsampling does.
    pub fn small_shift(&self, f: &Function, op: &Op) -> Option<(Value, u32)> {
        let &Op::Binary(op, a, b) = op else { return None };
        let shift = match (op, f.integer(b)?) {
            (BinaryOp::Shr, count @ 1..=2) => count as u32,
            (BinaryOp::Div, divisor @ (2 | 4)) if self.of(a).least >= 0 => divisor.ilog2(),
            _ => return None,
        };
        (f.scalar(a) == Scalar::I64 && self.is_tame(a)).then_some((a, shift))
    }

    /// Bounds on the exact result, before it wraps.
    pub fn of_binary(&self, op: BinaryOp, a: Value, b: Value) -> Option<Interval> {
        let (a, b) = (self.of(a), self.of(b));
        let corners = |op: fn(i128, i128) -> i128| {
            let corners =
                [op(a.least, b.least), op(a.least, b.greatest), op(a.greatest, b.least), op(a.greatest, b.greatest)];
            corners.into_iter().map(|corner| Interval::new(corner, corner)).reduce(Interval::union)
        };
        let natural = a.least >= 0 && b.least >= 0;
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
                [a, b].into_iter().filter(|x| x.least >= 0).map(|x| x.greatest).min().map(|most| Interval::new(0, most))
            }
            BinaryOp::Or | BinaryOp::Xor if natural => {
                Some(Interval::new(0, (a.greatest.max(b.greatest) as u128 + 1).next_power_of_two() as i128 - 1))
            }
            BinaryOp::Shr => Some(a.union(Interval::new(0, 0))),
            _ => None,
        }
    }

    fn visit(&mut self, f: &Function, region: Region) {
        for &inst in f.insts(region) {
            let (op, results) = (f.op(inst), f.results(inst));
            let limits = match op {
                Op::Loop { trips, .. } => trips.as_slice(),
                _ => op.space().unwrap_or_default(),
            };
            let indexed = op.regions().into_iter().enumerate().filter(|&(k, _)| k != 1).map(|(_, region)| region);
            for region in indexed {
                for (&index, &limit) in f.parameters(region).iter().zip(limits) {
                    let most = if op.is_parallel() { MAX_ELEMENTS } else { i64::MAX };
                    self.0[index.index()] = Interval::new(0, self.of(limit).greatest.clamp(1, most.into()) - 1);
                }
            }
            op.regions().into_iter().for_each(|region| self.visit(f, region));
            for (k, &result) in results.iter().enumerate() {
                let scalar = f.scalar(result);
                if scalar.is_integer()
                    && !f.is_array(result)
                    && let Some(found) = self.of_result(f, op, k).filter(|found| found.fits(scalar))
                {
                    self.0[result.index()] = found;
                }
            }
        }
    }

    fn of_result(&self, f: &Function, op: &Op, k: usize) -> Option<Interval> {
        match *op {
            Op::Binary(BinaryOp::Shr, a, b)
                if f.integer(b).is_some_and(|count| (0..f.scalar(a).bits().into()).contains(&count)) =>
            {
                Some(Interval::new(self.of(a).least >> self.of(b).least, self.of(a).greatest >> self.of(b).least))
            }
            Op::Binary(op, a, b) => self.of_binary(op, a, b),
            Op::Unary(UnaryOp::Neg, a) => Some(Interval::new(-self.of(a).greatest, -self.of(a).least)),
            Op::Unary(UnaryOp::Abs, a) => Some(Interval::new(0, self.of(a).greatest.max(-self.of(a).least))),
            Op::Unary(UnaryOp::Popcount | UnaryOp::Clz | UnaryOp::Ctz, a) => {
                Some(Interval::new(0, f.scalar(a).bits().into()))
            }
            Op::Convert(_, a) if !f.scalar(a).is_float() => Some(self.of(a)),
            Op::Select(_, a, b) => Some(self.of(a).union(self.of(b))),
            Op::If { then, otherwise, .. } => Some(self.of(f.yields(then)[k]).union(self.of(f.yields(otherwise)[k]))),
            _ => None,
        }
    }
}
