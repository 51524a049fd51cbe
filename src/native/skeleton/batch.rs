//! The updates of a permute, between the lanes that compute them and the loop that applies them.

use super::compact::SLACK;
use super::permuting::{Permuting, SMALL_OPERATOR};
use super::sweep::Step;
use crate::analysis::{field_op, inst_count, picks_tuple};
use crate::ir::{BinaryOp, Scalar, Value};
use crate::llvm::{Lanes, Reg, Val, Var};
use inkwell::llvm_sys::LLVMAtomicOrdering::{
    LLVMAtomicOrderingAcquire, LLVMAtomicOrderingMonotonic, LLVMAtomicOrderingRelease,
};
use inkwell::llvm_sys::LLVMAtomicRMWBinOp::*;

/// A batch is applied once it has this many updates, and has room for as many again.
pub const BATCH: i64 = 256;
const FEW_TARGETS: i64 = 1024;

/// Updates that wait to be applied.
pub struct Batch<'a> {
    p: &'a Permuting<'a>,
    /// The offset and the fields, each with its array unless it is the same in all updates.
    columns: Vec<(Value, Option<Reg>)>,
    pub count: Var,
    /// Where the operator picks a winner: a recent copy of the targets, if they are few. An update that would not
    /// change that copy would change no later one either, and is dropped while it is still in its lane.
    recent: Vec<Reg>,
}

impl<'a> Batch<'a> {
    pub fn new(p: &'a Permuting<'a>) -> Self {
        let (s, fields) = (&p.s, &p.s.f.yields(p.element)[1..]);
        let (starts, bytes) = s.lay_out(fields, 2 * BATCH + SLACK);
        let arrays = fields.iter().zip(s.arrays_in(s.scratch(s.i64(bytes)), &starts));
        let columns =
            arrays.map(|(&field, array)| (field, s.f.defined_in(field, p.element).then_some(array))).collect();
        let picks = p.operator.is_some_and(|operator| operator.identity.is_none() && picks_tuple(s.f, operator.region));
        let recent = p
            .scalars
            .iter()
            .filter(|_| picks)
            .map(|scalar| s.scratch(s.i64(FEW_TARGETS * scalar.bytes() as i64)))
            .collect();
        Batch { p, columns, count: s.var(s.i64(0)), recent }
    }

    /// Whether there is such a copy. It is first made by applying the batch, even an empty one.
    pub fn sifts(&self) -> Reg {
        self.p.s.and(self.p.s.bool(!self.recent.is_empty()), self.p.s.at_most(self.p.size, self.p.s.i64(FEW_TARGETS)))
    }

    fn remember(&self, targets: &[Reg]) {
        let (p, s) = (self.p, &self.p.s);
        s.when(self.sifts(), || {
            for ((&copy, &target), scalar) in self.recent.iter().zip(targets).zip(&p.scalars) {
                s.copy_bytes(copy, target, s.times(p.size, scalar.bytes() as i64));
            }
        });
    }

    /// The lanes of `keep` whose updates might matter.
    fn sift(&self, keep: Reg, yields: &[Val], lanes: Lanes) -> Reg {
        let (p, s, matter) = (self.p, &self.p.s, self.p.s.var(keep));
        let Some(operator) = p.operator.filter(|_| lanes.width > 1) else { return keep };
        s.when(s.and(self.sifts(), s.any(keep)), || {
            let (offsets, lanes) = (s.spread(yields[1], lanes), Lanes { mask: Some(keep), ..lanes });
            let old: Vec<Reg> = p
                .scalars
                .iter()
                .zip(&self.recent)
                .map(|(&scalar, &copy)| s.read_anywhere(scalar, [copy, p.size], offsets, lanes))
                .collect();
            let bits = |reg: Reg| s.bitcast(reg, s.int_type(reg.ty().bits()).times(lanes.width));
            let new = s.combine(operator, &s.spread_all(&yields[2..], lanes), &old, lanes);
            let changes =
                new.into_iter().zip(old).map(|(new, old)| s.to_mask(s.not(s.equal(bits(new), bits(old))), lanes));
            s.set(matter, s.and(keep, changes.fold(keep.ty().zero(), |any, changes| s.or(any, changes))));
        });
        s.get(matter)
    }

    /// If `has_parts`, only for the offsets that are `owned`: a start and a length.
    pub fn add(&self, step: Step, yields: &[Val], has_parts: Reg, owned: [Reg; 2]) {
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
            let keep = s.active(s.restrict(lanes, s.and(s.spread(yields[0], lanes), is_owned)));
            let keep = self.sift(keep, yields, lanes);
            s.when(if self.recent.is_empty() { s.bool(true) } else { s.any(keep) }, || {
                s.append(&stored, self.count, keep, lanes)
            });
        };
        match yields[0] {
            Val::Uniform(keep) if lanes.mask.is_none() => {
                s.either(s.and(keep, s.not(s.or(has_parts, self.sifts()))), all, some)
            }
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

    pub fn prefetch(&self, targets: &[Reg], count: Reg) {
        let (p, s) = (self.p, &self.p.s);
        s.count(s.i64(0), count, |number| {
            let offset = self.entry(number)[0].reg();
            p.scalars
                .iter()
                .zip(targets)
                .for_each(|(&scalar, &target)| s.prefetch_line(s.element_address(scalar, target, offset)));
        });
    }

    pub fn apply(&self, targets: &[Reg], count: Reg) {
        let s = &self.p.s;
        let one = |number: Reg| {
            let entry = self.entry(number);
            self.p.update(targets, entry[0], &entry[1..], Lanes::SCALAR);
        };
        let is_small = self.p.operator.is_none_or(|operator| inst_count(s.f, operator.region) <= SMALL_OPERATOR);
        let unrolled = if is_small { s.and(count, s.i64(-4)) } else { s.i64(0) };
        s.step(s.i64(0), unrolled, s.i64(4), |first| (0..4).for_each(|k| one(s.plus(first, k))));
        s.count(unrolled, count, one);
        self.remember(targets);
    }

    pub fn apply_shared(&self, count: Reg, lock: Reg) {
        let (p, s) = (self.p, &self.p.s);
        let (Some(operator), &[scalar]) = (p.operator, &p.scalars[..]) else {
            let is_taken = || s.non_zero(s.atomic(LLVMAtomicRMWBinOpXchg, lock, s.i64(1), LLVMAtomicOrderingAcquire));
            s.repeat_while(is_taken, || {
                (0..8).for_each(|_| s.cpu().instructions().pause(s));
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
