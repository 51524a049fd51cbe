//! Arithmetic on `bf16`, through `f32`, whose upper half it is. Generated code holds one as a 16-bit integer.

use super::expr::{Expr, Formula};
use super::format::two_to;
use super::{expand_widened, float16, fma};
use crate::ir::{Op, Scalar, Value};

/// How many more fraction bits an `f32` has.
const EXTRA_BITS: i64 = 16;
const QUIET_NAN: i64 = 0x7fc0;

/// Expands an operation that has a `bf16` operand or result.
pub fn expand<'a>(formula: &'a Formula<'a>, op: &Op) -> Option<Expr<'a>> {
    let single = |value: Value| widen(formula.expr(value));
    Some(match *op {
        Op::Select(..) | Op::Bitcast(..) => return None,
        Op::Convert(Scalar::BF16, x) => convert(formula.expr(x)),
        Op::Convert(Scalar::F16, x) => float16::narrow(single(x)),
        Op::Convert(to, x) => single(x).convert(to),
        Op::Fma(a, b, c) => {
            // In `f32` the product might overflow or underflow.
            let [a, b, c] = [a, b, c].map(|x| single(x).convert(Scalar::F64));
            convert(fma::widened(a, b, c))
        }
        _ => {
            let result = expand_widened(formula, op, widen);
            if result.is_single() { narrow(result) } else { result }
        }
    })
}

/// Converts any scalar to `bf16`. Each step but the last rounds to odd, so that together they round once.
fn convert(x: Expr) -> Expr {
    match x.scalar() {
        Scalar::BF16 => x,
        Scalar::F16 => narrow(float16::widen(x)),
        Scalar::F64 => {
            let near = x.convert(Scalar::F32);
            let (exact, rounded) = (x.abs(), near.convert(Scalar::F64).abs());
            let toward_zero = near.bits() - rounded.gt(exact).convert(Scalar::U32);
            let is_inexact = rounded.gt(exact) | rounded.lt(exact);
            narrow((toward_zero | is_inexact.convert(Scalar::U32)).float())
        }
        Scalar::I64 | Scalar::U64 => {
            // An `f64` may have no room for the lowest 11 bits. Clear them, and set the next bit if any was set.
            const LOW: i64 = 0x7ff;
            let odd = (x | ((x & LOW) + LOW)) & !LOW;
            let is_exact = x.convert(Scalar::F64).abs().lt(two_to(f64::MANTISSA_DIGITS.into()));
            convert(is_exact.select(x, odd).convert(Scalar::F64))
        }
        Scalar::I32 | Scalar::U32 => convert(x.convert(Scalar::F64)),
        _ => narrow(x.convert(Scalar::F32)),
    }
}

fn widen(x: Expr) -> Expr {
    (x.bitcast(Scalar::U16).convert(Scalar::I32) << EXTRA_BITS).float()
}

fn narrow(x: Expr) -> Expr {
    x.bits().shift_right_rounded(EXTRA_BITS).unless(x.nan(), QUIET_NAN).convert(Scalar::U16).bitcast(Scalar::BF16)
}
