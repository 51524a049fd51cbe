//! The `Tiles` instruction. Each tile is a piece of a job, and is computed directly in its place in the result. A stage
//! of a tile overwrites the stage before it where it can, which leaves less to keep in the cache.

use super::Skeleton;
use super::jobs::Space;
use crate::analysis::{overwritten_arrays, storage_root};
use crate::ir::{Inst, Op};
use crate::llvm::{Lanes, Val};
use accel_runtime::native::services::GRAIN;

impl Skeleton<'_> {
    pub(super) fn tiles(&self, inst: Inst) {
        let f = self.f;
        let Op::Tiles { count, rows, body, .. } = *f.op(inst) else { unreachable!("these are tiles") };
        let sink = self.sink(inst);
        let count = self.select(self.has_work(self.nest(inst)), self.uniform(count), self.i64(0));
        // Each tile is large enough to be a piece. A single tile claims no work, and so leaves the threads to the
        // operations inside it.
        let work = self.select(self.less(self.i64(1), count), self.total_work(count, self.i64(GRAIN)), count);
        self.share(inst, Space { shape: &[count], minimum: &[1], work }, |piece| {
            self.for_range(piece.start[0], piece.end[0], |number| {
                let first_row = self.mul(number, self.uniform(rows));
                let mut starts = Vec::new();
                for ((&tile, &result), storage) in f.yields(body).iter().zip(&sink.results).zip(&sink.storage) {
                    let start = self.mul(first_row, self.product(&self.uniforms(&f.shape(result)[1..])));
                    if f.defining_region(storage_root(f, tile)) == body {
                        self.set_destination(
                            storage_root(f, tile),
                            self.element_address(f.scalar(tile), storage.reg(), start),
                        );
                    }
                    starts.push(start);
                }
                self.stream_rows(&sink, body);
                self.poll();
                self.bind(f.parameters(body)[0], Val::Uniform(number));
                self.statements(f.insts(body), |&stage| {
                    for [old, new] in overwritten_arrays(f, stage) {
                        self.set_destination(new, self.uniform(old));
                    }
                    self.inst(stage, Lanes::SCALAR);
                });
                for ((&tile, &storage), start) in f.yields(body).iter().zip(&sink.storage).zip(starts) {
                    self.copy(tile, storage, Val::Uniform(start), Lanes::SCALAR);
                }
            });
        });
    }
}
