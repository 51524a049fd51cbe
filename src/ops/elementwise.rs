//! How an operation on scalars applies to arrays, to tuples and to constants.

use super::typing::common_kind;
use super::{Context, Term, Untyped};
use crate::error::Result;
use crate::ir::Scalar;

type Define<'a> = &'a dyn Fn(&mut Context, &[Term]) -> Result<Term>;

/// The type in which an operation computes with constants that meet no typed operand.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ConstantsAs {
    F64,
    /// Their [`Untyped::carrier`], which keeps integers as integers.
    Carrier,
}

/// Applies `define` to the elements at each index.
pub(super) fn by_element(cx: &mut Context, operands: &[Term], define: Define) -> Result<Term> {
    if let Some(other) = operands.iter().find(|operand| !operand.is_data()) {
        return Err(cx.needs("scalars, tuples or arrays", other));
    }
    if operands.iter().all(|operand| cx.rank(operand) == 0) {
        return define(cx, operands);
    }
    cx.map_elements(operands, define)
}

/// Applies `define` to each field of the elements at each index.
pub(super) fn by_field(cx: &mut Context, operands: &[Term], define: Define) -> Result<Term> {
    if operands.iter().all(|operand| has_one_shape(cx, operand)) {
        by_element(cx, operands, &|cx, elements| innermost_fields(cx, elements, define))
    } else {
        each_field(cx, operands, &|cx, fields| by_field(cx, fields, define))
    }
}

/// Whether the fields of `term` are all scalars, or all arrays whose extents are the same values.
fn has_one_shape(cx: &Context, term: &Term) -> bool {
    if term.as_tuple().is_none() {
        return true;
    }
    let Some(&first) = term.leaves().first() else { return true };
    !term.contains(&|part| match part {
        Term::Tuple(_) => false,
        Term::Typed(value) => cx.ir.shape(*value) != cx.ir.shape(first),
        _ => cx.ir.is_array(first),
    })
}

fn innermost_fields(cx: &mut Context, operands: &[Term], define: Define) -> Result<Term> {
    if operands.iter().all(|operand| operand.as_tuple().is_none()) {
        return define(cx, operands);
    }
    each_field(cx, operands, &|cx, fields| innermost_fields(cx, fields, define))
}

/// Applies `define` to the first field of each operand, then to the second, and so on, and returns the tuple of the
/// results. At least one operand is a tuple, and one that is not is passed whole each time.
fn each_field(cx: &mut Context, operands: &[Term], define: Define) -> Result<Term> {
    let mut tuples = operands.iter().filter_map(|operand| Some((operand, operand.as_tuple()?)));
    let (first, like) = tuples.next().expect("an operand is a tuple");
    let mut kind = like.kind.clone();
    let count = like.fields.len();
    for (operand, tuple) in tuples {
        match common_kind(&kind, &tuple.kind) {
            Some(common) if tuple.fields.len() == count => kind = common,
            _ => return Err(cx.mismatch(first, operand)),
        }
    }
    let mut results = Vec::new();
    for k in 0..count {
        let field_of = |operand: &Term| operand.as_tuple().map_or(operand, |tuple| &tuple.fields[k]).clone();
        let fields: Vec<Term> = operands.iter().map(field_of).collect();
        results.push(define(cx, &fields)?);
    }
    Term::tuple(kind, results)
}

impl Context {
    /// Gives the scalar `operands` their common type, and applies `define` to them. If they are all untyped constants,
    /// so is the result.
    pub(super) fn with_one_type(
        &mut self,
        operands: &[Term],
        constants: ConstantsAs,
        define: impl FnOnce(&mut Self, &[Term]) -> Result<Term>,
    ) -> Result<Term> {
        let like = self.common_type_of_all(&operands[0], &operands[1..])?;
        let like = like.map_parts(&mut |part| match *part {
            Term::Untyped(_) if constants == ConstantsAs::F64 => self.ir.zero(Scalar::F64).into(),
            Term::Untyped(constant) => self.ir.zero(Untyped::carrier(&[constant])).into(),
            _ => part.clone(),
        });
        let typed = operands.iter().map(|operand| self.conform_elements(operand, &like));
        let typed = typed.collect::<Result<Vec<_>>>()?;
        let result = define(self, &typed)?;
        Ok(self.untyped_if_operands_are(operands, result))
    }

    /// Removes the types from `result` if all of `operands` are untyped constants.
    pub(super) fn untyped_if_operands_are(&self, operands: &[Term], result: Term) -> Term {
        if !operands.iter().all(Term::is_constant) {
            return result;
        }
        // The only constants that have leaves are those that a branch chooses at run time.
        let are_all_known = operands.iter().all(|operand| operand.leaves().is_empty());
        result.map_parts(&mut |part| match *part {
            Term::Typed(value) if are_all_known => self.untyped_known(value),
            Term::Typed(value) => self.untyped_chosen(value),
            _ => part.clone(),
        })
    }
}
