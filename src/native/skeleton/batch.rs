//! The updates of a permute, between the lanes that compute them and the loop that applies them.
//!
//! Two lanes may update the same target, so a vector of updates cannot be applied at once. The lanes append their
//! updates to a batch, and a scalar loop later applies those in order.

use super::compact::{Column, SLACK};
use super::permuting::{OwnedRange, Permuting, Update};
use super::sweep::Step;
use crate::analysis::{field_op, picks_tuple};
use crate::ir::{BinaryOp, Operator, Scalar, Value};
use crate::llvm::{Lanes, Reg, Val, Var};
use inkwell::llvm_sys::LLVMAtomicOrdering::{
    LLVMAtomicOrderingAcquire, LLVMAtomicOrderingMonotonic, LLVMAtomicOrderingRelease,
};
use inkwell::llvm_sys::LLVMAtomicRMWBinOp::{self, *};

/// A batch is applied once it has this many updates, and has room for as many again.
pub const BATCH: i64 = 256;
/// Targets of up to this many elements get a snapshot. Each batch copies all of it, so it must be short.
const MAX_SNAPSHOT: i64 = 1024;
/// The loop that applies a batch is unrolled this many times, if the operator is small.
const UNROLL: i64 = 4;
/// A thread that waits for the lock pauses this many times between its attempts.
const PAUSES_PER_ATTEMPT: usize = 8;

/// Updates that wait to be applied.
pub struct Batch<'a> {
    p: &'a Permuting<'a>,
    /// The offset and the fields, each with its array unless it is the same in all updates.
    columns: Vec<(Value, Option<Reg>)>,
    pub count: Var,
    /// A recent copy of each target, if the operator picks one of its operands, and otherwise nothing. An update that
    /// would not change the snapshot would not change any later state either, so it is dropped while it is still in its
    /// lane.
    snapshot: Vec<Reg>,
}

impl<'a> Batch<'a> {
    pub fn new(p: &'a Permuting<'a>) -> Self {
        let s = &p.s;
        let offset_and_fields = &s.f.yields(p.element)[1..];
        let layout = s.lay_out(offset_and_fields, 2 * BATCH + SLACK);
        let arrays = layout.arrays_in(s, s.scratch(s.i64(layout.bytes)));
        let mut columns = Vec::new();
        for (&value, array) in offset_and_fields.iter().zip(arrays) {
            let may_differ = s.f.defined_in(value, p.element);
            columns.push((value, may_differ.then_some(array)));
        }
        let mut snapshot = Vec::new();
        if p.operator.is_some_and(|operator| operator.identity.is_none() && picks_tuple(s.f, operator.region)) {
            for scalar in &p.scalars {
                snapshot.push(s.scratch(s.i64(MAX_SNAPSHOT * scalar.bytes() as i64)));
            }
        }
        Batch { p, columns, count: s.var(s.i64(0)), snapshot }
    }

    /// Whether the snapshot is in use. If so, the caller must first fill it, by applying an empty batch.
    pub fn uses_snapshot(&self) -> Reg {
        let s = &self.p.s;
        s.and(s.bool(!self.snapshot.is_empty()), s.at_most(self.p.size, s.i64(MAX_SNAPSHOT)))
    }

    fn take_snapshot(&self, targets: &[Reg]) {
        let (p, s) = (self.p, &self.p.s);
        s.when(self.uses_snapshot(), || {
            for ((&copy, &target), scalar) in self.snapshot.iter().zip(targets).zip(&p.scalars) {
                s.memcpy(copy, target, s.times(p.size, scalar.bytes() as i64));
            }
        });
    }

    /// The lanes of `keep`, less those whose updates would not change the snapshot.
    fn drop_losing_updates(&self, keep: Reg, update: Update, lanes: Lanes) -> Reg {
        let (p, s) = (self.p, &self.p.s);
        let remaining = s.var(keep);
        let Some(operator) = p.operator else { return keep };
        if lanes.width == 1 {
            return keep;
        }
        s.when(s.and(self.uses_snapshot(), s.any(keep)), || {
            let offsets = s.spread(update.offset, lanes);
            let lanes = Lanes { mask: Some(keep), ..lanes };
            let mut old = Vec::new();
            for (&scalar, &copy) in p.scalars.iter().zip(&self.snapshot) {
                old.push(s.read_anywhere(scalar, [copy, p.size], offsets, lanes));
            }
            let new = s.combine(operator, &s.spread_all(update.fields, lanes), &old, lanes);
            let bits = |reg: Reg| s.bitcast(reg, s.int_type(reg.ty().bits()).times(lanes.width));
            let mut any_changes = keep.ty().zero();
            for (new, old) in new.into_iter().zip(old) {
                let changes = s.to_mask(s.not(s.equal(bits(new), bits(old))), lanes);
                any_changes = s.or(any_changes, changes);
            }
            s.set(remaining, s.and(keep, any_changes));
        });
        s.get(remaining)
    }

    /// Appends the updates of one step. If `has_parts` holds, it leaves out those whose offsets are not `owned`.
    pub fn add(&self, step: Step, update: Update, has_parts: Reg, owned: OwnedRange) {
        let s = &self.p.s;
        let lanes = step.lanes;
        let mut stored = Vec::new();
        for (&(column, array), value) in self.columns.iter().zip(update.offset_and_fields()) {
            if let Some(array) = array {
                stored.push(Column { scalar: s.f.scalar(column), array, value });
            }
        }
        let append_all = || {
            let place = Step { position: s.get(self.count), ..step }.place(s, s.i64(0));
            for column in &stored {
                s.write(column.scalar, Val::Uniform(column.array), place, column.value, lanes);
            }
            s.increase(self.count, s.i64(lanes.width.into()));
        };
        let append_some = || {
            let keep = s.active(owned.updating_lanes(s, update, lanes));
            let keep = self.drop_losing_updates(keep, update, lanes);
            let may_keep_any = if self.snapshot.is_empty() { s.bool(true) } else { s.any(keep) };
            s.when(may_keep_any, || s.append(&stored, self.count, keep, lanes));
        };
        match update.is_made {
            Val::Uniform(is_made) if lanes.mask.is_none() => {
                let may_drop_some = s.or(has_parts, self.uses_snapshot());
                s.either(s.and(is_made, s.not(may_drop_some)), append_all, append_some)
            }
            _ => append_some(),
        }
    }

    /// The offset, and then the fields, of the update that has this number.
    fn entry(&self, number: Reg) -> Vec<Val> {
        let s = &self.p.s;
        let read = |&(value, array): &(Value, Option<Reg>)| match array {
            Some(array) => s.read_scalar(s.f.scalar(value), array, number),
            None => s.uniform(value),
        };
        self.columns.iter().map(read).map(Val::Uniform).collect()
    }

    /// Prefetches the elements of `targets` that the first `count` updates go to.
    pub fn prefetch(&self, targets: &[Reg], count: Reg) {
        let (p, s) = (self.p, &self.p.s);
        s.for_range(s.i64(0), count, |number| {
            let offset = self.entry(number)[0].reg();
            for (&scalar, &target) in p.scalars.iter().zip(targets) {
                s.prefetch_line(s.element_address(scalar, target, offset));
            }
        });
    }

    /// Applies the first `count` updates with plain loads and stores.
    pub fn apply(&self, targets: &[Reg], count: Reg) {
        let s = &self.p.s;
        let apply_one = |number: Reg| {
            let entry = self.entry(number);
            self.p.update(targets, entry[0], &entry[1..], Lanes::SCALAR);
        };
        let unrolled = if self.p.has_small_operator() { s.round_down(count, UNROLL) } else { s.i64(0) };
        s.for_range_by(s.i64(0), unrolled, s.i64(UNROLL), |first| {
            for k in 0..UNROLL {
                apply_one(s.plus(first, k));
            }
        });
        s.for_range(unrolled, count, apply_one);
        self.take_snapshot(targets);
    }

    /// Applies the first `count` updates to targets that other threads update too. `lock` is the address of a word.
    pub fn apply_shared(&self, count: Reg, lock: Reg) {
        match (self.p.operator, &self.p.scalars[..]) {
            (Some(operator), &[scalar]) => self.apply_atomically(count, operator, scalar),
            _ => self.apply_under_lock(count, lock),
        }
    }

    fn apply_under_lock(&self, count: Reg, lock: Reg) {
        let (p, s) = (self.p, &self.p.s);
        let was_locked = || s.non_zero(s.atomic(LLVMAtomicRMWBinOpXchg, lock, s.i64(1), LLVMAtomicOrderingAcquire));
        s.repeat_while(was_locked, || {
            for _ in 0..PAUSES_PER_ATTEMPT {
                s.cpu().instructions().pause(s);
            }
            s.poll();
        });
        self.apply(&p.targets, count);
        s.ordered(s.store(lock, s.i64(0)), LLVMAtomicOrderingRelease);
    }

    fn apply_atomically(&self, count: Reg, operator: &Operator, scalar: Scalar) {
        let (p, s) = (self.p, &self.p.s);
        let instruction = self.atomic_instruction(operator, scalar);
        s.for_range(s.i64(0), count, |number| {
            let entry = self.entry(number);
            let address = s.element_address(scalar, p.targets[0], entry[0].reg());
            let new = entry[1].reg();
            if let Some(instruction) = instruction {
                s.atomic(instruction, address, new, LLVMAtomicOrderingMonotonic);
                return;
            }
            let bits = s.int_type(8 * scalar.bytes() as u32);
            s.repeat(|| {
                let seen = s.ordered(s.load(bits, address), LLVMAtomicOrderingMonotonic);
                let old = if scalar == Scalar::Bool { s.non_zero(seen) } else { s.bitcast(seen, new.ty()) };
                let combined = s.combine(operator, &[new], &[old], Lanes::SCALAR)[0];
                let combined = s.bitcast(s.to_stored(scalar, combined), bits);
                // A minimum or maximum seldom changes anything, and then needs no swap.
                let is_done = s.var(s.equal(combined, seen));
                s.when(s.not(s.get(is_done)), || {
                    let (_, has_swapped) = s.compare_and_swap(address, seen, combined);
                    s.set(is_done, has_swapped);
                });
                s.not(s.get(is_done))
            });
        });
    }

    /// The read-modify-write instruction that applies `operator`, if there is one.
    fn atomic_instruction(&self, operator: &Operator, scalar: Scalar) -> Option<LLVMAtomicRMWBinOp> {
        if !scalar.is_integer() || operator.identity.is_none() {
            return None;
        }
        match field_op(self.p.s.f, operator.region, 0)? {
            BinaryOp::Add => Some(LLVMAtomicRMWBinOpAdd),
            BinaryOp::And => Some(LLVMAtomicRMWBinOpAnd),
            BinaryOp::Or => Some(LLVMAtomicRMWBinOpOr),
            BinaryOp::Xor => Some(LLVMAtomicRMWBinOpXor),
            _ => None,
        }
    }
}
