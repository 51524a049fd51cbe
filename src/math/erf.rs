//! The error function and its complement, each by one formula for all arguments, so that no lane waits for another.

use super::coefficients::{ERF, ERFC, ERFC_DENOMINATOR, SQRT_PI};
use super::exact::{Pair, precise_mul_add};
use super::exp::{exp_of_pair, expm1_moderate};
use super::expr::Expr;

pub fn erf(x: Expr) -> Expr {
    // From here on the result rounds to 1.
    let a = x.abs().at_most(if x.is_single() { 4.0 } else { 6.0 });
    expm1_moderate((-a).mul_add(a.polynomial(&ERF), -a)).copysign(x)
}

pub fn erfc(x: Expr) -> Expr {
    // From here on `exp(-x²)` underflows to 0.
    let a = x.abs().at_most(if x.is_single() { 10.5 } else { 27.5 });
    let (n, gaussian) = exp_of_pair(Pair::product(-a, a));
    // The ratio makes at most a fifth of the divisor, which damps its rounding errors.
    let ratio = a.polynomial(&ERFC) / a.polynomial(&ERFC_DENOMINATOR);
    let divisor = precise_mul_add(a, x.constant(x.numbers(&SQRT_PI)[0]), (-a).mul_add(ratio, 1.0));
    let tail = n.scale(gaussian / divisor);
    tail.unless(x.has_sign(), 2.0 - tail)
}
