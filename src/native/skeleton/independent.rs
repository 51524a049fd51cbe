//! Loops whose trips are independent: threads take ranges of the trips, and update the same arrays.

use super::Skeleton;
use super::jobs::Space;
use super::work::MAX_FACTOR;
use crate::analysis::storage_root;
use crate::ir::{Inst, Op};
use crate::llvm::{Lanes, Val};

impl Skeleton<'_> {
    /// Emits the loop `inst` as a job, if it is marked as independent and only carries arrays that it updates in place.
    /// Otherwise it emits nothing, and returns false.
    pub(super) fn independent_loop(&self, inst: Inst) -> bool {
        let f = self.f;
        let Op::Loop { trips: Some(trips), ref init, body } = *f.op(inst) else { return false };
        let least_work = |&marker: &Inst| if let Op::Independent(work) = *f.op(marker) { Some(work) } else { None };
        let Some(least_work) = f.insts(body).iter().find_map(least_work) else { return false };
        let is_in_place = |(&last, &first)| f.is_array(last) && storage_root(f, last) == storage_root(f, first);
        if !f.results(inst).iter().zip(init).all(is_in_place) {
            return false;
        }
        let count = self.uniform(trips);
        let arrays = self.values(init);
        let work_each = self.max(self.trip_work(body), self.uniform(least_work));
        // A single trip claims no work, and so leaves the threads to the operations inside it.
        let has_several_trips = self.less(self.i64(1), count);
        let total_work = self.total_work(count, self.min(work_each, self.i64(MAX_FACTOR)));
        let work = self.select(has_several_trips, total_work, count);
        self.share(inst, Space { shape: &[count], minimum: &[1], work }, |piece| {
            self.for_range(piece.start[0], piece.end[0], |trip| {
                self.poll();
                self.region(body, &[&[Val::Uniform(trip)], &arrays[..]].concat(), Lanes::SCALAR);
            });
        });
        self.bind_all(f.results(inst), &arrays);
        true
    }
}
