//! Filters in one pass. Each warp packs the elements that it keeps in shared memory, look-back places the tile, and
//! then neighbouring lanes write neighbouring elements.

use super::{Operands, Skeleton};
use crate::ir::{Function, Inst, Region, Scalar};
use crate::llvm::Reg;
use crate::ptx::code::{
    BLOCK, Batch, Fields, Layout, LookBack, ModuleBuilder, Monoid, Pace, Streams, Team, Thread, WARP, WARPS, WarpTile,
    items_per_thread,
};
use accel_runtime::gpu::EntryPoint;
use accel_runtime::gpu::convention::LOOK_BACK_GAP;
use accel_runtime::gpu::recipe::Recipe;
use accel_runtime::gpu::recipe::compact::{self as recipe, CompactArguments};

/// The shared memory of each thread, and the most elements that it has there.
const STAGED_BYTES: usize = 128;
const MAX_ITEMS: usize = 16;
/// A warp keeps at most 128 elements of its runs of 4, so the counts of 4 such runs fit in the bytes of one word.
const MAX_RUN: usize = 4;
const RUNS_PER_WORD: usize = 4;
/// With 48 registers for each thread.
const BLOCKS_IF_SMALL: i64 = 5;

pub struct Compact {
    inst: Inst,
    element: Region,
    /// Of each thread in a tile.
    items: usize,
    /// Whether an element is too large for shared memory. Then its position goes there, and it is computed again.
    recomputes: bool,
}

impl Compact {
    pub fn new(f: &Function, inst: Inst) -> Compact {
        let bytes: usize = f.results(inst).iter().map(|&array| f.scalar(array).bytes()).sum();
        let items = 1 << (STAGED_BYTES / bytes.max(1)).clamp(1, MAX_ITEMS).ilog2();
        Compact { inst, element: f.op(inst).regions()[0], items, recomputes: bytes > STAGED_BYTES }
    }

    /// Puts what the warp keeps of its elements at the start of `staged`, and returns how many that is.
    fn stage(&self, t: &Thread, tile: WarpTile, staged: &Fields) -> Reg {
        let (f, kept) = (t.f, t.var(t.i32(0)));
        let in_flight = items_per_thread(f, &[self.element], &f.yields(self.element)[1..], self.items);
        let streams = Streams::of(f, self.element, f.parameters(self.element)[0], &[], in_flight.min(MAX_RUN));
        let whole = Layout { items: in_flight.min(RUNS_PER_WORD * streams.run.max(2)), run: streams.run };
        let is_aligned = t.and(t.bool(in_flight > 1), streams.are_aligned(t, &[]));
        tile.each_batch(t, Pace { whole, is_aligned, partial: in_flight.min(MAX_RUN) }, &|batch, _| {
            let elements = t.values_or_zeros(&t.types_of(f.yields(self.element)), batch, &|batch: &Batch| {
                streams.in_lockstep(t, batch.run, batch.positions().map(|position| vec![position]))
            });
            let keeps =
                Vec::from_iter(batch.items.iter().zip(&elements).map(|(item, all)| t.and(item.is_real, all[0])));
            for (first, (earlier_lanes, total)) in (0..).step_by(batch.run).zip(count_runs(t, &keeps, batch.run)) {
                let mut place = t.add(t.get(kept), earlier_lanes);
                for k in first..first + batch.run {
                    let values =
                        if self.recomputes { vec![batch.items[k].position] } else { elements[k][1..].to_vec() };
                    t.when(keeps[k], || staged.write_run(t, t.wide(place), &[values]));
                    place = t.add(place, t.narrow(keeps[k]));
                }
                t.increase(kept, total);
            }
        });
        t.get(kept)
    }

    fn tile(&self, t: &Thread, team: &Team, look_back: LookBack, start: Reg, end: Reg) {
        let (arrays, items) = (t.f.results(self.inst), self.items as i64);
        let scalars = if self.recomputes { vec![Scalar::I64] } else { arrays.iter().map(|&x| t.f.scalar(x)).collect() };
        let before_warp = t.wide(t.times(t.warp(), WARP * items));
        let staged = Fields::shared(t, scalars, BLOCK * items).after(t, before_warp);
        let start = t.add(start, before_warp);
        let kept = self.stage(t, WarpTile { start, end, items: self.items }, &staged);

        let (earlier_warps, in_tile) = team.scan_warps(t, &Monoid::count(t, 32), &[kept], t.i32(WARPS));
        let in_tile = t.wide(in_tile[0]);
        let earlier_tiles = look_back.run(t, &Monoid::count(t, 64), &[in_tile])[0];
        t.when(t.and(t.not(look_back.has_successor(t)), t.is_zero(t.thread())), || {
            t.give_back(&[t.add(earlier_tiles, in_tile)])
        });

        // The results may lack room, which the host sees from the count.
        let first = t.add(earlier_tiles, t.wide(t.select(t.is_zero(t.warp()), t.i32(0), earlier_warps[0])));
        let room = t.sub(arrays.first().map_or(t.i64(0), |&array| t.size(array)), first);
        let left = t.sub(t.narrow(t.clamp(room, t.i64(0), t.wide(kept))), t.lane_in_warp());
        let lane = t.wide(t.lane_in_warp());
        for passed in (0..items).map(|k| k * WARP) {
            t.attempt(t.less(t.i32(passed), left), &[], || {
                let mut elements = staged.read_run(t, t.plus(lane, passed), 1);
                if self.recomputes {
                    elements = Streams::none(self.element).in_lockstep(t, 1, elements);
                    elements[0].remove(0);
                }
                Fields::of(t, arrays).write_run(t, t.plus(t.add(first, lane), passed), &elements);
                Vec::new()
            });
        }
    }
}

/// For each run of a thread: how many elements the lanes before it keep of theirs, and how many all lanes do.
fn count_runs(t: &Thread, keeps: &[Reg], run: usize) -> Vec<(Reg, Reg)> {
    if run == 1 {
        let votes = keeps.iter().map(|&is_kept| t.ballot(t.i32(-1), is_kept));
        return votes.map(|lanes| (t.count_before(lanes), t.apply("ctpop", &[lanes]))).collect();
    }
    let mut own = t.i32(0);
    for (k, &is_kept) in keeps.iter().enumerate() {
        own = t.select(is_kept, t.plus(own, 1 << (8 * (k / run))), own);
    }
    let warp = Team::new(t, t.i32(WARP), 0);
    let scanned = warp.scan_lanes(t, &Monoid::count(t, 32), &[own], t.bool(true));
    let (earlier, totals) = (t.sub(scanned[0], own), warp.last_of(t, &scanned)[0]);
    let byte = |word: Reg, k: usize| t.and(t.shift_right(word, t.i32(8 * k as i64)), t.i32(0xff));
    (0..keeps.len() / run).map(|k| (byte(earlier, k), byte(totals, k))).collect()
}

impl Skeleton for Compact {
    fn emit(&self, module: &ModuleBuilder) {
        module.entry(EntryPoint::Compact, |t, CompactArguments { length, tiles, pitch, stretch, queue }| {
            if module.is_small() {
                t.fit_blocks(BLOCKS_IF_SMALL);
            }
            let (team, queue) = (Team::new(t, t.i32(BLOCK), 1), t.global(queue));
            let totals = t.word(queue, LOOK_BACK_GAP as usize);
            let take = |tile: Reg| {
                let start = t.mul(tile, pitch);
                self.tile(t, &team, LookBack { totals, tile, tiles }, start, t.min(t.add(start, stretch), length));
            };
            t.work_queue(queue, tiles, || (), take);
        });
    }

    fn recipe(&self, operands: &Operands) -> Recipe {
        let f = operands.f;
        Recipe::Compact(recipe::Compact {
            length: operands.length(self.inst),
            room: operands.integer(f.shape(f.results(self.inst)[0])[0]),
            tile_length: BLOCK * self.items as i64,
        })
    }

    fn describe(&self) -> String {
        format!("one pass with look-back, {} per thread", self.items)
    }
}
