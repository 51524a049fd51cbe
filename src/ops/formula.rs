//! Scalar arithmetic inside a definition, written with Rust's operators.

use super::Context;
use crate::ir::Value;
use crate::ir::expr::{Expr, Formula};

pub(super) fn formula<const N: usize>(
    cx: &mut Context,
    inputs: [Value; N],
    body: impl for<'a> FnOnce([Expr<'a>; N]) -> Expr<'a>,
) -> Value {
    formulas(cx, inputs, |inputs| [body(inputs)])[0]
}

pub(super) fn formulas<const N: usize, const M: usize>(
    cx: &mut Context,
    inputs: [Value; N],
    body: impl for<'a> FnOnce([Expr<'a>; N]) -> [Expr<'a>; M],
) -> [Value; M] {
    let formula = Formula::new(&mut cx.ir, ());
    body(inputs.map(|value| formula.expr(value))).map(|result| result.value)
}
