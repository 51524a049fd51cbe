//! Moves loops and costly arrays out of the loops that they do not depend on. (The builder moves arithmetic.)
//!
//! ```text
//! for i in 0..k { s += sort(x)[i] }              =>    t = sort(x); for i in 0..k { s += t[i] }
//! for i in 0..k { s += sum(iota(huge)) * i }     =>    t = if 0 < k { sum(iota(huge)) } else { 0 }
//!                                                      for i in 0..k { s += t * i }
//! ```
//!
//! Work is [modest](modest) if it is at most about one pass over an array. Modest work that cannot fail simply moves,
//! even out of a branch. Anything else moves only if each trip would reach it, and runs only if the loop would have and
//! its [assertions](assertions) hold. The folds that are left may still be [speculated](speculate).

mod assertions;
mod modest;
mod search;
mod speculate;

use super::rewrite::{Pass, Rewriter, rewrite_if};
use super::uses::trip_counts;
use crate::analysis::used_whole;
use crate::ir::{Definition, Function, Inst, Op, UnaryOp, Value};
use assertions::Assertions;
use rustc_hash::{FxHashMap, FxHashSet};
use search::{Guard, invariants};

/// How deep in a loop the pass looks for invariant work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Also into branches and inner loops. That is safe before fusion, when no read in a parallel operation relies on a
    /// branch around that operation.
    ThroughBranches,
    /// Only at the instructions that every trip runs.
    Unconditional,
}

pub fn run(f: &Function, reach: Reach) -> Option<Function> {
    let can_speculate =
        |inst| reach == Reach::ThroughBranches && !speculate::folds(f, inst, &FxHashSet::default()).is_empty();
    let has_invariants = |inst| !invariants(f, inst, reach).is_empty() || can_speculate(inst);
    let mut whole_users: FxHashMap<Value, Vec<Inst>> = FxHashMap::default();
    for inst in f.all_insts() {
        for array in used_whole(f, inst) {
            whole_users.entry(array).or_default().push(inst);
        }
    }
    rewrite_if(f, has_invariants, &mut Hoist { reach, moved: FxHashSet::default(), whole_users })
}

struct Hoist {
    reach: Reach,
    /// The instructions that have been emitted ahead of their loop.
    moved: FxHashSet<Inst>,
    /// For each array, the instructions that have another use for it than to read an element.
    whole_users: FxHashMap<Value, Vec<Inst>>,
}

impl Hoist {
    /// Emits `inst` so that it does nothing unless the loop `runs`.
    fn emit_guarded(&mut self, r: &mut Rewriter, inst: Inst, runs: Value, guard: Guard) {
        let old = r.old;
        if let Op::Check { holds, failure, details } = old.op(inst) {
            let holds = r.get(*holds);
            let is_skipped = r.b.unary(UnaryOp::Not, runs);
            let holds = r.b.or(holds, is_skipped);
            let details = r.get_all(details);
            r.b.push(Op::Check { holds, failure: failure.clone(), details });
            return;
        }
        r.b.open_branch();
        self.hoist_and_copy(r, inst);
        let results = r.get_all(old.results(inst));
        let then = r.b.close(results.clone());
        r.b.open_branch();
        let mut placeholders = Vec::new();
        for (result, original) in results.into_iter().zip(old.results(inst)) {
            // After fusion every read that moves is guarded too, so an array that is only read can be left empty.
            let may_be_empty = self.reach == Reach::Unconditional && !self.whole_users.contains_key(original);
            let keeps_shape = guard == Guard::Branch && !may_be_empty;
            placeholders.push(r.b.placeholder(result, keeps_shape));
        }
        let otherwise = r.b.close(placeholders);
        let results = r.b.push(Op::If { condition: runs, then, otherwise });
        r.set_results(inst, &results);
    }

    /// Whether something that stays in the loop needs a result of `inst` whole.
    fn is_needed_whole_inside(&self, f: &Function, inst: Inst) -> bool {
        let has_moved = |&user: &Inst| {
            let mut owners = f.ancestors(f.region_of(user)).take_while(|&region| region != f.region_of(inst));
            self.moved.contains(&user)
                || owners.any(|region| f.owner(region).is_some_and(|owner| self.moved.contains(&owner)))
        };
        let mut users = f.results(inst).iter().filter_map(|result| self.whole_users.get(result)).flatten();
        !users.all(has_moved)
    }

    /// Emits `inst` with an outermost extent of zero unless the loop `runs`.
    fn emit_emptied(&mut self, r: &mut Rewriter, inst: Inst, runs: Value) {
        let mut op = r.translate(self, inst);
        let (Op::Generate { shape, .. } | Op::Scan { shape, .. }) = &mut op else { unreachable!("it has a shape") };
        let zero = r.b.i64(0);
        shape[0] = r.b.select(runs, shape[0], zero);
        let results = r.b.push(op);
        r.set_results(inst, &results);
    }

    /// Emits what can leave `inst`, if that is a loop, and then the rest of `inst`.
    fn hoist_and_copy(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        let mut assertions = Assertions::of(inst);
        for (invariant, guard) in invariants(old, inst, self.reach) {
            if !self.moved.insert(invariant) {
                continue;
            }
            r.b.position = old.position(invariant);
            if guard == Guard::None {
                self.hoist_and_copy(r, invariant);
                continue;
            }
            let runs = has_trips(r, inst);
            assertions.try_above(r, invariant, runs, &self.moved);
            if guard == Guard::Emptied {
                self.emit_emptied(r, invariant, runs);
            } else {
                self.emit_guarded(r, invariant, runs, guard);
            }
        }
        if self.reach == Reach::ThroughBranches {
            for fold in speculate::folds(old, inst, &self.moved) {
                let runs = has_trips(r, inst);
                fold.emit(r, runs, &self.moved);
                self.moved.insert(fold.inst);
            }
        }
        r.b.position = old.position(inst);
        r.copy(self, inst);
    }
}

/// Emits whether the loop `inst` has any trip.
fn has_trips(r: &mut Rewriter, inst: Inst) -> Value {
    let counts = r.get_all(trip_counts(r.old.op(inst)));
    let zero = r.b.i64(0);
    let mut all_positive = r.b.bool(true);
    for count in counts {
        let is_positive = r.b.less(zero, count);
        all_positive = r.b.and(all_positive, is_positive);
    }
    all_positive
}

/// A guard leaves the arrays of the moved `inst` with extents that may be zero. Inside the loop they are known to be
/// whole, so this maps each to a view that has the original extents, which the shapes of other arrays may refer to.
fn restore_shapes(r: &mut Rewriter, inst: Inst) {
    let old = r.old;
    for &result in old.results(inst) {
        let array = r.get(result);
        let shape = r.get_all(old.shape(result));
        let is_emptied = |(&extent, &wanted): (&Value, &Value)| {
            let is_chosen = match r.b.definition(extent) {
                Definition::Extent(source, _) => matches!(r.b.producing_op(source), Some(Op::If { .. })),
                _ => matches!(r.b.producing_op(extent), Some(Op::Select(..))),
            };
            extent != wanted && (is_chosen || r.b.integer(extent) == Some(0))
        };
        if r.b.shape(array).iter().zip(&shape).any(is_emptied) {
            let view = r.b.generate(&shape, |b, index| vec![b.index(array, index)]);
            r.set(result, view[0]);
        }
    }
}

impl Pass for Hoist {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        if !self.moved.contains(&inst) {
            self.hoist_and_copy(r, inst);
        } else if self.reach == Reach::ThroughBranches || self.is_needed_whole_inside(r.old, inst) {
            restore_shapes(r, inst);
        }
    }
}
