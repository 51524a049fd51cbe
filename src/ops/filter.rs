//! `filter`, `compact` and `expand`, which make vectors whose length depends on the elements of another array.

use super::permute::Write;
use super::shapes::Array;
use super::{Context, Term};
use crate::error::{ErrorKind, Result};
use crate::ir::{MAX_ELEMENTS, Op, Value};

/// The elements of `array` for which `keep`, given the row-major offset and the element, holds.
fn keep_where(
    cx: &mut Context,
    array: &Array,
    keep: impl FnOnce(&mut Context, Value, &Term) -> Result<Term>,
) -> Result<Term> {
    let length = cx.ir.size(&array.shape);
    let index = cx.open_indexed(1);
    let element = cx.read(&array.term, &index);
    let keep = keep(cx, index[0], &element)?;
    let yields = [vec![cx.condition(&keep)?], element.leaves()].concat();
    let element = cx.ir.close(yields);
    let results = cx.ir.push(Op::Compact { length, element });
    Ok(array.term.with_leaves(results))
}

pub(super) fn filter(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let array = cx.array_with_axes(&arguments[1])?;
    keep_where(cx, &array, |cx, _, element| cx.apply(&arguments[0], std::slice::from_ref(element)))
}

pub(super) fn compact(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let keep = cx.array(&arguments[0])?;
    let array = cx.array(&arguments[1])?;
    let shape = cx.unify_shapes(&keep.shape, &array.shape);
    let mut repeated =
        |array: Array| if array.rank() < shape.len() { cx.restricted(&array.term, &shape) } else { Ok(array.term) };
    let (keep, term) = (repeated(keep)?, repeated(array)?);
    keep_where(cx, &Array { term, shape }, |cx, offset, _| Ok(cx.read(&keep, &[offset])))
}

/// The exclusive prefix sum of the `count` of each element of `vector`, followed by the total.
fn starts_of_results(cx: &mut Context, count: &Term, vector: &Array) -> Result<Value> {
    let count_before = |cx: &mut Context, j: Value| {
        let previous = cx.ir.add_constant(j, -1);
        let element = cx.read(&vector.term, &[previous]);
        let count = cx.apply(count, &[element])?;
        let count = cx.count_value(&count, "the count of `expand`")?;
        cx.check_not_negative(count, ErrorKind::Shape, "a count of `expand` is negative: {}");
        Ok(cx.ir.formula([count], |[count]| count.min(MAX_ELEMENTS)).into())
    };
    let element = |cx: &mut Context, j| {
        let is_first = cx.equals(j, 0);
        let zero = cx.ir.i64(0);
        Ok(cx.branch(is_first, |_| Ok(zero.into()), |cx| count_before(cx, j))?.first_leaf())
    };
    // The sum saturates, so that it can't wrap round to a length that seems valid.
    let saturating_add = |cx: &mut Context, a, b| cx.ir.formula([a, b], |[a, b]| (a + b).min(MAX_ELEMENTS));
    let length = cx.ir.add_constant(vector.shape[0], 1);
    cx.scan_integers(length, element, saturating_add)
}

/// For each of the `total` results, which of the `length` elements it comes from. Each element marks where its results
/// start, and a scan spreads the marks to the right. `passes::merge::expansions` recognises this form.
fn owners_of_results(cx: &mut Context, starts: Value, length: Value, total: Value) -> Result<Value> {
    let zero = cx.ir.i64(0);
    let unmarked = Array { term: cx.tabulate(&[total], |_, _| Ok(zero.into()))?, shape: vec![total] };
    let marks = cx.write_distinct(&unmarked, &[length], |cx, index| {
        let next = cx.ir.add_constant(index[0], 1);
        let (start, end) = (cx.ir.index(starts, index), cx.ir.index(starts, &[next]));
        Ok(Write { keep: cx.ir.less(start, end), offset: start, element: index[0].into() })
    })?;
    cx.scan_integers(total, |cx, k| Ok(cx.ir.index(marks.first_leaf(), &[k])), |cx, a, b| cx.ir.max(a, b))
}

pub(super) fn expand(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let (count, get) = (&arguments[0], &arguments[1]);
    let vector = cx.array_of_rank(&arguments[2], 1)?;
    let starts = starts_of_results(cx, count, &vector)?;
    let total = cx.ir.index(starts, &vector.shape);
    cx.check_size(&[total]);
    let owners = owners_of_results(cx, starts, vector.shape[0], total)?;
    cx.tabulate(&[total], |cx, index| {
        let owner = cx.ir.index(owners, index);
        let start = cx.ir.index(starts, &[owner]);
        let arguments = [cx.read(&vector.term, &[owner]), cx.ir.sub(index[0], start).into()];
        cx.apply(get, &arguments)
    })
}
