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

/// About this many instructions and 32-bit registers are spent on the elements that a thread has in flight.
const INSTRUCTION_BUDGET: u64 = 160;
const REGISTER_BUDGET: u64 = 24;

/// How many elements to have in flight, which is a power of two up to `most`. Each takes `regions`, and holds `fields`.
pub fn items_per_thread(f: &Function, regions: &[Region], fields: &[Value], most: usize) -> usize {
    let is_simple = |&region: &Region| !f.region_contains(region, &|op| is_loop(op) || matches!(op, Op::Vector(_)));
    let instructions: u64 = regions.iter().map(|&region| inst_count(f, region)).sum();
    let registers: u64 = fields.iter().map(|&field| u64::from(f.scalar(field).bits().div_ceil(32))).sum();
    let affordable = (INSTRUCTION_BUDGET / instructions.max(1)).min(REGISTER_BUDGET / registers.max(1));
    let has_arrays = fields.iter().any(|&field| f.is_array(field));
    if regions.iter().all(is_simple) && !has_arrays { 1 << affordable.clamp(1, most as u64).ilog2() } else { 1 }
}

/// What `region` reads each time it runs, without what its branches and loops do.
pub fn bytes_read(f: &Function, region: Region) -> usize {
    let reads = f.insts(region).iter().filter(|&&inst| matches!(f.op(inst), Op::Index { .. }));
    reads.map(|&read| f.scalar(f.results(read)[0]).bytes()).sum()
}

#[derive(Clone, Copy)]
pub struct Item {
    pub position: Reg,
    /// An item past the end repeats the thread's first, so that no branch comes between the loads.
    pub is_real: Reg,
}

pub struct Batch {
    pub items: Vec<Item>,
    /// How many items are accessed at once. If that is more than one, all are real, and each run is aligned.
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

    /// Items that are all real and aligned, from `first` on.
    pub fn whole(self, t: &Thread, first: Reg, width: Reg) -> Batch {
        let item = |k| Item { position: t.add(first, self.distance(t, t.wide(width), k)), is_real: t.bool(true) };
        Batch { items: (0..self.items).map(item).collect(), run: self.run }
    }

    /// The same items, of which all but the first are real only before `end`. They are accessed one by one.
    pub fn partial(self, t: &Thread, first: Reg, width: Reg, end: Reg) -> Batch {
        let left = t.narrow(t.clamp(t.sub(end, first), t.i64(0), t.i64(1 << 30)));
        let mut items = vec![Item { position: first, is_real: t.bool(true) }];
        for k in 1..self.items {
            let distance = self.distance(t, width, k);
            let is_real = t.less(distance, left);
            items.push(Item { position: t.add(first, t.wide(t.select(is_real, distance, t.i32(0)))), is_real });
        }
        Batch { items, run: 1 }
    }

    /// The same where even the first may be past the end.
    pub fn maybe_empty(self, t: &Thread, first: Reg, width: Reg, end: Reg) -> Batch {
        let mut batch = self.partial(t, first, width, end);
        batch.items[0].is_real = t.less(first, end);
        batch
    }
}

/// How a loop goes through its elements.
#[derive(Clone, Copy)]
pub struct Pace {
    /// For as long as batches are whole, if `is_aligned` holds.
    pub whole: Layout,
    pub is_aligned: Reg,
    /// How many items the other batches have.
    pub partial: usize,
}

/// Computes the scalars of each item.
pub type Elements<'e> = &'e dyn Fn(&Batch) -> Vec<Vec<Reg>>;

impl Thread<'_, '_> {
    /// The scalars of a batch that may be empty. A thread that has no items, or fails, gets zeros.
    pub fn values_or_zeros(&self, types: &[Ty], batch: &Batch, elements: Elements) -> Vec<Vec<Reg>> {
        let zeros = self.zeros(&types.repeat(batch.items.len()));
        let flat = self.attempt(batch.items[0].is_real, &zeros, || elements(batch).concat());
        (0..batch.items.len()).map(|k| flat[k * types.len()..][..types.len()].to_vec()).collect()
    }
}

/// A range that several teams work on in any order, and this thread's place among them.
#[derive(Clone, Copy)]
pub struct Share {
    /// A multiple of the run.
    pub start: Reg,
    pub end: Reg,
    /// These two are `i32`, and the width is a power of two.
    pub rank: Reg,
    pub width: Reg,
    pub team: Reg,
    pub teams: Reg,
}

impl Share {
    /// The thread's first item, and the distance to that of its next batch.
    pub fn first_and_step(&self, t: &Thread, layout: Layout) -> (Reg, Reg) {
        let tile = t.times(t.wide(self.width), layout.items as i64);
        let in_tile = t.times(t.wide(self.rank), layout.run as i64);
        (t.add(self.start, t.add(t.mul(self.team, tile), in_tile)), t.mul(self.teams, tile))
    }

    /// Parts the range into what whole batches can take, which is nothing unless `is_aligned`, and the rest.
    pub fn split(&self, t: &Thread, layout: Layout, is_aligned: Reg) -> (Share, Share) {
        let tile = t.times(t.wide(self.width), layout.items as i64);
        let whole_tiles = t.and(t.sub(self.end, self.start), t.sub(t.i64(0), tile));
        let middle = t.select(is_aligned, t.add(self.start, whole_tiles), self.start);
        (Share { end: middle, ..*self }, Share { start: middle, ..*self })
    }

    pub fn each_partial_batch(&self, t: &Thread, items: usize, visit: &dyn Fn(&Batch)) {
        let layout = Layout::single(items);
        let (first, step) = self.first_and_step(t, layout);
        t.step(first, self.end, step, |first| {
            visit(&layout.partial(t, t.opaque(first), self.width, self.end));
            t.poll();
        });
    }

    pub fn each_batch(&self, t: &Thread, pace: Pace, visit: &dyn Fn(&Batch)) {
        let (whole, rest) = self.split(t, pace.whole, pace.is_aligned);
        t.when(pace.is_aligned, || {
            let (first, step) = whole.first_and_step(t, pace.whole);
            t.step(first, whole.end, step, |first| {
                visit(&pace.whole.whole(t, t.opaque(first), self.width));
                t.poll();
            });
        });
        rest.each_partial_batch(t, pace.partial, visit);
    }
}

/// Neighbouring elements that the lanes of a warp go through together, in order.
pub struct WarpTile {
    /// A multiple of the run.
    pub start: Reg,
    /// Of all tiles, so this one may be partly or wholly beyond it.
    pub end: Reg,
    /// For each lane, and a multiple of the size of each batch.
    pub items: usize,
}

impl WarpTile {
    /// Shows `visit` each batch, which may be empty, and the same items counted from the tile's start.
    pub fn each_batch(&self, t: &Thread, pace: Pace, visit: &dyn Fn(&Batch, &Batch)) {
        let (lane, width, length) = (t.wide(t.lane_in_warp()), t.i32(WARP), WARP * self.items as i64);
        let each = |layout: Layout, batch_from: &dyn Fn(Reg) -> Batch| {
            let one = |passed: Reg| {
                let place = t.add(t.times(lane, layout.run as i64), passed);
                visit(&batch_from(t.add(self.start, place)), &layout.whole(t, place, width));
            };
            if layout.items == self.items {
                return one(t.i64(0));
            }
            t.step(t.i32(0), t.i32(length), t.i32(WARP * layout.items as i64), |passed| one(t.wide(passed)));
        };
        let partial = Layout::single(pace.partial);
        t.usually(
            t.and(pace.is_aligned, t.at_most(t.plus(self.start, length), self.end)),
            || each(pace.whole, &|first| pace.whole.whole(t, first, width)),
            || each(partial, &|first| partial.maybe_empty(t, first, width, self.end)),
        );
    }
}
