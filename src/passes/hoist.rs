//! Moves loops and costly arrays out of the loops that they do not depend on. (The builder moves arithmetic.)
//!
//! What cannot fail simply moves. What can, or follows a check that moves, runs only if the loop would have. A
//! branch may never be taken, so work leaves one only if it is no more than a pass over an input.

use super::rewrite::{Pass, Rewriter, rewrite_if};
use crate::analysis::{equates, has_effect, is_heavy, is_one_pass, region_cost};
use crate::ir::{BinaryOp, Function, Inst, Op, Region, UnaryOp, Value};
use rustc_hash::FxHashSet;

/// A `Generate` up to this cost is better recomputed where it is than stored outside.
const CHEAP: u64 = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Before fusion no read in a parallel operation relies on a branch around that operation.
    ThroughBranches,
    Unconditional,
}

pub fn run(f: &Function, reach: Reach) -> Option<Function> {
    rewrite_if(f, |inst| !invariants(f, inst, reach).is_empty(), &mut Hoist { reach, moved: FxHashSet::default() })
}

/// When a place in a loop is reached, given that the loop runs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Runs {
    Always,
    /// Unless an inner loop makes no trip, or an exit test fails at once.
    Mostly,
    InBranch,
}

/// An instruction to move, and whether it needs the guard.
type Move = (Inst, bool);

fn invariants(f: &Function, owner: Inst, reach: Reach) -> Vec<Move> {
    let Some(&body) = f.op(owner).regions().first().filter(|_| is_heavy(f.op(owner))) else { return vec![] };
    if !f.region_contains(body, &is_heavy) {
        return vec![];
    }
    let mut search = Search { f, body, reach, found: Vec::new(), results: FxHashSet::default() };
    search.visit(body, Runs::Always, false);
    // Only loops are worth it. The rest moves if one of them needs it.
    let (mut needed, mut guarded_later) = (FxHashSet::default(), false);
    let mut moves = search.found;
    moves.reverse();
    moves.retain(|&(inst, guarded)| {
        let worthwhile = match f.op(inst) {
            Op::Generate { body, .. } => region_cost(f, *body) > CHEAP,
            op => is_heavy(op),
        };
        let wanted = worthwhile
            || f.results(inst).iter().any(|result| needed.contains(result))
            || f.results(inst).is_empty() && guarded_later;
        if wanted {
            needed.extend(f.free_values(inst).into_iter().map(|value| f.defining_value(value)));
            guarded_later |= guarded;
        }
        wanted
    });
    moves.reverse();
    moves
}

struct Search<'a> {
    f: &'a Function,
    body: Region,
    reach: Reach,
    found: Vec<Move>,
    results: FxHashSet<Value>,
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

    /// `checked` says that an invariant check precedes `region`.
    fn visit(&mut self, region: Region, mut runs: Runs, mut checked: bool) {
        let (f, mut after_varying_check) = (self.f, false);
        for &inst in f.insts(region) {
            let op = f.op(inst);
            let outside =
                |value: &Value| self.results.contains(&f.defining_value(*value)) || !f.defined_in(*value, self.body);
            let invariant = !matches!(op, Op::While(_) | Op::Update { .. }) && f.free_values(inst).iter().all(outside);
            // A branch that goes the same way at every trip is there to save work.
            let is_switch = matches!(op, Op::If { condition, .. } if outside(condition));
            let guarded = !op.is_arithmetic() && (checked || has_effect(f, inst));
            let movable = match op {
                _ if op.is_arithmetic() => true,
                _ if after_varying_check && self.may_rely_on_checks(inst) => false,
                // Under a guard it could not fuse any more.
                Op::Generate { .. } if guarded && !f.results(inst).is_empty() => false,
                _ if runs == Runs::Always => true,
                _ if guarded || self.reach == Reach::Unconditional || !op.is_parallel() => false,
                _ => runs == Runs::Mostly || is_one_pass(f, inst),
            };
            if invariant && movable {
                self.found.push((inst, guarded));
                self.results.extend(f.results(inst));
            } else if equates(f, inst) {
                return;
            } else if self.reach == Reach::ThroughBranches && !is_switch {
                let inside = runs.max(if matches!(op, Op::If { .. }) { Runs::InBranch } else { Runs::Mostly });
                op.regions().into_iter().for_each(|nested| self.visit(nested, inside, checked));
            }
            after_varying_check |= !invariant && f.results(inst).is_empty();
            checked |= invariant && f.results(inst).is_empty();
            if matches!(op, Op::While(_)) {
                runs = runs.max(Runs::Mostly);
            }
        }
    }
}

struct Hoist {
    reach: Reach,
    moved: FxHashSet<Inst>,
}

impl Hoist {
    fn guarded(&mut self, r: &mut Rewriter, inst: Inst, runs: Value) {
        let old = r.old;
        if let Op::Check { holds, failure, details } = old.op(inst) {
            let (holds, skipped) = (r.get(*holds), r.b.unary(UnaryOp::Not, runs));
            let check = Op::Check {
                holds: r.b.binary(BinaryOp::Or, holds, skipped),
                failure: failure.clone(),
                details: r.get_all(details),
            };
            r.b.push(check);
            return;
        }
        r.b.open_branch();
        self.rebuild(r, inst);
        let results = r.get_all(old.results(inst));
        let then = r.b.close(results.clone());
        r.b.open_branch();
        let placeholders = results.iter().map(|&result| {
            let (zero, none) = (r.b.zero(r.b.scalar(result)), r.b.i64(0));
            let shape: Vec<Value> =
                r.b.shape(result)
                    .iter()
                    .map(|&extent| if r.b.depth_of(extent).is_some() { extent } else { none })
                    .collect();
            if shape.is_empty() { zero } else { r.b.generate(&shape, |_, _| vec![zero])[0] }
        });
        let placeholders = placeholders.collect();
        let otherwise = r.b.close(placeholders);
        let results = r.b.push(Op::If { condition: runs, then, otherwise });
        r.set_results(inst, &results);
    }

    fn rebuild(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        for (invariant, guarded) in invariants(old, inst, self.reach) {
            if !self.moved.insert(invariant) {
                continue;
            }
            r.b.position = old.position(invariant);
            if !guarded {
                self.rebuild(r, invariant);
                continue;
            }
            let limits = if let Op::Loop { trips, .. } = old.op(inst) {
                trips.as_slice()
            } else {
                old.op(inst).space().unwrap_or_default()
            };
            let (limits, zero, always) = (r.get_all(limits), r.b.i64(0), r.b.bool(true));
            let runs = limits.into_iter().fold(always, |runs, limit| {
                let positive = r.b.less(zero, limit);
                r.b.and(runs, positive)
            });
            self.guarded(r, invariant, runs);
        }
        r.b.position = old.position(inst);
        r.copy(self, inst);
    }
}

impl Pass for Hoist {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        if !self.moved.contains(&inst) {
            self.rebuild(r, inst);
        }
    }
}
