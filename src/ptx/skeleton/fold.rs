//! A fold that is a kernel by itself, in one launch. Each block folds a piece, and the last to end folds their totals.

use super::serial::Serial;
use super::{Operands, Skeleton};
use crate::ir::{Direction, Function, Inst, Op, Region};
use crate::llvm::Reg;
use crate::ptx::code::{
    BLOCK, Batch, Batching, Fields, Layout, ModuleBuilder, Monoid, Streams, Team, Thread, bytes_read, items_per_thread,
};
use accel_runtime::gpu::EntryPoint;
use accel_runtime::gpu::recipe::Recipe;
use accel_runtime::gpu::recipe::fold::{self as recipe, FoldArguments};

/// The most elements in flight: two runs of 32-bit words, or one run of bytes. More would not fit in the registers that
/// a small fold has.
const WIDE_ITEMS: usize = 8;
const NARROW_ITEMS: usize = 16;
/// More than this in flight for each thread would take registers, and make memory no busier.
const BYTES_IN_FLIGHT: usize = 64;
/// Where runs are not aligned or not whole, a thread takes this many elements at a time.
const PARTIAL_ITEMS: usize = 4;
/// The blocks of a small kernel that must fit on a multiprocessor. That leaves 40 registers for each thread.
const BLOCKS_IF_SMALL: i64 = 6;

pub struct Fold {
    inst: Inst,
    items: usize,
}

impl Fold {
    /// A fold in which each thread has at most `most` elements in flight.
    pub fn with_items(f: &Function, inst: Inst, most: usize) -> Fold {
        let regions = f.op(inst).regions();
        let most = (BYTES_IN_FLIGHT / bytes_read(f, regions[0]).max(1)).max(PARTIAL_ITEMS).min(most);
        Fold { inst, items: items_per_thread(f, &regions, f.yields(regions[0]), most) }
    }

    /// Falls back to one thread if the tuples are too wide to pass between threads.
    pub fn or_serial(f: &Function, inst: Inst) -> Box<dyn Skeleton> {
        let is_narrow = bytes_read(f, f.op(inst).regions()[0]) == 1;
        let fold = Fold::with_items(f, inst, if is_narrow { NARROW_ITEMS } else { WIDE_ITEMS });
        if fold.fields(f) <= Team::MAX_FIELDS { Box::new(fold) } else { Box::new(Serial(inst)) }
    }

    pub fn items(&self) -> usize {
        self.items
    }

    fn fields(&self, f: &Function) -> usize {
        f.yields(f.op(self.inst).regions()[1]).len()
    }

    /// Folds the elements in `range`, reading runs of at most `longest`. What the element function yields beyond the
    /// operator's fields is written to the fold's array results.
    pub fn total_of(&self, t: &Thread, team: &Team, monoid: &Monoid, range: [Reg; 2], longest: usize) -> Vec<Reg> {
        let f = t.f;
        let items = self.items;
        let element = t.f.op(self.inst).regions()[0];
        let stored = &f.results(self.inst)[self.fields(f)..];
        let streams = Streams::of(f, element, f.parameters(element)[0], stored, longest.min(items));
        let batching = Batching {
            whole: Layout { items, run: streams.run },
            is_aligned: t.and(t.bool(streams.run > 1), streams.are_aligned(t, stored)),
            partial: if streams.run > 1 { items.min(streams.run.max(PARTIAL_ITEMS)) } else { items },
        };
        team.fold(t, monoid, range, batching, &|batch: &Batch| {
            let mut elements = streams.in_lockstep(t, batch.run, batch.positions().map(|position| vec![position]));
            let kept = Vec::from_iter(elements.iter_mut().map(|values| values.split_off(self.fields(f))));
            Fields::of(t, stored).write(t, batch, &kept);
            elements
        })
    }

    fn fold(&self, t: &Thread, FoldArguments { pieces, piece_length, totals }: FoldArguments<Reg>) {
        let Op::Fold { length, ref seed, ref operator, .. } = *t.f.op(self.inst) else { unreachable!("it is a fold") };
        let monoid = Monoid::new(t, operator, Direction::Left);
        let length = t.uniform(length);
        let team = Team::new(t, t.i32(BLOCK), monoid.types.len());
        let total = monoid.start(t);
        let of_piece = |piece: Reg| t.at(t.int_type(64), t.global(totals), t.times(piece, total.len() as i64));
        let is_split = t.less(t.i64(1), pieces);
        let is_last = t.var(t.not(is_split));
        let fold_piece = |piece: Reg| {
            let start = t.mul(piece, piece_length);
            let range = [start, t.min(t.add(start, piece_length), length)];
            t.set_all(&total, &self.total_of(t, &team, &monoid, range, self.items));
            t.when(is_split, || {
                t.when(t.is_zero(t.thread()), || t.store_words(of_piece(piece), &t.get_all(&total)));
                t.set(is_last, t.is_last_to_arrive(t.i64(0), pieces));
            });
        };
        // Only a kernel that asks for scratch may get fewer blocks than it wants, and a loop takes registers.
        if t.f.op(self.inst).regions().iter().any(|&region| makes_arrays(t.f, region)) {
            t.for_range_by(t.block(), pieces, t.blocks(), fold_piece);
        } else {
            fold_piece(t.block());
        }
        t.leave_if(t.not(t.get(is_last)));
        t.when(is_split, || {
            let batching = Batching::unaligned(t, 1);
            let read = |batch: &Batch| vec![t.load_words(of_piece(batch.items[0].position), &monoid.types)];
            t.set_all(&total, &team.fold(t, &monoid, [t.i64(0), pieces], batching, &read));
        });
        team.sync_or_leave(t);
        t.leave_if(t.non_zero(t.thread()));
        t.store_scalar_results(&monoid.with_seed(t, seed.as_deref(), t.get_all(&total), length));
    }
}

fn makes_arrays(f: &Function, region: Region) -> bool {
    let mut is_found = false;
    f.walk_region(region, &mut |inst| is_found |= f.results(inst).iter().any(|&result| f.is_array(result)));
    is_found
}

impl Skeleton for Fold {
    fn emit(&self, module: &ModuleBuilder) {
        module.entry(EntryPoint::Fold, |t, arguments| {
            if module.is_small() {
                t.set_min_resident_blocks(BLOCKS_IF_SMALL);
            }
            self.fold(t, arguments);
        });
    }

    fn recipe(&self, operands: &Operands) -> Recipe {
        let length = operands.length(self.inst);
        let fields = self.fields(operands.f) as i64;
        Recipe::Fold(recipe::Fold { length, items: self.items as i64, fields })
    }

    fn describe(&self) -> String {
        format!("a piece for each block, {} in flight per thread", self.items)
    }
}
