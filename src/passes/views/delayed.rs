//! Puts off an update whose old array is still needed, until the new one is needed whole.
//!
//! ```text
//! new = update(a, [i], x)               y = select(j == i, x, a[j])
//! y = new[j]                       →    z = a[k]
//! z = a[k]                              if y < z { update(a, [i], x) } else { a }
//! if y < z { new } else { a }
//! ```
//!
//! Until it is made, an update is *pending*. It moves down past the uses of the old array, and into the sides of a
//! branch. A read of an element or of a contiguous slice that is pending is *forwarded* from the update. A loop or a
//! branch that updates can be pending too, but only until its first read.

use super::{only_reads_and_computes, repeating_region, start_if_contiguous};
use crate::analysis::{ArrayUses, Polynomial, always_writes, has_essential_check, is_loop, predecessor};
use crate::ir::{CompareOp, Definition, Function, Inst, Op, PermuteYields, Region, Value};
use crate::passes::rewrite::{Pass, Rewriter, rewrite};

/// A forwarded read costs a test for each pending update.
const MAX_PENDING: usize = 16;

pub fn run(f: &Function) -> Option<Function> {
    if !f.region_contains(Function::ROOT, &|op| matches!(op, Op::Update { .. } | Op::Permute { .. })) {
        return None;
    }
    let mut pass = Delay { f, uses: ArrayUses::of(f), pending: Vec::new(), forwarded: Vec::new() };
    let delays_any = f.all_insts().into_iter().any(|inst| pass.should_delay(inst));
    delays_any.then(|| rewrite(f, &mut pass))
}

struct Delay<'a> {
    f: &'a Function,
    uses: ArrayUses<'a>,
    /// The updates that have not been emitted yet, in program order.
    pending: Vec<Inst>,
    /// Those of them that stay pending throughout the instruction that is being copied.
    forwarded: Vec<Inst>,
}

impl Delay<'_> {
    /// The arrays that `update` makes new versions of.
    fn old_arrays(&self, update: Inst) -> Vec<Value> {
        self.f.results(update).iter().filter_map(|&result| predecessor(self.f, result)).collect()
    }

    fn pending_producer(&self, value: Value) -> Option<Inst> {
        self.f.producer(value).filter(|producer| self.pending.contains(producer))
    }

    fn is_needed_after(&self, update: Inst, inst: Inst) -> bool {
        let is_needed = |&result: &Value| !self.f.is_array(result) || self.uses.is_used_after(result, inst);
        self.f.results(update).iter().any(is_needed)
    }

    /// Whether `array`, or an older version that it is waiting on, is used from `inst` on. `inst` is not pending.
    fn has_later_use(&self, array: Value, inst: Inst) -> bool {
        let is_awaited = |&other: &Inst| self.old_arrays(other).contains(&array) && self.is_needed_after(other, inst);
        self.uses.is_used_after(array, inst)
            || self.pending.iter().any(is_awaited)
            || self.pending_producer(array).is_some_and(|update| self.old_value_outlives(update, inst))
    }

    /// Whether making the pending `update` ahead of `inst` would take a copy.
    fn old_value_outlives(&self, update: Inst, inst: Inst) -> bool {
        self.old_arrays(update).into_iter().any(|array| {
            !self.uses.within(array, inst).is_empty()
                || self.uses.is_used_after(array, inst)
                || self.pending_producer(array).is_some_and(|earlier| self.old_value_outlives(earlier, inst))
        })
    }

    fn should_delay(&self, inst: Inst) -> bool {
        let f = self.f;
        let old_arrays = self.old_arrays(inst);
        if self.pending.len() == MAX_PENDING || !old_arrays.iter().any(|&array| self.has_later_use(array, inst)) {
            return false;
        }
        let Some(scope) = repeating_region(f, inst) else { return false };
        // The next trip needs an array from outside the loop again, so only forwarding can spare its copy.
        let can_gain = self.can_forward(inst) || old_arrays.iter().all(|&array| f.defined_in(array, scope));
        can_gain
            && !has_essential_check(f, inst)
            && f.results(inst).iter().all(|&result| f.own_extents(result).next().is_none())
    }

    /// The offset from which `permute` overwrites consecutive elements, if that is all that it does.
    fn start_of_slice(&self, permute: Inst) -> Option<Polynomial> {
        let f = self.f;
        let Op::Permute { element, operator: None, .. } = *f.op(permute) else { return None };
        if !always_writes(f, element) || !only_reads_and_computes(f, element) {
            return None;
        }
        let offset = PermuteYields::new(f.yields(element)).offset;
        start_if_contiguous(f, permute, &Polynomial::of(f, offset))
    }

    fn can_forward(&self, update: Inst) -> bool {
        let can_read = |&array: &Value| self.pending_producer(array).is_none_or(|earlier| self.can_forward(earlier));
        (matches!(self.f.op(update), Op::Update { .. }) || self.start_of_slice(update).is_some())
            && self.old_arrays(update).iter().all(can_read)
    }

    /// Whether `reader` only reads what `update` makes, and gains by leaving it pending.
    fn forwards_to(&self, update: Inst, reader: Inst) -> bool {
        let f = self.f;
        let only_reads = |&array: &Value| self.uses.within(array, reader).iter().all(|&place| self.uses.is_read(place));
        // Nested loops may read each element many times, and then a copy costs less than the tests.
        let mut has_nested_loops = false;
        f.walk(reader, &mut |inst| {
            let mut regions = f.op(inst).regions().into_iter();
            has_nested_loops |= is_loop(f.op(inst)) && regions.any(|region| f.region_contains(region, &is_loop));
        });
        self.can_forward(update)
            && f.results(update).iter().all(only_reads)
            && !has_nested_loops
            && self.old_value_outlives(update, reader)
    }

    /// Emits the pending `update`, after the others that it needs.
    fn make(&mut self, r: &mut Rewriter, update: Inst) {
        let Some(place) = self.pending.iter().position(|&other| other == update) else { return };
        self.pending.remove(place);
        self.make_producers(r, &self.f.free_values(update));
        // No other pending update may be emitted inside this one.
        let other_pending = std::mem::take(&mut self.pending);
        let outer_position = std::mem::replace(&mut r.b.position, self.f.position(update));
        r.copy(self, update);
        r.b.position = outer_position;
        self.pending = other_pending;
    }

    fn make_producers(&mut self, r: &mut Rewriter, values: &[Value]) {
        for &value in values {
            if let Some(update) = self.pending_producer(value) {
                self.make(r, update);
            }
        }
    }

    /// Emits the pending updates that read an array whose storage `inst` hands on, since they can wait no longer.
    fn make_readers_of_what_changes(&mut self, r: &mut Rewriter, inst: Inst) {
        for update in self.pending.clone() {
            let old_arrays = self.old_arrays(update);
            let is_given_up = |array: &Value| {
                !old_arrays.contains(array)
                    && self.uses.within(*array, inst).iter().any(|&place| !self.uses.is_read(place))
            };
            if !self.forwarded.contains(&update) && self.f.free_values(update).iter().any(is_given_up) {
                self.make(r, update);
            }
        }
    }

    /// `update` is about to move into `branch`. This emits the earlier updates that it builds on, if they are still
    /// needed after the branch.
    fn make_what_outlives(&mut self, r: &mut Rewriter, update: Inst, branch: Inst) {
        for array in self.old_arrays(update) {
            match self.pending_producer(array) {
                Some(earlier) if self.is_needed_after(earlier, branch) => self.make(r, earlier),
                Some(earlier) => self.make_what_outlives(r, earlier, branch),
                None => {}
            }
        }
    }

    /// Deals with the pending updates among the values that `inst` has `used`. Each moves into `inst` if that is a
    /// branch, or is forwarded to it, or is emitted now. Returns those that are forwarded.
    fn prepare_operands(&mut self, r: &mut Rewriter, inst: Inst, used: &[Value]) -> Vec<Inst> {
        let f = self.f;
        let updates: Vec<Inst> = used.iter().filter_map(|&value| self.pending_producer(value)).collect();
        let mut forwarded = Vec::new();
        for update in updates {
            if self.forwarded.contains(&update) || !self.pending.contains(&update) {
                continue;
            }
            let is_only_used_in_sides =
                matches!(f.op(inst), Op::If { condition, .. } if f.producer(*condition) != Some(update));
            if is_only_used_in_sides && !self.is_needed_after(update, inst) {
                self.make_what_outlives(r, update, inst);
            } else if self.forwards_to(update, inst) {
                forwarded.push(update);
            } else {
                self.make(r, update);
            }
        }
        forwarded
    }

    /// Emits the element of the old value `array` at the new `index`, forwarding it from any pending updates.
    fn read(&mut self, r: &mut Rewriter, array: Value, index: &[Value]) -> Value {
        let f = self.f;
        let (Some(update), Definition::Result(_, field)) = (self.pending_producer(array), f.definition(array)) else {
            let array = r.get(array);
            return r.b.index(array, index);
        };
        let unchanged = self.read(r, self.old_arrays(update)[field], index);
        let shape = r.get_all(f.shape(array));
        let offset = r.b.offset(index, &shape);
        if let Op::Update { index: written, value, .. } = f.op(update) {
            let written = r.get_all(written);
            let value = r.get(*value);
            let written = r.b.offset(&written, &shape);
            let is_written = r.b.compare(CompareOp::Eq, offset, written);
            return r.b.select(is_written, value, unchanged);
        }
        let start = self.start_of_slice(update).expect("only slices are forwarded");
        let start = r.polynomial(&start);
        let space = r.get_all(f.op(update).space().unwrap_or_default());
        let position = r.b.sub(offset, start);
        let size = r.b.size(&space);
        let condition = r.b.in_bounds(position, size);
        let then = r.branch_region(|r| {
            let own_index = r.b.unflatten(position, &space);
            let yields = r.inline(&mut Forward(self), f.op(update).regions()[0], &own_index);
            vec![PermuteYields::new(&yields).fields[field]]
        });
        let otherwise = r.branch_region(|_| vec![unchanged]);
        r.b.push(Op::If { condition, then, otherwise })[0]
    }
}

/// Copies arithmetic and reads, and makes no update.
struct Forward<'a, 'b>(&'a mut Delay<'b>);

impl Pass for Forward<'_, '_> {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let Op::Index { array, index } = r.old.op(inst) else { return r.copy(self, inst) };
        let index = r.get_all(index);
        let element = self.0.read(r, *array, &index);
        r.set_results(inst, &[element]);
    }
}

impl Pass for Delay<'_> {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let f = self.f;
        let mut used = if self.pending.is_empty() { Vec::new() } else { f.free_values(inst) };
        let reads_forwarded =
            used.iter().any(|&value| f.producer(value).is_some_and(|from| self.forwarded.contains(&from)));
        self.make_readers_of_what_changes(r, inst);
        if !reads_forwarded && self.should_delay(inst) {
            let old_arrays = self.old_arrays(inst);
            used.retain(|value| !old_arrays.contains(value));
            self.make_producers(r, &used);
            return self.pending.push(inst);
        }

        let forwarded_before = self.forwarded.len();
        let forwarded = self.prepare_operands(r, inst, &used);
        // An update from outside must not be emitted inside a loop, so there all of them stay pending.
        self.forwarded.extend(if matches!(f.op(inst), Op::If { .. }) { forwarded } else { self.pending.clone() });
        if let Op::Index { .. } = f.op(inst) {
            Forward(self).inst(r, inst)
        } else {
            r.copy(self, inst)
        }
        self.forwarded.truncate(forwarded_before);
    }

    /// An update from outside that is emitted in `region` is pending again after it, where its results are out of
    /// scope.
    fn body(&mut self, r: &mut Rewriter, region: Region) -> Vec<Value> {
        let f = self.f;
        let pending_before = self.pending.clone();
        for &inst in f.insts(region) {
            r.visit(self, inst);
        }
        self.make_producers(r, f.yields(region));
        self.pending = pending_before;
        r.get_all(f.yields(region))
    }
}
