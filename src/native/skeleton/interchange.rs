//! A reduction outside the innermost axis: a few terms at a time for a strip of indices, so that a fold down columns
//! reads memory along rows.
//!
//! ```text
//! for j { for k { total += a[k, j] } }   =>   for each strip of j {
//!                                                 for each group of `jam` terms {
//!                                                     for j in the strip {
//!                                                         for k in the group { totals[j] += a[k, j] }
//!                                                     }
//!                                                 }
//!                                             }
//! ```

use super::generate::Sink;
use super::jobs::Space;
use super::sweep::{Hooks, Step, Sweep};
use super::totals::Totals;
use super::{Bounds, Skeleton};
use crate::ir::Inst;
use crate::llvm::{Reg, Val};
use crate::schedule::{Interchange, Nest, Reduction};
use std::cell::RefCell;

/// The threads may divide a strip into this many pieces. More would use more threads, but read shorter rows.
const PIECES_PER_STRIP: i64 = 4;

impl Skeleton<'_> {
    pub(super) fn reduction_outside(&self, nest: Nest, interchange: &Interchange, sink: &Sink) {
        let Interchange { reduction, traversal, strip, jam } = interchange;
        let (extents, extent) = self.collapse_axes(nest.extents, traversal.collapse.axes);
        let mut minimum = vec![1; extents.len()];
        minimum[nest.last_axis()] = strip / PIECES_PER_STRIP;
        let work = self.total_work(self.product(&extents), self.element_work(nest.inst));
        self.share(nest.inst, Space { shape: &extents, minimum: &minimum, work }, |piece| {
            let sweep = Sweep::new(*self, nest.body, nest.last_axis(), extent, traversal.width);
            let totals = Totals::new(self, reduction, self.min(extents[nest.last_axis()], self.i64(*strip)));
            self.each_row(piece, &|index| {
                sweep.enter(index);
                let row_start = self.row_start(index, &extents);
                let length = self.uniform(reduction.extents(self.f)[0]);
                let visit = |step: Step, strip_start: Reg, terms: Bounds| {
                    let lanes = step.lanes;
                    let place = step.place(self, strip_start);
                    let after_reduction = self.emit_up_to(reduction.outermost(), &sweep, step);
                    let so_far = self.take_terms(reduction, terms, &totals, place, step);
                    let save = || totals.save(self, place, &so_far, lanes);
                    let finish = || {
                        self.bind_totals(reduction.outermost(), &so_far, lanes);
                        self.insts(&after_reduction, lanes);
                        let offset = self.shifted(step.index, row_start, lanes);
                        self.write_results(sink, self.f.yields(nest.body), offset, lanes);
                    };
                    self.either(self.less(terms.end, length), save, finish);
                };
                self.in_strips(piece, *strip, |start, end| {
                    // The loop runs at least once, since a reduction without terms still has results.
                    self.for_range_by(self.i64(0), self.max(length, self.i64(1)), self.i64(*jam), |first| {
                        let terms = Bounds { start: first, end: self.min(self.plus(first, *jam), length) };
                        self.poll();
                        sweep.run(start, end, Hooks::default(), &|step| visit(step, start, terms));
                    });
                });
            });
        });
    }

    /// Emits the instructions of one step that come before `stop`, and returns those that come after it.
    pub(super) fn emit_up_to(&self, stop: Inst, sweep: &Sweep, step: Step) -> Vec<Inst> {
        let skipped = RefCell::new(Vec::new());
        sweep.statements(step, &|inst| {
            let mut skipped = skipped.borrow_mut();
            let is_skipped = inst == stop || !skipped.is_empty();
            if is_skipped {
                skipped.push(inst);
            }
            is_skipped
        });
        skipped.into_inner().split_off(1)
    }

    /// The totals at `place`, combined with `terms`.
    fn take_terms(&self, reduction: &Reduction, terms: Bounds, totals: &Totals, place: Val, step: Step) -> Vec<Reg> {
        let f = self.f;
        let region = reduction.innermost_region(f);
        let lanes = step.lanes;
        let running = self.vars(&self.initial_totals(reduction, lanes));
        self.when(self.non_zero(terms.start), || self.set_all(&running, &totals.load(self, place, lanes)));
        self.for_range(terms.start, terms.end, |term| {
            self.bind(f.parameters(region)[0], Val::Uniform(term));
            self.bind_carried_totals(reduction, &running, lanes);
            self.insts(f.insts(region), lanes);
            match reduction.operator(f) {
                Some(operator) => self.absorb(operator, &running, region, lanes),
                None => self.set_all(&running, &self.next_totals(reduction, lanes)),
            }
        });
        self.get_all(&running)
    }
}
