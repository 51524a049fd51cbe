//! Filters in one pass. Each warp packs the elements that it keeps in shared memory, look-back places the tile, and
//! then neighbouring lanes write neighbouring elements.

use super::{Operands, Skeleton};
use crate::ir::{Function, Inst, Region, Scalar};
use crate::llvm::Reg;
use crate::ptx::code::{
    BLOCK, Batch, Batching, Fields, Layout, LookBack, ModuleBuilder, Monoid, Streams, Team, Thread, WARP, WARPS,
    WarpTile, items_per_thread,
};
use accel_runtime::gpu::EntryPoint;
use accel_runtime::gpu::convention::LOOK_BACK_GAP;
use accel_runtime::gpu::recipe::Recipe;
use accel_runtime::gpu::recipe::compact::{self as recipe, CompactArguments};

/// The bytes of shared memory that each thread has, and the most elements that it has there.
const STAGED_BYTES: usize = 128;
const MAX_ITEMS: usize = 16;
/// A warp keeps at most 128 elements of its runs of 4, so the counts of 4 such runs fit in the bytes of one word.
const MAX_RUN: usize = 4;
const RUNS_PER_WORD: usize = 4;
/// The blocks of a small kernel that must fit on a multiprocessor. That leaves 48 registers for each thread.
const BLOCKS_IF_SMALL: i64 = 5;

pub struct Compact {
    inst: Inst,
    /// Yields whether to keep the element, and then its fields.
    element: Region,
    /// How many elements of a tile each thread has.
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
        let f = t.f;
        let kept = t.var(t.i32(0));
        let in_flight = items_per_thread(f, &[self.element], &f.yields(self.element)[1..], self.items);
        let streams = Streams::of(f, self.element, f.parameters(self.element)[0], &[], in_flight.min(MAX_RUN));
        let whole = Layout { items: in_flight.min(RUNS_PER_WORD * streams.run.max(2)), run: streams.run };
        let is_aligned = t.and(t.bool(in_flight > 1), streams.are_aligned(t, &[]));
        tile.each_batch(t, Batching { whole, is_aligned, partial: in_flight.min(MAX_RUN) }, &|batch, _| {
            let elements = t.values_or_zeros(&t.types_of(f.yields(self.element)), batch, &|batch: &Batch| {
                streams.in_lockstep(t, batch.run, batch.positions().map(|position| vec![position]))
            });
            let mut keeps = Vec::new();
            for (item, yielded) in batch.items.iter().zip(&elements) {
                keeps.push(t.and(item.is_in_range, yielded[0]));
            }
            for (run, count) in count_runs(t, &keeps, batch.run).into_iter().enumerate() {
                let mut place = t.add(t.get(kept), count.in_earlier_lanes);
                for k in run * batch.run..(run + 1) * batch.run {
                    let values =
                        if self.recomputes { vec![batch.items[k].position] } else { elements[k][1..].to_vec() };
                    t.when(keeps[k], || staged.write_run(t, t.wide(place), &[values]));
                    place = t.add(place, t.narrow(keeps[k]));
                }
                t.increase(kept, count.in_all_lanes);
            }
        });
        t.get(kept)
    }

    /// Filters the elements from `start` to `end`. The block of the last tile reports how many were kept in all.
    fn tile(&self, t: &Thread, team: &Team, look_back: LookBack, start: Reg, end: Reg) {
        let arrays = t.f.results(self.inst);
        let items = self.items as i64;
        let scalars = if self.recomputes { vec![Scalar::I64] } else { arrays.iter().map(|&x| t.f.scalar(x)).collect() };
        let before_warp = t.wide(t.times(t.warp(), WARP * items));
        let staged = Fields::shared(t, scalars, BLOCK * items).after(t, before_warp);
        let start = t.add(start, before_warp);
        let kept = self.stage(t, WarpTile { start, end, items: self.items }, &staged);

        let (earlier_warps, in_tile) = team.scan_warps(t, &Monoid::count(t, 32), &[kept], t.i32(WARPS));
        let in_tile = t.wide(in_tile[0]);
        let earlier_tiles = look_back.run(t, &Monoid::count(t, 64), &[in_tile])[0];
        let is_last_tile = t.not(look_back.has_successor(t));
        t.when(t.and(is_last_tile, t.is_zero(t.thread())), || t.store_scalar_results(&[t.add(earlier_tiles, in_tile)]));

        let first = t.add(earlier_tiles, t.wide(t.select(t.is_zero(t.warp()), t.i32(0), earlier_warps[0])));
        self.write_out(t, &staged, kept, first);
    }

    /// Copies the `kept` elements that the warp has staged to the results, from the offset `first` on.
    fn write_out(&self, t: &Thread, staged: &Fields, kept: Reg, first: Reg) {
        let arrays = t.f.results(self.inst);
        // The results may lack room, which the host sees from the count.
        let room = t.sub(arrays.first().map_or(t.i64(0), |&array| t.size(array)), first);
        let remaining = t.sub(t.narrow(t.clamp(room, t.i64(0), t.wide(kept))), t.lane_in_warp());
        let lane = t.wide(t.lane_in_warp());
        for passed in (0..self.items as i64).map(|k| k * WARP) {
            t.guarded_if(t.less(t.i32(passed), remaining), || {
                let mut elements = staged.read_run(t, t.plus(lane, passed), 1);
                if self.recomputes {
                    elements = Streams::none(self.element).in_lockstep(t, 1, elements);
                    // The flag that says to keep the element is no part of it.
                    elements[0].remove(0);
                }
                Fields::of(t, arrays).write_run(t, t.plus(t.add(first, lane), passed), &elements);
            });
        }
    }
}

/// How many elements are kept of the runs that the lanes of a warp take side by side.
struct KeptCount {
    in_earlier_lanes: Reg,
    in_all_lanes: Reg,
}

/// Returns a count for each of this thread's runs. `keeps` says of each of its items whether it is kept.
fn count_runs(t: &Thread, keeps: &[Reg], run: usize) -> Vec<KeptCount> {
    if run == 1 {
        let count = |&is_kept: &Reg| {
            let lanes = t.ballot(t.all_lanes(), is_kept);
            KeptCount { in_earlier_lanes: t.count_before(lanes), in_all_lanes: t.apply("ctpop", &[lanes]) }
        };
        return keeps.iter().map(count).collect();
    }
    // Each run is counted in a byte of one word, so that a single scan serves them all.
    let mut own = t.i32(0);
    for (k, &is_kept) in keeps.iter().enumerate() {
        own = t.select(is_kept, t.plus(own, 1 << (8 * (k / run))), own);
    }
    let warp = Team::new(t, t.i32(WARP), 0);
    let scanned = warp.scan_lanes(t, &Monoid::count(t, 32), &[own], t.bool(true));
    let earlier = t.sub(scanned[0], own);
    let totals = warp.last_of(t, &scanned)[0];
    let byte = |word: Reg, k: usize| t.and(t.shift_right(word, t.i32(8 * k as i64)), t.i32(0xff));
    (0..keeps.len() / run)
        .map(|k| KeptCount { in_earlier_lanes: byte(earlier, k), in_all_lanes: byte(totals, k) })
        .collect()
}

impl Skeleton for Compact {
    fn emit(&self, module: &ModuleBuilder) {
        module.entry(EntryPoint::Compact, |t, CompactArguments { length, tiles, pitch, tile_length, queue }| {
            if module.is_small() {
                t.set_min_resident_blocks(BLOCKS_IF_SMALL);
            }
            let team = Team::new(t, t.i32(BLOCK), 1);
            let queue = t.global(queue);
            let totals = t.word(queue, LOOK_BACK_GAP as usize);
            let filter_tile = |tile: Reg| {
                let start = t.mul(tile, pitch);
                self.tile(t, &team, LookBack { totals, tile, tiles }, start, t.min(t.add(start, tile_length), length));
            };
            t.work_queue(queue, tiles, || (), filter_tile);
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
