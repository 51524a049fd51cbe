//! Rewrites each `Permute`, `Compact` and `Sort` inside an element function as loops that update an array.
//!
//! ```text
//! permute(+, a, n, |i| (at[i], v[i]))    =>    for i in 0..n { a[at[i]] += v[i] }
//! ```
//!
//! On a core, the update of a slice stays, so that it can have the lanes, and so does a `Sort`, for the library. A
//! `Permute` or `Compact` whose length depends on the element stays for the elements that are long enough to share
//! among the threads.

mod sort;

use super::rewrite::{Pass, Rewriter, rewrite_if};
use crate::analysis::{Variation, Variety};
use crate::ir::{Builder, Constant, Function, Inst, Op, PermuteYields, Region, Scalar, Value};

/// The longest vector that a sorting network sorts: the window of a 5 by 5 median, which takes 300 comparisons.
const MAX_NETWORK_LENGTH: i64 = 25;

/// Up to this many updates take less time one by one than setting up the lanes, in an element function or any loop.
const MAX_TINY_SIZE: i64 = 4;

/// At a few instructions an element, this many are work for several threads.
const MIN_PARALLEL_LENGTH: i64 = 1 << 14;

pub fn run(function: &Function, has_cores: bool) -> Option<Function> {
    rewrite_if(function, |inst| is_rewritten(function, inst, has_cores), &mut Sequentialise { has_cores })
}

fn is_rewritten(function: &Function, inst: Inst, has_cores: bool) -> bool {
    let op = function.op(inst);
    if has_cores
        && let Op::Permute { shape, .. } = op
        && function.constant_size(shape).is_some_and(|size| size <= MAX_TINY_SIZE)
    {
        return function.region_of(inst) != Function::ROOT;
    }
    matches!(op, Op::Permute { .. } | Op::Compact { .. } | Op::Sort { .. })
        && function.is_in_element(inst)
        && !(has_cores && suits_lanes(function, inst))
}

/// Whether an element function computes `extent` afresh for each element.
fn is_ragged(function: &Function, extent: Value) -> bool {
    let mut owners =
        function.ancestors(function.defining_region(extent)).filter_map(|region| function.owning_op(region));
    let innermost_loop = owners.find(|op| !matches!(op, Op::If { .. }));
    innermost_loop.is_some_and(Op::is_parallel)
}

/// Whether `inst` overwrites rows of consecutive elements, in an array whose size is not fixed.
fn suits_lanes(function: &Function, inst: Inst) -> bool {
    let Op::Permute { ref targets, ref shape, element, operator: None, distinct: true, .. } = *function.op(inst) else {
        return false;
    };
    let PermuteYields { keep, offset, .. } = PermuteYields::new(function.yields(element));
    let along_rows = Variation::across_lanes(function, element, function.parameters(element)[shape.len() - 1]);
    function.constant(keep) == Some(Constant::bool(true))
        && along_rows.variety(offset) == Variety::Stride(1)
        && function.constant_size(function.shape(targets[0])).is_none()
}

fn update_all(b: &mut Builder, arrays: &[Value], offset: Value, values: &[Value]) -> Vec<Value> {
    let mut updated = Vec::new();
    for (&array, &value) in arrays.iter().zip(values) {
        updated.extend(b.push(Op::Update { array, index: vec![offset], value }));
    }
    updated
}

/// Emits the loop that makes the updates of a `Permute` one after another.
pub fn permute_in_order(r: &mut Rewriter, pass: &mut impl Pass, inst: Inst) -> Vec<Value> {
    let Op::Permute { targets: old_targets, shape, element, operator, in_place, .. } = r.old.op(inst) else {
        unreachable!("this is a permute")
    };
    let targets = r.get_all(old_targets);
    let shape = r.get_all(shape);
    let size = r.b.size(&shape);
    let (counter, carried) = r.b.open_loop(&targets, |_, _| false);
    let index = r.b.unflatten(counter, &shape);
    if *in_place {
        // The elements that are still to be read are as they were, so the reads need not keep the old arrays alive.
        r.set_all(old_targets, &carried);
    }
    let yields = r.inline(pass, *element, &index);
    r.set_all(old_targets, &targets);

    let PermuteYields { keep, offset, fields } = PermuteYields::new(&yields);
    let then = r.branch_region(|r| {
        let mut fields = fields.to_vec();
        if let Some(operator) = operator {
            let previous = r.b.index_all(&carried, &[offset]);
            fields = r.inline(pass, operator.region, &[fields, previous].concat());
        }
        update_all(&mut r.b, &carried, offset, &fields)
    });
    let otherwise = r.branch_region(|_| carried);
    let next = r.b.push(Op::If { condition: keep, then, otherwise });
    let body = r.b.close(next);
    r.b.push(Op::Loop { trips: Some(size), init: targets, body })
}

struct Sequentialise {
    has_cores: bool,
}

impl Sequentialise {
    /// Emits a `Permute` or `Compact` as a loop. A `Compact` gives its count, and then arrays that may be longer.
    fn as_loop(&mut self, r: &mut Rewriter, inst: Inst) -> Vec<Value> {
        match *r.old.op(inst) {
            Op::Permute { .. } => permute_in_order(r, self, inst),
            Op::Compact { length, element } => self.compact_in_order(r, length, element),
            ref op => unreachable!("{op:?} has no space"),
        }
    }

    /// As [`Self::as_loop`], but with the operation itself where its `space` is long.
    fn as_loop_unless_long(&mut self, r: &mut Rewriter, inst: Inst, space: &[Value]) -> Vec<Value> {
        let space = r.get_all(space);
        let size = r.b.size(&space);
        let limit = r.b.i64(MIN_PARALLEL_LENGTH);
        let is_short = r.b.less(size, limit);
        let then = r.branch_region(|r| self.as_loop(r, inst));
        let otherwise = r.branch_region(|r| {
            let op = r.translate(self, inst);
            let mut results = r.b.push(op);
            if let Op::Compact { .. } = r.old.op(inst) {
                let count = r.b.shape(results[0])[0];
                results.insert(0, count);
            }
            results
        });
        r.b.push(Op::If { condition: is_short, then, otherwise })
    }

    fn compact_in_order(&mut self, r: &mut Rewriter, length: Value, element: Region) -> Vec<Value> {
        let old = r.old;
        let length = r.get(length);
        let zeros = old.yields(element)[1..].iter().map(|&field| r.b.zero(old.scalar(field))).collect();
        let mut init = vec![r.b.i64(0)];
        init.extend(r.b.generate(&[length], |_, _| zeros));

        let (counter, carried) = r.b.open_loop(&init, |_, _| false);
        let (count, arrays) = (carried[0], &carried[1..]);
        let yields = r.inline(self, element, &[counter]);
        let (keep, fields) = (yields[0], &yields[1..]);
        // An element that is not kept is overwritten by the next.
        let arrays = update_all(&mut r.b, arrays, count, fields);
        let one_if_kept = r.b.convert(Scalar::I64, keep);
        let count = r.b.add(count, one_if_kept);
        let body = r.b.close([vec![count], arrays].concat());
        r.b.push(Op::Loop { trips: Some(length), init, body })
    }

    /// Emits a sort as plain IR, or returns `None` if the `Sort` stays.
    fn sort(&self, r: &mut Rewriter, inst: Inst) -> Option<Vec<Value>> {
        let columns = r.get_all(&r.old.op(inst).operands());
        if let [length] = *r.b.shape(columns[0])
            && let Some(length @ 1..=MAX_NETWORK_LENGTH) = r.b.integer(length)
        {
            return Some(sort::sorting_network(&mut r.b, &columns, length as usize));
        }
        if self.has_cores { None } else { Some(sort::merge_sort(&mut r.b, &columns)) }
    }
}

impl Pass for Sequentialise {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        if !is_rewritten(old, inst, self.has_cores) {
            return r.copy(self, inst);
        }
        let Some(space) = old.op(inst).space() else {
            return match self.sort(r, inst) {
                Some(sorted) => r.set_results(inst, &sorted),
                None => r.copy(self, inst),
            };
        };
        let mut results = if self.has_cores && space.iter().any(|&extent| is_ragged(old, extent)) {
            self.as_loop_unless_long(r, inst, space)
        } else {
            self.as_loop(r, inst)
        };
        if let Op::Compact { .. } = old.op(inst) {
            let (count, padded) = (results[0], &results[1..]);
            results = r.b.generate(&[count], |b, index| b.index_all(padded, index));
        }
        r.set_results(inst, &results);
    }
}
