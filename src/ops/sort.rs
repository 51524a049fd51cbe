//! Sorting rows. The primitive takes one key, so tuples are sorted field by field, the last one first.

use super::shapes::{Array, replaced};
use super::{Context, Kind, Term, views};
use crate::error::Result;
use crate::ir::{Op, Value};

fn keys(cx: &mut Context, term: &Term) -> Result<Array> {
    let keys = cx.array_with_axes(term)?;
    cx.require_order(&keys.term)?;
    Ok(keys)
}

/// Gathers along the rows: element `j` of each row of the result is element `order[j]` of that row of `source`.
fn arranged(cx: &mut Context, source: &Term, order: Value) -> Result<Term> {
    let shape = cx.ir.shape(order).to_vec();
    cx.view(source, &shape, |cx, index| replaced(index, shape.len() - 1, cx.ir.index(order, index)))
}

/// Sorts by each field in turn, which relies on the primitive being stable. Returns the first field sorted, and the
/// index that each of its elements came from.
fn order(cx: &mut Context, keys: &Array) -> Result<[Value; 2]> {
    let places = cx.tabulate(&keys.shape, |_, index| Ok(index[index.len() - 1].into()))?.first_leaf();
    let (mut sorted_field, mut order) = (places, places);
    for field in keys.term.leaves().into_iter().rev() {
        let keys = if order == places { field } else { arranged(cx, &field.into(), order)?.first_leaf() };
        let results = cx.ir.push(Op::Sort { keys, payload: Some(order) });
        (sorted_field, order) = (results[0], results[1]);
    }
    Ok([sorted_field, order])
}

/// `keys` sorted, and where each came from.
fn sorted_with_order(cx: &mut Context, keys: &Array) -> Result<(Term, Value)> {
    let [first, order] = order(cx, keys)?;
    let mut fields = vec![first];
    for &field in &keys.term.leaves()[1..] {
        fields.extend(arranged(cx, &field.into(), order)?.leaves());
    }
    Ok((keys.term.with_leaves(fields), order))
}

/// Applies `sort_rows`, which sorts along the innermost axis, to the first `count` arguments. If an axis follows them,
/// it is transposed to the innermost place and back.
pub(super) fn along_axis(
    cx: &mut Context,
    arguments: &[Term],
    count: usize,
    sort_rows: fn(&mut Context, &[Term]) -> Result<Term>,
) -> Result<Term> {
    let (keys, axis) = cx.array_along(&arguments[0], arguments.get(count))?;
    if axis == keys.rank() - 1 {
        return sort_rows(cx, arguments);
    }
    let swapped = |cx: &mut Context, array: &Term| {
        cx.array_of_rank(array, keys.rank())?;
        views::transpose(cx, &[array.clone(), Term::integer(axis as i128), Term::integer(-1)])
    };
    let rows = arguments[..count].iter().map(|array| swapped(cx, array)).collect::<Result<Vec<_>>>()?;
    let sorted = sort_rows(cx, &rows)?;
    swapped(cx, &sorted)
}

pub(super) fn sort(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let keys = keys(cx, &arguments[0])?;
    match keys.term.leaves()[..] {
        [only] => Ok(keys.term.with_leaves(cx.ir.push(Op::Sort { keys: only, payload: None }))),
        _ => Ok(sorted_with_order(cx, &keys)?.0),
    }
}

pub(super) fn argsort(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let keys = keys(cx, &arguments[0])?;
    let [_, order] = order(cx, &keys)?;
    Ok(order.into())
}

pub(super) fn sort_by_key(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let keys = keys(cx, &arguments[0])?;
    let values = cx.array_of_rank(&arguments[1], keys.rank())?;
    cx.unify_shapes(&keys.shape, &values.shape);
    if let (&[key], &[value]) = (&keys.term.leaves()[..], &values.term.leaves()[..]) {
        let results = cx.ir.push(Op::Sort { keys: key, payload: Some(value) });
        return Ok(Term::tuple(Kind::Plain, vec![keys.term, values.term])?.with_leaves(results));
    }
    let (sorted, order) = sorted_with_order(cx, &keys)?;
    Term::tuple(Kind::Plain, vec![sorted, arranged(cx, &values.term, order)?])
}
