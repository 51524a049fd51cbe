//! Gives a flat fold its axes back, where it would otherwise divide to find them.
//!
//! ```text
//! fold(m * n, |t| a[t / n] * b[t % n])    =>    fold(m, |i| fold(n, |j| a[i] * b[j]))
//! ```
//!
//! Where a nest has the axes already, and joins them only to divide them again, the divisions go.

use crate::analysis::{Facts, Intervals, Polynomial};
use crate::ir::{BinaryOp, Function, Inst, Op, Value};
use crate::passes::rewrite::{Pass, Rewriter, rewrite};
use crate::schedule::Nest;
use rustc_hash::FxHashMap;

pub fn run(f: &Function) -> Option<Function> {
    let divides = |op: &Op| matches!(op, Op::Binary(BinaryOp::Div | BinaryOp::Rem, ..));
    if !f.region_contains(Function::ROOT, &divides) {
        return None;
    }
    let (mut folds, mut joined) = (FxHashMap::default(), FxHashMap::default());
    Facts::walk(f, &Intervals::of_function(f), &mut |facts, inst| {
        if let Some(axes) = joined_axes(f, &joined, inst) {
            joined.insert(f.results(inst)[0], axes);
        }
        let digits = digits(f, facts, inst);
        if !digits.is_empty() {
            folds.insert(inst, digits);
        }
    });
    (!folds.is_empty() || !joined.is_empty())
        .then(|| rewrite(f, &mut SplitAxes { folds, joined, parts: FxHashMap::default() }))
}

/// Neighbouring axes of a `Generate`. They stand for the row-major offset of their indices.
#[derive(Clone, Copy)]
struct Axes<'a> {
    indices: &'a [Value],
    extents: &'a [Value],
}

/// The axes that the result of `inst` stands for, if it divides the offset of some by the last one's extent.
fn joined_axes<'a>(f: &'a Function, known: &FxHashMap<Value, Axes<'a>>, inst: Inst) -> Option<Axes<'a>> {
    let Op::Binary(op @ (BinaryOp::Div | BinaryOp::Rem), offset, divisor) = *f.op(inst) else { return None };
    let Axes { indices, extents } = known.get(&offset).copied().or_else(|| {
        let nest = Nest::of_generate(f, f.owner(f.home(offset))?)?;
        let (rank, wanted) = (nest.indices.len(), Polynomial::of(f, offset));
        let runs = (0..rank).flat_map(|first| (first + 2..=rank).map(move |end| first..end));
        let mut runs = runs.map(|run| Axes { indices: &nest.indices[run.clone()], extents: &nest.extents[run] });
        runs.find(|run| Polynomial::row_major(f, run.indices, run.extents) == wanted)
    })?;
    let last = indices.len() - 1;
    let part = if op == BinaryOp::Div { 0..last } else { last..last + 1 };
    (last > 0 && extents[last] == divisor).then(|| Axes { indices: &indices[part.clone()], extents: &extents[part] })
}

/// A division that takes an axis off the end of a flat index.
struct Digit {
    dividend: Value,
    extent: Value,
    /// The size of the axes outside it.
    left: Polynomial,
}

/// Those of the index of `inst`, from the innermost. Each extent is a factor of the fold's length.
fn digits(f: &Function, facts: &Facts, inst: Inst) -> Vec<Digit> {
    let Op::Fold { length, element, ref operator, .. } = *f.op(inst) else { return Vec::new() };
    if operator.identity.is_none() || f.results(inst).iter().any(|&result| f.is_array(result)) {
        return Vec::new();
    }
    let mut divisions = Vec::new();
    f.walk_region(element, &mut |inst| {
        if let Op::Binary(BinaryOp::Div | BinaryOp::Rem, dividend, extent) = *f.op(inst)
            && !f.defined_in(extent, element)
        {
            divisions.push((inst, dividend, extent));
        }
    });
    let mut size = Polynomial::of_factors(f, length);
    if !size.atoms().all(|factor| facts.is_non_negative(factor)) || size.terms().any(|(_, coefficient)| coefficient < 0)
    {
        return Vec::new();
    }
    let (mut digits, mut flat) = (Vec::new(), Some(f.parameters(element)[0]));
    while let Some(dividend) = flat.take() {
        let mut extents = divisions.iter().filter(|division| division.1 == dividend).map(|division| division.2);
        let as_axis = |extent: Value| {
            let left =
                size.exact_quotient(&Polynomial::of_factors(f, extent)).filter(|_| facts.is_non_negative(extent))?;
            Some(Digit { dividend, extent, left })
        };
        let Some(digit) = extents.find_map(as_axis) else { break };
        let quotient = Op::Binary(BinaryOp::Div, dividend, digit.extent);
        flat = divisions.iter().find(|division| *f.op(division.0) == quotient).map(|division| f.results(division.0)[0]);
        size = digit.left.clone();
        digits.push(digit);
    }
    digits
}

struct SplitAxes<'a> {
    joined: FxHashMap<Value, Axes<'a>>,
    folds: FxHashMap<Inst, Vec<Digit>>,
    /// What each division of a flat index has become.
    parts: FxHashMap<Op, Value>,
}

impl SplitAxes<'_> {
    /// Emits the terms whose flat index gives `outer` once `digits` are taken off, and returns their total.
    fn terms(&mut self, r: &mut Rewriter, fold: Inst, digits: &[Digit], outer: Value) -> Vec<Value> {
        let Op::Fold { element, operator, .. } = r.old.op(fold) else { unreachable!("only folds are split") };
        let Some((digit, inner_digits)) = digits.split_last() else { return r.inline(self, *element, &[outer]) };
        let length = r.get(digit.extent);
        let index = r.b.open_indexed(1)[0];
        self.parts.insert(Op::Binary(BinaryOp::Div, digit.dividend, digit.extent), outer);
        self.parts.insert(Op::Binary(BinaryOp::Rem, digit.dividend, digit.extent), index);
        let start = r.b.mul(outer, length);
        let flat = r.b.add(start, index);
        let yields = self.terms(r, fold, inner_digits, flat);
        let element = r.b.close(yields);
        let operator = r.operator(self, operator);
        r.b.push(Op::Fold { length, seed: None, element, operator })
    }
}

impl Pass for SplitAxes<'_> {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let results = match (r.old.op(inst), self.folds.remove(&inst)) {
            (Op::Fold { length, seed, operator, .. }, Some(digits)) => {
                let (length, inner) = (r.get(*length), digits.iter().map(|digit| digit.extent).collect::<Vec<_>>());
                let inner = r.get_all(&inner);
                let inner_size = r.b.size(&inner);
                // With no terms there are no rows, so the inner folds need no seed.
                let rows = r.b.binary(BinaryOp::Div, length, inner_size);
                // Range analysis knows the factor that is left better than that quotient.
                let left = r.polynomial(&digits[digits.len() - 1].left);
                let length = r.b.binary(BinaryOp::Min, rows, left);
                let index = r.b.open_indexed(1)[0];
                let totals = self.terms(r, inst, &digits, index);
                let element = r.b.close(totals);
                let (seed, operator) = (seed.as_ref().map(|seed| r.get_all(seed)), r.operator(self, operator));
                r.b.push(Op::Fold { length, seed, element, operator })
            }
            (op, _) if self.parts.contains_key(op) => vec![self.parts[op]],
            _ => match r.old.results(inst).first().and_then(|result| self.joined.get(result)) {
                Some(axes) => {
                    let (indices, extents) = (r.get_all(axes.indices), r.get_all(axes.extents));
                    vec![r.b.offset(&indices, &extents)]
                }
                None => return r.copy(self, inst),
            },
        };
        r.set_results(inst, &results);
    }
}
