//! Moves innermost the axis of a `Permute` that suits the lanes best. Its indices may run in any order.
//!
//! ```text
//! permute(a, [n, m], |j, i| a[i, j] = f(b[i, j]))    =>    permute(a, [m, n], |i, j| a[i, j] = f(b[i, j]))
//! permute(+, a, [n, 3], |i, k| (at[i], k) ..)        =>    permute(+, a, [3, n], |k, i| (at[i], k) ..)
//! ```
//!
//! The first is what a loop over columns becomes, once it is parallel. In the second, a row fills few lanes.

use crate::analysis::{Variety, has_effect};
use crate::ir::{Function, Inst, Op, PermuteYields, Value};
use crate::passes::rewrite::{Pass, Rewriter, rewrite_if};
use crate::schedule::Nest;

/// An axis that is known to be shorter than this would leave most lanes idle.
const FEW_LANES: i64 = 8;
/// A longer row of a scatter is applied by one vector instruction, if its elements are neighbours.
const MAX_SHORT_ROW: i64 = 3;

/// `has_cores` is as in [`crate::passes::Abilities`].
pub fn run(f: &Function, has_cores: bool) -> Option<Function> {
    let mut pass = OrderAxes { has_cores };
    rewrite_if(f, move |inst| pass.better_axis(f, inst).is_some(), &mut pass)
}

/// For a scatter that combines: the last axis that is not short, if short ones follow it.
fn long_axis(f: &Function, inst: Inst) -> Option<usize> {
    let Op::Permute { shape, operator: Some(_), distinct: false, .. } = f.op(inst) else { return None };
    let is_short = |&extent: &Value| f.integer(extent).is_some_and(|extent| extent <= MAX_SHORT_ROW);
    let axis = shape.iter().rposition(|extent| !is_short(extent))?;
    // What a row computes once, each of its elements would compute again.
    (axis + 1 < shape.len() && !f.is_in_element(inst) && !Nest::of(f, inst)?.has_loops()).then_some(axis)
}

/// An outer axis along which the write is contiguous, and at most one more read is strided than along the innermost.
fn contiguous_axis(f: &Function, inst: Inst) -> Option<usize> {
    let Op::Permute { distinct: true, .. } = f.op(inst) else { return None };
    let nest = Nest::of(f, inst)?;
    if nest.last_axis() == 0 || nest.has_loops() || has_effect(f, inst) {
        return None;
    }
    let offset = PermuteYields::new(f.yields(nest.body)).offset;
    let writes_in_order = |axis: usize| matches!(nest.along(axis).variety(offset), Variety::Stride(1 | -1));
    if writes_in_order(nest.last_axis()) {
        return None;
    }
    let strided_reads = |axis: usize| {
        let along = nest.along(axis);
        let is_strided_read = |&inst: &Inst| {
            let Op::Index { index, .. } = f.op(inst) else { return false };
            let (&last, outer) = index.split_last().expect("a read has a subscript");
            outer.iter().any(|&subscript| along.varies(subscript))
                || !matches!(along.variety(last), Variety::Stride(-1..=1))
        };
        f.nested_insts(nest.body).into_iter().filter(is_strided_read).count()
    };
    let is_long = |axis: usize| f.integer(nest.extents[axis]).is_none_or(|extent| extent >= FEW_LANES);
    let axis = (0..nest.last_axis()).find(|&axis| is_long(axis) && writes_in_order(axis))?;
    // A strided write costs more than a strided read.
    (strided_reads(axis) <= strided_reads(nest.last_axis()) + 1).then_some(axis)
}

#[derive(Clone, Copy)]
struct OrderAxes {
    has_cores: bool,
}

impl OrderAxes {
    fn better_axis(self, f: &Function, inst: Inst) -> Option<usize> {
        match contiguous_axis(f, inst) {
            None if self.has_cores => long_axis(f, inst),
            axis => axis,
        }
    }
}

impl Pass for OrderAxes {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let Some(axis) = self.better_axis(r.old, inst) else { return r.copy(self, inst) };
        let mut op = r.translate(self, inst);
        let Op::Permute { shape, element, .. } = &mut op else { unreachable!("only a permute is reordered") };
        shape[axis..].rotate_left(1);
        let mut index = r.b.open_indexed(shape.len());
        index[axis..].rotate_right(1);
        let yields = r.inline(self, r.old.op(inst).regions()[0], &index);
        *element = r.b.close(yields);
        let results = r.b.push(op);
        r.set_results(inst, &results);
    }
}
