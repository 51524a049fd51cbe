//! Scatters and histograms. Updates are computed across the lanes into a batch, which a tight loop then applies.
//!
//! | Case | How threads keep out of each other's way |
//! |---|---|
//! | No two updates meet, or any writer may win | They need not, and there is no batch. |
//! | Few targets, and an operator with an identity | Each updates a copy, and the copies are merged. |
//! | Cheap updates and few threads | Each computes them all, and applies those in its part of the targets. |
//! | Otherwise | Atomic instructions, or for tuples a lock around each batch. |

use super::compact::SLACK;
use super::jobs::Space;
use super::sweep::{Hooks, Step, Sweep};
use super::{Skeleton, suits_lanes};
use crate::analysis::{field_op, inst_count, region_cost};
use crate::ir::{BinaryOp, Inst, Op, Operator, Region, Scalar, Value};
use crate::kernel::Width;
use crate::llvm::{Lanes, Reg, Val, Var};
use crate::native::services::GRAIN;
use inkwell::llvm_sys::LLVMAtomicOrdering::{
    LLVMAtomicOrderingAcquire, LLVMAtomicOrderingMonotonic, LLVMAtomicOrderingRelease,
};
use inkwell::llvm_sys::LLVMAtomicRMWBinOp::*;

const BATCH: i64 = 256;
/// The copies may always take this much, and beyond it a byte for every four updates.
const COPIES_BYTES: i64 = 6 << 20;
/// About what an atomic update costs, in the units of [`region_cost`] on all the lanes.
const ATOMIC_COST: i64 = 64;

struct Permuting<'a> {
    s: Skeleton<'a>,
    inst: Inst,
    shape: &'a [Value],
    element: Region,
    operator: Option<&'a Operator>,
    scalars: Vec<Scalar>,
    targets: Vec<Reg>,
    /// Of each target.
    size: Reg,
}

impl Skeleton<'_> {
    pub(super) fn permute(&self, inst: Inst) {
        let f = self.f;
        let Op::Permute { targets, shape, element, operator, distinct } = f.op(inst) else {
            unreachable!("this is a permute")
        };
        let (scalars, size) = (targets.iter().map(|&target| f.scalar(target)).collect(), self.size(targets[0]));
        let permuting = Permuting {
            s: *self,
            inst,
            shape,
            element: *element,
            operator: operator.as_ref(),
            scalars,
            targets: self.uniforms(targets),
            size,
        };
        if *distinct || operator.is_none() && targets.len() == 1 {
            permuting.directly()
        } else {
            permuting.in_batches()
        }
        self.bind_uniform(f.results(inst), &permuting.targets);
    }
}

impl Permuting<'_> {
    fn update(&self, targets: &[Reg], offset: Val, new: &[Val], lanes: Lanes) {
        let (s, columns) = (&self.s, || self.scalars.iter().zip(targets));
        let combined = self.operator.map(|operator| {
            let old: Vec<Val> =
                columns().map(|(&scalar, &target)| s.read(scalar, Val::Uniform(target), offset, lanes)).collect();
            let combined = s.combine(operator, &s.spread_all(new, lanes), &s.spread_all(&old, lanes), lanes);
            combined.into_iter().map(|reg| lanes.wrap(reg)).collect::<Vec<_>>()
        });
        for ((&scalar, &target), &value) in columns().zip(combined.as_deref().unwrap_or(new)) {
            s.write(scalar, Val::Uniform(target), offset, value, lanes);
        }
    }

    fn minimum(&self) -> Vec<i64> {
        [vec![1; self.shape.len() - 1], vec![64]].concat()
    }

    fn directly(&self) {
        let (s, last) = (&self.s, self.shape.len() - 1);
        let (extents, extent) = s.collapsed(self.shape, self.element);
        let width = if self.operator.is_none_or(|operator| suits_lanes(s.f, operator)) {
            s.width(self.element, last)
        } else {
            Width::SCALAR
        };
        let work = s.total_work(s.product(&extents), s.element_work(self.inst));
        s.share(self.inst, Space { shape: &extents, minimum: &self.minimum(), work }, |piece| {
            let sweep = Sweep::new(*s, self.element, last, extent, width.unrolled(1));
            s.each_row(piece, &|index| {
                sweep.enter(index);
                sweep.run(piece.start[last], piece.end[last], Hooks::default(), &|step| {
                    let yields = sweep.element(step);
                    let (lanes, any) = match yields[0] {
                        Val::Uniform(keep) => (step.lanes, keep),
                        keep => {
                            (s.restrict(step.lanes, keep.reg()), s.any(s.active(s.restrict(step.lanes, keep.reg()))))
                        }
                    };
                    s.when(any, || self.update(&self.targets, yields[1], &yields[2..], lanes));
                });
            });
        });
    }

    fn in_batches(&self) {
        let (s, zero) = (&self.s, self.s.i64(0));
        let (extents, _) = s.collapsed(self.shape, self.element);
        let (updates, threads) = (s.product(&extents), s.threads());
        let work = s.total_work(updates, s.plus(s.element_work(self.inst), 8));
        let is_shared =
            s.and(s.bool(!s.stays_inline(self.inst)), s.and(s.less(s.i64(1), threads), s.less(s.i64(8 * GRAIN), work)));

        // Each copy starts on a cache line of its own.
        let stride = s.and(s.plus(s.min(self.size, s.i64(1 << 40)), 127), s.i64(-64));
        let copied = s.mul(stride, s.plus(threads, -1));
        let bytes = s.times(copied, self.scalars.iter().map(|scalar| scalar.bytes() as i64).sum());
        let is_small =
            s.and(s.at_most(copied, updates), s.at_most(bytes, s.max(s.i64(COPIES_BYTES), s.div(updates, s.i64(4)))));
        let identity = self.operator.and_then(|operator| operator.identity.as_ref());
        let has_copies = s.and(s.bool(identity.is_some()), s.and(is_shared, is_small));
        let is_cheap =
            s.at_most(s.times(threads, region_cost(s.f, self.element).min(1 << 20) as i64 + 12), s.i64(ATOMIC_COST));
        let has_parts = s.and(s.and(is_shared, s.not(has_copies)), is_cheap);
        let collides = s.and(is_shared, s.not(s.or(has_copies, has_parts)));

        let copies = s.vars(&self.targets);
        s.when(has_copies, || {
            s.set_all(
                &copies,
                &self
                    .scalars
                    .iter()
                    .map(|scalar| s.scratch(s.times(copied, scalar.bytes() as i64)))
                    .collect::<Vec<_>>(),
            );
            self.clear(&s.get_all(&copies), copied);
        });
        let (copies, lock) = (s.get_all(&copies), s.words(&[zero]));
        let parts = s.select(has_parts, threads, s.i64(1));
        let work = s.select(has_parts, s.times(parts, GRAIN), s.select(is_shared, work, zero));
        let (shape, minimum) = ([&[parts], &extents[..]].concat(), [vec![1], self.minimum()].concat());
        s.share(self.inst, Space { shape: &shape, minimum: &minimum, work }, |piece| {
            let (has_copy, start) =
                (s.and(has_copies, s.non_zero(piece.worker)), s.mul(s.plus(piece.worker, -1), stride));
            let own =
                |k: usize| s.select(has_copy, s.element_address(self.scalars[k], copies[k], start), self.targets[k]);
            let targets: Vec<Reg> = (0..copies.len()).map(own).collect();
            let part = s.div_ceil(self.size, parts);
            let owned = [s.mul(piece.start[0], part), s.mul(s.sub(piece.end[0], piece.start[0]), part)];
            let batch = Batch::new(self);
            let apply = s.closure("apply", |count| {
                let count = s.load(zero.ty(), count);
                s.either(collides, || batch.apply_shared(count, lock), || batch.apply(&targets, count));
            });
            let flush = || {
                s.invoke(apply, s.words(&[s.get(batch.count)]));
                s.set(batch.count, zero);
                s.poll();
            };
            let last = self.shape.len() - 1;
            let sweep = Sweep::new(
                *s,
                self.element,
                last,
                s.collapsed(self.shape, self.element).1,
                s.width(self.element, last).unrolled(1),
            );
            let piece = super::jobs::Piece {
                worker: piece.worker,
                start: piece.start[1..].to_vec(),
                end: piece.end[1..].to_vec(),
            };
            s.each_row(&piece, &|index| {
                sweep.enter(index);
                s.in_strips(&piece, BATCH, |start, end| {
                    sweep.run(start, end, Hooks::default(), &|step| {
                        batch.add(step, &sweep.element(step), has_parts, owned)
                    });
                    s.when(s.at_most(s.i64(BATCH), s.get(batch.count)), flush);
                });
            });
            flush();
        });
        s.when(has_copies, || self.merge(&copies, stride, threads));
    }

    /// Runs `body` on vectors of the numbers below `count`, each of which takes `each` work.
    fn over(&self, count: Reg, each: Reg, body: &dyn Fn(Step)) {
        let s = &self.s;
        let bits = self.scalars.iter().map(|scalar| 8 * scalar.bytes() as u32).max().unwrap_or(64);
        s.share(self.inst, Space { shape: &[count], minimum: &[64], work: s.total_work(count, each) }, |piece| {
            let is_plain = self.operator.is_some_and(|operator| suits_lanes(s.f, operator));
            let width = if is_plain { Width::of_elements(bits, s.cpu().registers()) } else { Width::SCALAR };
            Sweep::bare(*s, width).run(piece.start[0], piece.end[0], Hooks::default(), body);
        });
    }

    fn clear(&self, copies: &[Reg], count: Reg) {
        let (s, identity) = (&self.s, self.operator.iter().flat_map(|operator| operator.identity.iter().flatten()));
        self.over(count, s.i64(2), &|step| {
            for (&copy, &neutral) in copies.iter().zip(identity.clone()) {
                s.write(
                    neutral.scalar(),
                    Val::Uniform(copy),
                    step.index,
                    Val::Uniform(s.constant(neutral)),
                    step.lanes,
                );
            }
        });
    }

    fn merge(&self, copies: &[Reg], stride: Reg, threads: Reg) {
        let s = &self.s;
        self.over(self.size, s.times(threads, 2), &|step| {
            s.count(s.i64(0), s.plus(threads, -1), |number| {
                let place = s.shifted(step.index, s.mul(number, stride), step.lanes);
                let read = |(&scalar, &copy): (&Scalar, &Reg)| s.read(scalar, Val::Uniform(copy), place, step.lanes);
                self.update(
                    &self.targets,
                    step.index,
                    &self.scalars.iter().zip(copies).map(read).collect::<Vec<_>>(),
                    step.lanes,
                );
            });
        });
    }
}

/// Updates that wait to be applied.
struct Batch<'a> {
    p: &'a Permuting<'a>,
    /// The offset and the fields, each with its array unless it is the same in all updates.
    columns: Vec<(Value, Option<Reg>)>,
    count: Var,
}

impl<'a> Batch<'a> {
    fn new(p: &'a Permuting<'a>) -> Self {
        let (s, fields) = (&p.s, &p.s.f.yields(p.element)[1..]);
        let (starts, bytes) = s.lay_out(fields, 2 * BATCH + SLACK);
        let arrays = fields.iter().zip(s.arrays_in(s.scratch(s.i64(bytes)), &starts));
        let columns =
            arrays.map(|(&field, array)| (field, s.f.defined_in(field, p.element).then_some(array))).collect();
        Batch { p, columns, count: s.var(s.i64(0)) }
    }

    /// If `has_parts`, only for the offsets that are `owned`: a start and a length.
    fn add(&self, step: Step, yields: &[Val], has_parts: Reg, owned: [Reg; 2]) {
        let (s, lanes) = (&self.p.s, step.lanes);
        let stored = self
            .columns
            .iter()
            .zip(&yields[1..])
            .filter_map(|(&(field, array), &value)| Some((s.f.scalar(field), array?, value)));
        let stored: Vec<(Scalar, Reg, Val)> = stored.collect();
        let all = || {
            let place = Step { position: s.get(self.count), ..step }.place(s, s.i64(0));
            stored.iter().for_each(|&(scalar, array, value)| s.write(scalar, Val::Uniform(array), place, value, lanes));
            s.increase(self.count, s.i64(lanes.width.into()));
        };
        let some = || {
            let [start, length] = owned.map(|reg| s.splat(reg, lanes.width));
            let is_owned = s.to_mask(s.below(s.sub(s.spread(yields[1], lanes), start), length), lanes);
            s.append(
                &stored,
                self.count,
                s.active(s.restrict(lanes, s.and(s.spread(yields[0], lanes), is_owned))),
                lanes,
            );
        };
        match yields[0] {
            Val::Uniform(keep) if lanes.mask.is_none() => s.either(s.and(keep, s.not(has_parts)), all, some),
            _ => some(),
        }
    }

    /// The offset and the fields of that update.
    fn entry(&self, number: Reg) -> Vec<Val> {
        let s = &self.p.s;
        let value = |&(field, array): &(Value, Option<Reg>)| {
            array.map_or_else(|| s.uniform(field), |array| s.read_scalar(s.f.scalar(field), array, number))
        };
        self.columns.iter().map(value).map(Val::Uniform).collect()
    }

    fn apply(&self, targets: &[Reg], count: Reg) {
        let s = &self.p.s;
        let one = |number: Reg| {
            let entry = self.entry(number);
            self.p.update(targets, entry[0], &entry[1..], Lanes::SCALAR);
        };
        let is_small = self.p.operator.is_none_or(|operator| inst_count(s.f, operator.region) <= 8);
        let unrolled = if is_small { s.and(count, s.i64(-4)) } else { s.i64(0) };
        s.step(s.i64(0), unrolled, s.i64(4), |first| (0..4).for_each(|k| one(s.plus(first, k))));
        s.count(unrolled, count, one);
    }

    fn apply_shared(&self, count: Reg, lock: Reg) {
        let (p, s) = (self.p, &self.p.s);
        let (Some(operator), &[scalar]) = (p.operator, &p.scalars[..]) else {
            let is_taken = || s.non_zero(s.atomic(LLVMAtomicRMWBinOpXchg, lock, s.i64(1), LLVMAtomicOrderingAcquire));
            s.repeat_while(is_taken, || {
                (0..8).for_each(|_| s.cpu().pause(s));
                s.poll();
            });
            self.apply(&p.targets, count);
            s.ordered(s.store(lock, s.i64(0)), LLVMAtomicOrderingRelease);
            return;
        };
        let instruction =
            match field_op(s.f, operator.region, 0).filter(|_| scalar.is_integer() && operator.identity.is_some()) {
                Some(BinaryOp::Add) => Some(LLVMAtomicRMWBinOpAdd),
                Some(BinaryOp::And) => Some(LLVMAtomicRMWBinOpAnd),
                Some(BinaryOp::Or) => Some(LLVMAtomicRMWBinOpOr),
                Some(BinaryOp::Xor) => Some(LLVMAtomicRMWBinOpXor),
                _ => None,
            };
        s.count(s.i64(0), count, |number| {
            let entry = self.entry(number);
            let (address, new) = (s.element_address(scalar, p.targets[0], entry[0].reg()), entry[1].reg());
            if let Some(instruction) = instruction {
                s.atomic(instruction, address, new, LLVMAtomicOrderingMonotonic);
                return;
            }
            let bits = s.int_type(8 * scalar.bytes() as u32);
            s.repeat(|| {
                let seen = s.ordered(s.load(bits, address), LLVMAtomicOrderingMonotonic);
                let old = if scalar == Scalar::Bool { s.non_zero(seen) } else { s.bitcast(seen, new.ty()) };
                let combined =
                    s.bitcast(s.to_stored(scalar, s.combine(operator, &[new], &[old], Lanes::SCALAR)[0]), bits);
                // A minimum or maximum seldom changes anything.
                let is_done = s.var(s.equal(combined, seen));
                s.when(s.not(s.get(is_done)), || s.set(is_done, s.compare_and_swap(address, seen, combined).1));
                s.not(s.get(is_done))
            });
        });
    }
}
