//! Computes ahead of a loop the invariant folds that stand behind a check, in a branch or in an operator.
//!
//! ```text
//! generate(m, |i| if c[i] {             t = if 0 < m && 0 < n { maximum(a) } else { 0 }
//!     check(0 < n)                =>    generate(m, |i| if c[i] { check(0 < n); t } else { 0 })
//!     maximum(a) } else { 0 })
//! ```
//!
//! The checks stay where they are, since no trip may reach them. Outside, the fold runs if their conditions hold, and
//! otherwise gives zeros that nothing gets to read.

use super::modest::is_modest;
use crate::analysis::{equates, has_effect, inst_cost, is_loop};
use crate::ir::{Function, Inst, Op, Region, UnaryOp, Value};
use crate::passes::rewrite::{Pass, Rewriter};
use rustc_hash::FxHashSet;

/// A fold up to this cost stays in the loop, where it costs no more than launching a kernel of its own would.
const MAX_CHEAP_COST: u64 = 64;
/// Each condition is a nested branch, so no fold gets more of them.
const MAX_CONDITIONS: usize = 32;

#[derive(Clone, Copy)]
enum Step {
    Compute(Inst),
    /// What follows is reached only if the condition has this truth.
    Require(Value, bool),
}

/// A fold that is computed ahead of its loop.
pub struct Fold {
    pub inst: Inst,
    /// What it needs from inside the loop, in order, and last the fold itself.
    steps: Vec<Step>,
}

/// The folds to take out of the loop `owner`, which the instructions in `moved` have left already.
pub fn folds(f: &Function, owner: Inst, moved: &FxHashSet<Inst>) -> Vec<Fold> {
    if !is_loop(f.op(owner)) {
        return Vec::new();
    }
    let mut search = Search { f, owner, moved, invariant: FxHashSet::default(), path: Vec::new(), found: Vec::new() };
    for region in f.op(owner).regions() {
        if f.region_contains(region, &|op| matches!(op, Op::Fold { .. })) {
            search.visit(region, None);
        }
    }
    search.found
}

struct Search<'a> {
    f: &'a Function,
    owner: Inst,
    moved: &'a FxHashSet<Inst>,
    /// The values of the loop that can be had outside it.
    invariant: FxHashSet<Value>,
    /// The invariant steps that lead to the current instruction.
    path: Vec<Step>,
    found: Vec<Fold>,
}

impl Search<'_> {
    fn is_invariant(&self, value: Value) -> bool {
        let f = self.f;
        self.invariant.contains(&f.defining_value(value))
            || f.op(self.owner).regions().iter().all(|&region| !f.defined_in(value, region))
    }

    fn uses_only_invariants(&self, inst: Inst) -> bool {
        self.f.free_values(inst).into_iter().all(|value| self.is_invariant(value))
    }

    fn can_speculate(&self, inst: Inst) -> bool {
        let f = self.f;
        match f.op(inst) {
            Op::Index { .. } | Op::Vector(_) | Op::Compute(_) => true,
            op if op.is_parallel() => !has_effect(f, inst) && is_modest(f, inst, self.owner),
            op => op.is_arithmetic(),
        }
    }

    /// `entry` is the condition of the branch that `region` is a side of, if that is invariant.
    fn visit(&mut self, region: Region, entry: Option<Step>) {
        let f = self.f;
        let outer_path_length = self.path.len();
        self.path.extend(entry);
        for &inst in f.insts(region) {
            match *f.op(inst) {
                Op::Check { holds, .. } | Op::While(holds) if self.is_invariant(holds) => {
                    self.path.push(Step::Require(holds, true))
                }
                _ if self.moved.contains(&inst) => self.invariant.extend(f.results(inst)),
                // What follows may rely on these, and they have no condition that could be tested outside.
                _ if equates(f, inst) => break,
                _ if f.results(inst).is_empty() && self.uses_only_invariants(inst) => break,
                Op::If { condition, then, otherwise } => {
                    for (side, truth) in [(then, true), (otherwise, false)] {
                        self.visit(side, self.is_invariant(condition).then_some(Step::Require(condition, truth)));
                    }
                }
                ref op => {
                    for nested in op.regions() {
                        self.visit(nested, None);
                    }
                    if self.uses_only_invariants(inst) && self.can_speculate(inst) {
                        self.add_invariant(inst);
                    }
                }
            }
        }
        self.path.truncate(outer_path_length);
    }

    /// A costly fold is speculated. Anything else only becomes a step that a later fold may need.
    fn add_invariant(&mut self, inst: Inst) {
        let f = self.f;
        self.invariant.extend(f.results(inst));
        let is_costly_fold = matches!(f.op(inst), Op::Fold { .. }) && inst_cost(f, inst) > MAX_CHEAP_COST;
        let conditions = self.path.iter().filter(|step| matches!(step, Step::Require(..)));
        if is_costly_fold && conditions.count() <= MAX_CONDITIONS {
            let steps = self.steps_to(inst);
            self.found.push(Fold { inst, steps });
        } else {
            self.path.push(Step::Compute(inst));
        }
    }

    /// All the conditions on the current path, the instructions that they and `fold` need, and then `fold`.
    fn steps_to(&self, fold: Inst) -> Vec<Step> {
        let f = self.f;
        let uses = |inst: Inst| f.free_values(inst).into_iter().map(|value| f.defining_value(value));
        let mut needed: FxHashSet<Value> = uses(fold).collect();
        let mut steps = vec![Step::Compute(fold)];
        for &step in self.path.iter().rev() {
            match step {
                Step::Require(condition, _) => {
                    needed.insert(condition);
                }
                Step::Compute(inst) => {
                    if !f.results(inst).iter().any(|result| needed.contains(result)) {
                        continue;
                    }
                    needed.extend(uses(inst));
                }
            }
            steps.push(step);
        }
        steps.reverse();
        steps
    }
}

impl Fold {
    /// Emits the fold and maps its results. `runs` says whether the loop has any trip.
    pub fn emit(&self, r: &mut Rewriter, runs: Value, moved: &FxHashSet<Inst>) {
        let old = r.old;
        let mut pass = Without(moved);
        // Each condition opens a branch, and all of them are closed at the end.
        let mut conditions = Vec::new();
        let mut require = |r: &mut Rewriter, condition: Value| {
            if !conditions.contains(&condition) && !r.b.constant(condition).is_some_and(|known| known.is_true()) {
                conditions.push(condition);
                r.b.open_branch();
            }
        };
        require(r, runs);
        for &step in &self.steps {
            match step {
                Step::Require(condition, truth) => {
                    let condition = r.get(condition);
                    let holds = if truth { condition } else { r.b.unary(UnaryOp::Not, condition) };
                    require(r, holds);
                }
                Step::Compute(inst) => {
                    // A read that needs no check may rely on a branch that varies.
                    if let Op::Index { array, index } = old.op(inst) {
                        let inside = is_in_bounds(r, *array, index);
                        require(r, inside);
                    }
                    r.visit(&mut pass, inst);
                }
            }
        }
        let mut results = r.get_all(old.results(self.inst));
        let zeros: Vec<Value> = old.results(self.inst).iter().map(|&result| r.b.zero(old.scalar(result))).collect();
        for condition in conditions.into_iter().rev() {
            let then = r.b.close(results);
            let otherwise = r.branch_region(|_| zeros.clone());
            results = r.b.push(Op::If { condition, then, otherwise });
        }
        r.set_results(self.inst, &results);
    }
}

/// Emits whether the old `index`, which may be a single offset, lies within the old `array`.
fn is_in_bounds(r: &mut Rewriter, array: Value, index: &[Value]) -> Value {
    let index = r.get_all(index);
    let shape = r.get_all(r.old.shape(array));
    let limits = if index.len() == shape.len() { shape } else { vec![r.b.size(&shape)] };
    let mut all_inside = r.b.bool(true);
    for (subscript, limit) in index.into_iter().zip(limits) {
        let is_inside = r.b.in_bounds(subscript, limit);
        all_inside = r.b.and(all_inside, is_inside);
    }
    all_inside
}

/// Copies all but these instructions, whose results are mapped already.
struct Without<'a>(&'a FxHashSet<Inst>);

impl Pass for Without<'_> {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        if !self.0.contains(&inst) {
            r.copy(self, inst);
        }
    }
}
