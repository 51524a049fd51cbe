//! Finds the axes of a loop nest that might as well be one.
//!
//! Two axes collapse if the body sees their indices only through `outer * extent + inner`. Running the inner index on
//! past its extent then gives the same values as stepping the outer one.

use crate::analysis::polynomial::{MAX_TERMS, Polynomial};
use crate::analysis::{Assumption, Edge, Interior, Intervals};
use crate::ir::{BinaryOp, Function, Inst, Op, Region, Scalar, UnaryOp, Value};
use rustc_hash::FxHashMap;

pub struct Collapse {
    /// How many innermost axes run as one. At least one does.
    pub axes: usize,
    /// The row-major offset of the index, if the body computes it.
    pub offset: Option<Value>,
    /// If the outermost of those axes collapses only in its [interior](Interior), these are the edges of that.
    pub edges: Vec<Edge>,
}

impl Collapse {
    /// `body` has an index for each axis of `shape`, and reads by single offsets.
    pub fn of(function: &Function, shape: &[Value], body: Region) -> Collapse {
        let indices = &function.parameters(body)[..shape.len()];
        if let [only] = *indices {
            return Collapse { axes: 1, offset: Some(only), edges: Vec::new() };
        }
        let no_assumptions = FxHashMap::default();
        let uses = Uses::of(function, indices, function.insts(body), function.yields(body), &no_assumptions);
        let row_major = Polynomial::row_major(function, indices, shape);
        let mut computed = function.insts(body).iter().flat_map(|&inst| function.results(inst)).copied();
        let offset = computed.rfind(|value| uses.polynomials.get(value) == Some(&row_major));
        Collapse { axes: uses.collapsing_axes(shape), offset, edges: Vec::new() }
    }

    /// Like [`Self::of`], but with one more axis if only its clamps and boundary tests stand in the way. The pixels of
    /// an image then run together with their channels.
    pub fn in_interior(function: &Function, intervals: &Intervals, shape: &[Value], body: Region) -> Collapse {
        let plain = Collapse::of(function, shape, body);
        let indices = &function.parameters(body)[..shape.len()];
        let Some(axis) = shape.len().checked_sub(plain.axes + 1) else { return plain };
        let interior = Interior::of(function, intervals, body, indices[axis], shape[axis], &[]);
        let is_fixed = |atom: Value| !function.defined_in(atom, body) || indices[..axis].contains(&atom);
        let are_fixed = interior.edges.iter().all(|edge| edge.room.atoms().all(is_fixed));
        if interior.edges.is_empty() || !are_fixed {
            return plain;
        }
        let uses =
            Uses::of(function, &indices[axis..], function.insts(body), function.yields(body), &interior.assumptions);
        if uses.collapsing_axes(&shape[axis..]) <= plain.axes {
            return plain;
        }
        Collapse { axes: plain.axes + 1, edges: interior.edges, ..plain }
    }

    /// How many of the last `indices` run as one, where only `insts` are computed, for the sake of `results`.
    pub fn axes_of(
        function: &Function,
        indices: &[Value],
        extents: &[Value],
        insts: &[Inst],
        results: &[Value],
    ) -> usize {
        Uses::of(function, indices, insts, results, &FxHashMap::default()).collapsing_axes(extents)
    }
}

/// The polynomials in some indices that a body uses for anything other than further sums and products.
struct Uses<'a> {
    function: &'a Function,
    indices: &'a [Value],
    assumptions: &'a FxHashMap<Value, Assumption>,
    /// The polynomial of each value that is one in the indices.
    polynomials: FxHashMap<Value, Polynomial>,
    used: Vec<Polynomial>,
}

impl<'a> Uses<'a> {
    fn of(
        function: &'a Function,
        indices: &'a [Value],
        insts: &[Inst],
        results: &[Value],
        assumptions: &'a FxHashMap<Value, Assumption>,
    ) -> Self {
        let polynomials = indices.iter().map(|&index| (index, Polynomial::atom(index))).collect();
        let mut uses = Uses { function, indices, assumptions, polynomials, used: Vec::new() };
        uses.visit_all(insts);
        uses.note(results);
        uses
    }

    fn note(&mut self, values: &[Value]) {
        self.used.extend(values.iter().filter_map(|value| self.polynomials.get(value)).cloned());
    }

    /// The value of `condition`, if the assumptions decide it.
    fn truth(&self, condition: Value) -> Option<bool> {
        match (self.assumptions.get(&condition), self.function.producing_op(condition)) {
            (Some(&Assumption::Truth(truth)), _) => Some(truth),
            (_, Some(&Op::Binary(BinaryOp::And, a, b))) => Some(self.truth(a)? && self.truth(b)?),
            _ => None,
        }
    }

    fn equate(&mut self, result: Value, source: Value) {
        if let Some(polynomial) = self.polynomials.get(&source).cloned() {
            self.polynomials.insert(result, polynomial);
        }
    }

    fn visit_all(&mut self, insts: &[Inst]) {
        for &inst in insts {
            self.visit(inst);
        }
    }

    fn visit(&mut self, inst: Inst) {
        let function = self.function;
        let (op, results) = (function.op(inst), function.results(inst));
        match results.first().and_then(|result| self.assumptions.get(result)) {
            Some(Assumption::Truth(_)) => return,
            Some(&Assumption::Equals(other)) => return self.equate(results[0], other),
            Some(&Assumption::Beside(index, by)) => {
                self.polynomials.insert(results[0], Polynomial::atom(index).offset(by));
                return;
            }
            None => {}
        }
        if let Op::Check { holds, .. } = *op
            && self.truth(holds) == Some(true)
        {
            return;
        }
        if let Op::If { condition, then, otherwise } = *op
            && let Some(truth) = self.truth(condition)
        {
            let side = if truth { then } else { otherwise };
            self.visit_all(function.insts(side));
            for (&result, &source) in results.iter().zip(function.yields(side)) {
                self.equate(result, source);
            }
        } else if let Some(polynomial) = self.combined(op) {
            self.polynomials.insert(results[0], polynomial);
        } else {
            self.note(&op.operands());
            for region in op.regions() {
                self.visit_all(function.insts(region));
                self.note(function.yields(region));
            }
        }
    }

    /// The result of `op`, if it is a sum or product that depends on the indices.
    fn combined(&self, op: &Op) -> Option<Polynomial> {
        let operands = op.operands();
        if !operands.iter().any(|operand| self.polynomials.contains_key(operand)) {
            return None;
        }
        let of = |value: Value| {
            self.polynomials.get(&value).cloned().unwrap_or_else(|| Polynomial::of(self.function, value))
        };
        let combined = match *op {
            _ if self.function.scalar(operands[0]) != Scalar::I64 => return None,
            Op::Unary(UnaryOp::Neg, a) => of(a).scaled(-1),
            Op::Binary(BinaryOp::Add, a, b) => of(a).plus(&of(b)),
            Op::Binary(BinaryOp::Sub, a, b) => of(a).minus(&of(b)),
            Op::Binary(BinaryOp::Mul, a, b) => of(a).times(&of(b)),
            _ => return None,
        };
        (combined.terms().count() <= MAX_TERMS).then_some(combined)
    }

    fn collapsing_axes(&self, extents: &[Value]) -> usize {
        let inner_axes = (1..extents.len()).rev();
        1 + inner_axes.take_while(|&axis| self.collapses_with_outer(axis, extents[axis])).count()
    }

    /// Whether each use moves as far for one step of the axis before `axis` as for all the steps of `axis`.
    fn collapses_with_outer(&self, axis: usize, extent: Value) -> bool {
        let extent = Polynomial::of(self.function, extent);
        let moving = &self.indices[axis - 1..];
        let stride = |used: &Polynomial, index: Value| {
            let (stride, _) = used.linear_in(index)?;
            let is_fixed = stride.atoms().all(|atom| !moving.contains(&atom));
            is_fixed.then_some(stride)
        };
        self.used.iter().all(|used| match (stride(used, moving[0]), stride(used, moving[1])) {
            (Some(outer), Some(inner)) => outer == inner.times(&extent),
            _ => false,
        })
    }
}
