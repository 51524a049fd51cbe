//! Exponentials and hyperbolic functions. All write `x` as `n log(2) + r`, with a whole `n` and `|r| <= log(2) / 2`.

use super::coefficients::{COSH, EXP, EXP2, EXPM1, LN_2_PIECES, SINH};
use super::exact::Pair;
use super::expr::Expr;
use super::format::{ShiftedInteger, two_to};
use std::f64::consts::{LN_2, LOG2_E};

/// The largest `|n|` that is passed to [`ShiftedInteger::scale`]. It is a little under twice the bias, so that both of
/// its factors are normal. That is far into overflow and underflow, so an argument that is clamped to it makes no
/// subnormal numbers, which are slow on some processors.
pub fn exponent_limit(x: Expr) -> f64 {
    (2 * x.format().bias - 10) as f64
}

/// Splits `x` into `n` and `r`. `offset` is as for [`ShiftedInteger::nearest`].
fn reduce(x: Expr, offset: i64) -> (ShiftedInteger, Expr) {
    let n = ShiftedInteger::nearest_product(x, LOG2_E, offset);
    let mut r = x;
    for piece in x.numbers(&LN_2_PIECES) {
        r = n.float().mul_add(-piece, r);
    }
    (n, r)
}

fn expm1_reduced(r: Expr) -> Expr {
    (r * r).mul_add(r.polynomial(&EXPM1), r)
}

pub fn exp(x: Expr) -> Expr {
    let limit = exponent_limit(x) * LN_2;
    let (n, r) = reduce(x.at_least(-limit).at_most(limit), 2 * x.format().bias);
    n.scale(r.polynomial(&EXP).mul_add(r, 1.0))
}

pub fn exp2(x: Expr) -> Expr {
    let x = x.at_least(-exponent_limit(x)).at_most(exponent_limit(x));
    let n = ShiftedInteger::nearest(x, 2 * x.format().bias);
    let r = x - n.float();
    n.scale(r.polynomial(&EXP2).mul_add(r, 1.0))
}

/// `exp(x)` as `2^n` and a factor near 1, for `n` within [`exponent_limit`]. The error before the factor's last
/// rounding is under half an ULP, so a result that can be exact is.
pub fn exp_of_pair(x: Pair) -> (ShiftedInteger, Expr) {
    let n = ShiftedInteger::nearest_product(x.high, LOG2_E, 2 * x.high.format().bias);
    let ln_2 = x.high.numbers(&LN_2_PIECES);
    let (high, low) = (n.float().mul_add(-ln_2[0], x.high), n.float().mul_add(-ln_2[1], x.low));
    let r = high + low;
    (n, (r * r).mul_add(r.polynomial(&EXPM1), low) + high + 1.0)
}

/// Whether `x` is so small that `x + x²` rounds to `x`.
fn is_tiny(x: Expr) -> Expr {
    x.abs().lt(two_to(-x.format().fraction_bits - 2))
}

pub fn expm1(x: Expr) -> Expr {
    let format = x.format();
    let rounds_to_minus_one = -(format.fraction_bits + 4) as f64 * LN_2;
    let overflows = (format.bias as f64 + 1.25) * LN_2;
    let clamped = x.at_least(rounds_to_minus_one).at_most(overflows);
    let (n, r) = reduce(clamped, format.bias - 1);
    // `2^n` may overflow where the result does not.
    let half = n.power_of_two(-1);
    (half.mul_add(expm1_reduced(r), half - 0.5) * 2.0).unless(is_tiny(x), x)
}

/// `expm1(x)` for functions that level off as `|x|` grows: `n` must be small, and the error grows with it.
pub fn expm1_moderate(x: Expr) -> Expr {
    let n = ShiftedInteger::nearest_product(x, LOG2_E, x.format().bias);
    let power = n.power_of_two(0);
    power.mul_add(expm1_reduced(n.float().mul_add(-LN_2, x)), power - 1.0)
}

pub fn tanh(x: Expr) -> Expr {
    // From here on the result rounds to 1.
    let a = x.abs().at_most(if x.is_single() { 10.0 } else { 20.0 });
    let e = expm1_moderate(a + a);
    (e / (e + 2.0)).flip_sign(x.sign_bit())
}

/// The parts of `|x| = n log(2) + r` that the addition theorems need. They cost less than dividing by `exp(x)`.
struct Hyperbolic<'a> {
    /// `sinh(n log(2)) / 2`. The whole of it may overflow where the result does not.
    half_sinh_n: Expr<'a>,
    half_cosh_n: Expr<'a>,
    sinh_r: Expr<'a>,
    cosh_r_minus_1: Expr<'a>,
}

fn hyperbolic(x: Expr) -> Hyperbolic {
    let format = x.format();
    let overflows = (format.bias as f64 + 2.25) * LN_2;
    let (n, r) = reduce(x.abs().at_most(overflows), format.bias - 2);
    let up = n.power_of_two(-2);
    // `1 / (16 up)`, stopped before it underflows but after it has ceased to matter.
    let down = (x.bits_of(0.25) + x.bits_of(0.25) - up.at_most(two_to(format.fraction_bits)).bits()).float();
    let z = r * r;
    Hyperbolic {
        half_sinh_n: up - down,
        half_cosh_n: up + down,
        sinh_r: (r * z).mul_add(z.polynomial(&SINH), r),
        cosh_r_minus_1: z * z.polynomial(&COSH),
    }
}

pub fn sinh(x: Expr) -> Expr {
    let h = hyperbolic(x);
    let half = h.half_cosh_n.mul_add(h.sinh_r, h.half_sinh_n * h.cosh_r_minus_1) + h.half_sinh_n;
    (half + half).flip_sign(x.sign_bit()).unless(is_tiny(x), x)
}

pub fn cosh(x: Expr) -> Expr {
    let h = hyperbolic(x);
    let half = h.half_sinh_n.mul_add(h.sinh_r, h.half_cosh_n * h.cosh_r_minus_1) + h.half_cosh_n;
    half + half
}
