//! Advice for mistakes that come from the habits of NumPy and Python.

use super::Frame;
use crate::error::{Error, ErrorKind, Result};
use crate::fail;
use crate::ir::{Position, Scalar};
use crate::lang::ast::{Expr, ExprKind};
use crate::ops::{Context, Untyped};

/// What to write for a name that Accel lacks.
pub fn replacement(name: &str) -> Option<&'static str> {
    Some(match name {
        "zeros" | "empty" => "fill(shape, 0f32)",
        "ones" => "fill(shape, 1f32)",
        "full" => "fill(shape, x)",
        "zeros_like" | "empty_like" => "fill(shape(a), 0f32)",
        "ones_like" => "fill(shape(a), 1f32)",
        "arange" | "range" => "iota(n), or start..end",
        "len" => "extent(a, 0)",
        "where" => "select(c, a, b)",
        "clip" => "clamp(x, lo, hi)",
        "cumsum" => "scanl1(+, a)",
        "cumprod" => "scanl1(*, a)",
        "prod" => "product(a)",
        "power" => "pow(x, y)",
        "concatenate" => "concat(a, b)",
        "ravel" => "flatten(a)",
        "flip" => "reverse(a)",
        "std" => "stddev(a)",
        "float" => "f32 or f64",
        "double" => "f64",
        "int" | "usize" | "isize" => "i64",
        "True" => "true",
        "False" => "false",
        "np" | "numpy" => "the function without a prefix, as in sum(a)",
        _ => return None,
    })
}

/// A negative number is never inside an array, and whoever writes one means to count from the end.
pub fn refuse_negative_subscripts(cx: &mut Context, subscripts: &[Expr]) -> Result<()> {
    for subscript in subscripts {
        let ends = match &subscript.kind {
            // `0..=-1` is a valid empty range.
            ExprKind::Range(range) if range.includes_end => [range.start.as_ref(), None],
            ExprKind::Range(range) => [range.start.as_ref(), range.end.as_ref()],
            _ => [Some(subscript), None],
        };
        for end in ends.into_iter().flatten() {
            if let ExprKind::Number(number) = &end.kind
                && let Untyped::Integer(index @ ..0) = number.value
                && !cx.is_unreachable()
            {
                cx.ir.position = end.position;
                fail!(
                    Bounds,
                    "index {index} is out of bounds, since indices don't count from the end; for an extent n, write n - {}",
                    index.unsigned_abs()
                );
            }
        }
    }
    Ok(())
}

impl Frame {
    /// Improves the `error` of the assignment to `place` at `position`. After `var s = 0;`, adding an `f32` to `s`
    /// advises a conversion. That would compile, but the mistake is in the declaration, so the advice is replaced.
    pub(super) fn blame_declaration(&self, cx: &Context, error: Error, place: &Expr, position: Position) -> Error {
        let ExprKind::Local(local) = place.kind else { return error };
        let Some(name) = self.session.module.untyped_variables.get(&local) else { return error };
        let Some(value) = self.locals.get(&local) else { return error };
        let is_on_same_line = cx.ir.position.file == position.file && cx.ir.position.line == position.line;
        if !is_on_same_line {
            return error;
        }
        let Some((cause, _)) = error.message.split_once("; convert") else { return error };
        let own = cx.describe(value);
        if !cause.contains(&own) {
            return error;
        }
        let is_element_type = |word: &str| {
            let part = word.strip_prefix('c').unwrap_or(word);
            Scalar::ALL.iter().any(|scalar| scalar.name() == part)
        };
        let mut words = cause.split(|c: char| !c.is_ascii_alphanumeric());
        let Some(wanted) = words.find(|&word| word != own && is_element_type(word)) else { return error };
        let advice =
            format!("`{name}` is {own} since it starts from a plain number, so write `var {name}: {wanted} = ..`");
        Error::new(ErrorKind::Type, format!("{cause}; {advice}"))
    }
}
