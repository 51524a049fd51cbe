//! Range analysis: decides the comparisons and clamps that it can, which removes checks, and takes reads that are
//! provably in bounds out of loops.
//!
//! ```text
//! generate(n, |i| { check(0 <= i && i < n); a[min(i, n - 1)] })    =>    generate(n, |i| a[i])
//! ```

use super::rewrite::{Pass, Rewriter, rewrite};
use crate::analysis::{Facts, Intervals, MAX_CONDITION_DEPTH, is_loop};
use crate::ir::{BinaryOp, Function, Inst, Op, Region, Value};

pub fn run(function: &Function) -> Option<Function> {
    let intervals = Intervals::of_function(function);
    Some(rewrite(function, &mut Ranges { facts: Facts::new(function, &intervals) }))
}

struct Ranges<'a> {
    /// What holds at the instruction that is being copied, in the old function.
    facts: Facts<'a>,
}

impl Ranges<'_> {
    /// The result of a comparison or clamp of integers, if the facts decide it.
    fn decided(&self, r: &mut Rewriter, op: &Op) -> Option<Value> {
        match *op {
            Op::Compare(op, a, b) if r.old.scalar(a).is_integer() => Some(r.b.bool(self.facts.decide(op, a, b)?)),
            Op::Binary(op @ (BinaryOp::Min | BinaryOp::Max), a, b) if r.old.scalar(a).is_integer() => {
                let (low, high) = [(a, b), (b, a)].into_iter().find(|&(low, high)| self.facts.is_at_most(low, high))?;
                Some(r.get(if op == BinaryOp::Min { low } else { high }))
            }
            _ => None,
        }
    }

    /// A condition as it is known to be here. Its parts may have been computed further out, where less is known.
    fn refine(&self, r: &mut Rewriter, condition: Value, depth: u32) -> Value {
        match r.old.producing_op(condition) {
            Some(comparison @ Op::Compare(..)) => self.decided(r, comparison).unwrap_or_else(|| r.get(condition)),
            Some(&Op::Binary(op @ (BinaryOp::And | BinaryOp::Or), a, b)) if depth > 0 => {
                let a = self.refine(r, a, depth - 1);
                let b = self.refine(r, b, depth - 1);
                r.b.binary(op, a, b)
            }
            _ => r.get(condition),
        }
    }

    /// Copies `inst` with its `condition` refined. Later users get the condition as it was.
    fn copy_refined(&mut self, r: &mut Rewriter, inst: Inst, condition: Value) {
        let general = r.get(condition);
        let refined = self.refine(r, condition, MAX_CONDITION_DEPTH);
        r.set(condition, refined);
        r.copy(self, inst);
        r.set(condition, general);
    }

    /// Reads ahead of the loop `inst` what it would read again and again. The builder then shares the value.
    fn read_ahead(&self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        let is_invariant = |value: Value| old.op(inst).regions().iter().all(|&region| !old.defined_in(value, region));
        old.walk(inst, &mut |read| {
            if let Op::Index { array, ref index } = *old.op(read)
                && is_invariant(array)
                && index.iter().copied().all(is_invariant)
                && self.facts.is_in_bounds(array, index)
            {
                let array = r.get(array);
                let index = r.get_all(index);
                r.b.index(array, &index);
            }
        });
    }
}

impl Pass for Ranges<'_> {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        let op = old.op(inst);
        if let Some(result) = self.decided(r, op) {
            return r.set_results(inst, &[result]);
        }
        match *op {
            Op::If { condition, .. } if old.constant(condition).is_none() => self.copy_refined(r, inst, condition),
            Op::Check { holds, .. } | Op::While(holds) if old.constant(holds).is_none() => {
                self.copy_refined(r, inst, holds);
                self.facts.assume(holds, true);
            }
            _ => {
                // Outside kernels a read is the host's work, which on a GPU means waiting.
                if is_loop(op) && old.is_in_element(inst) {
                    self.read_ahead(r, inst);
                }
                r.copy(self, inst);
            }
        }
    }

    fn body(&mut self, r: &mut Rewriter, region: Region) -> Vec<Value> {
        let mark = self.facts.mark();
        self.facts.enter(region);
        let yields = r.copy_body(self, region);
        self.facts.forget_since(mark);
        yields
    }
}
