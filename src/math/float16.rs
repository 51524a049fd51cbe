//! Arithmetic on `f16`, through `f32`. That has over twice the bits, so rounding twice gives the same as once.

use super::exact::Pair;
use super::expr::{Expr, Formula};
use super::format::{Format, two_to};
use super::{expand_widened, fma};
use crate::ir::{BinaryOp, Op, Scalar, UnaryOp, Value};

const SIGN: i64 = 0x8000;
const INFINITY: i64 = 0x7c00;
const QUIET_NAN: i64 = 0x7e00;
/// How many more fraction bits an `f32` has.
const EXTRA_BITS: i64 = Format::SINGLE.fraction_bits - Format::HALF.fraction_bits;
/// How much larger the bias of an `f32` is.
const EXTRA_BIAS: i64 = Format::SINGLE.bias - Format::HALF.bias;
/// How much further up the sign of an `f32` is.
const EXTRA_WIDTH: i64 = 16;

/// Expands an operation that has an `f16` operand or result.
pub fn expand<'a>(formula: &'a Formula<'a>, op: &Op) -> Option<Expr<'a>> {
    let expr = |value: Value| formula.expr(value);
    let magnitude = |value: Value| expr(value).bits() & !SIGN;
    Some(match *op {
        Op::Select(..) | Op::Bitcast(..) => return None,
        Op::Convert(to, x) => return convert(to, expr(x)),
        Op::Unary(UnaryOp::Neg, x) => (expr(x).bits() ^ SIGN).bitcast(Scalar::F16),
        Op::Unary(UnaryOp::Abs, x) => magnitude(x).bitcast(Scalar::F16),
        Op::Binary(BinaryOp::Copysign, x, y) => (magnitude(x) | expr(y).sign_bit()).bitcast(Scalar::F16),
        Op::Fma(a, b, c) => narrow(fma::widened(widen(expr(a)), widen(expr(b)), widen(expr(c)))),
        _ => {
            let result = expand_widened(formula, op, widen);
            if result.is_single() { narrow(result) } else { result }
        }
    })
}

fn convert(to: Scalar, x: Expr) -> Option<Expr> {
    Some(match (x.scalar(), to) {
        (Scalar::F16, Scalar::F16) => x,
        (Scalar::F16, Scalar::F32) | (Scalar::F32, Scalar::F16) if x.features().f16_conversions => return None,
        (Scalar::F16, _) => widen(x).convert(to),
        (Scalar::F64, _) => {
            let high = x.convert(Scalar::F32);
            // What is lost may underflow, but only where the result is zero either way.
            narrow(Pair { high, low: (x - high.convert(Scalar::F64)).convert(Scalar::F32) }.round_to_odd())
        }
        // An integer that `f32` has to round is far beyond the largest `f16`.
        _ => narrow(x.convert(Scalar::F32)),
    })
}

pub fn widen(x: Expr) -> Expr {
    if x.features().f16_conversions {
        return x.convert(Scalar::F32);
    }
    let bits = x.bits().convert(Scalar::I32);
    let magnitude = bits & (SIGN - 1);
    let moved = magnitude << EXTRA_BITS;
    let special = (moved | moved.format().exponent_mask()).float();
    let wide = magnitude.lt(INFINITY).select(moved.float() * two_to(EXTRA_BIAS), special);
    wide.flip_sign((bits << EXTRA_WIDTH).sign_bit())
}

pub fn narrow(x: Expr) -> Expr {
    if x.features().f16_conversions {
        return x.convert(Scalar::F16);
    }
    let a = x.abs();
    // One ULP of 0.5 in `f32` is the smallest subnormal `f16`, so this addition does the rounding.
    let subnormal = (a + 0.5).bits() - x.bits_of(0.5);
    let rebiased = a.bits() - (EXTRA_BIAS << x.format().fraction_bits);
    let to_even = ((a.bits() >> EXTRA_BITS) & 1) + ((1 << (EXTRA_BITS - 1)) - 1);
    let magnitude = a.lt(Format::HALF.least_normal()).select(subnormal, (rebiased + to_even) >> EXTRA_BITS);
    let magnitude = magnitude.unless(a.gt(two_to(Format::HALF.bias + 1)), INFINITY).unless(x.nan(), QUIET_NAN);
    (magnitude | (x.sign_bit() >> EXTRA_WIDTH)).convert(Scalar::U16).bitcast(Scalar::F16)
}
