//! The reverse of a branch: a branch on the same condition, each side of which sweeps through its own code.
//!
//! A side that is not taken adds zero to scalars, and a guard keeps its contributions from being made.

use super::contribution::Contribution;
use super::export::{Exported, Exporter};
use super::{Adjoint, Adjoints, Sweep, tables};
use crate::derivatives::arrays;
use crate::ir::{Inst, Op, Region, UnaryOp, Value};
use std::collections::{BTreeMap, BTreeSet};

/// One side, closed but without its yields.
struct Side {
    region: Region,
    adjoints: Adjoints,
    /// The old arrays from outside whose updates this side has undone, each with its new value.
    restored: BTreeMap<Value, Value>,
}

/// The contributions that leave one side, each with the old array whose adjoint it goes to.
struct SideExports {
    exporter: Exporter,
    contributions: Vec<(Value, Exported)>,
}

impl Sweep<'_, '_> {
    pub(super) fn reverse_if(&mut self, inst: Inst) {
        let old = self.r.old;
        let Op::If { condition, then, otherwise } = *old.op(inst) else { unreachable!("it is a branch") };
        let adjoints = self.take_each(old.results(inst));
        // An inner loop updates adjoints in place. Making fresh ones at each trip of an outer loop would cost too much,
        // so they are passed through the branch.
        let has_loop = self.is_in_loop() && old.contains(inst, &|op| matches!(op, Op::Loop { .. }));
        let threaded = if has_loop { self.owned_arrays(inst) } else { Vec::new() };
        let condition = self.r.get(condition);
        self.reverse_branch(condition, &threaded, &mut |sweep, is_then| {
            let side = if is_then { then } else { otherwise };
            sweep.run_again(side, &[]);
            for (&value, adjoint) in old.yields(side).iter().zip(&adjoints) {
                if let Some(adjoint) = *adjoint {
                    sweep.add(value, adjoint);
                }
            }
            sweep.sweep_region(side);
        });
    }

    /// Emits a branch, in each side of which `work` sweeps, given the value that `condition` has there. The adjoints of
    /// the `threaded` arrays go into both sides as dense arrays, and come out as results.
    pub(super) fn reverse_branch(
        &mut self,
        condition: Value,
        threaded: &[Value],
        work: &mut dyn FnMut(&mut Self, bool),
    ) {
        let first = self.take_all_or_zeros(threaded);
        let mut sides = [true, false].map(|is_then| {
            self.r.b.open_branch();
            let region = self.r.b.current();
            let mark = self.restored.len();
            let (adjoints, ()) = self.with_fresh_adjoints(|sweep| {
                sweep.add_all(threaded, &first);
                work(sweep, is_then);
                for &array in threaded {
                    let last = sweep.take_or_zeros(array);
                    sweep.add(array, last);
                }
            });
            let restored = self.revert_restorations(mark);
            self.r.b.close(Vec::new());
            Side { region, adjoints, restored }
        });

        // The branch yields the dense adjoints, then the restored arrays, then the tables of each side in turn.
        let (dense_targets, mut yields) = self.take_dense_adjoints(&mut sides);
        let restored: BTreeSet<Value> = sides.iter().flat_map(|side| side.restored.keys().copied()).collect();
        for &array in &restored {
            for (side, yields) in sides.iter().zip(&mut yields) {
                yields.push(side.restored.get(&array).copied().unwrap_or_else(|| self.r.get(array)));
            }
        }

        let regions = sides.each_ref().map(|side| side.region);
        let exports = sides.map(|side| self.export_side(side));
        for (side, region) in regions.into_iter().enumerate() {
            tables::reopened(&mut self.r.b, region, |b, own_yields| {
                own_yields.append(&mut yields[side]);
                for (owner, export) in exports.iter().enumerate() {
                    for &value in &export.exporter.to_store {
                        own_yields.push(if owner == side { value } else { b.placeholder(value, true) });
                    }
                }
            });
        }
        let mut results = self.r.b.push(Op::If { condition, then: regions[0], otherwise: regions[1] });
        let tables = results.split_off(dense_targets.len() + restored.len());
        for (&like, &result) in dense_targets.iter().chain(&restored).zip(&results) {
            for (axis, extent) in self.r.get_all(self.r.old.shape(like)).into_iter().enumerate() {
                self.r.b.settle_extent(result, axis, extent);
            }
        }
        self.add_all(&dense_targets, &results);
        for (&array, &result) in restored.iter().zip(&results[dense_targets.len()..]) {
            self.restore(array, result);
        }
        self.add_guarded_contributions(condition, exports, &tables);
    }

    /// Adds the contributions of each side, under the condition that the side was taken.
    fn add_guarded_contributions(&mut self, condition: Value, exports: [SideExports; 2], mut tables: &[Value]) {
        let guards = [condition, self.r.b.unary(UnaryOp::Not, condition)];
        for (SideExports { exporter, contributions }, guard) in exports.into_iter().zip(guards) {
            for (target, exported) in contributions {
                let mut contribution = exporter.complete(&self.r.b, exported, tables);
                contribution.guard(guard);
                self.add_contribution(target, contribution);
            }
            tables = &tables[exporter.to_store.len()..];
        }
    }

    /// Takes the adjoints that both sides have as one scalar or array. Returns the old values that they belong to, and
    /// what each side must yield for them.
    fn take_dense_adjoints(&mut self, sides: &mut [Side; 2]) -> (Vec<Value>, [Vec<Value>; 2]) {
        let mut dense_targets = Vec::new();
        let mut yields = [Vec::new(), Vec::new()];
        let targets: BTreeSet<Value> = sides.iter().flat_map(|side| side.adjoints.keys().copied()).collect();
        for target in targets {
            let mut dense_terms =
                sides.each_ref().map(|side| side.adjoints.get(&target).and_then(|adjoint| adjoint.dense));
            if !self.r.old.is_array(target) {
                let zero = self.r.b.zero(self.r.old.scalar(target));
                dense_terms = dense_terms.map(|dense| dense.or(Some(zero)));
            }
            let [Some(then), Some(otherwise)] = dense_terms else { continue };
            for side in sides.iter_mut() {
                side.adjoints.entry(target).or_default().dense = None;
            }
            if then == otherwise {
                self.add(target, then);
            } else {
                dense_targets.push(target);
                yields[0].push(then);
                yields[1].push(otherwise);
            }
        }
        (dense_targets, yields)
    }

    fn export_side(&mut self, side: Side) -> SideExports {
        let known_tables = &self.recordings.tables;
        tables::reopened(&mut self.r.b, side.region, |b, _| {
            let mut exporter = Exporter::new(b, &[], &[], known_tables);
            let mut exported = Vec::new();
            for (target, Adjoint { dense, mut contributions }) in side.adjoints {
                if let Some(array) = dense {
                    contributions.push(Contribution::of_array(b, array));
                }
                for contribution in contributions {
                    exported.push((target, exporter.export(b, contribution, &[])));
                }
            }
            SideExports { exporter, contributions: exported }
        })
    }

    /// The active arrays from outside `inst` that its regions use, and that may be updated in place.
    pub(super) fn owned_arrays(&mut self, inst: Inst) -> Vec<Value> {
        let old = self.r.old;
        let mut used = BTreeSet::new();
        for region in old.op(inst).regions() {
            used.extend(old.yields(region));
            used.extend(old.insts(region).iter().flat_map(|&nested| old.free_values(nested)));
        }
        let free = old.free_values(inst).into_iter().filter(|value| used.contains(value));
        free.filter(|&value| old.is_array(value) && self.activity.is_active(value) && self.owns(value)).collect()
    }

    /// Maps the old `array` to `restored`, a new array in which the later updates have been undone.
    pub(super) fn restore(&mut self, array: Value, restored: Value) {
        self.restored.push((array, self.r.get(array)));
        let shape = self.r.get_all(self.r.old.shape(array));
        let restored = arrays::with_shape(&mut self.r.b, restored, &shape);
        self.r.set(array, restored);
    }

    /// Takes back what [`Self::restore`] has done since `mark`, at the end of a region. Returns what the arrays from
    /// outside that region had become.
    pub(super) fn revert_restorations(&mut self, mark: usize) -> BTreeMap<Value, Value> {
        let mut restored = BTreeMap::new();
        for (array, before) in self.restored.split_off(mark).into_iter().rev() {
            let after = self.r.get(array);
            restored.entry(array).or_insert(after);
            self.r.set(array, before);
        }
        restored.retain(|&array, _| {
            let before = self.r.get(array);
            self.r.b.depth_of(before).is_some_and(|depth| depth < self.r.b.depth())
        });
        restored
    }
}
