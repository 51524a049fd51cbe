//! Operations that measure an array or rearrange its elements.

use super::context::placeholders;
use super::shapes::{Array, inserted, removed, replaced};
use super::{Context, Term};
use crate::error::{ErrorKind, Result};
use crate::fail;
use crate::ir::{CompareOp, Value};

pub(super) fn shape(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    Ok(Term::from_axes(&cx.array(&arguments[0])?.shape))
}

pub(super) fn size(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let array = cx.array(&arguments[0])?;
    Ok(cx.ir.size(&array.shape).into())
}

pub(super) fn extent(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let (array, axis) = cx.array_along(&arguments[0], arguments.get(1))?;
    Ok(array.shape[axis].into())
}

pub(super) fn reshape(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let shape = cx.given_shape(&arguments[0])?;
    let array = cx.array(&arguments[1])?;
    let (new_size, old_size) = (cx.ir.size(&shape), cx.ir.size(&array.shape));
    let holds = cx.ir.compare(CompareOp::Eq, new_size, old_size);
    let message =
        format!("can't reshape {} to {}: the sizes differ", placeholders(array.rank()), placeholders(shape.len()));
    cx.check(holds, ErrorKind::Shape, &message, &[&array.shape[..], &shape].concat());
    cx.reshaped(&array.term, &shape)
}

pub(super) fn flatten(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let array = cx.array(&arguments[0])?;
    let size = cx.ir.size(&array.shape);
    cx.reshaped(&array.term, &[size])
}

pub(super) fn replicate(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let count = cx.count_value(&arguments[0], "the number of copies")?;
    let array = cx.array(&arguments[1])?;
    let axis = arguments.get(2).map_or(Ok(0), |axis| cx.axis(axis, array.rank() + 1))?;
    let shape = inserted(&array.shape, axis, count);
    cx.check_not_negative(count, ErrorKind::Shape, "the number of copies, {}, is negative");
    cx.check_size(&shape);
    cx.view(&array.term, &shape, |_, index| removed(index, axis))
}

pub(super) fn transpose(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let (array, last) = cx.array_along(&arguments[0], None)?;
    let (first, second) = match &arguments[1..] {
        [] if last == 0 => return Err(cx.needs("an array of rank 2 or more", &array.term)),
        [] => (last - 1, last),
        [first, second] => (cx.axis(first, array.rank())?, cx.axis(second, array.rank())?),
        _ => fail!(Type, "transpose takes two axes or none"),
    };
    let swapped = |axes: &[Value]| replaced(&replaced(axes, first, axes[second]), second, axes[first]);
    cx.view(&array.term, &swapped(&array.shape), |_, index| swapped(index))
}

pub(super) fn reverse(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let (array, axis) = cx.array_along(&arguments[0], arguments.get(1))?;
    let last = cx.ir.add_constant(array.shape[axis], -1);
    cx.view(&array.term, &array.shape, |cx, index| replaced(index, axis, cx.ir.sub(last, index[axis])))
}

pub(super) fn concat(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let (a, axis) = cx.array_along(&arguments[0], arguments.get(2))?;
    let b = cx.array_of_rank(&arguments[1], a.rank())?;
    cx.common_type(&a.term, &b.term)?;
    let both = [&a.shape[..], &b.shape].concat();
    let message =
        format!("can't concat {0} and {0} along axis {axis}: the other extents differ", placeholders(a.rank()));
    let mut shape = a.shape.clone();
    for (k, extent) in shape.iter_mut().enumerate() {
        if k == axis {
            *extent = cx.ir.add(*extent, b.shape[k]);
        } else if *extent != b.shape[k] {
            *extent = cx.check_equal_extents(*extent, b.shape[k], &message, &both);
        }
    }
    cx.check_size(&shape);
    cx.tabulate(&shape, |cx, index| {
        let in_first = cx.ir.less(index[axis], a.shape[axis]);
        let rest = cx.ir.sub(index[axis], a.shape[axis]);
        cx.branch(in_first, |cx| Ok(cx.read(&a.term, index)), |cx| Ok(cx.read(&b.term, &replaced(index, axis, rest))))
    })
}

/// The arguments of `take` or `drop`: the array, the axis, and the count clamped to that axis's extent.
fn split(cx: &mut Context, arguments: &[Term]) -> Result<(Array, usize, Value)> {
    let mut count = cx.count_value(&arguments[0], "the number of elements")?;
    let (array, axis) = cx.array_along(&arguments[1], arguments.get(2))?;
    if !cx.is_extent(count) {
        let zero = cx.ir.i64(0);
        count = cx.ir.max(count, zero);
    }
    let count = cx.ir.min(count, array.shape[axis]);
    Ok((array, axis, count))
}

pub(super) fn take(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let (array, axis, count) = split(cx, arguments)?;
    cx.restricted(&array.term, &replaced(&array.shape, axis, count))
}

pub(super) fn drop(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let (array, axis, count) = split(cx, arguments)?;
    let shape = replaced(&array.shape, axis, cx.ir.sub(array.shape[axis], count));
    cx.view(&array.term, &shape, |cx, index| replaced(index, axis, cx.ir.add(index[axis], count)))
}

pub(super) fn backpermute(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let shape = cx.given_shape(&arguments[0])?;
    cx.tabulate(&shape, |cx, index| {
        let source = cx.apply_at(&arguments[1], index)?;
        cx.index(&arguments[2], &[source.into()])
    })
}

pub(super) fn gather(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let indices = cx.typed_data(&arguments[0])?;
    let source = &arguments[1];
    let outer = cx.shape_of(&indices);
    // A short index selects a subarray, whose axes become the inner axes of the same `Generate`.
    let inner = match source {
        Term::Extended(_) => Vec::new(),
        _ => cx.array_with_axes(source)?.shape.into_iter().skip(indices.components().len()).collect(),
    };
    let shape = [&outer[..], &inner].concat();
    if !inner.is_empty() {
        cx.check_size(&shape);
    }
    cx.tabulate(&shape, |cx, index| {
        let (which, within) = index.split_at(outer.len());
        let chosen = cx.read(&indices, which);
        let chosen = cx.index_components(&chosen)?;
        cx.element(source, &[&chosen, within].concat(), chosen.len())
    })
}
