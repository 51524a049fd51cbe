//! A block of rows folded down its columns: a few rows at a time, into the result, so that memory is read in order.

use super::Skeleton;
use super::generate::Sink;
use super::jobs::Space;
use super::sweep::{Hooks, Step, Sweep};
use crate::analysis::{Variation, column_fold};
use crate::ir::{Inst, Op};
use crate::llvm::{Reg, SUM_BLOCK, Val};

/// As many streams as a prefetcher follows with ease.
const ROWS: i64 = 8;
/// So many partial results stay in the first-level cache.
const STRIP: i64 = 4096;

impl Skeleton<'_> {
    /// Emits the `Generate` `inst` if it is nothing but such a fold.
    pub(super) fn down_columns(&self, inst: Inst, sink: &Sink) -> bool {
        let f = self.f;
        let (Op::Generate { shape, body }, Some(fold)) = (f.op(inst), column_fold(f, inst)) else { return false };
        let Op::Fold { length, seed: None, element, operator } = f.op(fold) else { return false };
        let is_last = f.insts(*body).last() == Some(&fold) && f.yields(*body) == f.results(fold);
        let (early, _) = Variation::of(f, *body, f.parameters(*body)[shape.len() - 1], false).split(f, *body);
        let is_ready = !f.defined_in(*length, *body) || f.producer(*length).is_none_or(|inst| early.contains(&inst));
        if !is_last || !is_ready || self.intervals.of(*length).greatest > SUM_BLOCK.into() {
            return false;
        }
        let ((extents, extent), last) = (self.collapsed(shape, *body), shape.len() - 1);
        let mut minimum = vec![1; shape.len()];
        minimum[last] = STRIP / 4;
        let work = self.total_work(self.product(&extents), self.element_work(inst));
        self.share(inst, Space { shape: &extents, minimum: &minimum, work }, |piece| {
            let sweep = Sweep::new(*self, *body, last, extent, self.width(*body, last));
            let add_rows = |step: Step, offset: Val, first: Reg| {
                let (lanes, running) = (step.lanes, self.accumulators(operator, step.lanes));
                let so_far = sink
                    .results
                    .iter()
                    .zip(&sink.storage)
                    .map(|(&result, &storage)| self.read(f.scalar(result), storage, offset, lanes));
                self.when(self.non_zero(first), || {
                    self.set_all(&running, &self.spread_all(&so_far.collect::<Vec<_>>(), lanes))
                });
                self.count(first, self.min(self.plus(first, ROWS), self.uniform(*length)), |k| {
                    self.region(*element, &[Val::Uniform(k)], lanes);
                    self.absorb(operator, &running, *element, lanes);
                });
                for ((&result, &storage), total) in sink.results.iter().zip(&sink.storage).zip(self.get_all(&running)) {
                    self.write(f.scalar(result), storage, offset, lanes.wrap(total), lanes);
                }
                f.results(fold)
                    .iter()
                    .zip(self.get_all(&running))
                    .for_each(|(&result, total)| self.bind(result, lanes.wrap(total)));
            };
            self.each_row(piece, &|index| {
                sweep.enter(index);
                let row = self.row_start(index, &extents);
                self.in_strips(piece, STRIP, |start, end| {
                    self.step(self.i64(0), self.uniform(*length), self.i64(ROWS), |first| {
                        sweep.run(start, end, Hooks::default(), &|step| {
                            let offset = self.shifted(step.index, row, step.lanes);
                            sweep.element_with(step, &|inst| {
                                (inst == fold).then(|| add_rows(step, offset, first)).is_some()
                            });
                        });
                    });
                });
            });
        });
        true
    }
}
