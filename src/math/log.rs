//! Logarithms and inverse hyperbolic functions. All write their argument as `2^n m`, with `√½ <= m < √2`.

use super::coefficients::{
    LN_2_PIECES, LOG_COARSE, LOG_FINE, LOG_RATIO, LOG_RATIO_TAIL, LOG10_2_PIECES, TWO_THIRDS_PIECES,
};
use super::exact::{Pair, residual};
use super::expr::{Expr, Table};
use super::format::{ShiftedInteger, two_to};
use crate::ir::Scalar;
use crate::ir::expr::rarely;
use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, LOG10_E};

/// `n` and `m` of a positive normal number. Whatever `x` is, `m` is in its range.
fn decompose_normal(x: Expr) -> [Expr; 2] {
    let format = x.format();
    let least = x.bits_of(FRAC_1_SQRT_2);
    let (n, moved) = if x.is_single() {
        let moved = x.bits() - least;
        ((moved.signed_bits() >> format.fraction_bits).convert(Scalar::F32), moved)
    } else {
        // AVX2 can neither convert 64-bit integers nor shift them with their sign.
        let moved = x.bits() + (x.bits_of(1.0) - least);
        ((moved >> format.fraction_bits).small_to_float(format.bias), moved)
    };
    [n, ((moved & format.fraction_mask()) + least).float()]
}

/// Whether `x` is anything but a positive normal number, in one signed comparison.
fn is_unusual(x: Expr) -> Expr {
    let to_lowest = x.bits_of(-0.0) - x.bits_of(x.format().least_normal());
    (x.bits() + to_lowest).signed_bits().gt((x.bits_of(f64::INFINITY) + to_lowest - 1).signed_bits())
}

/// `n` and `m`. If the logarithm of `x` is infinite or NaN then so is `n`, and it carries that into any result.
pub fn decompose(x: Expr) -> [Expr; 2] {
    rarely(is_unusual(x), decompose_normal(x), || {
        let shift = x.format().fraction_bits;
        let [n, m] = decompose_normal(x * two_to(shift));
        let n = (n - shift as f64).unless(!x.finite(), x);
        [n.unless(x.eq(0.0), f64::NEG_INFINITY).unless(x.lt(0.0), f64::NAN), m]
    })
}

/// `log1p(f)` for `f = m - 1`. The coarse fit uses up the whole error budget, so only `log` itself may pass that.
fn log1p_reduced<'a>(f: Expr<'a>, fit: &Table) -> Expr<'a> {
    if f.is_single() {
        return (f * f).mul_add(f.polynomial(fit), f);
    }
    // In `f64` a division saves a dozen terms. The leading term `2s` is `f - s f`, which hides the error of `s`.
    let s = f / (f + 2.0);
    let z = s * s;
    s.mul_add(z.mul_add(z.polynomial(fit), -f), f)
}

/// `log(2^n (1 + f))`
fn recombine<'a>(n: Expr<'a>, f: Expr<'a>) -> Expr<'a> {
    n.mul_add(LN_2, log1p_reduced(f, &LOG_FINE))
}

pub fn log(x: Expr) -> Expr {
    let [n, m] = decompose(x);
    n.mul_add(LN_2, log1p_reduced(m - 1.0, &LOG_COARSE))
}

pub fn log2(x: Expr) -> Expr {
    let [n, m] = decompose(x);
    log1p_reduced(m - 1.0, &LOG_FINE).mul_add(LOG2_E, n)
}

pub fn log10(x: Expr) -> Expr {
    let [n, m] = decompose(x);
    let log10_2 = x.numbers(&LOG10_2_PIECES);
    n.mul_add(log10_2[0], log1p_reduced(m - 1.0, &LOG_FINE).mul_add(LOG10_E, n * log10_2[1]))
}

/// `n` and `f` such that `1 + x = 2^n (1 + f)`, without the rounding error of that sum.
fn decompose_successor(x: Expr) -> [Expr; 2] {
    let sum = x + 1.0;
    let [n, m] = decompose(sum);
    // The limits keep a huge, infinite or NaN argument from spoiling a correction that it does not need.
    let large = two_to(x.format().fraction_bits + 1);
    let lost = x.constant(0.0).unless(x.abs().lt(large), x - (sum - 1.0));
    let inverse = ShiftedInteger::nearest(-n.at_most(64.0), x.format().bias).power_of_two(0);
    [n, lost.mul_add(inverse, m - 1.0)]
}

pub fn log1p(x: Expr) -> Expr {
    let [n, f] = decompose_successor(x);
    recombine(n, f).unless(x.eq(0.0), x)
}

/// `log1p(small)`, or `log(2x)` where `x` is so large that the two agree and `small` might have overflowed.
fn inverse_hyperbolic<'a>(x: Expr<'a>, small: Expr<'a>) -> Expr<'a> {
    let large = x.gt(two_to(x.format().fraction_bits + 1));
    let [n, f] = decompose_successor(small.unless(large, x));
    recombine(n.unless(large, n + 1.0), f)
}

pub fn asinh(x: Expr) -> Expr {
    let a = x.abs();
    inverse_hyperbolic(a, a.mul_add(a / (a.mul_add(a, 1.0).sqrt() + 1.0), a)).copysign(x)
}

pub fn acosh(x: Expr) -> Expr {
    let t = x - 1.0;
    inverse_hyperbolic(x, t + t.mul_add(t, t + t).sqrt()).unless(x.lt(1.0), f64::NAN)
}

pub fn atanh(x: Expr) -> Expr {
    let a = x.abs();
    let [n, f] = decompose_successor((a + a) / (1.0 - a));
    recombine(n, f) * x.constant(0.5).copysign(x)
}

/// `log(x)` with extra precision for `pow`, which loses as many bits as an exponent has.
pub fn log_as_pair(x: Expr) -> Pair {
    let [n, m] = decompose(x);
    // log(m) = 2s + ⅔ s³ + ..., where s = (m - 1) / (m + 1).
    let f = m - 1.0;
    let inverse = 1.0 / (m + 1.0);
    let s = f * inverse;
    let s_low = residual(s.mul_add(-2.0, f), s, f) * inverse;
    let z = s * s;
    let ln_2 = x.numbers(&LN_2_PIECES);
    let head = Pair::ordered_sum(n * ln_2[0], s + s);
    let low = n.mul_add(ln_2[1], s_low.mul_add(z.mul_add(2.0, 2.0), head.low));
    if x.is_single() && x.features().fma {
        // An `f32` exponent is short enough for the rest of the series to need no second word.
        let cube = s * z;
        let series = z.polynomial(&LOG_RATIO);
        let high = cube.mul_add(series, head.high);
        return Pair { high, low: low + cube.mul_add(series, head.high - high) };
    }
    let tail = series_tail(s);
    let sum = Pair::ordered_sum(head.high, tail.high);
    Pair { high: sum.high, low: low + tail.low + sum.low }
}

/// `log((1 + s) / (1 - s)) - 2s`
fn series_tail(s: Expr) -> Pair {
    let square = Pair::product(s, s);
    let cube = Pair::product(square.high, s);
    let cube_low = square.low.mul_add(s, cube.low);
    let two_thirds = s.numbers(&TWO_THIRDS_PIECES);
    let rest = square.high.mul_add(square.high.polynomial(&LOG_RATIO_TAIL), two_thirds[1]);
    let series = Pair::ordered_sum(s.constant(two_thirds[0]), rest);
    let tail = Pair::product(cube.high, series.high);
    Pair { high: tail.high, low: cube.high.mul_add(series.low, cube_low.mul_add(series.high, tail.low)) }
}
