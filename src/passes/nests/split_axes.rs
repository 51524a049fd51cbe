//! Delinearisation: a fold that divides its flat index to find rows and columns becomes one fold for each axis.
//!
//! ```text
//! fold(m * n, |t| a[t / n] * b[t % n])    =>    fold(m, |i| fold(n, |j| a[i] * b[j]))
//! ```
//!
//! Where a nest has the axes already, and joins them into an offset only to divide that again, the divisions are
//! removed.

use crate::analysis::{Facts, Intervals, Polynomial};
use crate::ir::{BinaryOp, Function, Inst, Op, Value};
use crate::passes::rewrite::{Pass, Rewriter, rewrite};
use crate::schedule::Nest;
use rustc_hash::FxHashMap;
use std::ops::Range;

pub fn run(f: &Function) -> Option<Function> {
    let divides = |op: &Op| matches!(op, Op::Binary(BinaryOp::Div | BinaryOp::Rem, ..));
    if !f.region_contains(Function::ROOT, &divides) {
        return None;
    }
    let mut folds = FxHashMap::default();
    let mut joined = FxHashMap::default();
    Facts::walk(f, &Intervals::of_function(f), &mut |facts, inst| {
        if let Some(axes) = joined_axes(f, &joined, inst) {
            joined.insert(f.results(inst)[0], axes);
        }
        let digits = digits(f, facts, inst);
        if !digits.is_empty() {
            folds.insert(inst, digits);
        }
    });
    if folds.is_empty() && joined.is_empty() {
        return None;
    }
    Some(rewrite(f, &mut SplitAxes { folds, joined, parts: FxHashMap::default() }))
}

/// Neighbouring axes of a `Generate`. They stand for the row-major offset of their indices.
#[derive(Clone, Copy)]
struct Axes<'a> {
    indices: &'a [Value],
    extents: &'a [Value],
}

impl<'a> Axes<'a> {
    /// Matches `offset` as the row-major offset of two or more axes of the `Generate` that computes it.
    fn of_offset(f: &'a Function, offset: Value) -> Option<Axes<'a>> {
        let nest = Nest::of_generate(f, f.owner(f.defining_region(offset))?)?;
        let all = Axes { indices: nest.indices, extents: nest.extents };
        let wanted = Polynomial::of(f, offset);
        for first in 0..all.indices.len() {
            for end in first + 2..=all.indices.len() {
                let axes = all.range(first..end);
                if Polynomial::row_major(f, axes.indices, axes.extents) == wanted {
                    return Some(axes);
                }
            }
        }
        None
    }

    fn range(self, range: Range<usize>) -> Axes<'a> {
        Axes { indices: &self.indices[range.clone()], extents: &self.extents[range] }
    }
}

/// The axes that the result of `inst` stands for, if it divides the offset of several axes by the extent of the last.
/// The quotient stands for the outer axes, and the remainder for the last.
fn joined_axes<'a>(f: &'a Function, known: &FxHashMap<Value, Axes<'a>>, inst: Inst) -> Option<Axes<'a>> {
    let Op::Binary(op @ (BinaryOp::Div | BinaryOp::Rem), offset, divisor) = *f.op(inst) else { return None };
    let axes = match known.get(&offset) {
        Some(&axes) => axes,
        None => Axes::of_offset(f, offset)?,
    };
    let last = axes.indices.len() - 1;
    if last == 0 || axes.extents[last] != divisor {
        return None;
    }
    Some(axes.range(if op == BinaryOp::Div { 0..last } else { last..last + 1 }))
}

/// A division that takes an axis off the end of a flat index.
struct Digit {
    dividend: Value,
    extent: Value,
    /// The product of the extents of the axes outside it.
    outer_size: Polynomial,
}

/// A `Div` or a `Rem` in the element function of a fold, by a divisor from outside.
struct Division {
    inst: Inst,
    dividend: Value,
    divisor: Value,
}

/// The digits into which the fold `inst` divides its index, from the innermost. Each extent is a factor of its length.
fn digits(f: &Function, facts: &Facts, inst: Inst) -> Vec<Digit> {
    let Op::Fold { length, element, ref operator, .. } = *f.op(inst) else { return Vec::new() };
    if operator.identity.is_none() || f.has_array(f.results(inst)) {
        return Vec::new();
    }
    let mut divisions = Vec::new();
    f.walk_region(element, &mut |inst| {
        if let Op::Binary(BinaryOp::Div | BinaryOp::Rem, dividend, divisor) = *f.op(inst)
            && !f.defined_in(divisor, element)
        {
            divisions.push(Division { inst, dividend, divisor });
        }
    });
    let mut size = Polynomial::of_factors(f, length);
    let may_have_negative_factor = size.atoms().any(|factor| !facts.is_non_negative(factor))
        || size.terms().any(|(_, coefficient)| coefficient < 0);
    if may_have_negative_factor {
        return Vec::new();
    }
    let mut digits = Vec::new();
    let mut dividend = f.parameters(element)[0];
    loop {
        let as_digit = |division: &Division| {
            let extent = division.divisor;
            let outer_size = size.exact_quotient(&Polynomial::of_factors(f, extent))?;
            facts.is_non_negative(extent).then_some(Digit { dividend, extent, outer_size })
        };
        let Some(digit) = divisions.iter().filter(|division| division.dividend == dividend).find_map(as_digit) else {
            return digits;
        };
        let quotient = Op::Binary(BinaryOp::Div, dividend, digit.extent);
        size = digit.outer_size.clone();
        digits.push(digit);
        // The quotient is the flat index of the remaining axes.
        match divisions.iter().find(|division| *f.op(division.inst) == quotient) {
            Some(division) => dividend = f.results(division.inst)[0],
            None => return digits,
        }
    }
}

struct SplitAxes<'a> {
    /// The axes that each quotient or remainder of a nest's offset stands for.
    joined: FxHashMap<Value, Axes<'a>>,
    folds: FxHashMap<Inst, Vec<Digit>>,
    /// What each division of a flat index has become.
    parts: FxHashMap<Op, Value>,
}

impl SplitAxes<'_> {
    /// Emits `fold` as a nest of folds: one for each of its `digits`, and one around them.
    fn split(&mut self, r: &mut Rewriter, fold: Inst, digits: &[Digit]) -> Vec<Value> {
        let Op::Fold { length, seed, operator, .. } = r.old.op(fold) else { unreachable!("only folds are split") };
        let length = r.get(*length);
        let inner_extents: Vec<Value> = digits.iter().map(|digit| r.get(digit.extent)).collect();
        let inner_size = r.b.size(&inner_extents);
        // With no terms there are no rows, so the inner folds need no seed.
        let rows = r.b.binary(BinaryOp::Div, length, inner_size);
        // Range analysis knows more about the remaining factor than about that quotient.
        let outer_size = r.polynomial(&digits[digits.len() - 1].outer_size);
        let length = r.b.min(rows, outer_size);
        let index = r.b.open_indexed(1)[0];
        let totals = self.terms(r, fold, digits, index);
        let element = r.b.close(totals);
        let seed = seed.as_ref().map(|seed| r.get_all(seed));
        let operator = r.operator(self, operator);
        r.b.push(Op::Fold { length, seed, element, operator })
    }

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
        let results = if let Some(digits) = self.folds.remove(&inst) {
            self.split(r, inst, &digits)
        } else if let Some(&part) = self.parts.get(r.old.op(inst)) {
            vec![part]
        } else if let Some(axes) = r.old.results(inst).first().and_then(|result| self.joined.get(result)) {
            let indices = r.get_all(axes.indices);
            let extents = r.get_all(axes.extents);
            vec![r.b.offset(&indices, &extents)]
        } else {
            return r.copy(self, inst);
        };
        r.set_results(inst, &results);
    }
}
