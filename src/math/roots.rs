//! The cube root and the hypotenuse.

use super::coefficients::CBRT;
use super::exact::{Pair, residual};
use super::expr::Expr;
use super::format::{ShiftedInteger, two_to};
use super::log::decompose;
use crate::ir::expr::rarely;

pub fn cbrt(x: Expr) -> Expr {
    const CBRT_2: f64 = 1.259_921_049_894_873_2;
    let bias = x.format().bias;
    let [n, m] = decompose(x.abs());
    let third = ShiftedInteger::nearest_product(n, 1.0 / 3.0, bias);
    // What is left of the exponent is -1, 0 or 1, so a parabola gives its root.
    let rest = third.float().mul_add(-3.0, n);
    let (slope, bend) = ((CBRT_2 - 1.0 / CBRT_2) / 2.0, (CBRT_2 + 1.0 / CBRT_2) / 2.0 - 1.0);
    let guess = m.polynomial(&CBRT) * rest.mul_add(bend, slope).mul_add(rest, 1.0);
    // One step of Halley's method, from a guess that is short enough to have an exact square.
    let y = Pair::halves(guess).high;
    let cube = m * ShiftedInteger::nearest(rest, bias).power_of_two(0);
    let root = y.mul_add(residual(cube, y * y, y) / (y * y).mul_add(y + y, cube), y);
    // Only the zeros and the infinities equal their doubles, and each is its own root.
    (root * third.power_of_two(0)).copysign(x).unless((x + x).eq(x), x)
}

pub fn hypot<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let squares = |x: Expr<'a>, y: Expr<'a>| x.mul_add(x, y * y);
    let sum = squares(x, y);
    // If the sum is near underflow, overflows or is NaN, compute it again from operands that are scaled up or down.
    let shift = (x.format().bias + 1) * 3 / 4;
    let (up, down) = (two_to(shift), two_to(-shift));
    let [length] = rarely(sum.lt(down) | !sum.lt(f64::INFINITY), [sum.sqrt()], || {
        let either = |if_small: f64, if_large: f64| x.constant(if_large).unless(sum.lt(1.0), if_small);
        let length = squares(x * either(up, down), y * either(up, down)).sqrt() * either(down, up);
        // An infinity wins even over a NaN.
        [length.unless(x.infinite() | y.infinite(), f64::INFINITY)]
    });
    length
}
