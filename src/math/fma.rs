//! The correctly rounded `a * b + c` from operations that each round.

use super::exact::Pair;
use super::exp::exponent_limit;
use super::expr::Expr;
use super::format::ShiftedInteger;
use crate::ir::Scalar;

pub fn emulate<'a>(a: Expr<'a>, b: Expr<'a>, c: Expr<'a>) -> Expr<'a> {
    if a.is_single() {
        let [a, b, c] = [a, b, c].map(|x| x.convert(Scalar::F64));
        widened(a, b, c).convert(Scalar::F32)
    } else {
        double(a, b, c)
    }
}

/// `a * b + c` for operands that were widened from a format of half the width, so that the product is exact. The result
/// is rounded to odd, so that narrowing it again rounds correctly.
pub fn widened<'a>(a: Expr<'a>, b: Expr<'a>, c: Expr<'a>) -> Expr<'a> {
    Pair::sum(a * b, c).round_to_odd()
}

/// Boldo and Melquiond's sum of three numbers, on operands that are scaled so that nothing overflows or underflows.
fn double<'a>(a: Expr<'a>, b: Expr<'a>, c: Expr<'a>) -> Expr<'a> {
    /// A term that is this many bits below the other can only break a tie.
    const FAR: f64 = 120.0;
    let [(a_mantissa, a_exponent), (b_mantissa, b_exponent), (c_mantissa, c_exponent)] =
        [a, b, c].map(Expr::mantissa_and_exponent);
    let exponent = a_exponent + b_exponent;
    let gap = c_exponent - exponent;
    let addend = scale(c_mantissa, gap.at_least(-FAR)).unless(c.eq(0.0), c);

    let product = Pair::product(a_mantissa, b_mantissa);
    let head = Pair::sum(addend, product.high);
    let sum = Pair::sum(head.high, Pair::sum(head.low, product.low).round_to_odd());
    let result = scale_pair(sum, exponent).unless(sum.high.eq(0.0), 0.0);

    let is_ordinary = |x: Expr<'a>| x.finite() & !x.eq(0.0);
    let addend_wins = !c.finite() | (gap.gt(FAR) & !c.eq(0.0));
    result.unless(addend_wins, c).unless(!(is_ordinary(a) & is_ordinary(b)), a * b + c)
}

/// `x * 2^exponent`, for `x` near 1 and any whole exponent.
fn scale<'a>(x: Expr<'a>, exponent: Expr<'a>) -> Expr<'a> {
    let limit = exponent_limit(x);
    ShiftedInteger::nearest(exponent.at_least(-limit).at_most(limit), 2 * x.format().bias).scale(x)
}

/// `x * 2^exponent`, rounded once even if it is subnormal.
fn scale_pair<'a>(x: Pair<'a>, exponent: Expr<'a>) -> Expr<'a> {
    let format = exponent.format();
    let (mantissa, own_exponent) = x.high.mantissa_and_exponent();
    let exponent = exponent + own_exponent;
    let result = scale(mantissa, exponent);
    // `x.low` matters only if `x.high` lay halfway between two subnormal numbers.
    let dropped = mantissa - scale(result, -exponent);
    let halfway = scale(mantissa.constant(1.0), -(format.bias + format.fraction_bits) as f64 - exponent);
    let wrong_way = dropped.abs().eq(halfway) & (dropped * x.low).gt(0.0);
    result.unless(wrong_way, scale(mantissa + dropped, exponent))
}
