//! Calls of the host's own functions, which take and give an array for each real or complex field.

use super::shapes::Array;
use super::{Context, Term};
use crate::error::Result;
use crate::fail;
use crate::ir::{Element, Foreign, Form, Op, Value};
use std::sync::Arc;

fn name(cx: &mut Context, term: &Term) -> Result<Arc<str>> {
    let Term::Text(name) = term else { return Err(cx.needs("a name in double quotes", term)) };
    cx.spend_on_text(name)?;
    Ok(Arc::from(&**name))
}

/// `has_foreign("name")`
pub(super) fn has_foreign(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let name = name(cx, &arguments[0])?;
    let can_call = if cx.in_element_function() { cx.ir.bool(false) } else { cx.ir.push(Op::Registered(name))[0] };
    Ok(can_call.into())
}

/// `foreign("name", like, arguments)`
pub(super) fn foreign(cx: &mut Context, arguments: &[Term]) -> Result<Term> {
    let name = name(cx, &arguments[0])?;
    let like = cx.typed_data(&arguments[1])?;
    let given = cx.typed_data(&arguments[2])?;
    let results = stored_fields(cx, &like)?;
    let given = stored_fields(cx, &given)?;
    if results.is_empty() {
        fail!(Type, "the foreign function `{name}` must have a result");
    }
    if cx.in_element_function() {
        if cx.is_unreachable() {
            return Ok(like);
        }
        fail!(
            Unsupported,
            "the foreign function `{name}` can't be called inside an element function. Give it a fallback, or call it \
             outside: on the whole array, or in a `for` loop"
        );
    }
    let inputs = given.iter().map(|array| form(cx, array)).collect();
    let outputs = results.iter().map(|array| form(cx, array)).collect();
    let function = Arc::new(Foreign { name, inputs, outputs, callback: None });
    let arguments = given.iter().flat_map(|array| operands_for(cx, array)).collect();
    let shapes = results.iter().map(|array| stored_shape(cx, array)).collect();
    let stored_results = cx.ir.push(Op::Foreign { function, arguments, shapes });
    let mut leaves = Vec::new();
    for (array, stored) in results.iter().zip(stored_results) {
        leaves.extend(from_stored(cx, stored, array)?.leaves());
    }
    cx.validate_enums(&like.with_leaves(leaves))
}

/// The real and the complex arrays in `term`, depth first.
fn stored_fields(cx: &mut Context, term: &Term) -> Result<Vec<Array>> {
    let Some(tuple) = term.as_stored_tuple() else { return Ok(vec![cx.array(term)?]) };
    let mut arrays = Vec::new();
    for field in &tuple.fields {
        arrays.extend(stored_fields(cx, field)?);
    }
    Ok(arrays)
}

// The next three functions follow the calling convention of `Op::Foreign`: a complex array is interleaved along a last
// axis of two, and a real scalar result is returned in a vector of one element.

fn operands_for(cx: &mut Context, argument: &Array) -> Vec<Value> {
    if argument.term.as_complex().is_some() && argument.rank() > 0 {
        vec![cx.interleaved(&argument.term)]
    } else {
        argument.term.leaves()
    }
}

fn stored_shape(cx: &mut Context, result: &Array) -> Vec<Value> {
    let mut shape = result.shape.clone();
    if result.term.as_complex().is_some() {
        shape.push(cx.ir.i64(2));
    } else if result.rank() == 0 {
        shape.push(cx.ir.i64(1));
    }
    shape
}

fn from_stored(cx: &mut Context, stored: Value, like: &Array) -> Result<Term> {
    if like.term.as_complex().is_some() {
        cx.deinterleaved(stored)
    } else if like.rank() == 0 {
        let zero = cx.ir.i64(0);
        Ok(cx.ir.index(stored, &[zero]).into())
    } else {
        Ok(stored.into())
    }
}

fn form(cx: &Context, array: &Array) -> Form {
    let scalar = cx.ir.scalar(array.term.first_leaf());
    let element = if array.term.as_complex().is_some() { Element::Complex(scalar) } else { Element::Real(scalar) };
    Form { element, rank: array.rank() }
}
