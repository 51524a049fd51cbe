//! The math library: float functions, `f16` arithmetic and the fused multiply-add, written out as plain arithmetic.
//!
//! An expansion calls nothing, so it inlines at any lane width on every target. It branches only for arguments that
//! are rare, and stays within 4 ULP with or without a fused multiply-add. `docs/math.md` lists the errors.

mod bfloat16;
mod coefficients;
mod erf;
mod exact;
mod exp;
mod expr;
mod float16;
mod fma;
mod fmod;
mod format;
mod inverse_trig;
mod log;
mod pow;
mod roots;
#[cfg(test)]
mod tests;
mod trig;

use crate::ir::{Builder, MathFn, Op, Scalar, Value};
use expr::{Expr, Formula};

/// What the target can do in hardware.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Features {
    /// [`Op::Fma`] in `f32` and `f64`.
    pub fma: bool,
    /// [`Op::Convert`] between `f16` and `f32`.
    pub f16_conversions: bool,
}

/// Builds the value of `op`, whose operands are in `b`, unless a target with `features` can run it as it is.
///
/// What is built needs no further expansion, and its multiplies and adds must not be fused afterwards. It has no
/// [`Op::Math`], and touches 16-bit floats only to select, to bitcast, and to convert `f16` as `features` allow.
pub fn expand(b: &mut Builder, op: &Op, features: Features) -> Option<Value> {
    if !op.is_arithmetic() {
        return None;
    }
    let has = |scalar| {
        matches!(*op, Op::Convert(to, _) if to == scalar) || op.operands().iter().any(|&x| b.scalar(x) == scalar)
    };
    let expand = if has(Scalar::BF16) {
        bfloat16::expand
    } else if has(Scalar::F16) {
        float16::expand
    } else {
        expand_wide
    };
    let formula = Formula::new(b, features);
    let result = expand(&formula, op);
    result.map(|result| result.value)
}

/// [`expand`] for every type but the floats of 16 bits.
fn expand_wide<'a>(formula: &'a Formula<'a>, op: &Op) -> Option<Expr<'a>> {
    match *op {
        Op::Math(function, ref operands) => {
            Some(apply(function, formula.expr(operands[0]), formula.expr(operands[function.arity() - 1])))
        }
        Op::Fma(a, b, c) if !formula.context.fma => {
            Some(fma::emulate(formula.expr(a), formula.expr(b), formula.expr(c)))
        }
        _ => None,
    }
}

/// Runs `op`, whose operands are 16-bit floats, in `f32`. The caller narrows the result if that is an `f32`.
fn expand_widened<'a>(formula: &'a Formula<'a>, op: &Op, widen: fn(Expr<'a>) -> Expr<'a>) -> Expr<'a> {
    let mut wide = op.clone();
    wide.map_operands(|operand| widen(formula.expr(operand)).value);
    expand_wide(formula, &wide).unwrap_or_else(|| formula.pure(wide))
}

/// `y` is ignored by the functions of one argument.
fn apply<'a>(function: MathFn, x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    match function {
        MathFn::Cbrt => roots::cbrt(x),
        MathFn::Exp => exp::exp(x),
        MathFn::Exp2 => exp::exp2(x),
        MathFn::Expm1 => exp::expm1(x),
        MathFn::Log => log::log(x),
        MathFn::Log2 => log::log2(x),
        MathFn::Log10 => log::log10(x),
        MathFn::Log1p => log::log1p(x),
        MathFn::Sin => trig::sin(x),
        MathFn::Cos => trig::cos(x),
        MathFn::Tan => trig::tan(x),
        MathFn::Asin => inverse_trig::asin(x),
        MathFn::Acos => inverse_trig::acos(x),
        MathFn::Atan => inverse_trig::atan(x),
        MathFn::Sinh => exp::sinh(x),
        MathFn::Cosh => exp::cosh(x),
        MathFn::Tanh => exp::tanh(x),
        MathFn::Asinh => log::asinh(x),
        MathFn::Acosh => log::acosh(x),
        MathFn::Atanh => log::atanh(x),
        MathFn::Erf => erf::erf(x),
        MathFn::Erfc => erf::erfc(x),
        MathFn::Atan2 => inverse_trig::atan2(x, y),
        MathFn::Hypot => roots::hypot(x, y),
        MathFn::Pow => pow::pow(x, y),
        MathFn::Fmod => fmod::fmod(x, y),
    }
}
