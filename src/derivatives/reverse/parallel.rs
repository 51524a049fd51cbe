//! The reverse of a map, a sum and a permute. Each hands the adjoints of its results to the [elements](super::elements)
//! that they came from.

use super::Sweep;
use crate::analysis::{Polynomial, is_loop};
use crate::derivatives::arrays::{self, Writes};
use crate::ir::{BinaryOp, Definition, Function, Inst, Op, Region, Value};
use crate::passes::rewrite::Verbatim;

impl Sweep<'_, '_> {
    /// Adds to the adjoint of each of `values` what lies at `index` of the array that goes with it.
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
        let adjoints: Vec<Option<Value>> = old.results(inst).iter().map(|&result| self.take(result)).collect();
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

    /// A fold whose active fields are sums.
    pub(super) fn reverse_sum(&mut self, inst: Inst) {
        let old = self.r.old;
        let Op::Fold { length, seed, element, .. } = old.op(inst) else { unreachable!("it is a fold") };
        let adjoints: Vec<Option<Value>> = old.results(inst).iter().map(|&result| self.take(result)).collect();
        self.add_elements(seed.as_deref().unwrap_or_default(), &adjoints, &[]);
        let length = self.r.get(*length);
        self.in_parallel(&[length], |sweep, index| {
            sweep.run_again(*element, index);
            sweep.add_elements(old.yields(*element), &adjoints, &[]);
            sweep.sweep_region(*element);
        });
    }

    /// A permute whose active fields are sums, or whose writes are distinct. `adjoints` are those of its results.
    pub(super) fn reverse_permute(&mut self, inst: Inst, adjoints: &[Option<Value>]) {
        let old = self.r.old;
        let Op::Permute { targets, shape, element, operator, .. } = old.op(inst) else { unreachable!("a permute") };
        let (shape, mut written) = (self.r.get_all(shape), vec![None; targets.len()]);
        for (k, &target) in targets.iter().enumerate() {
            let Some(mut adjoint) = adjoints[k] else { continue };
            // This array takes the elements out before the adjoint is updated in place.
            let index = self.r.b.open_indexed(shape.len());
            let write = self.r.inline(&mut Verbatim, *element, &index);
            let term = arrays::read_if(&mut self.r.b, write[0], adjoint, &write[1..2]);
            let body = self.r.b.close(vec![term]);
            written[k] = Some(self.r.b.push(Op::Generate { shape: shape.clone(), body })[0]);
            if operator.is_none()
                && let Some(read) = self.read_of_old_elements(inst, k)
            {
                // What would be cleared here would come back through that read.
                self.bypassed.insert(read);
            } else if operator.is_none() && self.activity.is_active(target) {
                let index = self.r.b.open_indexed(shape.len());
                let (write, zero) = (self.r.inline(&mut Verbatim, *element, &index), self.r.b.zero(old.scalar(target)));
                adjoint = Writes::distinct(&[adjoint], &shape).close(&mut self.r.b, vec![write[0], write[1], zero])[0];
            }
            self.add(target, adjoint);
        }
        self.in_parallel(&shape, |sweep, index| {
            sweep.run_again(*element, index);
            sweep.add_elements(&old.yields(*element)[2..], &written, index);
            sweep.sweep_region(*element);
        });
    }

    /// If the write `inst` only adds to field `k` of its targets, as `a[1..] += b` does: its read of the old elements.
    fn read_of_old_elements(&mut self, inst: Inst, k: usize) -> Option<Inst> {
        let f = self.r.old;
        let Op::Permute { targets, shape, element, .. } = f.op(inst) else { unreachable!("it is a permute") };
        let (yields, region) = (f.yields(*element), f.region_of(inst));
        let Op::Index { array, index } = f.producing_op(yields[2 + k])? else { return None };
        let Definition::Result(producer, field) = f.definition(*array) else { return None };
        let Op::Generate { shape: own_shape, body } = f.op(producer) else { return None };
        let sum = f.yields(*body)[field];
        let is_old =
            |term: Value| matches!(f.producing_op(term), Some(Op::Index { array, .. }) if *array == targets[k]);
        let old = match *f.producing_op(sum)? {
            Op::Binary(BinaryOp::Add | BinaryOp::Sub, old, _) if is_old(old) => old,
            Op::Binary(BinaryOp::Add, _, old) if is_old(old) => old,
            _ => return None,
        };
        let is_whole = index == f.parameters(*element) && own_shape == shape && f.constant(yields[0])?.is_true();
        let uses = [(old, *body), (sum, *body), (*array, region), (yields[2 + k], *element)];
        if !is_whole || !uses.into_iter().all(|(value, region)| is_used_once(f, value, region)) {
            return None;
        }

        let index = self.r.b.open_indexed(shape.len());
        let written = self.r.inline(&mut Verbatim, *element, &index)[1];
        self.r.inline(&mut Verbatim, *body, &index);
        let (read, target) = (self.r.get_all(&f.producing_op(old)?.operands()[1..]), self.r.get(targets[k]));
        let target_shape = self.r.b.shape(target).to_vec();
        let read = self.r.b.offset(&read, &target_shape);
        self.r.b.close(Vec::new());
        f.producer(old).filter(|_| Polynomial::of(&self.r.b, read) == Polynomial::of(&self.r.b, written))
    }
}

/// Whether `region` defines `value`, and has a single use for it.
fn is_used_once(f: &Function, value: Value, region: Region) -> bool {
    let mut used = f.yields(region).to_vec();
    f.walk_region(region, &mut |inst| {
        used.extend(f.op(inst).operands());
        used.extend(f.op(inst).regions().into_iter().flat_map(|nested| f.yields(nested)));
    });
    f.home(value) == region && used.iter().filter(|&&other| other == value).count() == 1
}
