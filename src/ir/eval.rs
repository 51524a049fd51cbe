//! Evaluates arithmetic instructions, for constant folding and `interp`.

use super::{Constant, MathFn, Op, Value};

pub use accel_runtime::scalar::eval::{binary, compare, convert, unary};

/// Evaluates an operation for which [`Op::is_arithmetic`] holds.
pub fn arithmetic(op: &Op, get: impl Fn(Value) -> Constant) -> Constant {
    if let Op::Math(function, operands) = op {
        let (first, last) = (get(operands[0]), get(operands[operands.len() - 1]));
        return Constant::from_float(first.scalar(), math(*function, first.as_float(), last.as_float()));
    }
    op.as_arithmetic(|operand| operand).expect("the operation is arithmetic").evaluate(get)
}

/// `y` is ignored by the functions of one argument.
pub fn math(function: MathFn, x: f64, y: f64) -> f64 {
    match function {
        MathFn::Cbrt => x.cbrt(),
        MathFn::Exp => x.exp(),
        MathFn::Exp2 => x.exp2(),
        MathFn::Expm1 => x.exp_m1(),
        MathFn::Log => x.ln(),
        MathFn::Log2 => x.log2(),
        MathFn::Log10 => x.log10(),
        MathFn::Log1p => x.ln_1p(),
        MathFn::Sin => x.sin(),
        MathFn::Cos => x.cos(),
        MathFn::Tan => x.tan(),
        MathFn::Asin => x.asin(),
        MathFn::Acos => x.acos(),
        MathFn::Atan => x.atan(),
        MathFn::Sinh => x.sinh(),
        MathFn::Cosh => x.cosh(),
        MathFn::Tanh => x.tanh(),
        // The standard library's inverse hyperbolic functions lose accuracy, and it has no error function.
        MathFn::Asinh => libm::asinh(x),
        MathFn::Acosh if x < 1.0 => f64::NAN,
        MathFn::Acosh => libm::acosh(x),
        MathFn::Atanh => libm::atanh(x),
        MathFn::Erf => libm::erf(x),
        MathFn::Erfc => libm::erfc(x),
        MathFn::Atan2 => x.atan2(y),
        MathFn::Hypot => x.hypot(y),
        MathFn::Pow => x.powf(y),
        MathFn::Fmod => x % y,
    }
}
