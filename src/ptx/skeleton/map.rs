//! A `Generate` whose elements each take one thread, in a loop that strides by the size of the grid.
//!
//! Memory is kept busy by the loads that are in flight. Cheap elements are computed several at once. Costlier ones are
//! computed one by one, which takes fewer registers, while the thread's next run is being loaded.

use super::index_space::IndexSpace;
use super::{Operands, Skeleton};
use crate::analysis::{inst_count, is_loop};
use crate::ir::{Function, Inst, Op, Region};
use crate::llvm::{Lanes, Val};
use crate::ptx::code::{
    BLOCK, Batch, Batching, Fields, Layout, ModuleBuilder, SharedRange, Streams, Thread, VECTOR_BYTES, bytes_read,
    items_per_thread,
};
use accel_runtime::gpu::EntryPoint;
use accel_runtime::gpu::recipe::Recipe;
use accel_runtime::gpu::recipe::map::{self as recipe, MAX_PREFETCHED_RUN, MapArguments};

/// An H100 needs some 32 KiB in flight on each multiprocessor, which has at least 1024 threads of a cheap kernel.
const BYTES_IN_FLIGHT: usize = 32;
/// Where runs are not aligned or not whole, a thread takes this many elements at a time, or half a longer run.
const PARTIAL_ITEMS: usize = 4;
/// An element of more instructions than this takes longer to compute than to load, so it is not prefetched.
const MAX_PREFETCHING_SIZE: u64 = 512;
/// An element that reads more bytes than this has enough loads of its own in flight.
const MAX_PREFETCHING_READS: usize = 16;
/// The blocks of a prefetching kernel that must fit on a multiprocessor. Four leave each thread 64 registers, which
/// hold two runs of one stream and what a math function needs in `f32`. Two leave it 128.
const BLOCKS_IF_NARROW: i64 = 4;
const BLOCKS_IF_WIDE: i64 = 2;

#[derive(Clone, Copy)]
pub struct Map {
    pub inst: Inst,
    /// How many elements a thread computes at once.
    pub items: usize,
}

impl Map {
    pub fn new(f: &Function, inst: Inst) -> Map {
        let body = f.op(inst).regions()[0];
        let widest = f.results(inst).iter().map(|&result| f.scalar(result).bytes()).max().unwrap_or(1);
        let most = (BYTES_IN_FLIGHT / widest).min(VECTOR_BYTES);
        Map { inst, items: items_per_thread(f, &[body], f.yields(body), most) }
    }

    pub fn own_recipe(&self, operands: &Operands) -> recipe::Map {
        recipe::Map { space: operands.space(self.inst), items: self.items as i64 }
    }

    fn body(&self, f: &Function) -> Region {
        f.op(self.inst).regions()[0]
    }

    /// The streams that are read a run ahead, if that gets more in flight.
    fn prefetched(&self, f: &Function) -> Option<Streams> {
        let body = self.body(f);
        if inst_count(f, body) > MAX_PREFETCHING_SIZE
            || f.yields(body).iter().any(|&field| f.is_array(field))
            || f.insts(body).iter().any(|&inst| is_loop(f.op(inst)))
            || f.region_contains(body, &Op::is_parallel)
            || bytes_read(f, body) > MAX_PREFETCHING_READS
        {
            return None;
        }
        let streams = IndexSpace::of(f, self.inst).streams(f.results(self.inst), MAX_PREFETCHED_RUN);
        let streams = streams.that_can_be_prefetched(f);
        (streams.run > self.items).then_some(streams)
    }

    /// Computes this thread's elements.
    pub fn generate(&self, t: &Thread, share: SharedRange) {
        let arrays = t.f.results(self.inst);
        let space = IndexSpace::of(t.f, self.inst);
        if self.items == 1 {
            return share.each_partial_batch(t, 1, &|batch| {
                let offset = batch.items[0].position;
                let index: Vec<Val> = space.index(t, offset).into_iter().map(Val::Uniform).collect();
                t.generate_element(self.body(t.f), &index, &t.values(arrays), Val::Uniform(offset), Lanes::SCALAR);
            });
        }
        let streams = space.streams(arrays, self.items);
        let batching = Batching {
            whole: Layout { items: self.items, run: streams.run },
            is_aligned: t.and(t.bool(streams.run > 1), streams.are_aligned(t, arrays)),
            partial: self.items.min(PARTIAL_ITEMS.max(streams.run / 2)),
        };
        share.each_batch(t, batching, &|batch: &Batch| {
            Fields::of(t, arrays).write(t, batch, &streams.in_lockstep(t, batch.run, space.indices(t, batch)));
        });
    }

    /// Computes a share that has only whole runs.
    fn generate_prefetching(&self, t: &Thread, share: SharedRange, streams: &Streams) {
        let layout = Layout { items: streams.run, run: streams.run };
        let space = IndexSpace::of(t.f, self.inst);
        let (first, step) = share.first_and_step(t, layout);
        t.when(t.less(first, share.end), || {
            let ahead = t.vars(&streams.prefetch(t, &space.index(t, first)));
            t.for_range_by(first, share.end, step, |first| {
                let current = t.get_all(&ahead);
                let next = t.add(first, step);
                t.when(t.less(next, share.end), || t.set_all(&ahead, &streams.prefetch(t, &space.index(t, next))));
                let batch = layout.whole(t, first, share.width);
                let mut elements = Vec::new();
                for (k, index) in space.indices(t, &batch).iter().enumerate() {
                    elements.push(streams.one_of_run(t, index, &current, k));
                }
                Fields::of(t, t.f.results(self.inst)).write(t, &batch, &elements);
                t.poll();
            });
        });
    }
}

impl Skeleton for Map {
    fn emit(&self, module: &ModuleBuilder) {
        module.entry(EntryPoint::Map, |t, MapArguments { size, prefetches }| {
            let rank = t.thread();
            let width = t.i32(BLOCK);
            let share = SharedRange { start: t.i64(0), end: size, rank, width, team: t.block(), teams: t.blocks() };
            let Some(streams) = self.prefetched(t.f) else { return self.generate(t, share) };
            let is_narrow = streams.run == MAX_PREFETCHED_RUN && streams.count() + t.f.results(self.inst).len() <= 2;
            t.set_min_resident_blocks(if is_narrow { BLOCKS_IF_NARROW } else { BLOCKS_IF_WIDE });
            let is_aligned = t.and(streams.are_aligned(t, t.f.results(self.inst)), t.non_zero(prefetches));
            let (whole, rest) = share.split(t, Layout::single(streams.run), is_aligned);
            t.when(is_aligned, || self.generate_prefetching(t, whole, &streams));
            Map { items: 1, ..*self }.generate(t, rest);
        });
    }

    fn recipe(&self, operands: &Operands) -> Recipe {
        Recipe::Map(self.own_recipe(operands))
    }

    fn describe(&self) -> String {
        format!("grid-stride loop, {} at once per thread", self.items)
    }
}
