//! Uniformity analysis: how each value of a region changes from one index to the next, which is what putting the lanes
//! on that index would mean.
//!
//! Along j, `i * n` is uniform, `i * n + 2 * j` has the stride 2, and `a[j]` is irregular.

use crate::analysis::{has_assertion, has_effect};
use crate::ir::{BinaryOp, Function, Inst, Op, Region, Scalar, Value};
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variety {
    /// The value grows by this much from one index to the next, at least away from edges. This is an estimate for the
    /// cost model, and no code may rely on it.
    Stride(i64),
    Irregular,
}

impl Variety {
    /// Up to this stride, neighbours share cache lines, and a CPU reads them with a few plain loads and a shuffle.
    pub const NEAR_STRIDE: i64 = 4;

    pub fn is_near(self) -> bool {
        matches!(self, Variety::Stride(stride) if (-Self::NEAR_STRIDE..=Self::NEAR_STRIDE).contains(&stride))
    }

    /// Whether neighbours read different elements of the same few cache lines.
    pub fn is_coalesced(self) -> bool {
        self.is_near() && self != Variety::Stride(0)
    }
}

/// Values that are absent are certain to be the same on all active lanes.
pub struct Variation(FxHashMap<Value, Variety>);

impl Variation {
    /// How the values of `region` depend on `index`.
    pub fn of(function: &Function, region: Region, index: Value) -> Self {
        Self::solve(function, region, index, false)
    }

    /// The same, but every array and fold that the region makes counts as varying, since each lane gets its own.
    pub fn across_lanes(function: &Function, region: Region, index: Value) -> Self {
        Self::solve(function, region, index, true)
    }

    fn solve(function: &Function, region: Region, index: Value, across_lanes: bool) -> Self {
        let mut variation = Variation([(index, Variety::Stride(1))].into_iter().collect());
        // Loops carry variation backwards, so they are visited until nothing new varies.
        let has_loops = function.region_contains(region, &|op| matches!(op, Op::Loop { .. }));
        loop {
            let varying_before = variation.0.len();
            variation.visit(function, region, across_lanes);
            if !has_loops || variation.0.len() == varying_before {
                return variation;
            }
        }
    }

    pub fn varies(&self, value: Value) -> bool {
        self.0.contains_key(&value)
    }

    pub fn variety(&self, value: Value) -> Variety {
        self.0.get(&value).copied().unwrap_or(Variety::Stride(0))
    }

    /// Whether anything in `inst` varies.
    pub fn affects(&self, function: &Function, inst: Inst) -> bool {
        function.free_values(inst).iter().any(|&value| self.varies(value))
    }

    /// Divides the instructions of `region` into those that are uniform and can run once ahead of the loop, and the
    /// rest.
    pub fn split(&self, function: &Function, region: Region) -> (Vec<Inst>, Vec<Inst>) {
        let (mut early, mut late) = (Vec::new(), Vec::new());
        let mut late_values: FxHashSet<Value> = FxHashSet::default();
        let mut follows_late_check = false;
        let mut follows_late_assertion = false;
        let may_rely_on_check = |op: &Op| matches!(op, Op::Index { .. } | Op::Loop { trips: None, .. });
        for &inst in function.insts(region) {
            let results = function.results(inst);
            let is_late = |&value: &Value| self.varies(value) || late_values.contains(&function.defining_value(value));
            let must_wait = function.free_values(inst).iter().any(is_late)
                || results.iter().any(|&result| self.varies(result) || function.is_array(result))
                || (follows_late_check && function.contains(inst, &may_rely_on_check))
                || (follows_late_assertion && has_effect(function, inst));
            if must_wait {
                late.push(inst);
                late_values.extend(results);
                follows_late_check |= results.is_empty();
                follows_late_assertion |= has_assertion(function, inst);
            } else {
                early.push(inst);
            }
        }
        (early, late)
    }

    /// Marks `values` as irregular.
    fn mark(&mut self, values: &[Value]) {
        self.0.extend(values.iter().map(|&value| (value, Variety::Irregular)));
    }

    /// Marks each carried value whose source varies.
    fn carry(&mut self, carried: &[Value], sources: &[Value]) {
        for (&current, &source) in carried.iter().zip(sources) {
            if self.varies(source) {
                self.mark(&[current]);
            }
        }
    }

    fn visit(&mut self, function: &Function, region: Region, across_lanes: bool) {
        for &inst in function.insts(region) {
            let (op, results) = (function.op(inst), function.results(inst));
            let operand_varies = op.operands().iter().any(|&operand| self.varies(operand));
            match *op {
                Op::If { then, otherwise, .. } => {
                    self.visit(function, then, across_lanes);
                    self.visit(function, otherwise, across_lanes);
                    for (k, &result) in results.iter().enumerate() {
                        let (a, b) = (function.yields(then)[k], function.yields(otherwise)[k]);
                        if operand_varies || self.varies(a) || self.varies(b) {
                            self.0.insert(result, if self.varies(a) { self.variety(a) } else { Variety::Irregular });
                        }
                    }
                }
                Op::Loop { trips, ref init, body } => {
                    let carried = function.carried(body);
                    self.carry(carried, init);
                    self.visit(function, body, across_lanes);
                    self.carry(carried, function.yields(body));
                    let exit_varies = |&inst: &Inst| matches!(*function.op(inst), Op::While(test) if self.varies(test));
                    let diverges =
                        trips.is_some_and(|trips| self.varies(trips)) || function.insts(body).iter().any(exit_varies);
                    for (&result, &current) in results.iter().zip(carried) {
                        if diverges || self.varies(current) {
                            self.mark(&[result]);
                        }
                    }
                }
                _ if op.is_parallel() => {
                    if across_lanes || self.affects(function, inst) {
                        self.mark(results);
                    }
                    if let Op::Scan { ref shape, finish, .. } = *op {
                        self.mark(&function.parameters(finish)[shape.len()..]);
                    }
                    for nested in op.regions() {
                        self.visit(function, nested, across_lanes);
                    }
                }
                Op::Vector(_) | Op::Copy(_) if across_lanes => self.mark(results),
                _ if operand_varies && !results.is_empty() => {
                    self.0.insert(results[0], self.of_result(function, op));
                }
                _ => {}
            }
        }
    }

    fn of_result(&self, function: &Function, op: &Op) -> Variety {
        use Variety::*;
        let stride = |found: Option<i64>| found.map_or(Irregular, Stride);
        match *op {
            Op::Binary(op, a, b) if function.scalar(a) == Scalar::I64 => match (op, self.variety(a), self.variety(b)) {
                (BinaryOp::Add, Stride(x), Stride(y)) => stride(x.checked_add(y)),
                (BinaryOp::Sub, Stride(x), Stride(y)) => stride(x.checked_sub(y)),
                (BinaryOp::Mul, Stride(0), Stride(0)) => Stride(0),
                (BinaryOp::Mul, Stride(x), Stride(0)) => {
                    stride(function.integer(b).and_then(|factor| x.checked_mul(factor)))
                }
                // The row of a flat index seldom changes.
                (BinaryOp::Div, Stride(1), Stride(0)) if function.constant(b).is_none() => Stride(0),
                (BinaryOp::Min | BinaryOp::Max, Stride(x), Stride(0))
                | (BinaryOp::Min | BinaryOp::Max, Stride(0), Stride(x)) => Stride(x),
                // A column, or an index that upsamples, costs about as much as a contiguous one.
                (BinaryOp::Rem | BinaryOp::Shr, Stride(1), Stride(0)) => Stride(1),
                (BinaryOp::Div, Stride(1), Stride(0)) if matches!(function.integer(b), Some(2 | 4)) => Stride(1),
                _ => Irregular,
            },
            Op::Select(_, a, _) if self.varies(a) => self.variety(a),
            _ => Irregular,
        }
    }
}
