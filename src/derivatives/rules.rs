//! The derivative of each scalar operation.
//!
//! A rule gives the partial derivative of the result by each operand. Forward mode applies it to that operand's
//! tangent, and reverse mode to the result's adjoint, so one rule serves both. To add an operation, add a line to
//! [`partials`] or to [`math_partials`], and a case to `tests/programs/derivatives/scalars.acc`.

use crate::ir::expr::{Expr, Formula};
use crate::ir::{BinaryOp, Builder, MathFn, Op, Scalar, UnaryOp, Value};
use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LOG2_E, LOG10_E};

/// What a derivative is multiplied by on its way through an operation.
#[derive(Clone, Copy)]
enum Partial<'a> {
    Zero,
    One,
    MinusOne,
    Times(Expr<'a>),
    Over(Expr<'a>),
    /// Divides by the first, then multiplies by the second. Reverse mode shares the quotient with another operand's
    /// `Over`.
    OverAndTimes(Expr<'a>, Expr<'a>),
    /// One where the condition holds, and zero elsewhere.
    Where(Expr<'a>),
    /// Zero where the condition holds, and one elsewhere.
    Unless(Expr<'a>),
    /// One where a minimum or a maximum chooses the operand, but a half if the two operands are equal.
    Share {
        is_chosen: Expr<'a>,
        is_tie: Expr<'a>,
    },
}

use Partial::*;

/// Whether the arithmetic `op` has a derivative of zero wherever it has one.
pub fn is_piecewise_constant(op: &Op) -> bool {
    use UnaryOp::*;
    matches!(op, Op::Unary(Floor | Ceil | Trunc | Round, _) | Op::Bitcast(..))
}

/// The values that the partial derivative of `op` by that `operand` reads. Listing too many only costs memory.
pub fn read_by_partial(op: &Op, result: Value, operand: usize) -> Vec<Value> {
    match *op {
        Op::Convert(..) | Op::Unary(UnaryOp::Neg, _) | Op::Binary(BinaryOp::Add | BinaryOp::Sub, ..) => Vec::new(),
        Op::Binary(BinaryOp::Mul, left, right) | Op::Fma(left, right, _) => match operand {
            0 => vec![right],
            1 => vec![left],
            _ => Vec::new(),
        },
        Op::Binary(BinaryOp::Div, _, divisor) if operand == 0 => vec![divisor],
        Op::Select(condition, ..) => vec![condition],
        _ => [&op.operands()[..], &[result]].concat(),
    }
}

/// The partial derivative of `y = op(x)` by each of the operands `x`.
fn partials<'a>(op: &Op, x: &[Expr<'a>], y: Expr<'a>, ties: Ties) -> Vec<Partial<'a>> {
    let sign = |x: Expr<'a>| x.constant(1).copysign(x).unless(x.eq(0), 0);
    match op {
        Op::Convert(..) => vec![One],
        Op::Unary(UnaryOp::Neg, _) => vec![MinusOne],
        Op::Unary(UnaryOp::Abs, _) => vec![Times(sign(x[0]))],
        Op::Unary(UnaryOp::Sqrt, _) => vec![Over(y + y)],
        Op::Unary(UnaryOp::Rsqrt, _) => vec![Times(y * y * -0.5 * y)],
        Op::Binary(BinaryOp::Add, ..) => vec![One, One],
        Op::Binary(BinaryOp::Sub, ..) => vec![One, MinusOne],
        Op::Binary(BinaryOp::Mul, ..) => vec![Times(x[1]), Times(x[0])],
        Op::Binary(BinaryOp::Div, ..) => vec![Over(x[1]), OverAndTimes(x[1], -y)],
        Op::Binary(BinaryOp::Copysign, ..) => vec![Times(sign(x[0]) * y.constant(1).copysign(x[1])), Zero],
        Op::Binary(BinaryOp::Min | BinaryOp::Max, ..) if ties == Ties::First => {
            vec![Where(y.eq(x[0])), Unless(y.eq(x[0]))]
        }
        Op::Binary(BinaryOp::Min | BinaryOp::Max, ..) => {
            x.iter().map(|&operand| Share { is_chosen: y.eq(operand), is_tie: x[0].eq(x[1]) }).collect()
        }
        Op::Select(..) => vec![Zero, Where(x[0]), Unless(x[0])],
        Op::Fma(..) => vec![Times(x[1]), Times(x[0]), One],
        Op::Math(function, _) => math_partials(*function, x[0], x[x.len() - 1], y),
        _ => unreachable!("{op:?} has no derivative, so it is never active"),
    }
}

/// The partial derivatives of `y = function(x)`, or of `y = function(x, second)`.
fn math_partials<'a>(function: MathFn, x: Expr<'a>, second: Expr<'a>, y: Expr<'a>) -> Vec<Partial<'a>> {
    use MathFn::*;
    match function {
        Cbrt => vec![Over(y * y * 3.0)],
        Exp => vec![Times(y)],
        Exp2 => vec![Times(y * LN_2)],
        Expm1 => vec![Times(x.math(Exp))],
        Log => vec![Over(x)],
        Log2 => vec![Times(LOG2_E / x)],
        Log10 => vec![Times(LOG10_E / x)],
        Log1p => vec![Over(x + 1.0)],
        Sin => vec![Times(x.math(Cos))],
        Cos => vec![Times(-x.math(Sin))],
        Tan => vec![Times(y * y + 1.0)],
        Asin => vec![Over(((1.0 - x) * (1.0 + x)).sqrt())],
        Acos => vec![Over(-((1.0 - x) * (1.0 + x)).sqrt())],
        Atan => vec![Over(x * x + 1.0)],
        Sinh => vec![Times(x.math(Cosh))],
        Cosh => vec![Times(x.math(Sinh))],
        Tanh => vec![Times((1.0 - y) * (1.0 + y))],
        Asinh => vec![Over(x.math_with(Hypot, x.constant(1)))],
        Acosh => vec![Over((x - 1.0).sqrt() * (x + 1.0).sqrt())],
        Atanh => vec![Over((1.0 - x) * (1.0 + x))],
        Erf => vec![Times((-x * x).math(Exp) * FRAC_2_SQRT_PI)],
        Erfc => vec![Times((-x * x).math(Exp) * -FRAC_2_SQRT_PI)],
        Atan2 => {
            let radius = x.math_with(Hypot, second);
            let radius = radius.unless(radius.eq(0), 1);
            vec![Times(second / radius / radius), Times(-x / radius / radius)]
        }
        // At the origin the divisor is replaced and not the quotient, so that a second derivative meets no NaN.
        Hypot => [x, second].map(|leg| Times(leg / y.unless(y.eq(0), 1))).into(),
        Pow => {
            let lower = (second - 1.0).unless(second.eq(0) & x.eq(0), 0);
            vec![Times(second * x.math_with(Pow, lower)), Times(y * x.unless(x.eq(0), 1).math(Log))]
        }
        Fmod => vec![One, Times(-((x - y) / second).round())],
    }
}

/// Which operand gets the derivative of a minimum or a maximum of equal operands.
#[derive(Clone, Copy, PartialEq)]
pub enum Ties {
    /// Each gets half.
    Halves,
    /// The first gets all. An operator needs this, so that its derivative does not depend on how a fold is associated.
    First,
}

/// What becomes of a derivative of zero where its factor is infinite or NaN. A *strong* zero stays zero.
#[derive(Clone, Copy, PartialEq)]
pub enum Zeros {
    /// It becomes NaN, as IEEE 754 has it.
    Ieee,
    /// It stays zero, by a test of the derivative alone. This code has the wrong derivative wherever the test holds.
    Strong,
    /// It stays zero, by a test that also looks at the product. This code may be differentiated again.
    StrongDifferentiable,
}

/// An arithmetic operation, with its operands and its result.
pub struct Arithmetic<'a> {
    pub op: &'a Op,
    pub operands: &'a [Value],
    pub result: Value,
    pub ties: Ties,
    pub zeros: Zeros,
}

impl Arithmetic<'_> {
    /// `derivative` times the partial derivative by that `operand`, converted to `scalar`. `None` means zero.
    pub fn chain(&self, b: &mut Builder, operand: usize, derivative: Value, scalar: Scalar) -> Option<Value> {
        let formula = Formula::new(b, ());
        let operands: Vec<Expr> = self.operands.iter().map(|&value| formula.expr(value)).collect();
        let derivative = formula.expr(derivative);
        let chained = match partials(self.op, &operands, formula.expr(self.result), self.ties)[operand] {
            Zero => return None,
            One => derivative,
            MinusOne => -derivative,
            Times(factor) => self.times(derivative, factor),
            Over(divisor) => self.over(derivative, divisor),
            OverAndTimes(divisor, factor) => self.times(self.over(derivative, divisor), factor),
            Where(condition) => condition.select(derivative, 0),
            Unless(condition) => derivative.unless(condition, 0),
            Share { is_chosen, is_tie } => is_chosen.select(is_tie.select(derivative * 0.5, derivative), 0),
        };
        Some(chained.convert(scalar).value)
    }

    /// Zeros need no care where either operand is a constant that is finite and not zero.
    fn zeros_between(&self, derivative: Expr, factor: Expr) -> Zeros {
        let is_harmless = |operand: Expr| operand.known().is_some_and(|known| known.as_float().is_normal());
        if is_harmless(derivative) || is_harmless(factor) { Zeros::Ieee } else { self.zeros }
    }

    fn times<'a>(&self, derivative: Expr<'a>, factor: Expr<'a>) -> Expr<'a> {
        match self.zeros_between(derivative, factor) {
            Zeros::Ieee => derivative * factor,
            // The product stays last, so that it can fuse with a sum.
            Zeros::Strong => derivative * factor.unless(derivative.eq(0), 0),
            Zeros::StrongDifferentiable => with_strong_zero(derivative, derivative * factor),
        }
    }

    fn over<'a>(&self, derivative: Expr<'a>, divisor: Expr<'a>) -> Expr<'a> {
        match self.zeros_between(derivative, divisor) {
            Zeros::Ieee => derivative / divisor,
            Zeros::Strong => (derivative / divisor).unless(derivative.eq(0), 0),
            Zeros::StrongDifferentiable => with_strong_zero(derivative, derivative / divisor),
        }
    }
}

/// `product`, with the NaN of a zero `factor` replaced by zero.
pub fn with_strong_zero<'a>(factor: Expr<'a>, product: Expr<'a>) -> Expr<'a> {
    product.unless(factor.eq(0) & product.nan(), 0)
}

/// `first + second`, except that `select(c, x, 0) + select(c, 0, y)` becomes `select(c, x, y)`.
pub fn add(b: &mut Builder, first: Value, second: Value) -> Value {
    let zero = b.zero(b.scalar(first));
    for (one, other) in [(first, second), (second, first)] {
        if let Some(&Op::Select(condition, then, one_otherwise)) = b.producing_op(one)
            && let Some(&Op::Select(other_condition, other_then, otherwise)) = b.producing_op(other)
            && other_condition == condition
            && one_otherwise == zero
            && other_then == zero
        {
            return b.select(condition, then, otherwise);
        }
    }
    b.add(first, second)
}
