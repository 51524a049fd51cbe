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
    /// By old array from outside: what it has become, where the side has undone updates of it.
    restored: BTreeMap<Value, Value>,
}

impl Sweep<'_, '_> {
    pub(super) fn reverse_if(&mut self, inst: Inst) {
        let old = self.r.old;
        let Op::If { condition, then, otherwise } = *old.op(inst) else { unreachable!("it is a branch") };
        let adjoints: Vec<Option<Value>> = old.results(inst).iter().map(|&result| self.take(result)).collect();
        // A loop needs adjoints to update in place, and in another loop it can't afford to make its own.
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

    /// Runs `work`, which sweeps, on each side. The adjoints of the `threaded` arrays pass through the branch whole.
    pub(super) fn reverse_branch(
        &mut self,
        condition: Value,
        threaded: &[Value],
        work: &mut dyn FnMut(&mut Self, bool),
    ) {
        let first = self.take_all(threaded);
        let mut sides = [true, false].map(|is_then| {
            self.r.b.open_branch();
            let (region, mark) = (self.r.b.current(), self.restored.len());
            let (adjoints, ()) = self.nested(Adjoints::new(), |sweep| {
                sweep.add_all(threaded, &first);
                work(sweep, is_then);
                for &array in threaded {
                    let last = sweep.take_dense(array);
                    sweep.add(array, last);
                }
            });
            let restored = self.revert_restorations(mark);
            self.r.b.close(Vec::new());
            Side { region, adjoints, restored }
        });

        let (whole_targets, mut yields) = self.whole_adjoints(&mut sides);
        let restored: BTreeSet<Value> = sides.iter().flat_map(|side| side.restored.keys().copied()).collect();
        for &array in &restored {
            for (side, yields) in sides.iter().zip(&mut yields) {
                yields.push(side.restored.get(&array).copied().unwrap_or_else(|| self.r.get(array)));
            }
        }

        let regions = sides.each_ref().map(|side| side.region);
        let exports = sides.map(|side| self.export_side(side));
        for (k, region) in regions.into_iter().enumerate() {
            tables::reopened(&mut self.r.b, region, |b, own_yields| {
                own_yields.append(&mut yields[k]);
                for (owner, (exporter, _)) in exports.iter().enumerate() {
                    for &value in &exporter.wanted {
                        own_yields.push(if owner == k { value } else { b.placeholder(value, true) });
                    }
                }
            });
        }
        let like: Vec<Value> = whole_targets.iter().chain(&restored).copied().collect();
        let mut results = self.r.b.push(Op::If { condition, then: regions[0], otherwise: regions[1] });
        for (&like, &result) in like.iter().zip(&results) {
            for (axis, extent) in self.r.get_all(self.r.old.shape(like)).into_iter().enumerate() {
                self.r.b.settle_extent(result, axis, extent);
            }
        }
        let mut tables = &results.split_off(like.len())[..];
        self.add_all(&whole_targets, &results);
        for (&array, &result) in restored.iter().zip(&results[whole_targets.len()..]) {
            self.restore(array, result);
        }
        let guards = [condition, self.r.b.unary(UnaryOp::Not, condition)];
        for ((exporter, parts), guard) in exports.into_iter().zip(guards) {
            for (target, exported) in parts {
                let mut part = exporter.complete(&self.r.b, exported, tables);
                part.guard(guard);
                self.add_part(target, part);
            }
            tables = &tables[exporter.wanted.len()..];
        }
    }

    /// Takes the adjoints that both sides have as one scalar or array. Returns the old values that they belong to, and
    /// what each side must yield for them.
    fn whole_adjoints(&mut self, sides: &mut [Side; 2]) -> (Vec<Value>, [Vec<Value>; 2]) {
        let (mut whole_targets, mut yields) = (Vec::new(), [Vec::new(), Vec::new()]);
        let targets: BTreeSet<Value> = sides.iter().flat_map(|side| side.adjoints.keys().copied()).collect();
        for target in targets {
            let mut wholes = sides.each_ref().map(|side| side.adjoints.get(&target).and_then(|adjoint| adjoint.whole));
            if !self.r.old.is_array(target) {
                let zero = self.r.b.zero(self.r.old.scalar(target));
                wholes = wholes.map(|whole| whole.or(Some(zero)));
            }
            let [Some(then), Some(otherwise)] = wholes else { continue };
            for side in sides.iter_mut() {
                side.adjoints.entry(target).or_default().whole = None;
            }
            if then == otherwise {
                self.add(target, then);
            } else {
                whole_targets.push(target);
                yields[0].push(then);
                yields[1].push(otherwise);
            }
        }
        (whole_targets, yields)
    }

    fn export_side(&mut self, side: Side) -> (Exporter, Vec<(Value, Exported)>) {
        let known_tables = &self.recordings.tables;
        tables::reopened(&mut self.r.b, side.region, |b, _| {
            let (mut exporter, mut exported) = (Exporter::new(b, &[], &[], known_tables), Vec::new());
            for (target, Adjoint { whole, mut parts }) in side.adjoints {
                parts.extend(whole.map(|array| Contribution::of_array(b, array)));
                exported.extend(parts.into_iter().map(|part| (target, exporter.export(b, part, &[]))));
            }
            (exporter, exported)
        })
    }

    /// The active arrays from outside `inst` that its regions use, and that may be updated in place.
    pub(super) fn owned_arrays(&mut self, inst: Inst) -> Vec<Value> {
        let (old, mut used) = (self.r.old, BTreeSet::new());
        for region in old.op(inst).regions() {
            used.extend(old.yields(region));
            used.extend(old.insts(region).iter().flat_map(|&nested| old.free_values(nested)));
        }
        let free = old.free_values(inst).into_iter().filter(|value| used.contains(value));
        free.filter(|&value| old.is_array(value) && self.activity.is_active(value) && self.owns(value)).collect()
    }

    /// From here on, the old `array` stands for `restored`, which has its elements again.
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
