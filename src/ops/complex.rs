//! Complex numbers, as arithmetic on their parts.

use super::elementwise::ConstantsAs;
use super::{Context, Term, arithmetic};
use crate::error::Result;
use crate::ir::MathFn::{Atan2, Cos, Cosh, Exp, Hypot, Log, Sin, Sinh};
use crate::ir::expr::Expr;
use crate::ir::{BinaryOp, Scalar, UnaryOp, Value};

/// An operation's definition on complex numbers. It is given the real and the imaginary part of each operand in turn.
pub(super) type Define = fn(&mut Context, &[Value]) -> Term;

/// A whole power up to this is written out, in at most ten products. That is faster and rounds less than `exp` and `log`.
const MAX_MULTIPLIED_POWER: u64 = 64;

pub(super) const REAL_WANTED: &str = "a real number: take real(..), imag(..) or abs(..)";

fn number([re, im]: [Value; 2]) -> Term {
    Term::complex(re.into(), im.into())
}

fn unary(cx: &mut Context, z: &[Value], parts: impl for<'a> FnOnce([Expr<'a>; 2]) -> [Expr<'a>; 2]) -> Term {
    number(cx.ir.formulas([z[0], z[1]], parts))
}

fn binary(cx: &mut Context, z: &[Value], parts: impl for<'a> FnOnce([Expr<'a>; 4]) -> [Expr<'a>; 2]) -> Term {
    number(cx.ir.formulas([z[0], z[1], z[2], z[3]], parts))
}

/// Whether `part` is the constant +0, as the imaginary part of a real constant is.
fn is_constant_zero(cx: &Context, part: Value) -> bool {
    cx.ir.constant(part).is_some_and(|known| known.bits() == 0)
}

pub(super) fn from_parts(cx: &mut Context, operands: &[Term]) -> Result<Term> {
    cx.with_one_type(operands, ConstantsAs::F64, |cx, parts| match *parts {
        [Term::Typed(re), Term::Typed(im)] if matches!(cx.ir.scalar(re), Scalar::F32 | Scalar::F64) => {
            Ok(number([re, im]))
        }
        _ => Err(cx.needs("f32 or f64: convert it with f32(..) or f64(..)", &parts[0])),
    })
}

pub(super) fn convert(cx: &mut Context, term: &Term, part: Scalar) -> Result<Term> {
    let zero = Term::integer(0);
    let (re, im) = term.as_complex().map_or((term, &zero), |parts| (&parts[0], &parts[1]));
    Ok(number([arithmetic::convert(cx, re, part)?, arithmetic::convert(cx, im, part)?]))
}

pub(super) fn real(_: &mut Context, z: &[Value]) -> Term {
    z[0].into()
}

pub(super) fn imag(_: &mut Context, z: &[Value]) -> Term {
    z[1].into()
}

pub(super) fn abs(cx: &mut Context, z: &[Value]) -> Term {
    cx.ir.formula([z[0], z[1]], |[a, b]| a.math_with(Hypot, b)).into()
}

pub(super) fn arg(cx: &mut Context, z: &[Value]) -> Term {
    cx.ir.formula([z[0], z[1]], |[a, b]| b.math_with(Atan2, a)).into()
}

pub(super) fn arg_of_real(cx: &mut Context, x: &[Value]) -> Value {
    cx.ir.formula([x[0]], |[x]| x.constant(0).math_with(Atan2, x))
}

pub(super) fn is_nan(cx: &mut Context, z: &[Value]) -> Term {
    cx.ir.formula([z[0], z[1]], |[a, b]| a.nan() | b.nan()).into()
}

pub(super) fn is_inf(cx: &mut Context, z: &[Value]) -> Term {
    cx.ir.formula([z[0], z[1]], |[a, b]| a.infinite() | b.infinite()).into()
}

pub(super) fn is_finite(cx: &mut Context, z: &[Value]) -> Term {
    cx.ir.formula([z[0], z[1]], |[a, b]| a.finite() & b.finite()).into()
}

pub(super) fn conj(cx: &mut Context, z: &[Value]) -> Term {
    unary(cx, z, |[a, b]| [a, -b])
}

pub(super) fn negate(cx: &mut Context, z: &[Value]) -> Term {
    unary(cx, z, |[a, b]| [-a, -b])
}

pub(super) fn add(cx: &mut Context, z: &[Value]) -> Term {
    binary(cx, z, |[a, b, c, d]| [a + c, b + d])
}

pub(super) fn subtract(cx: &mut Context, z: &[Value]) -> Term {
    binary(cx, z, |[a, b, c, d]| [a - c, b - d])
}

fn product<'a>([a, b]: [Expr<'a>; 2], [c, d]: [Expr<'a>; 2]) -> [Expr<'a>; 2] {
    [a * c - b * d, a * d + b * c]
}

pub(super) fn multiply(cx: &mut Context, z: &[Value]) -> Term {
    match (is_constant_zero(cx, z[1]), is_constant_zero(cx, z[3])) {
        (_, true) => binary(cx, z, |[a, b, c, _]| [a * c, b * c]),
        (true, _) => binary(cx, z, |[a, _, c, d]| [a * c, a * d]),
        _ => binary(cx, z, |[a, b, c, d]| product([a, b], [c, d])),
    }
}

/// Smith's method: scaling by the larger part of the divisor avoids the overflow of its square.
pub(super) fn divide(cx: &mut Context, z: &[Value]) -> Term {
    if is_constant_zero(cx, z[3]) {
        return binary(cx, z, |[a, b, c, _]| [a / c, b / c]);
    }
    binary(cx, z, |[a, b, c, d]| {
        let real_is_larger = c.abs().ge(d.abs());
        let (large, small) = (real_is_larger.select(c, d), real_is_larger.select(d, c));
        let (p, q) = (real_is_larger.select(a, b), real_is_larger.select(b, -a));
        let ratio = small.ne(0).select(small / large, 0);
        let scale = large + small * ratio;
        let signed_ratio = real_is_larger.select(ratio, -ratio);
        [(p + q * signed_ratio) / scale, (q - p * signed_ratio) / scale]
    })
}

pub(super) fn sqrt(cx: &mut Context, z: &[Value]) -> Term {
    unary(cx, z, |[a, b]| {
        let (half_a, half_b) = (a.abs() * 0.5, b * 0.5);
        let larger = (half_a + half_a.math_with(Hypot, half_b)).unary(UnaryOp::Sqrt);
        let smaller = (larger.ne(0) & !b.infinite()).select(half_b.abs() / larger, larger);
        let in_left_half = a.lt(0);
        [in_left_half.select(smaller, larger), in_left_half.select(larger, smaller).binary(BinaryOp::Copysign, b)]
    })
}

fn exponential([a, b]: [Expr<'_>; 2]) -> [Expr<'_>; 2] {
    let length = a.math(Exp);
    [length * b.math(Cos), b.eq(0).select(b, length * b.math(Sin))]
}

fn logarithm([a, b]: [Expr<'_>; 2]) -> [Expr<'_>; 2] {
    [a.math_with(Hypot, b).math(Log), b.math_with(Atan2, a)]
}

pub(super) fn exp(cx: &mut Context, z: &[Value]) -> Term {
    unary(cx, z, exponential)
}

pub(super) fn log(cx: &mut Context, z: &[Value]) -> Term {
    unary(cx, z, logarithm)
}

pub(super) fn pow(cx: &mut Context, z: &[Value]) -> Term {
    if is_constant_zero(cx, z[3])
        && let Some(exponent) = cx.ir.constant(z[2])
        && let Some(whole) = (1..=MAX_MULTIPLIED_POWER).find(|&whole| whole as f64 == exponent.as_float())
    {
        return unary(cx, z, |z| arithmetic::power(z, whole, &mut product));
    }
    binary(cx, z, |[a, b, c, d]| {
        let [re, im] = exponential(product(logarithm([a, b]), [c, d]));
        let is_zeroth_power = c.eq(0) & d.eq(0);
        let general = !(is_zeroth_power | (a.eq(0) & b.eq(0) & c.gt(0)));
        [general.select(re, is_zeroth_power.convert(a.scalar())), general.select(im, 0)]
    })
}

pub(super) fn sin(cx: &mut Context, z: &[Value]) -> Term {
    unary(cx, z, |[a, b]| [a.math(Sin) * b.math(Cosh), a.math(Cos) * b.math(Sinh)])
}

pub(super) fn cos(cx: &mut Context, z: &[Value]) -> Term {
    unary(cx, z, |[a, b]| [a.math(Cos) * b.math(Cosh), -a.math(Sin) * b.math(Sinh)])
}

pub(super) fn sinh(cx: &mut Context, z: &[Value]) -> Term {
    unary(cx, z, |[a, b]| [a.math(Sinh) * b.math(Cos), a.math(Cosh) * b.math(Sin)])
}

pub(super) fn cosh(cx: &mut Context, z: &[Value]) -> Term {
    unary(cx, z, |[a, b]| [a.math(Cosh) * b.math(Cos), a.math(Sinh) * b.math(Sin)])
}
