//! `matmul` of matrices, of vectors and of batches of them. Each is written as plain folds, in which the scheduler
//! later recognises the product.

use super::fold::builtin_operator;
use super::{Context, Subscript, Term};
use crate::error::Result;
use crate::ir::{Scalar, Value};

pub(super) fn matmul(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let a = cx.array_with_axes(&arguments[0])?;
    let b = cx.array_with_axes(&arguments[1])?;
    let batch_of_a = &a.shape[..a.rank().saturating_sub(2)];
    let batch_of_b = &b.shape[..b.rank().saturating_sub(2)];
    let batch = cx.broadcast_shapes(batch_of_a, batch_of_b);
    cx.tabulate(&batch, |cx, index| {
        let left = batch_item(cx, &a.term, batch_of_a, index)?;
        let right = batch_item(cx, &b.term, batch_of_b, index)?;
        if a.rank() > 1 && b.rank() > 1 { of_matrices(cx, &left, &right) } else { with_a_vector(cx, &left, &right) }
    })
}

/// The matrix of a batch that goes with `index` of the result.
fn batch_item(cx: &mut Context, array: &Term, batch: &[Value], index: &[Value]) -> Result<Term> {
    if batch.is_empty() {
        return Ok(array.clone());
    }
    let index = cx.broadcast_index(batch, index);
    cx.index(array, &[Subscript::Point(Term::from_axes(&index))])
}

fn of_matrices(cx: &mut Context, left: &Term, right: &Term) -> Result<Term> {
    let (a, b) = (cx.array_of_rank(left, 2)?, cx.array_of_rank(right, 2)?);
    let message = "can't multiply matrices of shapes [{}, {}] and [{}, {}]: the inner extents differ";
    let length = cx.check_equal_extents(a.shape[1], b.shape[0], message, &[&a.shape[..], &b.shape].concat());
    let shape = [a.shape[0], b.shape[1]];
    cx.check_size(&shape);

    // Products of 16-bit floats are exact in `f32`, so only the total is rounded.
    let scalar = cx.ir.scalar(a.term.first_leaf());
    let widens = scalar.is_half()
        && scalar == cx.ir.scalar(b.term.first_leaf())
        && a.term.as_tuple().is_none()
        && b.term.as_tuple().is_none();
    cx.tabulate(&shape, |cx, index| {
        let total = cx.fold(&builtin_operator("+"), Some(&Term::integer(0)), length, |cx, k| {
            let mut factors = [cx.read(&a.term, &[index[0], k]), cx.read(&b.term, &[k, index[1]])];
            if widens {
                factors = factors.map(|factor| factor.map_leaves(&mut |leaf| cx.ir.convert(Scalar::F32, leaf)));
            }
            cx.call("*", &factors)
        })?;
        Ok(if widens { total.map_leaves(&mut |leaf| cx.ir.convert(scalar, leaf)) } else { total })
    })
}

/// A product in which at least one factor is a vector. It tabulates the terms, with the summed axis last, and sums
/// them.
fn with_a_vector(cx: &mut Context, left: &Term, right: &Term) -> Result<Term> {
    let (a, b) = (cx.array(left)?, cx.array(right)?);
    let inner = [a.shape[a.rank() - 1], b.shape[0]];
    let length = cx.check_equal_extents(inner[0], inner[1], "can't multiply: the inner extents are {} and {}", &inner);
    let shape = [&a.shape[..a.rank() - 1], &b.shape[1..], &[length]].concat();
    let terms = cx.tabulate(&shape, |cx, index| {
        let k = index[index.len() - 1];
        let factors = [cx.read(&a.term, &[index[0], k]), cx.read(&b.term, &[k, index[0]][..b.rank()])];
        cx.call("*", &factors)
    })?;
    cx.call("sum", &[terms])
}
