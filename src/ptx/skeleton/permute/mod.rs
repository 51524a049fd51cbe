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
    BLOCK, Batch, Batching, Layout, MemoryOrder, ModuleBuilder, Monoid, Shuffle, Space, Team, Thread, WARP, WarpTile,
    items_per_thread,
};
use accel_runtime::gpu::EntryPoint;
use accel_runtime::gpu::recipe::Recipe;
use accel_runtime::gpu::recipe::permute::{self as recipe, PermuteArguments, WarpCopies};

/// The bytes of shared memory that a block's own bins may take.
const BIN_BYTES: i64 = 32 << 10;
/// Updates in flight for each thread, unless one may have to be tried again.
const MAX_ITEMS: usize = 8;

/// How a thread updates all fields of an element, so that no other thread's update is lost.
enum Method {
    /// The offsets are distinct, so no two updates collide.
    Plain,
    /// There is one field and no operator, so one store does it.
    Store,
    /// Each field is combined by an atomic operation of its own.
    Fields(Vec<BinaryOp>),
    /// Compare-and-swap on the only field.
    Swap,
    /// Several fields change together under a lock.
    Lock,
    /// The operator rounds, so updates go through a copy for each warp, which fixes their order. The passes have
    /// replaced any such permute whose targets are large.
    InOrder,
}

impl Method {
    fn of(f: &Function, inst: Inst, math: MathMode) -> Method {
        let Op::Permute { ref targets, ref operator, distinct, .. } = *f.op(inst) else {
            unreachable!("it is a permute")
        };
        if distinct {
            return Method::Plain;
        }
        if math != MathMode::Fast && permute_rounds(f, inst) {
            return Method::InOrder;
        }
        if let Some(operator) = operator
            && operator.identity.is_some()
            && let Some(ops) = (0..targets.len()).map(|k| field_op(f, operator.region, k)).collect()
        {
            return Method::Fields(ops);
        }
        if targets.len() > 1 {
            Method::Lock
        } else if operator.is_some() {
            Method::Swap
        } else {
            Method::Store
        }
    }
}

/// The arrays that an update goes to: the targets, or a block's bins.
#[derive(Clone, Copy)]
struct Destination<'d> {
    space: Space,
    arrays: &'d [Reg],
    locks: Option<Locks>,
}

/// A table of 32-bit locks. An element takes the one at its offset modulo the count, which is a power of two.
#[derive(Clone, Copy)]
struct Locks {
    address: Reg,
    count: Reg,
}

pub struct Permute {
    inst: Inst,
    method: Method,
    /// Whether an update may have to be tried again.
    may_retry: bool,
    items: usize,
    /// How many bins fit in shared memory, if the operator allows them.
    bins: Option<i64>,
    /// Whether each warp may have its own copy of the targets.
    has_copies: bool,
}

impl Permute {
    pub fn new(f: &Function, inst: Inst, math: MathMode) -> Permute {
        let Op::Permute { ref targets, element, ref operator, .. } = *f.op(inst) else {
            unreachable!("it is a permute")
        };
        let scalars = || targets.iter().map(|&target| f.scalar(target));
        let method = Method::of(f, inst, math);
        let may_retry = match &method {
            Method::Fields(ops) => {
                ops.iter().zip(scalars()).any(|(&op, scalar)| update::instruction(op, scalar).is_none())
            }
            method => matches!(method, Method::Swap | Method::Lock | Method::InOrder),
        };
        let bytes = scalars().map(|scalar| scalar.bytes() as i64).sum::<i64>().max(1);
        let room = BIN_BYTES / bytes / BLOCK * BLOCK;
        let bins = if room > 0 && matches!(method, Method::Fields(_)) { Some(room) } else { None };
        let regions: Vec<_> = f.op(inst).regions().to_vec();
        let items = items_per_thread(f, &regions, &f.yields(element)[1..], if may_retry { 1 } else { MAX_ITEMS });
        Permute { inst, method, may_retry, items, bins, has_copies: may_retry && operator.is_some() }
    }

    fn parts<'f>(&self, f: &'f Function) -> (&'f [Value], Option<&'f Operator>) {
        let Op::Permute { targets, operator, .. } = f.op(self.inst) else { unreachable!("it is a permute") };
        (targets, operator.as_ref())
    }

    /// Computes the updates, and passes to `update` whether to keep each, its offset, and its scalars. All lanes of a
    /// warp call `update` together. `targets` says which memory it will write.
    fn each_element(&self, t: &Thread, size: Reg, targets: Space, update: &dyn Fn(Reg, Reg, &[Reg])) {
        let space = IndexSpace::of(t.f, self.inst);
        let warp = Team::new(t, t.i32(WARP), 0);
        // Updates of global memory are often of neighbours, and then neighbouring lanes should make them.
        let streams = space.streams(&[], if targets == Space::Shared { self.items } else { 1 });
        let is_aligned = t.and(t.bool(streams.run > 1), streams.are_aligned(t, &[]));
        let batching =
            Batching { whole: Layout { items: self.items, run: streams.run }, is_aligned, partial: self.items };
        let types = t.types_of(t.f.yields(t.f.op(self.inst).regions()[0]));
        let length = WARP * self.items as i64;
        let (number, warps) = warp.in_grid(t);
        t.guarded(|| {
            t.for_range_by(t.times(number, length), size, t.times(warps, length), |start| {
                let start = t.opaque(start);
                WarpTile { start, end: size, items: self.items }.each_batch(t, batching, &|batch, _| {
                    let compute = |batch: &Batch| streams.in_lockstep(t, batch.run, space.indices(t, batch));
                    for (item, values) in batch.items.iter().zip(t.values_or_zeros(&types, batch, &compute)) {
                        update(t.and(item.is_in_range, values[0]), values[1], &values[2..]);
                    }
                });
                warp.poll(t);
            });
        });
    }

    /// Combines the updates of the lanes that have the same offset, its *peers*, in the first of them. Returns whether
    /// this lane is such a first one, and the combined values.
    fn merge_in_warp(&self, t: &Thread, keep: Reg, offset: Reg, values: &[Reg]) -> (Reg, Vec<Reg>) {
        let all = t.all_lanes();
        let lane = t.lane_in_warp();
        // A lane without an update takes a negative offset of its own, so it has no peers.
        let peers = t.lanes_with_same(t.select(keep, offset, t.not(t.wide(lane))));
        let leads = t.and(keep, t.is_zero(t.count_before(peers)));
        let Some(operator) = self.parts(t.f).1 else { return (leads, values.to_vec()) };
        // A tree reduction: in each step, the peers of even rank absorb the next peer, and those of odd rank drop out.
        let rank = t.var(t.count_before(peers));
        let later = t.var(t.and(peers, t.lanes_after(lane)));
        let merged = t.vars(values);
        let halve = || {
            let own = t.get_all(&merged);
            let stays = t.is_zero(t.and(t.get(rank), t.i32(1)));
            let next = t.shuffle_lanes(all, t.i32(WARP), Shuffle::Lane(t.first_of(t.get(later))), &own);
            let takes = t.and(stays, t.non_zero(t.get(later)));
            t.set_all(&merged, &Monoid::new(t, operator, Direction::Left).combine_if(t, takes, &next, &own, &own));
            t.set(later, t.select(stays, t.and(t.get(later), t.ballot(all, stays)), t.i32(0)));
            t.set(rank, t.shift_right(t.get(rank), t.i32(1)));
        };
        t.repeat_while(|| t.non_zero(t.ballot(all, t.non_zero(t.get(later)))), halve);
        (leads, t.get_all(&merged))
    }

    /// Updates an element of the targets that no other thread is updating.
    fn update_alone(&self, t: &Thread, offset: Reg, values: &[Reg]) {
        let (targets, operator) = self.parts(t.f);
        let Some(operator) = operator else { return t.write_all(targets, offset, values) };
        let read = |&target: &Value| t.read_scalar(t.f.scalar(target), t.uniform(target), offset);
        let old: Vec<Reg> = targets.iter().map(read).collect();
        t.write_all(targets, offset, &t.combine(operator, values, &old, Lanes::SCALAR));
    }

    /// Updates an element that other threads may be updating too.
    fn update(&self, t: &Thread, destination: Destination, offset: Reg, values: &[Reg]) {
        let Destination { space, arrays, locks } = destination;
        let (targets, operator) = self.parts(t.f);
        let scalar = |k: usize| t.f.scalar(targets[k]);
        let address = |k: usize| t.element_address(scalar(k), arrays[k], offset);
        match (&self.method, operator, locks) {
            (Method::Store, ..) => t.store_ordered(MemoryOrder::Relaxed, address(0), t.to_stored(scalar(0), values[0])),
            (Method::Fields(ops), ..) => {
                for (k, &op) in ops.iter().enumerate() {
                    update::apply(t, space, op, scalar(k), address(k), values[k]);
                }
            }
            (Method::Swap, Some(operator), _) => {
                let combine = |old: Reg| t.combine(operator, values, &[old], Lanes::SCALAR)[0];
                t.guarded(|| update::swap(t, space, scalar(0), address(0), combine));
            }
            (Method::Lock, _, Some(locks)) => {
                let lock = t.at(t.int_type(32), locks.address, t.and(offset, t.plus(locks.count, -1)));
                update::with_lock(t, lock, || self.update_alone(t, offset, values));
            }
            _ => t.guarded(|| self.update_alone(t, offset, values)),
        }
    }

    /// Calls `update` if `keep` holds. If updates may have to be tried again, the warp first merges those that collide.
    fn update_together(&self, t: &Thread, keep: Reg, offset: Reg, values: &[Reg], update: impl FnOnce(&[Reg])) {
        let (keep, values) =
            if self.may_retry { self.merge_in_warp(t, keep, offset, values) } else { (keep, values.to_vec()) };
        t.when(keep, || update(&values));
    }
}

impl Skeleton for Permute {
    fn emit(&self, module: &ModuleBuilder) {
        if !matches!(self.method, Method::InOrder) {
            module.entry(EntryPoint::Permute, |t, PermuteArguments { size, locks, lock_count }| {
                let targets = t.uniforms(self.parts(t.f).0);
                let locks = Locks { address: t.global(locks), count: lock_count };
                let destination = Destination { space: Space::Global, arrays: &targets, locks: Some(locks) };
                self.each_element(t, size, Space::Global, &|keep, offset, values| {
                    self.update_together(t, keep, offset, values, |values| self.update(t, destination, offset, values));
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
            may_retry: self.may_retry,
            uses_locks: matches!(self.method, Method::Lock),
        })
    }

    fn describe(&self) -> String {
        let method = match self.method {
            Method::Plain | Method::Store => "plain stores",
            Method::Lock => "a lock for each element",
            Method::InOrder => "a copy for each warp",
            _ if self.may_retry => "compare-and-swap",
            _ => "atomic instructions",
        };
        match self.bins {
            Some(bins) => format!("{method}, in shared memory for up to {bins} elements"),
            None => method.into(),
        }
    }
}
