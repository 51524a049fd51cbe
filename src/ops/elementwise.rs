//! How an operation on scalars applies to arrays, to tuples and to constants.

use super::typing::common_kind;
use super::{Context, Term, Untyped};
use crate::error::Result;
use crate::ir::Scalar;

type Define<'a> = &'a dyn Fn(&mut Context, &[Term]) -> Result<Term>;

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
    let (Some(_), Some(&first)) = (term.as_tuple(), term.leaves().first()) else { return true };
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

/// The tuple of `define` of each field of `operands`, at least one of which is a tuple. The others are repeated.
fn each_field(cx: &mut Context, operands: &[Term], define: Define) -> Result<Term> {
    let mut tuples = operands.iter().filter_map(|operand| Some((operand, operand.as_tuple()?)));
    let (first, like) = tuples.next().expect("an operand is a tuple");
    let (mut kind, count) = (like.kind.clone(), like.fields.len());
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
    /// Applies `define` to the scalar `operands`, once they have one type. Constants that meet no type are computed
    /// in the widest, a float if `floats` says so, and a result of constants alone is a constant too.
    pub(super) fn with_one_type(
        &mut self,
        operands: &[Term],
        floats: bool,
        define: impl FnOnce(&mut Self, &[Term]) -> Result<Term>,
    ) -> Result<Term> {
        let like = self.common_type_of_all(&operands[0], &operands[1..])?;
        let like = like.map_parts(&mut |part| match *part {
            Term::Untyped(_) if floats => self.ir.zero(Scalar::F64).into(),
            Term::Untyped(constant) => self.ir.zero(Untyped::carrier(&[constant])).into(),
            _ => part.clone(),
        });
        let typed = operands.iter().map(|operand| self.conform_elements(operand, &like));
        let typed = typed.collect::<Result<Vec<_>>>()?;
        let result = define(self, &typed)?;
        Ok(self.constant_if_made_of_them(operands, result))
    }

    /// `result` without its types, if none of `operands` has any.
    pub(super) fn constant_if_made_of_them(&self, operands: &[Term], result: Term) -> Term {
        if !operands.iter().all(Term::is_constant) {
            return result;
        }
        let known = operands.iter().all(|operand| operand.leaves().is_empty());
        result.map_parts(&mut |part| {
            if let Term::Typed(value) = part { self.untyped(*value, known) } else { part.clone() }
        })
    }
}
