//! The exact remainder, by long division with almost a whole mantissa for each digit.

use super::exact::residual;
use super::expr::Expr;
use super::format::two_to;
use crate::ir::expr::{rarely, repeat_while};

pub fn fmod<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let format = x.format();
    let (dividend, divisor) = (x.abs(), y.abs());
    let digit_bits = format.fraction_bits - 2;
    let needs_digits = |rest: Expr<'a>| rest.gt(divisor * two_to(digit_bits));
    let [rest] = rarely(needs_digits(dividend), [dividend], || {
        let (mantissa, _) = divisor.mantissa_and_exponent();
        let take_digit = |rest: Expr<'a>| {
            let binade = (rest.bits() & format.exponent_mask()).float();
            remainder(rest, (mantissa * binade * two_to(-digit_bits)).at_least(divisor))
        };
        [repeat_while(dividend, |rest| needs_digits(rest) & divisor.gt(0.0), take_digit)]
    });
    remainder(rest, divisor).copysign(x).unless(dividend.lt(divisor), x)
}

/// The exact remainder of positive numbers whose quotient fits in a mantissa.
fn remainder<'a>(dividend: Expr<'a>, divisor: Expr<'a>) -> Expr<'a> {
    // The division may round up to the next whole number, but never down past one.
    let quotient = (dividend / divisor).trunc();
    let rest = if dividend.features().fma {
        residual(dividend, divisor, quotient)
    } else {
        // The parts of the product could overflow in the highest binade.
        let scale = dividend.constant(1.0).unless(divisor.gt(1.0), 0.5);
        residual(dividend * scale, divisor * scale, quotient) / scale
    };
    rest.unless(rest.lt(0.0), rest + divisor)
}
