//! Scatters and histograms. A module has an entry point that updates the targets themselves, and, where the operator
//! allows, others that go through [`copies`] of them. The recipe chooses by the sizes.

mod copies;
mod update;

use super::index_space::IndexSpace;
use super::{Operands, Skeleton};
use crate::analysis::{field_op, permute_rounds};
use crate::ir::{BinaryOp, Direction, Function, Inst, Op, Operator, Value};
use crate::llvm::{Lanes, Reg};
use crate::options::MathMode;
use crate::ptx::code::{
    BLOCK, Batch, Layout, ModuleBuilder, Monoid, Pace, Shuffle, Space, Team, Thread, WARP, WarpTile, items_per_thread,
};
use accel_runtime::gpu::EntryPoint;
use accel_runtime::gpu::recipe::Recipe;
use accel_runtime::gpu::recipe::permute::{self as recipe, PermuteArguments, WarpCopies};

/// The shared memory for a block's own bins.
const BIN_BYTES: i64 = 32 << 10;
/// Updates in flight for each thread, unless one may have to be tried again.
const MAX_ITEMS: usize = 8;

/// How an element is updated as a whole.
enum Method {
    /// No two updates meet.
    Plain,
    /// One store.
    Store,
    /// An atomic operation on each field.
    Fields(Vec<BinaryOp>),
    /// Compare-and-swap on the only field.
    Swap,
    Lock,
    /// Only through each warp's copy, which fixes the order. The passes leave no such permute with many targets.
    InOrder,
}

pub struct Permute {
    inst: Inst,
    method: Method,
    /// Whether an update may have to be tried again.
    can_lose: bool,
    items: usize,
    /// How many bins fit in shared memory, if the operator allows them.
    bins: Option<i64>,
    /// Whether each warp may have its own copy of the targets.
    has_copies: bool,
}

impl Permute {
    pub fn new(f: &Function, inst: Inst, math: MathMode) -> Permute {
        let Op::Permute { ref targets, element, ref operator, distinct, .. } = *f.op(inst) else {
            unreachable!("it is a permute")
        };
        let scalars = || targets.iter().map(|&target| f.scalar(target));
        let has_identity = operator.as_ref().is_some_and(|operator| operator.identity.is_some());
        let field_ops = |operator: &Operator| (0..targets.len()).map(|k| field_op(f, operator.region, k)).collect();
        let method = match operator.as_ref().filter(|_| has_identity).and_then(field_ops) {
            _ if distinct => Method::Plain,
            _ if math != MathMode::Fast && permute_rounds(f, inst) => Method::InOrder,
            Some(ops) => Method::Fields(ops),
            None if targets.len() > 1 => Method::Lock,
            None if operator.is_some() => Method::Swap,
            None => Method::Store,
        };
        let can_lose = match &method {
            Method::Fields(ops) => {
                ops.iter().zip(scalars()).any(|(&op, scalar)| update::instruction(op, scalar).is_none())
            }
            method => matches!(method, Method::Swap | Method::Lock | Method::InOrder),
        };
        let bytes = scalars().map(|scalar| scalar.bytes() as i64).sum::<i64>().max(1);
        let bins =
            Some(BIN_BYTES / bytes / BLOCK * BLOCK).filter(|&bins| bins > 0 && matches!(method, Method::Fields(_)));
        let regions: Vec<_> = f.op(inst).regions().to_vec();
        let items = items_per_thread(f, &regions, &f.yields(element)[1..], if can_lose { 1 } else { MAX_ITEMS });
        Permute { inst, method, can_lose, items, bins, has_copies: can_lose && operator.is_some() }
    }

    fn parts<'f>(&self, f: &'f Function) -> (&'f [Value], Option<&'f Operator>) {
        let Op::Permute { targets, operator, .. } = f.op(self.inst) else { unreachable!("it is a permute") };
        (targets, operator.as_ref())
    }

    /// Shows `update` whether to keep each element, its offset, and its scalars. The whole warp calls it together.
    fn each_element(&self, t: &Thread, size: Reg, targets: Space, update: &dyn Fn(Reg, Reg, &[Reg])) {
        let (space, warp) = (IndexSpace::of(t.f, self.inst), Team::new(t, t.i32(WARP), 0));
        // Updates of global memory are often of neighbours, and then neighbouring lanes should make them.
        let streams = space.streams(&[], if targets == Space::Shared { self.items } else { 1 });
        let is_aligned = t.and(t.bool(streams.run > 1), streams.are_aligned(t, &[]));
        let pace = Pace { whole: Layout { items: self.items, run: streams.run }, is_aligned, partial: self.items };
        let (types, length) = (t.types_of(t.f.yields(t.f.op(self.inst).regions()[0])), WARP * self.items as i64);
        let (number, warps) = warp.in_grid(t);
        t.guarded(|| {
            t.step(t.times(number, length), size, t.times(warps, length), |start| {
                let start = t.opaque(start);
                WarpTile { start, end: size, items: self.items }.each_batch(t, pace, &|batch, _| {
                    let compute = |batch: &Batch| streams.in_lockstep(t, batch.run, space.indices(t, batch));
                    for (item, values) in batch.items.iter().zip(t.values_or_zeros(&types, batch, &compute)) {
                        update(t.and(item.is_real, values[0]), values[1], &values[2..]);
                    }
                });
                warp.poll(t);
            });
        });
    }

    /// Where lanes update one element, the first does so for all. Returns whether this lane is to, and with what.
    fn merge_in_warp(&self, t: &Thread, keep: Reg, offset: Reg, values: &[Reg]) -> (Reg, Vec<Reg>) {
        let (all, lane) = (t.i32(-1), t.lane_in_warp());
        let peers = t.lanes_with_same(t.select(keep, offset, t.not(t.wide(lane))));
        let leads = t.and(keep, t.is_zero(t.count_before(peers)));
        let Some(operator) = self.parts(t.f).1 else { return (leads, values.to_vec()) };
        // In each step, every other of the peers that are left takes in the next.
        let (rank, later) = (t.var(t.count_before(peers)), t.var(t.and(peers, t.shift_left(t.i32(-2), lane))));
        let merged = t.vars(values);
        let halve = || {
            let (own, stays) = (t.get_all(&merged), t.is_zero(t.and(t.get(rank), t.i32(1))));
            let next = t.exchange(all, t.i32(WARP), Shuffle::Lane(t.first_of(t.get(later))), &own);
            let takes = t.and(stays, t.non_zero(t.get(later)));
            t.set_all(&merged, &Monoid::new(t, operator, Direction::Left).combine_if(t, takes, &next, &own, &own));
            t.set(later, t.select(stays, t.and(t.get(later), t.ballot(all, stays)), t.i32(0)));
            t.set(rank, t.shift_right(t.get(rank), t.i32(1)));
        };
        t.repeat_while(|| t.non_zero(t.ballot(all, t.non_zero(t.get(later)))), halve);
        (leads, t.get_all(&merged))
    }

    /// For when no other thread is at this element of the targets.
    fn update_alone(&self, t: &Thread, offset: Reg, values: &[Reg]) {
        let (targets, operator) = self.parts(t.f);
        let old = || {
            targets
                .iter()
                .map(|&target| t.read_scalar(t.f.scalar(target), t.uniform(target), offset))
                .collect::<Vec<_>>()
        };
        t.write_all(
            targets,
            offset,
            &operator.map_or(values.to_vec(), |operator| t.combine(operator, values, &old(), Lanes::SCALAR)),
        );
    }

    /// `arrays` are the targets, or a block's bins. `locks` is their address and number.
    fn update(&self, t: &Thread, space: Space, arrays: &[Reg], offset: Reg, values: &[Reg], locks: Option<[Reg; 2]>) {
        let (targets, operator) = self.parts(t.f);
        let scalar = |k: usize| t.f.scalar(targets[k]);
        let address = |k: usize| t.element_address(scalar(k), arrays[k], offset);
        let combine = |operator, old: &[Reg]| t.combine(operator, values, old, Lanes::SCALAR);
        let plainly = || self.update_alone(t, offset, values);
        match (&self.method, operator, locks) {
            (Method::Store, ..) => t.store_ordered("relaxed", address(0), t.to_stored(scalar(0), values[0])),
            (Method::Fields(ops), ..) => {
                (0..ops.len()).for_each(|k| update::apply(t, space, ops[k], scalar(k), address(k), values[k]))
            }
            (Method::Swap, Some(operator), _) => {
                t.guarded(|| update::swap(t, space, scalar(0), address(0), |old| combine(operator, &[old])[0]))
            }
            (Method::Lock, _, Some([locks, count])) => {
                update::with_lock(t, t.at(t.int_type(32), locks, t.and(offset, t.plus(count, -1))), plainly)
            }
            _ => t.guarded(plainly),
        }
    }

    fn update_together(&self, t: &Thread, keep: Reg, offset: Reg, values: &[Reg], update: impl FnOnce(&[Reg])) {
        let (keep, values) =
            if self.can_lose { self.merge_in_warp(t, keep, offset, values) } else { (keep, values.to_vec()) };
        t.when(keep, || update(&values));
    }
}

impl Skeleton for Permute {
    fn emit(&self, module: &ModuleBuilder) {
        if !matches!(self.method, Method::InOrder) {
            module.entry(EntryPoint::Permute, |t, PermuteArguments { size, locks, lock_count }| {
                let (targets, locks) = (t.uniforms(self.parts(t.f).0), Some([t.global(locks), lock_count]));
                self.each_element(t, size, Space::Global, &|keep, offset, values| {
                    self.update_together(t, keep, offset, values, |values| {
                        self.update(t, Space::Global, &targets, offset, values, locks)
                    });
                });
            });
        }
        if let Some(room) = self.bins {
            module.entry(EntryPoint::Histogram, |t, own| self.histogram(t, room, own));
        }
        if self.has_copies {
            module.entry(EntryPoint::UpdateCopies, |t, own| self.update_copies(t, own));
            module.entry(EntryPoint::MergeCopies, |t, own| self.merge_copies(t, own));
        }
    }

    fn recipe(&self, operands: &Operands) -> Recipe {
        let targets = self.parts(operands.f).0;
        let warp_copies = match self.method {
            Method::InOrder => WarpCopies::Always,
            _ if self.has_copies => WarpCopies::IfTheyPay,
            _ => WarpCopies::Never,
        };
        Recipe::Permute(recipe::Permute {
            space: operands.space(self.inst),
            target_shape: operands.size_of(targets[0]).shape,
            fields: targets.len() as i64,
            items: self.items as i64,
            bins: self.bins,
            warp_copies,
            can_lose: self.can_lose,
            uses_locks: matches!(self.method, Method::Lock),
        })
    }

    fn describe(&self) -> String {
        let method = match self.method {
            Method::Plain | Method::Store => "plain stores",
            Method::Lock => "a lock for each element",
            Method::InOrder => "a copy for each warp",
            _ if self.can_lose => "compare-and-swap",
            _ => "atomic instructions",
        };
        match self.bins {
            Some(bins) => format!("{method}, in shared memory for up to {bins} elements"),
            None => method.into(),
        }
    }
}
