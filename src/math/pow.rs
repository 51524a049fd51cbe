//! `pow(x, y)` as `exp(y log|x|)`, with the logarithm and the product in two words.

use super::exact::Pair;
use super::exp::{exp_of_pair, exponent_limit};
use super::expr::Expr;
use super::log::log_as_pair;
use crate::ir::expr::rarely;
use std::f64::consts::LN_2;

pub fn pow<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    if let Some(exponent) = y.known()
        && let Some(result) = simple_power(x, exponent.as_float())
    {
        return result;
    }
    let log = log_as_pair(x.abs());
    let product = Pair::product(y, log.high);
    let (n, factor) = exp_of_pair(Pair { high: product.high, low: y.mul_add(log.low, product.low) });
    let magnitude = n.scale(factor);
    // A zero, infinite or NaN operand makes the product infinite or NaN, unless the result is right as it is.
    let in_range = product.high.abs().lt(exponent_limit(x) * LN_2);
    let [result] = rarely(!in_range | x.has_sign(), [magnitude], || {
        let extreme = (product.high * f64::INFINITY).at_least(0.0);
        let is_one = y.eq(0.0) | x.eq(1.0) | (x.eq(-1.0) & y.infinite());
        let is_whole = |value: Expr<'a>| value.trunc().eq(value);
        let magnitude = magnitude.unless(!in_range, extreme);
        let is_odd_power = is_whole(y) & !is_whole(y * 0.5);
        let signed = magnitude.unless(is_odd_power, magnitude.copysign(x));
        let is_undefined = x.lt(0.0) & x.finite() & !is_whole(y);
        [signed.unless(is_undefined, f64::NAN).unless(is_one, 1.0)]
    });
    result
}

/// The powers that three roundings or fewer can make, with no overflow on the way to a finite result.
fn simple_power(x: Expr, exponent: f64) -> Option<Expr> {
    // Unlike `sqrt`, `pow` takes -0 and -∞ to positive results.
    let root = || x.sqrt().abs().unless(x.eq(f64::NEG_INFINITY), f64::INFINITY);
    Some(match exponent {
        -2.0 => (1.0 / x) * (1.0 / x),
        -1.5 => (1.0 / x).abs() / root(),
        -1.0 => 1.0 / x,
        -0.5 => 1.0 / root(),
        0.0 => x.constant(1.0),
        0.5 => root(),
        1.0 => x,
        1.5 => x.abs() * root(),
        2.0 => x * x,
        3.0 => x * x * x,
        4.0 => (x * x) * (x * x),
        _ => return None,
    })
}
