//! The elements that a thread has in flight, and the loops that hand them out.
//!
//! A *run* is a few neighbouring elements that one thread takes, so that it can read or write them with one
//! instruction. The threads of a team take a run each, side by side, and then the next:
//!
//! ```text
//! runs of 1:  0 1 2 3 0 1 2 3 0 1 2 3 0 1 2 3      the thread of each element, in a team of 4
//! runs of 2:  0 0 1 1 2 2 3 3 0 0 1 1 2 2 3 3
//! ```

use super::{Thread, WARP};
use crate::analysis::{inst_count, is_loop};
use crate::ir::{Function, Op, Region, Value};
use crate::llvm::{Reg, Ty};

/// About this many instructions and 32-bit registers are spent on the elements that a thread has in flight. Larger
/// budgets would hide more of memory's latency, but make the code longer and leave room for fewer threads.
const INSTRUCTION_BUDGET: u64 = 160;
const REGISTER_BUDGET: u64 = 24;
/// More than any batch spans. The number of elements that remain is capped at this, so that it fits in an `i32`.
const MORE_THAN_ANY_BATCH: i64 = 1 << 30;

/// How many elements a thread should have in flight, which is a power of two up to `most`. For each of them the code of
/// `regions` is emitted, and the values `fields` stay in registers.
pub fn items_per_thread(f: &Function, regions: &[Region], fields: &[Value], most: usize) -> usize {
    let is_simple = |&region: &Region| !f.region_contains(region, &|op| is_loop(op) || matches!(op, Op::Vector(_)));
    if !regions.iter().all(is_simple) || fields.iter().any(|&field| f.is_array(field)) {
        return 1;
    }
    let instructions: u64 = regions.iter().map(|&region| inst_count(f, region)).sum();
    let registers: u64 = fields.iter().map(|&field| u64::from(f.scalar(field).bits().div_ceil(32))).sum();
    let affordable = (INSTRUCTION_BUDGET / instructions.max(1)).min(REGISTER_BUDGET / registers.max(1));
    1 << affordable.clamp(1, most as u64).ilog2()
}

/// The bytes that `region` reads each time it runs. Reads inside its branches and loops are not counted.
pub fn bytes_read(f: &Function, region: Region) -> usize {
    let reads = f.insts(region).iter().filter(|&&inst| matches!(f.op(inst), Op::Index { .. }));
    reads.map(|&read| f.scalar(f.results(read)[0]).bytes()).sum()
}

/// One element that a thread has in flight.
#[derive(Clone, Copy)]
pub struct Item {
    pub position: Reg,
    /// An item past the end repeats the thread's first, so that no branch comes between the loads.
    pub is_in_range: Reg,
}

/// The elements that a thread has in flight together.
pub struct Batch {
    pub items: Vec<Item>,
    /// How many items are accessed at once. If that is more than one, all are in range, and each run is aligned.
    pub run: usize,
}

impl Batch {
    pub fn positions(&self) -> impl Iterator<Item = Reg> {
        self.items.iter().map(|item| item.position)
    }
}

/// How many items a thread takes at a time, and in runs of how many.
#[derive(Clone, Copy)]
pub struct Layout {
    pub items: usize,
    pub run: usize,
}

impl Layout {
    pub fn single(items: usize) -> Layout {
        Layout { items, run: 1 }
    }

    /// How far the `k`-th item is from the first, in a team of that width.
    fn distance(self, t: &Thread, width: Reg, k: usize) -> Reg {
        t.plus(t.times(width, (k / self.run * self.run) as i64), (k % self.run) as i64)
    }

    /// How far the last item is from the first, as an `i64`.
    pub fn reach(self, t: &Thread, width: Reg) -> Reg {
        self.distance(t, t.wide(width), self.items - 1)
    }

    /// The batch from `first` on, for a caller who knows that all its items are in range and its runs aligned.
    pub fn whole(self, t: &Thread, first: Reg, width: Reg) -> Batch {
        let item = |k| Item { position: t.add(first, self.distance(t, t.wide(width), k)), is_in_range: t.bool(true) };
        Batch { items: (0..self.items).map(item).collect(), run: self.run }
    }

    /// The batch from `first` on, which may reach past `end` although `first` does not. Its items are accessed one by
    /// one.
    pub fn partial(self, t: &Thread, first: Reg, width: Reg, end: Reg) -> Batch {
        let remaining = t.narrow(t.clamp(t.sub(end, first), t.i64(0), t.i64(MORE_THAN_ANY_BATCH)));
        let mut items = vec![Item { position: first, is_in_range: t.bool(true) }];
        for k in 1..self.items {
            let distance = self.distance(t, width, k);
            let is_in_range = t.less(distance, remaining);
            items.push(Item { position: t.add(first, t.wide(t.select(is_in_range, distance, t.i32(0)))), is_in_range });
        }
        Batch { items, run: 1 }
    }

    /// Like [`Self::partial`], but even `first` may be past the end.
    pub fn maybe_empty(self, t: &Thread, first: Reg, width: Reg, end: Reg) -> Batch {
        let mut batch = self.partial(t, first, width, end);
        batch.items[0].is_in_range = t.less(first, end);
        batch
    }
}

/// How a loop cuts its elements into batches.
#[derive(Clone, Copy)]
pub struct Batching {
    /// The layout that is used for as long as batches are whole, if `is_aligned` holds.
    pub whole: Layout,
    pub is_aligned: Reg,
    /// How many items the other batches have.
    pub partial: usize,
}

impl Batching {
    /// Batches of that many items, which are always accessed one by one.
    pub fn unaligned(t: &Thread, items: usize) -> Batching {
        Batching { whole: Layout::single(items), is_aligned: t.bool(false), partial: items }
    }
}

/// Computes the scalars of each item.
pub type Elements<'e> = &'e dyn Fn(&Batch) -> Vec<Vec<Reg>>;

impl Thread<'_, '_> {
    /// The scalars of a batch that may be empty. A thread that has no items, or fails, gets zeros.
    pub fn values_or_zeros(&self, types: &[Ty], batch: &Batch, elements: Elements) -> Vec<Vec<Reg>> {
        let zeros = self.zeros(&types.repeat(batch.items.len()));
        let flat = self.attempt(batch.items[0].is_in_range, &zeros, || elements(batch).concat());
        (0..batch.items.len()).map(|k| flat[k * types.len()..][..types.len()].to_vec()).collect()
    }
}

/// A range that several teams work on in any order, and this thread's place among them.
#[derive(Clone, Copy)]
pub struct SharedRange {
    /// It is a multiple of the run.
    pub start: Reg,
    pub end: Reg,
    /// The thread's place in its team, and the team's width, which is a power of two. Both are `i32`.
    pub rank: Reg,
    pub width: Reg,
    /// The team's number, and how many teams there are.
    pub team: Reg,
    pub teams: Reg,
}

impl SharedRange {
    /// The thread's first item, and the distance to that of its next batch.
    pub fn first_and_step(&self, t: &Thread, layout: Layout) -> (Reg, Reg) {
        let tile = t.times(t.wide(self.width), layout.items as i64);
        let in_tile = t.times(t.wide(self.rank), layout.run as i64);
        (t.add(self.start, t.add(t.mul(self.team, tile), in_tile)), t.mul(self.teams, tile))
    }

    /// Divides the range into what whole batches can take, which is nothing unless `is_aligned`, and the rest.
    pub fn split(&self, t: &Thread, layout: Layout, is_aligned: Reg) -> (SharedRange, SharedRange) {
        let tile = t.times(t.wide(self.width), layout.items as i64);
        // The tile is a power of two, so masking with its negation rounds down to a multiple of it.
        let whole_tiles = t.and(t.sub(self.end, self.start), t.sub(t.i64(0), tile));
        let middle = t.select(is_aligned, t.add(self.start, whole_tiles), self.start);
        (SharedRange { end: middle, ..*self }, SharedRange { start: middle, ..*self })
    }

    pub fn each_partial_batch(&self, t: &Thread, items: usize, visit: &dyn Fn(&Batch)) {
        let layout = Layout::single(items);
        let (first, step) = self.first_and_step(t, layout);
        t.for_range_by(first, self.end, step, |first| {
            visit(&layout.partial(t, t.opaque(first), self.width, self.end));
            t.poll();
        });
    }

    pub fn each_batch(&self, t: &Thread, batching: Batching, visit: &dyn Fn(&Batch)) {
        let (whole, rest) = self.split(t, batching.whole, batching.is_aligned);
        t.when(batching.is_aligned, || {
            let (first, step) = whole.first_and_step(t, batching.whole);
            t.for_range_by(first, whole.end, step, |first| {
                visit(&batching.whole.whole(t, t.opaque(first), self.width));
                t.poll();
            });
        });
        rest.each_partial_batch(t, batching.partial, visit);
    }
}

/// Neighbouring elements that the lanes of a warp go through together, in order.
pub struct WarpTile {
    /// It is a multiple of the run.
    pub start: Reg,
    /// The end of the whole range. This tile may be partly or wholly beyond it.
    pub end: Reg,
    /// How many elements each lane takes. It is a multiple of the size of each batch.
    pub items: usize,
}

impl WarpTile {
    /// Calls `visit` with each batch, which may be empty, and with the same items counted from the tile's start.
    pub fn each_batch(&self, t: &Thread, batching: Batching, visit: &dyn Fn(&Batch, &Batch)) {
        let lane = t.wide(t.lane_in_warp());
        let width = t.i32(WARP);
        let length = WARP * self.items as i64;
        let each = |layout: Layout, batch_from: &dyn Fn(Reg) -> Batch| {
            let one = |passed: Reg| {
                let place = t.add(t.times(lane, layout.run as i64), passed);
                visit(&batch_from(t.add(self.start, place)), &layout.whole(t, place, width));
            };
            if layout.items == self.items {
                return one(t.i64(0));
            }
            t.for_range_by(t.i32(0), t.i32(length), t.i32(WARP * layout.items as i64), |passed| one(t.wide(passed)));
        };
        let partial = Layout::single(batching.partial);
        t.usually(
            t.and(batching.is_aligned, t.at_most(t.plus(self.start, length), self.end)),
            || each(batching.whole, &|first| batching.whole.whole(t, first, width)),
            || each(partial, &|first| partial.maybe_empty(t, first, width, self.end)),
        );
    }
}
