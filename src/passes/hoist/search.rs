//! Finds the instructions that can leave a loop as they are, and the guard that each needs outside it.

use super::Reach;
use super::modest::{MAX_CONSTANT_SIZE, is_modest, is_modest_when_empty};
use crate::analysis::{equates, has_effect, is_loop, prints, region_cost};
use crate::ir::{Function, Inst, Op, Region, Value};
use rustc_hash::FxHashSet;

/// A `Generate` up to this cost is better recomputed where it is than stored outside.
const MAX_RECOMPUTED_COST: u64 = 6;

/// How a moved instruction is kept from running when the loop does not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Guard {
    /// It may run in any case.
    None,
    /// It goes in a branch, and its arrays are zeros of their usual shapes if it does not run.
    Branch,
    /// It goes in a branch. Its arrays are empty if it does not run, since their shapes may then be huge or negative.
    BranchOrEmpty,
    /// Its outermost extent becomes zero, so that unlike in a branch it can still fuse.
    Emptied,
}

/// When a trip of the loop gets to an instruction. Each variant promises less than the one before.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reached {
    Always,
    /// If some inner loops have a trip.
    InInnerLoop,
    /// In a branch, or after a way out of the loop.
    Sometimes,
}

/// Where in the loop the search has got to.
#[derive(Clone, Copy)]
struct Place {
    reached: Reached,
    /// Whether an invariant check comes earlier in the trip.
    is_after_check: bool,
}

/// The instructions that move out of `owner`, in order. There are none unless it is a loop.
pub fn invariants(f: &Function, owner: Inst, reach: Reach) -> Vec<(Inst, Guard)> {
    if !is_loop(f.op(owner)) {
        return vec![];
    }
    let Some(&body) = f.op(owner).regions().first() else { return vec![] };
    if !f.region_contains(body, &is_loop) {
        return vec![];
    }
    let mut search = Search {
        f,
        owner,
        body,
        reach,
        movable: Vec::new(),
        movable_results: FxHashSet::default(),
        emptied: FxHashSet::default(),
    };
    search.visit(body, Place { reached: Reached::Always, is_after_check: false });
    worth_moving(f, search.movable)
}

/// Only loops are worth moving. The rest moves if one of them needs it, as a guarded loop needs the checks above it.
fn worth_moving(f: &Function, movable: Vec<(Inst, Guard)>) -> Vec<(Inst, Guard)> {
    let mut moves = Vec::new();
    let mut needed = FxHashSet::default();
    let mut precedes_guarded = false;
    for (inst, guard) in movable.into_iter().rev() {
        let is_costly = match f.op(inst) {
            Op::Generate { body, .. } => region_cost(f, *body) > MAX_RECOMPUTED_COST,
            op => is_loop(op),
        };
        let is_needed = f.results(inst).iter().any(|result| needed.contains(result));
        let is_needed_check = precedes_guarded && f.results(inst).is_empty();
        if is_costly || is_needed || is_needed_check {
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
    /// The instructions that can leave the loop, in order.
    movable: Vec<(Inst, Guard)>,
    /// Their results.
    movable_results: FxHashSet<Value>,
    /// The results that may lack their elements if the loop does not run.
    emptied: FxHashSet<Value>,
}

impl Search<'_> {
    /// Whether `inst` may be safe only because of a check above it, even one that it shares no value with.
    ///
    /// A check may be all that ends a loop. And once views have fused, a read may be safe only because its index is
    /// below some varying bound, which another check holds below the extent.
    fn may_rely_on_checks(&self, inst: Inst) -> bool {
        let has_fused = self.reach == Reach::Unconditional;
        self.f.contains(inst, &|op| match op {
            Op::Loop { trips: None, .. } => true,
            Op::Index { .. } => has_fused,
            _ => false,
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
            let is_small = f.constant_size(f.shape(array)).is_some_and(|size| size <= MAX_CONSTANT_SIZE);
            is_small || sources.iter().any(|&source| f.shape(source).starts_with(f.shape(array)))
        })
    }

    /// The guard that the invariant `inst` needs, if it can move at all.
    fn guard(&self, inst: Inst, place: Place) -> Option<Guard> {
        let f = self.f;
        let op = f.op(inst);
        if op.is_arithmetic() {
            return Some(Guard::None);
        }
        let is_certain = place.reached == Reached::Always;
        let may_fail = place.is_after_check || has_effect(f, inst);
        // Work in a branch could never get a guard. It moves all the same, or each element would repeat it.
        let is_modest = match place.reached {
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
        self.movable_results.contains(&self.f.defining_value(value)) || !self.f.defined_in(value, self.body)
    }

    fn visit(&mut self, region: Region, mut place: Place) {
        let f = self.f;
        let mut is_after_varying_check = false;
        for &inst in f.insts(region) {
            let op = f.op(inst);
            let is_invariant = !matches!(op, Op::While(_) | Op::Update { .. })
                && !prints(f, inst)
                && f.free_values(inst).into_iter().all(|value| self.is_available_outside(value));
            // A branch that goes the same way at every trip is there to save work.
            let is_switch = matches!(*op, Op::If { condition, .. } if self.is_available_outside(condition));
            let can_move = is_invariant && !(is_after_varying_check && self.may_rely_on_checks(inst));
            if can_move && let Some(guard) = self.guard(inst, place) {
                if guard == Guard::Emptied {
                    self.visit_nested(inst, place);
                }
                self.add_movable(inst, guard);
            } else if equates(f, inst) {
                // Whatever follows may rely on this check without showing it.
                return;
            } else if self.reach == Reach::ThroughBranches && !is_switch {
                self.visit_nested(inst, place);
            }
            if f.results(inst).is_empty() {
                is_after_varying_check |= !is_invariant;
                place.is_after_check |= is_invariant;
            }
            if matches!(op, Op::While(_)) {
                place.reached = Reached::Sometimes;
            }
        }
    }

    fn visit_nested(&mut self, inst: Inst, place: Place) {
        let op = self.f.op(inst);
        let inside = if is_loop(op) { Reached::InInnerLoop } else { Reached::Sometimes };
        for region in op.regions() {
            self.visit(region, Place { reached: place.reached.max(inside), ..place });
        }
    }

    fn add_movable(&mut self, inst: Inst, guard: Guard) {
        let f = self.f;
        if matches!(guard, Guard::Emptied | Guard::BranchOrEmpty) || self.uses_emptied(inst) {
            self.emptied.extend(f.results(inst).iter().filter(|&&result| f.is_array(result)));
        }
        self.movable.push((inst, guard));
        self.movable_results.extend(f.results(inst));
    }
}
