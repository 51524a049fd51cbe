//! Moves each `Print` out of the parallel operations, into a loop that the host runs before them.
//!
//! ```text
//! generate(n, |i| { if a[i] < 0 { print(i) }; f(i) })
//! ```
//! becomes
//! ```text
//! for each chunk of 0..n { for i in filter(|i| a[i] < 0, chunk) { if a[i] < 0 { print(i) } } }
//! generate(n, |i| f(i))
//! ```
//!
//! So each line appears once and in order on every target, however the operation is later fused, split or repeated, and
//! the operation gives the bits that it would without the print. The filter only saves time: it may keep an element
//! that then prints nothing.

use super::rewrite::{Pass, Rewriter, rewrite_if};
use super::sequentialise::permute_in_order;
use crate::analysis::prints;
use crate::ir::{BinaryOp, Definition, Direction, Function, Inst, Op, Region, UnaryOp, Value};

/// How many elements are filtered at once, which bounds the memory at half a mebibyte of indices.
const CHUNK: i64 = 1 << 16;
/// How many operators deep a condition is taken apart.
const MAX_CONDITION_DEPTH: u32 = 6;

pub fn run(function: &Function) -> Option<Function> {
    let prints_in_element = |inst| matches!(function.op(inst), Op::Print { .. }) && function.is_in_element(inst);
    rewrite_if(function, prints_in_element, &mut Replay)
}

/// Copies code without its prints.
struct Silence;

impl Pass for Silence {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        if !matches!(r.old.op(inst), Op::Print { .. }) {
            r.copy(self, inst);
        }
    }
}

/// Copies code, with a replay of its prints ahead of each parallel operation.
struct Replay;

impl Pass for Replay {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        let op = old.op(inst);
        if !op.is_parallel() || !prints(old, inst) {
            return r.copy(self, inst);
        }
        let operator_prints = op.regions()[1..].iter().any(|&region| last_print(old, region).is_some());
        match op {
            Op::Fold { length, seed, element, operator } if operator_prints => {
                let length = r.get(*length);
                let seed = seed.as_ref().map(|seed| r.get_all(seed));
                let line = Line { element: *element, operator: operator.region, direction: Direction::Left, length };
                line.replay(r, seed, |position| vec![position]);
            }
            Op::Scan { shape, axis, direction, element, operator, .. } if operator_prints => {
                let mut lines = r.get_all(shape);
                let length = lines[*axis];
                let line = Line { element: *element, operator: operator.region, direction: *direction, length };
                // The space of the lines' first elements, which is empty if the lines are.
                let one = r.b.i64(1);
                lines[*axis] = r.b.min(length, one);
                let count = r.b.size(&lines);
                repeat(r, count, |r, number| {
                    let start = r.b.unflatten(number, &lines);
                    line.replay(r, None, |position| {
                        let mut index = start.clone();
                        index[*axis] = position;
                        index
                    });
                });
            }
            Op::Permute { .. } if operator_prints => {
                permute_in_order(r, self, inst);
            }
            _ => replay_elements(r, op.space().unwrap_or_default(), op.regions()[0]),
        }
        r.copy(&mut Silence, inst);
    }
}

/// The place in `region` of the last instruction that may print.
fn last_print(function: &Function, region: Region) -> Option<usize> {
    function.insts(region).iter().rposition(|&inst| prints(function, inst))
}

fn repeat(r: &mut Rewriter, trips: Value, body: impl FnOnce(&mut Rewriter, Value)) {
    let (counter, _) = r.b.open_loop(&[], |_, _| false);
    body(r, counter);
    let body = r.b.close(Vec::new());
    r.b.push(Op::Loop { trips: Some(trips), init: Vec::new(), body });
}

/// Runs each element that may print, as far as its last print.
fn replay_elements(r: &mut Rewriter, shape: &[Value], element: Region) {
    let old = r.old;
    let shape = r.get_all(shape);
    let last = last_print(old, element).expect("the element prints");
    let enter = |r: &mut Rewriter, offset: Value| {
        let index = r.b.unflatten(offset, &shape);
        r.set_all(old.parameters(element), &index);
    };
    let replay = |r: &mut Rewriter, offset: Value| {
        enter(r, offset);
        for &inst in &old.insts(element)[..=last] {
            r.visit(&mut Replay, inst);
        }
    };
    let size = r.b.size(&shape);
    // A print outside all branches runs for every element, so a filter would save nothing.
    if old.insts(element).iter().any(|&inst| matches!(old.op(inst), Op::Print { .. })) {
        return repeat(r, size, replay);
    }
    let chunk = r.b.i64(CHUNK);
    let chunks = r.b.div_ceil(size, chunk);
    repeat(r, chunks, |r, number| {
        let start = r.b.mul(number, chunk);
        let remaining = r.b.sub(size, start);
        let length = r.b.min(remaining, chunk);

        let filter = r.indexed_region(|r, within| {
            let offset = r.b.add(start, within);
            enter(r, offset);
            for &inst in &old.insts(element)[..last] {
                r.visit(&mut Silence, inst);
            }
            vec![Filter { element }.may_print(r, element), offset]
        });
        let kept = r.b.push(Op::Compact { length, element: filter })[0];

        repeat(r, r.b.shape(kept)[0], |r, k| {
            let offset = r.b.index(kept, &[k]);
            replay(r, offset);
        });
    });
}

/// Works out a necessary condition for printing, from the values that stand directly in `element` or outside it.
#[derive(Clone, Copy)]
struct Filter {
    element: Region,
}

impl Filter {
    fn may_print(self, r: &mut Rewriter, region: Region) -> Value {
        let old = r.old;
        let mut any = r.b.bool(false);
        for &inst in old.insts(region).iter().filter(|&&inst| prints(old, inst)) {
            let op = old.op(inst);
            if let Op::Print { .. } = op {
                return r.b.bool(true);
            }
            for nested in op.regions() {
                let mut is_possible = self.may_print(r, nested);
                if let Op::If { condition, then, .. } = *op {
                    let is_taken = self.may_be(r, condition, nested == then, MAX_CONDITION_DEPTH);
                    is_possible = r.b.and(is_taken, is_possible);
                }
                any = r.b.or(any, is_possible);
            }
        }
        any
    }

    /// Emits a value that is false only if `condition` is sure to differ from `truth`.
    fn may_be(self, r: &mut Rewriter, condition: Value, truth: bool, depth: u32) -> Value {
        let old = r.old;
        if old.defining_region(condition) == self.element || !old.defined_in(condition, self.element) {
            let known = r.get(condition);
            return if truth { known } else { r.b.unary(UnaryOp::Not, known) };
        }
        let Definition::Result(inst, k) = old.definition(condition) else { return r.b.bool(true) };
        let Some(depth) = depth.checked_sub(1) else { return r.b.bool(true) };
        match *old.op(inst) {
            Op::Unary(UnaryOp::Not, opposite) => self.may_be(r, opposite, !truth, depth),
            Op::Binary(op @ (BinaryOp::And | BinaryOp::Or), a, b) => {
                let [a, b] = [a, b].map(|operand| self.may_be(r, operand, truth, depth));
                let needs_both = (op == BinaryOp::And) == truth;
                if needs_both { r.b.and(a, b) } else { r.b.or(a, b) }
            }
            Op::If { condition, then, otherwise } => {
                let [by_then, by_otherwise] = [then, otherwise].map(|side| {
                    let is_taken = self.may_be(r, condition, side == then, depth);
                    let gives_it = self.may_be(r, old.yields(side)[k], truth, depth);
                    r.b.and(is_taken, gives_it)
                });
                r.b.or(by_then, by_otherwise)
            }
            _ => r.b.bool(true),
        }
    }
}

/// The elements that a fold, or one line of a scan, combines. Without a seed there is at least one.
struct Line {
    element: Region,
    operator: Region,
    direction: Direction,
    length: Value,
}

impl Line {
    /// Combines them one after another. `index_at` gives the index of a position on the line.
    fn replay(&self, r: &mut Rewriter, seed: Option<Vec<Value>>, index_at: impl Fn(Value) -> Vec<Value>) {
        let (zero, one) = (r.b.i64(0), r.b.i64(1));
        let fields = r.old.yields(self.operator).len();
        let last = r.b.sub(self.length, one);
        let element_at = |r: &mut Rewriter, step: Value| {
            let position = if self.direction == Direction::Left { step } else { r.b.sub(last, step) };
            r.inline(&mut Replay, self.element, &index_at(position))[..fields].to_vec()
        };
        let (first_step, init) = match seed {
            Some(seed) => (zero, seed),
            None => (one, element_at(r, zero)),
        };
        let trips = r.b.sub(self.length, first_step);
        let (counter, total) = r.b.open_loop(&init, |_, _| false);
        let step = r.b.add(counter, first_step);
        let next = element_at(r, step);
        let operands = if self.direction == Direction::Left { [total, next] } else { [next, total] };
        let combined = r.inline(&mut Replay, self.operator, &operands.concat());
        let body = r.b.close(combined);
        r.b.push(Op::Loop { trips: Some(trips), init, body });
    }
}
