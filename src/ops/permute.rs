//! Writing elements at indices that the program computes.

use super::shapes::Array;
use super::{Context, Term};
use crate::error::Result;
use crate::fail;
use crate::ir::{Op, PermuteYields, Region, Value};

/// What one index of a permute does.
pub(super) struct Write {
    /// Whether to write at all.
    pub keep: Value,
    /// The row-major offset in the target, which is not checked here.
    pub offset: Value,
    pub element: Term,
}

impl Context {
    /// The region that gives `write` at each index of `shape`.
    fn write_region(
        &mut self,
        shape: &[Value],
        write: impl FnOnce(&mut Self, &[Value]) -> Result<Write>,
    ) -> Result<Region> {
        let index = self.open_indexed(shape.len());
        let Write { keep, offset, element } = write(self, &index)?;
        Ok(self.ir.close(PermuteYields { keep, offset, fields: &element.leaves() }.to_vec()))
    }

    /// `target` after the `write` at each index of `shape`, no two of which go to one place.
    pub(super) fn write_distinct(
        &mut self,
        target: &Array,
        shape: &[Value],
        write: impl FnOnce(&mut Self, &[Value]) -> Result<Write>,
    ) -> Result<Term> {
        let targets = target.term.leaves();
        let element = self.write_region(shape, write)?;
        let permute =
            Op::Permute { targets, shape: shape.to_vec(), element, operator: None, distinct: true, in_place: false };
        Ok(target.term.with_leaves(self.ir.push(permute)))
    }
}

/// `arguments` are the defaults, the indices, the values and, optionally, which to keep.
pub(super) fn permute(cx: &mut Context, function: Option<&Term>, arguments: &[Term]) -> Result<Term> {
    let defaults = cx.infer_none_types(&arguments[0], &arguments[2])?;
    let target = cx.array_with_axes(&defaults)?;
    let indices = cx.typed_data(&arguments[1])?;
    let like = cx.zeros_like(&target.term);
    let values = cx.conform_elements(&arguments[2], &like)?;
    let keep = match arguments.get(3) {
        Some(keep) => cx.typed_data(keep)?,
        None => cx.ir.bool(true).into(),
    };
    let indexed_axes = indices.components().len();
    cx.require_axes(&target, indexed_axes)?;
    if indexed_axes == 0 {
        fail!(Type, "an index must be an integer or a tuple of them, not ()");
    }

    // An index that is shorter than the rank names a subarray, whose axes are the inner ones of the values.
    let value_shape = cx.shape_of(&values);
    let subarray_rank = target.rank() - indexed_axes;
    let (value_outer, value_inner) = value_shape.split_at(value_shape.len().saturating_sub(subarray_rank));
    let outer = cx.common_shape(&[indices.clone(), keep.clone()]);
    let mut outer = cx.unify_shapes(&outer, value_outer);
    let inner = cx.unify_shapes(&target.shape[indexed_axes..], value_inner);
    // A single index can't collide with another. The primitive needs an axis even then.
    let distinct = outer.is_empty();
    if distinct && inner.is_empty() {
        outer.push(cx.ir.i64(1));
    }
    let shape = [&outer[..], &inner].concat();
    if !inner.is_empty() {
        cx.check_size(&shape);
    }

    let element = cx.write_region(&shape, |cx, index| {
        let (which, within) = index.split_at(outer.len());
        let kept = cx.read(&keep, which);
        let place = cx.read(&indices, which);
        let kept = cx.condition(&kept)?;
        let place = cx.index_components(&place)?;
        cx.check_index(&place, &target.shape, Some(kept));
        let offset = cx.ir.offset(&[&place, within].concat(), &target.shape);
        Ok(Write { keep: kept, offset, element: cx.read(&values, index) })
    })?;
    let operator = match function {
        Some(function) => Some(cx.operator(&like, |cx, a, b| cx.combine(function, a, b))?),
        None => None,
    };
    let permute = Op::Permute { targets: target.term.leaves(), shape, element, operator, distinct, in_place: false };
    Ok(target.term.with_leaves(cx.ir.push(permute)))
}
