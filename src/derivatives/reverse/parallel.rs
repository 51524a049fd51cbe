//! The reverse of a map, a sum and a permute. Each hands the adjoints of its results to the [elements](super::elements)
//! that they came from.

use super::Sweep;
use crate::analysis::{Polynomial, is_loop};
use crate::derivatives::arrays::{self, Writes};
use crate::ir::{BinaryOp, Definition, Function, Inst, Op, PermuteYields, Region, Value};
use crate::passes::rewrite::Verbatim;

impl Sweep<'_, '_> {
    /// Adds `arrays[k][index]` to the adjoint of each `values[k]`. A missing array is zero.
    pub(super) fn add_elements(&mut self, values: &[Value], arrays: &[Option<Value>], index: &[Value]) {
        for (&value, &array) in values.iter().zip(arrays) {
            if let Some(array) = array {
                let inner = self.r.b.shape(array)[index.len()..].to_vec();
                let term = arrays::subarray(&mut self.r.b, array, index, &inner);
                self.add(value, term);
            }
        }
    }

    pub(super) fn reverse_generate(&mut self, inst: Inst) {
        let old = self.r.old;
        let Op::Generate { shape, body } = old.op(inst) else { unreachable!("it is a generate") };
        let adjoints = self.take_each(old.results(inst));
        let (shape, results) = (self.r.get_all(shape), self.r.get_all(old.results(inst)));
        self.in_parallel(&shape, |sweep, index| {
            sweep.run_again(*body, index);
            // An element that took a loop to compute is cheaper to read.
            for (&element, &result) in old.yields(*body).iter().zip(&results) {
                let is_costly = |inst| old.region_of(inst) == *body && old.contains(inst, &is_loop);
                if !old.is_array(element) && old.producer(element).is_some_and(is_costly) {
                    let stored = sweep.r.b.index(result, index);
                    sweep.r.set(element, stored);
                }
            }
            sweep.add_elements(old.yields(*body), &adjoints, index);
            sweep.sweep_region(*body);
        });
    }

    /// Reverses a fold whose active fields are sums.
    pub(super) fn reverse_sum(&mut self, inst: Inst) {
        let old = self.r.old;
        let Op::Fold { length, seed, element, .. } = old.op(inst) else { unreachable!("it is a fold") };
        let adjoints = self.take_each(old.results(inst));
        self.add_elements(seed.as_deref().unwrap_or_default(), &adjoints, &[]);
        let length = self.r.get(*length);
        self.in_parallel(&[length], |sweep, index| {
            sweep.run_again(*element, index);
            sweep.add_elements(old.yields(*element), &adjoints, &[]);
            sweep.sweep_region(*element);
        });
    }

    /// Reverses a permute whose active fields are sums, or whose writes are distinct, given the adjoints of its
    /// results.
    pub(super) fn reverse_permute(&mut self, inst: Inst, adjoints: &[Option<Value>]) {
        let old = self.r.old;
        let Op::Permute { targets, shape, element, operator, .. } = old.op(inst) else { unreachable!("a permute") };
        let shape = self.r.get_all(shape);
        let mut field_adjoints = vec![None; targets.len()];
        for (field, &target) in targets.iter().enumerate() {
            let Some(mut adjoint) = adjoints[field] else { continue };
            // The gather must come before the adjoint is cleared in place.
            field_adjoints[field] = Some(self.gather_written_elements(adjoint, *element, &shape));
            // An element that was overwritten has no effect on the result, so its adjoint is zero.
            if operator.is_none() {
                if let Some(read) = self.read_of_old_elements(inst, field) {
                    // What would be cleared here would come back through that read.
                    self.bypassed.insert(read);
                } else if self.activity.is_active(target) {
                    let index = self.r.b.open_indexed(shape.len());
                    let yields = self.r.inline(&mut Verbatim, *element, &index);
                    let zero = self.r.b.zero(old.scalar(target));
                    let clear = PermuteYields { fields: &[zero], ..PermuteYields::new(&yields) }.to_vec();
                    adjoint = Writes::distinct(&[adjoint], &shape).close(&mut self.r.b, clear)[0];
                }
            }
            self.add(target, adjoint);
        }
        self.in_parallel(&shape, |sweep, index| {
            sweep.run_again(*element, index);
            sweep.add_elements(PermuteYields::new(old.yields(*element)).fields, &field_adjoints, index);
            sweep.sweep_region(*element);
        });
    }

    /// For each index of `shape`, the element of `array` that the `element` region of a permute addresses.
    fn gather_written_elements(&mut self, array: Value, element: Region, shape: &[Value]) -> Value {
        let index = self.r.b.open_indexed(shape.len());
        let yields = self.r.inline(&mut Verbatim, element, &index);
        let gathered = arrays::read_at_write(&mut self.r.b, array, PermuteYields::new(&yields));
        let body = self.r.b.close(vec![gathered]);
        self.r.b.push(Op::Generate { shape: shape.to_vec(), body })[0]
    }

    /// If the permute `inst` only adds to the target of this `field`, as `a[1..] += b` does, returns the instruction
    /// that reads the old elements. The pattern is:
    ///
    /// ```text
    /// sums = generate(shape, |i| target[offset(i)] + term(i))
    /// permute(target, shape, |i| (true, offset(i), sums[i]))
    /// ```
    fn read_of_old_elements(&mut self, inst: Inst, field: usize) -> Option<Inst> {
        let f = self.r.old;
        let Op::Permute { targets, shape, element, .. } = f.op(inst) else { unreachable!("it is a permute") };
        let target = targets[field];
        let write = PermuteYields::new(f.yields(*element));
        let Op::Index { array: sums, index } = f.producing_op(write.fields[field])? else { return None };
        let Definition::Result(producer, place) = f.definition(*sums) else { return None };
        let Op::Generate { shape: sums_shape, body } = f.op(producer) else { return None };
        let sum = f.yields(*body)[place];
        let reads_target =
            |term: Value| matches!(f.producing_op(term), Some(Op::Index { array, .. }) if *array == target);
        let old_element = match *f.producing_op(sum)? {
            Op::Binary(BinaryOp::Add | BinaryOp::Sub, left, _) if reads_target(left) => left,
            Op::Binary(BinaryOp::Add, _, right) if reads_target(right) => right,
            _ => return None,
        };
        let writes_every_sum =
            index == f.parameters(*element) && sums_shape == shape && f.constant(write.keep)?.is_true();
        let uses = [(old_element, *body), (sum, *body), (*sums, f.region_of(inst)), (write.fields[field], *element)];
        if !writes_every_sum || !uses.into_iter().all(|(value, region)| is_used_once(f, value, region)) {
            return None;
        }

        // Emit both offsets for one index, in a region that is thrown away, to compare them.
        let index = self.r.b.open_indexed(shape.len());
        let written_offset = PermuteYields::new(&self.r.inline(&mut Verbatim, *element, &index)).offset;
        self.r.inline(&mut Verbatim, *body, &index);
        let read_index = self.r.get_all(&f.producing_op(old_element)?.operands()[1..]);
        let target = self.r.get(target);
        let target_shape = self.r.b.shape(target).to_vec();
        let read_offset = self.r.b.offset(&read_index, &target_shape);
        self.r.b.close(Vec::new());
        let is_same_element = Polynomial::of(&self.r.b, read_offset) == Polynomial::of(&self.r.b, written_offset);
        if is_same_element { f.producer(old_element) } else { None }
    }
}

/// Whether `region` defines `value`, and has a single use for it.
fn is_used_once(f: &Function, value: Value, region: Region) -> bool {
    let mut used = f.yields(region).to_vec();
    f.walk_region(region, &mut |inst| {
        used.extend(f.op(inst).operands());
        used.extend(f.op(inst).regions().into_iter().flat_map(|nested| f.yields(nested)));
    });
    f.defining_region(value) == region && used.iter().filter(|&&other| other == value).count() == 1
}
