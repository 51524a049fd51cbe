//! Proves that a sum is not negative, by a bounded form of Fourier-Motzkin elimination.
//!
//! Each step replaces the youngest atom of the goal with a bound on it: from a fact, from its definition, or from its
//! interval. The goal holds once the intervals of its remaining atoms show that it does. To prove `n - 1 - min(i, k)`
//! from the fact `n - 1 - i`, the minimum is replaced with `i`, and then `i` with `n - 1`, which leaves 0.

use super::Facts;
use crate::analysis::affine::{Affine, MAX_MULTIPLIER};
use crate::analysis::indices::extent_of_index;
use crate::analysis::polynomial::Polynomial;
use crate::ir::{BinaryOp, Definition, Op, Scalar, Value};

/// The steps that one question may take.
const MAX_STEPS: u32 = 96;
/// Only this many of the latest facts about a value are tried.
const MAX_FACTS_TRIED: usize = 6;

pub(super) fn proves(facts: &Facts, goal: &Affine) -> bool {
    Prover { facts, steps_left: MAX_STEPS }.proves(goal)
}

/// A goal, and the term that is to be eliminated from it.
#[derive(Clone, Copy)]
struct Elimination<'a> {
    goal: &'a Affine,
    atom: Value,
    factor: i128,
}

impl Elimination<'_> {
    fn needs_lower_bound(self) -> bool {
        self.factor > 0
    }
}

struct Prover<'a> {
    facts: &'a Facts<'a>,
    steps_left: u32,
}

impl Prover<'_> {
    fn proves(&mut self, goal: &Affine) -> bool {
        if self.steps_left == 0 || !goal.is_small() {
            return false;
        }
        self.steps_left -= 1;
        let mut least = goal.constant;
        for &(atom, factor) in &goal.terms {
            least += factor * self.worst_value(atom, factor);
        }
        if least >= 0 {
            return true;
        }
        let Some(&(atom, factor)) = goal.terms.last() else { return false };
        let step = Elimination { goal, atom, factor };
        let facts = self.facts.about(atom);
        facts.iter().rev().take(MAX_FACTS_TRIED).any(|fact| self.by_fact(step, fact))
            || self.by_definition(step)
            || self.by_bound(step, &Affine::number(self.worst_value(atom, factor)))
    }

    /// The end of its interval at which `atom * factor` is least.
    fn worst_value(&self, atom: Value, factor: i128) -> i128 {
        let interval = self.facts.intervals.of(atom);
        if factor > 0 { interval.least } else { interval.greatest }
    }

    fn is_nonnegative(&mut self, value: Value) -> bool {
        self.proves(&self.facts.affine(value))
    }

    /// Subtracts the multiple of `fact` that cancels the atom.
    fn by_fact(&mut self, step: Elimination, fact: &Affine) -> bool {
        let factor_in_fact = fact.factor(step.atom);
        factor_in_fact.signum() == step.factor.signum()
            && self.proves(&step.goal.scaled(factor_in_fact.abs()).plus(fact, -step.factor.abs()))
    }

    /// Puts `bound` in the place of the atom.
    fn by_bound(&mut self, step: Elimination, bound: &Affine) -> bool {
        bound.is_small() && self.proves(&step.goal.without(step.atom).plus(bound, step.factor))
    }

    fn by_value(&mut self, step: Elimination, bound: Value) -> bool {
        self.by_bound(step, &self.facts.affine(bound))
    }

    fn by_definition(&mut self, step: Elimination) -> bool {
        let function = self.facts.function;
        let Definition::Result(inst, k) = function.definition(step.atom) else { return false };
        let zero = Affine::number(0);
        match *function.op(inst) {
            // Each operand is a bound.
            Op::Binary(BinaryOp::Max, a, b) if step.needs_lower_bound() => {
                self.by_value(step, a) || self.by_value(step, b)
            }
            Op::Binary(BinaryOp::Min, a, b) if !step.needs_lower_bound() => {
                self.by_value(step, a) || self.by_value(step, b)
            }
            // The atom is one of two values.
            Op::Binary(BinaryOp::Min | BinaryOp::Max, a, b) | Op::Select(_, a, b) => {
                self.by_value(step, a) && self.by_value(step, b)
            }
            Op::If { then, otherwise, .. } if function.scalar(step.atom) != Scalar::Bool => {
                self.by_value(step, function.yields(then)[k]) && self.by_value(step, function.yields(otherwise)[k])
            }
            Op::Binary(BinaryOp::Rem, dividend, _) if step.needs_lower_bound() => {
                self.is_nonnegative(dividend) && self.by_bound(step, &zero)
            }
            Op::Binary(BinaryOp::Rem, _, divisor) => {
                let greatest = self.facts.affine(divisor).offset(-1);
                self.proves(&greatest) && self.by_bound(step, &greatest)
            }
            Op::Binary(BinaryOp::Div, dividend, divisor) => match function.integer(divisor) {
                Some(known) => self.by_constant_division(step, dividend, known),
                None if step.needs_lower_bound() => {
                    self.is_nonnegative(dividend) && self.is_nonnegative(divisor) && self.by_bound(step, &zero)
                }
                None => self.by_outer_extent(step),
            },
            _ => false,
        }
    }

    /// The atom is `dividend / divisor`, so the remainder lies in `0..divisor`.
    fn by_constant_division(&mut self, step: Elimination, dividend: Value, divisor: i64) -> bool {
        if !(1..MAX_MULTIPLIER).contains(&divisor) || !self.is_nonnegative(dividend) {
            return false;
        }
        let remainder = self.facts.affine(dividend).plus(&Affine::atom(step.atom), (-divisor).into());
        let room_above_remainder = Affine::number(i128::from(divisor) - 1).minus(&remainder);
        self.by_fact(step, &remainder) || self.by_fact(step, &room_above_remainder)
    }

    /// If the atom is `k / n` for an index k below `m * n`, then it is below m.
    fn by_outer_extent(&mut self, step: Elimination) -> bool {
        let Some(limit) = self.limit_of_quotient(step.atom) else { return false };
        let limit = match limit.terms().next() {
            Some((&[], number)) => Affine::number(number.into()),
            Some((&[extent], 1)) => self.facts.affine(extent),
            _ => return false,
        };
        self.by_bound(step, &limit.offset(-1))
    }

    /// The single term that `value` stays below, if it is a flat index whose inner axes were divided away.
    fn limit_of_quotient(&mut self, value: Value) -> Option<Polynomial> {
        let function = self.facts.function;
        if let Some(&Op::Binary(BinaryOp::Div, flat, extent)) = function.producing_op(value) {
            return self.limit_of_quotient(flat)?.exact_quotient(&Polynomial::of_factors(function, extent));
        }
        let size = Polynomial::of_factors(function, extent_of_index(function, value)?);
        let has_no_negative_factor =
            size.terms().all(|(_, coefficient)| coefficient > 0) && size.atoms().all(|atom| self.is_nonnegative(atom));
        has_no_negative_factor.then_some(size)
    }
}
