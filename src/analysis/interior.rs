//! The interior of a loop: the range of its index in which clamps do nothing, boundary tests pass and bounds checks
//! hold. There the body needs none of them, and its reads are plain vector loads.
//!
//! In `generate(n, |i| a[max(i - 1, 0)] + a[min(i + 1, n - 1)])`, the interior has the edges `-1 + i >= 0` and
//! `n - 2 - i >= 0`, and between them the clamps may be assumed to equal `i - 1` and `i + 1`.

use super::affine::Affine;
use super::conditions::conjuncts;
use super::cost::region_cost;
use super::facts::Facts;
use super::instructions::{is_loop, view_reads};
use super::intervals::Intervals;
use crate::ir::{BinaryOp, CompareOp, Function, Inst, Op, Region, Scalar, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// An edge of more elements than this is left to the masked code.
const MAX_EDGE_LENGTH: i128 = 32;
/// In a loop of known length, an edge must also be this many times shorter than the loop.
const MIN_LOOP_TO_EDGE_RATIO: i128 = 4;
/// The slopes that an edge may have: those of plain stencils, and of sampling by two or four. A shift then finds it.
const SLOPES: [i128; 3] = [1, 2, 4];
/// A term below this can be scaled by the greatest slope, and added to a few others, within an `i64`.
const SCALABLE_TERM_LIMIT: i128 = 1 << 58;

/// What a value is in the interior.
#[derive(Clone, Copy, Debug)]
pub enum Assumption {
    Truth(bool),
    Equals(Value),
    /// That index, plus a small number.
    Beside(Value, i64),
}

/// The interior is where `room + slope * index` is not negative. The slope's size is a power of two.
#[derive(Clone, Debug)]
pub struct Edge {
    pub room: Affine,
    pub slope: i64,
}

#[derive(Default)]
pub struct Interior {
    pub edges: Vec<Edge>,
    pub assumptions: FxHashMap<Value, Assumption>,
    /// Whether a guard may leave many indices outside, which then need lanes too.
    pub has_long_edge: bool,
}

impl Interior {
    /// The interior of `index`, a parameter of `region` that runs up to `extent`. The room at each edge can be computed
    /// by arithmetic alone from the region's parameters, what is outside it, and the results of `ready`.
    pub fn of(
        function: &Function,
        intervals: &Intervals,
        region: Region,
        index: Value,
        extent: Value,
        ready: &[Inst],
    ) -> Self {
        Self::with_guards(function, intervals, region, index, extent, ready, FxHashSet::default())
    }

    /// The same, but the `guards` are comparisons that hold in the interior however much of the loop that leaves out.
    pub fn with_guards(
        function: &Function,
        intervals: &Intervals,
        region: Region,
        index: Value,
        extent: Value,
        ready: &[Inst],
        guards: FxHashSet<Value>,
    ) -> Self {
        let mut dependences = FxHashMap::default();
        for &value in ready.iter().flat_map(|&inst| function.results(inst)).chain(function.parameters(region)) {
            dependences.insert(value, if value == index { Dependence::OnIndex } else { Dependence::Invariant });
        }
        let mut finder = Finder {
            function,
            intervals,
            region,
            index,
            extent: Affine::of(function, intervals, extent),
            required: required_conditions(function, region),
            guards,
            dependences,
            interior: Interior::default(),
        };
        function.walk_region(region, &mut |inst| finder.visit(inst));
        finder.interior
    }
}

/// The conditions without which the run fails, or an index wraps round.
fn required_conditions(function: &Function, region: Region) -> FxHashSet<Value> {
    let mut required = FxHashSet::default();
    for inst in function.nested_insts(region) {
        let condition = match *function.op(inst) {
            Op::Check { holds, .. } if function.region_of(inst) == region => holds,
            Op::If { condition, then, otherwise } if wraps_index(function, then, otherwise) => condition,
            _ => continue,
        };
        required.extend(conjuncts(function, condition));
    }
    required
}

/// The conditions under which the element `region` of a map computes a new value, where otherwise it only copies an old
/// one or takes a constant. That is how a slice is updated or padded, wherever it starts and ends.
pub fn slice_guards(function: &Function, region: Region) -> FxHashSet<Value> {
    let is_map = function.owner(region).is_some_and(|owner| matches!(function.op(owner), Op::Generate { .. }));
    let mut guards = FxHashSet::default();
    if !is_map || function.region_contains(region, &is_loop) {
        return guards;
    }
    let is_read = |op: &Op| matches!(op, Op::Index { .. });
    for &inst in function.insts(region) {
        if let Op::If { condition, then, otherwise } = *function.op(inst)
            && function.region_contains(then, &is_read)
            && region_cost(function, otherwise) < region_cost(function, then)
            && view_reads(function, otherwise).is_some()
        {
            guards.extend(conjuncts(function, condition));
        }
    }
    guards
}

/// Whether a branch leaves an index as it is, or else wraps it round.
fn wraps_index(function: &Function, then: Region, otherwise: Region) -> bool {
    function.insts(then).is_empty()
        && function.yields(then).iter().all(|&index| function.scalar(index) == Scalar::I64)
        && function.region_contains(otherwise, &|op| matches!(op, Op::Binary(BinaryOp::Rem, ..)))
}

/// What a value depends on. The variants are ordered, and a result has the greatest of those of its operands.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Dependence {
    /// It can be computed ahead of the loop.
    Invariant,
    /// It follows from the index by arithmetic.
    OnIndex,
    /// It needs more than arithmetic, such as a read.
    Opaque,
}

/// `low + gap <= high`
#[derive(Clone, Copy)]
struct Inequality {
    low: Value,
    high: Value,
    gap: i128,
}

impl Inequality {
    fn less(low: Value, high: Value) -> Self {
        Inequality { low, high, gap: 1 }
    }

    fn at_most(low: Value, high: Value) -> Self {
        Inequality { low, high, gap: 0 }
    }

    fn negated(self) -> Self {
        Inequality { low: self.high, high: self.low, gap: 1 - self.gap }
    }
}

struct Finder<'a> {
    function: &'a Function,
    intervals: &'a Intervals,
    region: Region,
    index: Value,
    extent: Affine,
    required: FxHashSet<Value>,
    guards: FxHashSet<Value>,
    /// What each value in the region depends on. Those that are absent are opaque.
    dependences: FxHashMap<Value, Dependence>,
    interior: Interior,
}

impl Finder<'_> {
    fn dependence(&self, value: Value) -> Dependence {
        match self.dependences.get(&value) {
            Some(&dependence) => dependence,
            None if self.function.defined_in(value, self.region) => Dependence::Opaque,
            None => Dependence::Invariant,
        }
    }

    fn visit(&mut self, inst: Inst) {
        let op = self.function.op(inst);
        if !op.is_arithmetic() {
            return;
        }
        let result = self.function.results(inst)[0];
        let dependence =
            op.operands().iter().map(|&operand| self.dependence(operand)).fold(Dependence::Invariant, Ord::max);
        if dependence != Dependence::Opaque {
            self.dependences.insert(result, dependence);
        }
        if dependence != Dependence::OnIndex {
            return;
        }
        if let Op::Select(condition, then, otherwise) = *op
            && let Some(&Assumption::Truth(holds)) = self.interior.assumptions.get(&condition)
        {
            self.interior.assumptions.insert(result, Assumption::Equals(if holds { then } else { otherwise }));
        }
        if let Op::Binary(BinaryOp::Rem, dividend, divisor) = *op
            && let Some(by) = self.periodic_offset(dividend, divisor)
        {
            let room_above = Affine::within(self.function, self.intervals, divisor, self.region).offset(-1 - by);
            let edges = [Edge { room: Affine::number(by), slope: 1 }, Edge { room: room_above, slope: -1 }];
            self.interior.edges.extend(edges);
            self.interior.assumptions.insert(result, Assumption::Beside(self.index, by as i64));
        }
        self.decide_by_edge(op, result);
    }

    /// If `op` is a comparison or a clamp whose outcome changes at an edge, adds that edge and the outcome inside it.
    fn decide_by_edge(&mut self, op: &Op, result: Value) {
        let is_required =
            self.required.contains(&result) && matches!(op, Op::Compare(CompareOp::Lt | CompareOp::Le, ..));
        for (inequality, assumption) in cases(op).into_iter().flatten() {
            let may_be_long = is_required && matches!(assumption, Assumption::Truth(true));
            if let Some(edge) = self.edge(inequality, may_be_long) {
                self.interior.edges.push(edge);
                self.interior.assumptions.insert(result, assumption);
                return;
            }
        }
        if self.guards.contains(&result)
            && let Some([(inequality, holds @ Assumption::Truth(true)), (_, Assumption::Truth(false))]) = cases(op)
            && let Some(edge) = self.edge(inequality, true)
        {
            self.interior.edges.push(edge);
            self.interior.assumptions.insert(result, holds);
            self.interior.has_long_edge = true;
        }
    }

    /// The distance from the index to a near neighbour, if `dividend % divisor` is that neighbour on a periodic axis,
    /// as `(i + 1) % n` and `(i + n - 1) % n` are.
    fn periodic_offset(&self, dividend: Value, divisor: Value) -> Option<i128> {
        let is_exact = self.function.scalar(dividend) == Scalar::I64 && self.intervals.is_far_from_overflow(dividend);
        if !is_exact || self.dependence(divisor) != Dependence::Invariant {
            return None;
        }
        let excess = self.affine(divisor, Function::ROOT).minus(&self.extent);
        if !excess.terms.is_empty() || excess.constant != 0 {
            return None;
        }
        let distance = self.affine(dividend, Function::ROOT).minus(&Affine::atom(self.index));
        let is_near = |by: &Affine| by.terms.is_empty() && by.constant.abs() <= self.longest_edge();
        [distance.minus(&self.extent), distance].into_iter().find(is_near).map(|by| by.constant)
    }

    fn longest_edge(&self) -> i128 {
        let is_constant = self.extent.terms.is_empty();
        if is_constant { MAX_EDGE_LENGTH.min(self.extent.constant / MIN_LOOP_TO_EDGE_RATIO) } else { MAX_EDGE_LENGTH }
    }

    /// `value` as a sum, looking through the clamps and choices that are decided in the interior.
    fn affine(&self, value: Value, scope: Region) -> Affine {
        let plain = Affine::within(self.function, self.intervals, value, scope);
        let mut sum = plain.clone();
        for (atom, factor) in plain.terms {
            if !sum.is_small() {
                break;
            }
            let decided = match self.interior.assumptions.get(&atom) {
                Some(&Assumption::Equals(other)) => self.affine(other, scope),
                Some(&Assumption::Beside(index, by)) => Affine::atom(index).offset(by.into()),
                _ => continue,
            };
            sum = sum.plus(&Affine::atom(atom), -factor).plus(&decided, factor);
        }
        sum
    }

    fn can_be_scaled(&self, sum: &Affine) -> bool {
        sum.is_small()
            && sum.terms.iter().all(|&(atom, factor)| {
                let interval = self.intervals.of(atom);
                interval.greatest.max(-interval.least) * factor.abs() < SCALABLE_TERM_LIMIT
            })
    }

    /// A sum that is negative exactly when `room` is, with `x` in place of an `x >> k` that depends on the index.
    fn unshifted(&self, room: Affine, scope: Region) -> Affine {
        for &(atom, sign) in &room.terms {
            if sign.abs() == 1
                && self.dependence(atom) == Dependence::OnIndex
                && let Some(op) = self.function.producing_op(atom)
                && let Some((operand, shift)) = self.intervals.small_shift(self.function, op)
                && self.can_be_scaled(&room)
            {
                // `rest + (x >> k) >= 0` is `(rest << k) + x >= 0`. Where x is subtracted, its low bits must not count.
                let low_bits = if sign < 0 { (1 << shift) - 1 } else { 0 };
                return room.without(atom).scaled(1 << shift).plus(&self.affine(operand, scope), sign).offset(low_bits);
            }
        }
        room
    }

    /// A sum that is negative exactly where `inequality` fails. Values from outside `scope` are not taken apart.
    fn room(&self, inequality: Inequality, scope: Region) -> Affine {
        let Inequality { low, high, gap } = inequality;
        self.unshifted(self.affine(high, scope).minus(&self.affine(low, scope)).offset(-gap), scope)
    }

    /// Whether `at_start + slope * index` is sure to be negative for only a few indices, at one end of the loop.
    fn is_short(&self, at_start: Affine, slope: i128) -> bool {
        let at_worst_end = if slope > 0 { at_start } else { at_start.plus(&self.extent, slope).offset(-slope) };
        Facts::new(self.function, self.intervals).proves(at_worst_end.offset(self.longest_edge()))
    }

    /// The edge at which `inequality` stops holding, if it is near an end of the loop or `may_be_long`.
    fn edge(&self, inequality: Inequality, may_be_long: bool) -> Option<Edge> {
        let Inequality { low, high, .. } = inequality;
        if self.function.scalar(low) != Scalar::I64
            || !self.intervals.is_far_from_overflow(low)
            || !self.intervals.is_far_from_overflow(high)
        {
            return None;
        }
        // The proof needs the sum taken apart in full, and the kernel needs it in terms of the values that it has.
        let room = self.room(inequality, Function::ROOT);
        let slope = room.factor(self.index);
        let at_start = room.without(self.index);
        let is_invariant = at_start.atoms().all(|atom| self.dependence(atom) == Dependence::Invariant);
        if !SLOPES.contains(&slope.abs()) || !is_invariant {
            return None;
        }
        let local_room = self.room(inequality, self.region);
        if local_room.factor(self.index) != slope || !(may_be_long || self.is_short(at_start, slope)) {
            return None;
        }
        Some(Edge { room: local_room.without(self.index), slope: slope as i64 })
    }
}

/// If `op` is a comparison or a clamp: two inequalities that each decide it, with what it then is.
fn cases(op: &Op) -> Option<[(Inequality, Assumption); 2]> {
    use Assumption::{Equals, Truth};
    let true_or_false = |holds: Inequality| [(holds, Truth(true)), (holds.negated(), Truth(false))];
    Some(match *op {
        Op::Compare(CompareOp::Lt, a, b) => true_or_false(Inequality::less(a, b)),
        Op::Compare(CompareOp::Le, a, b) => true_or_false(Inequality::at_most(a, b)),
        Op::Compare(op, a, b) => {
            let where_apart = Truth(op == CompareOp::Ne);
            [(Inequality::less(a, b), where_apart), (Inequality::less(b, a), where_apart)]
        }
        Op::Binary(BinaryOp::Min, a, b) => {
            [(Inequality::at_most(a, b), Equals(a)), (Inequality::at_most(b, a), Equals(b))]
        }
        Op::Binary(BinaryOp::Max, a, b) => {
            [(Inequality::at_most(a, b), Equals(b)), (Inequality::at_most(b, a), Equals(a))]
        }
        _ => return None,
    })
}
