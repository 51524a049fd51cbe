//! Finds the instructions that can leave a loop as they are.

use super::Reach;
use super::modest::{SMALL, is_modest, is_modest_when_empty};
use crate::analysis::{equates, has_effect, is_loop, prints, region_cost};
use crate::ir::{Function, Inst, Op, Region, Value};
use rustc_hash::FxHashSet;

/// A `Generate` up to this cost is better recomputed where it is than stored outside.
const CHEAP: u64 = 6;

/// How a moved instruction is kept from running when the loop does not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Guard {
    None,
    /// Its arrays are zeros of their usual shapes if it does not run.
    Branch,
    /// Its arrays are empty if it does not run, since their shapes may then be huge or negative.
    BranchOrEmpty,
    /// Its outermost extent becomes zero, so that unlike in a branch it can still fuse.
    Emptied,
}

/// When a trip of the loop gets to an instruction. The later variants say less.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reached {
    Always,
    /// If some inner loops have a trip.
    InInnerLoop,
    /// In a branch, or after a way out of the loop.
    Sometimes,
}

/// What moves out of the loop `owner`, in order.
pub fn invariants(f: &Function, owner: Inst, reach: Reach) -> Vec<(Inst, Guard)> {
    let Some(&body) = f.op(owner).regions().first().filter(|_| is_loop(f.op(owner))) else { return vec![] };
    if !f.region_contains(body, &is_loop) {
        return vec![];
    }
    let (results, emptied) = Default::default();
    let mut search = Search { f, owner, body, reach, found: Vec::new(), results, emptied };
    search.visit(body, Reached::Always, false);
    worth_moving(f, search.found)
}

/// Only loops are worth it. The rest moves if one of them needs it, as a guarded one needs the checks above it.
fn worth_moving(f: &Function, movable: Vec<(Inst, Guard)>) -> Vec<(Inst, Guard)> {
    let (mut moves, mut needed, mut precedes_guarded) = (Vec::new(), FxHashSet::default(), false);
    for (inst, guard) in movable.into_iter().rev() {
        let is_costly = match f.op(inst) {
            Op::Generate { body, .. } => region_cost(f, *body) > CHEAP,
            op => is_loop(op),
        };
        let is_needed = f.results(inst).iter().any(|result| needed.contains(result));
        let is_check = f.results(inst).is_empty();
        if is_costly || is_needed || is_check && precedes_guarded {
            needed.extend(f.free_values(inst).into_iter().map(|value| f.defining_value(value)));
            precedes_guarded |= guard != Guard::None;
            moves.push((inst, guard));
        }
    }
    moves.reverse();
    moves
}

struct Search<'a> {
    f: &'a Function,
    owner: Inst,
    body: Region,
    reach: Reach,
    found: Vec<(Inst, Guard)>,
    /// Of the instructions that were found.
    results: FxHashSet<Value>,
    /// The results that may lack their elements if the loop does not run.
    emptied: FxHashSet<Value>,
}

impl Search<'_> {
    /// A check may be all that ends a loop. And once views have fused, a read may be safe only because its index is
    /// below some varying bound, which another check holds below the extent.
    fn may_rely_on_checks(&self, inst: Inst) -> bool {
        let has_fused = self.reach == Reach::Unconditional;
        self.f.contains(inst, &|op| {
            matches!(op, Op::Loop { trips: None, .. }) || has_fused && matches!(op, Op::Index { .. })
        })
    }

    fn uses_emptied(&self, inst: Inst) -> bool {
        self.f.free_values(inst).iter().any(|value| self.emptied.contains(value))
    }

    /// Whether each array of `inst` has the shape of one that it is made from, and that exists even if the loop does
    /// not run. Any other shape may then be huge or negative, since only the loop checks it.
    fn has_stored_shapes(&self, inst: Inst) -> bool {
        let f = self.f;
        let mut sources = f.free_values(inst);
        sources.retain(|source| f.is_array(*source) && !self.emptied.contains(source));
        let mut arrays = f.results(inst).iter().filter(|&&result| f.is_array(result));
        arrays.all(|&array| {
            let is_small = f.constant_size(f.shape(array)).is_some_and(|size| size <= SMALL);
            is_small || sources.iter().any(|&source| f.shape(source).starts_with(f.shape(array)))
        })
    }

    /// The guard that the invariant `inst` needs, if it can move at all.
    fn guard(&self, inst: Inst, reached: Reached, is_after_check: bool) -> Option<Guard> {
        let (f, op) = (self.f, self.f.op(inst));
        if op.is_arithmetic() {
            return Some(Guard::None);
        }
        let is_certain = reached == Reached::Always;
        let may_fail = is_after_check || has_effect(f, inst);
        // Work in a branch could never get a guard. It moves all the same, or each element would repeat it.
        let is_modest = match reached {
            Reached::Sometimes => is_modest(f, inst, self.owner),
            _ => is_modest_when_empty(f, inst, self.owner),
        };
        let is_unbounded = !is_modest || self.uses_emptied(inst);
        let branch = if self.has_stored_shapes(inst) { Guard::Branch } else { Guard::BranchOrEmpty };
        if self.reach == Reach::Unconditional {
            // A read may rely on a check, or on an array, that has moved under a guard.
            let is_harmless = !may_fail && !is_unbounded && !f.contains(inst, &|op| matches!(op, Op::Index { .. }));
            return is_certain.then_some(if is_harmless { Guard::None } else { branch });
        }
        let makes_arrays = matches!(op, Op::Generate { .. } | Op::Scan { .. }) && !f.results(inst).is_empty();
        match op {
            // In a branch it could not fuse any more.
            Op::Generate { .. } if may_fail && makes_arrays => None,
            _ if is_unbounded && makes_arrays => is_certain.then_some(Guard::Emptied),
            _ if is_unbounded || may_fail => is_certain.then_some(branch),
            _ => (is_certain || op.is_parallel()).then_some(Guard::None),
        }
    }

    fn is_available_outside(&self, value: Value) -> bool {
        self.results.contains(&self.f.defining_value(value)) || !self.f.defined_in(value, self.body)
    }

    /// `is_after_check` says that an invariant check precedes `region`.
    fn visit(&mut self, region: Region, mut reached: Reached, mut is_after_check: bool) {
        let (f, mut is_after_varying_check) = (self.f, false);
        for &inst in f.insts(region) {
            let op = f.op(inst);
            let is_invariant = !matches!(op, Op::While(_) | Op::Update { .. })
                && !prints(f, inst)
                && f.free_values(inst).into_iter().all(|value| self.is_available_outside(value));
            // A branch that goes the same way at every trip is there to save work.
            let is_switch = matches!(*op, Op::If { condition, .. } if self.is_available_outside(condition));
            let can_move = is_invariant && !(is_after_varying_check && self.may_rely_on_checks(inst));
            let guard = if can_move { self.guard(inst, reached, is_after_check) } else { None };
            if let Some(guard) = guard {
                if guard == Guard::Emptied {
                    self.visit_nested(inst, reached, is_after_check);
                }
                if matches!(guard, Guard::Emptied | Guard::BranchOrEmpty) || self.uses_emptied(inst) {
                    self.emptied.extend(f.results(inst).iter().filter(|&&result| f.is_array(result)));
                }
                self.found.push((inst, guard));
                self.results.extend(f.results(inst));
            } else if equates(f, inst) {
                return;
            } else if self.reach == Reach::ThroughBranches && !is_switch {
                self.visit_nested(inst, reached, is_after_check);
            }
            if f.results(inst).is_empty() {
                is_after_varying_check |= !is_invariant;
                is_after_check |= is_invariant;
            }
            if matches!(op, Op::While(_)) {
                reached = Reached::Sometimes;
            }
        }
    }

    fn visit_nested(&mut self, inst: Inst, reached: Reached, is_after_check: bool) {
        let op = self.f.op(inst);
        let inside = if is_loop(op) { Reached::InInnerLoop } else { Reached::Sometimes };
        for region in op.regions() {
            self.visit(region, reached.max(inside), is_after_check);
        }
    }
}
