//! Comparisons, minima and maxima. Tuples are ordered lexicographically.

use super::elementwise::ConstantsAs;
use super::{Context, Term, complex};
use crate::error::Result;
use crate::ir::{BinaryOp, CompareOp, Value};

pub(super) fn compare(cx: &mut Context, op: CompareOp, a: &Term, b: &Term) -> Result<Term> {
    if let (Term::Untyped(a), Term::Untyped(b)) = (a, b)
        && let (Some(a), Some(b)) = (a.integer(), b.integer())
    {
        let holds = match op {
            CompareOp::Eq => a == b,
            CompareOp::Ne => a != b,
            CompareOp::Lt => a < b,
            CompareOp::Le => a <= b,
        };
        return Ok(cx.ir.bool(holds).into());
    }
    cx.with_one_type(&[a.clone(), b.clone()], ConstantsAs::Carrier, |cx, typed| {
        if matches!(op, CompareOp::Lt | CompareOp::Le) {
            cx.require_order(&typed[0])?;
        }
        // This works backwards from the last field. `holds` is the result if all earlier fields are equal.
        let mut pairs = typed[0].leaves().into_iter().zip(typed[1].leaves()).rev();
        let mut holds = match pairs.next() {
            Some((a, b)) => cx.ir.compare(op, a, b),
            None => cx.ir.bool(matches!(op, CompareOp::Eq | CompareOp::Le)),
        };
        for (a, b) in pairs {
            holds = cx.ir.formula([a, b, holds], |[a, b, rest]| match op {
                CompareOp::Eq => a.eq(b) & rest,
                CompareOp::Ne => a.ne(b) | rest,
                CompareOp::Lt | CompareOp::Le => a.lt(b) | (a.eq(b) & rest),
            });
        }
        Ok(holds.into())
    })
}

/// `min` or `max`, as `op` says.
pub(super) fn extreme(cx: &mut Context, op: BinaryOp, operands: &[Term]) -> Result<Term> {
    cx.with_one_type(operands, ConstantsAs::Carrier, |cx, typed| cx.pick(op, &typed[0], &typed[1]))
}

pub(super) fn clamp(cx: &mut Context, operands: &[Term]) -> Result<Term> {
    cx.with_one_type(operands, ConstantsAs::Carrier, |cx, typed| {
        let raised = cx.pick(BinaryOp::Max, &typed[0], &typed[1])?;
        cx.pick(BinaryOp::Min, &raised, &typed[2])
    })
}

impl Context {
    pub(super) fn require_order(&self, term: &Term) -> Result<()> {
        if term.contains(&|part| part.as_complex().is_some()) {
            return Err(self.needs(complex::REAL_WANTED, term));
        }
        Ok(())
    }

    /// The minimum or the maximum of two typed scalars or tuples. Of two tuples that tie, it is `a`.
    fn pick(&mut self, op: BinaryOp, a: &Term, b: &Term) -> Result<Term> {
        self.require_order(a)?;
        let (first, second) = (a.leaves(), b.leaves());
        if let (&[first], &[second]) = (&first[..], &second[..]) {
            return Ok(a.with_leaves([self.ir.binary(op, first, second)]));
        }
        let on_a_tie = self.ir.bool(false);
        let second_wins = self.beats(op, &second, &first, on_a_tie);
        Ok(a.with_leaves(self.ir.select_all(second_wins, &second, &first)))
    }

    /// Whether the fields `a` are less than `b` for `Min`, or greater for `Max`. NaN loses to any number.
    pub(super) fn beats(&mut self, op: BinaryOp, a: &[Value], b: &[Value], on_a_tie: Value) -> Value {
        let mut outcome = on_a_tie;
        for (&a, &b) in a.iter().zip(b).rev() {
            let wins = self.scalar_beats(op, a, b);
            let loses = self.scalar_beats(op, b, a);
            outcome = self.ir.formula([wins, loses, outcome], |[wins, loses, rest]| wins | (!loses & rest));
        }
        outcome
    }

    fn scalar_beats(&mut self, op: BinaryOp, a: Value, b: Value) -> Value {
        self.ir.formula([a, b], |[a, b]| {
            let no_better = if op == BinaryOp::Min { a.ge(b) } else { a.le(b) };
            // Only NaN differs from itself.
            !no_better & a.eq(a)
        })
    }
}
