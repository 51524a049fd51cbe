//! Inverse trigonometric functions.

use super::coefficients::{ASIN, ATAN};
use super::expr::Expr;
use std::f64::consts::{FRAC_PI_2, PI};

/// Returns whether `|x| > ½`, and an angle. If so, the angle is `acos|x| / 2`, which is `asin(√((1 - |x|) / 2))`.
/// Otherwise it is `asin|x|`.
fn small_angle(x: Expr) -> (Expr, Expr) {
    let a = x.abs();
    let steep = a.gt(0.5);
    let z = steep.select(a.mul_add(-0.5, 0.5), a * a);
    let sine = steep.select(z.sqrt(), a);
    (steep, (sine * z).mul_add(z.polynomial(&ASIN), sine))
}

pub fn asin(x: Expr) -> Expr {
    let (steep, angle) = small_angle(x);
    angle.unless(steep, angle.mul_add(-2.0, FRAC_PI_2)).flip_sign(x.sign_bit())
}

pub fn acos(x: Expr) -> Expr {
    let (steep, angle) = small_angle(x);
    let angle = angle.flip_sign(x.sign_bit());
    steep.select(angle.mul_add(2.0, x.constant(0.0).unless(x.has_sign(), PI)), FRAC_PI_2 - angle)
}

/// The angle of a slope in `[0, 1]`, or its complement where `steep`.
fn first_quadrant<'a>(slope: Expr<'a>, steep: Expr<'a>) -> Expr<'a> {
    let z = slope * slope;
    let angle = (slope * z).mul_add(z.polynomial(&ATAN), slope);
    angle.unless(steep, FRAC_PI_2 - angle)
}

pub fn atan(x: Expr) -> Expr {
    let a = x.abs();
    first_quadrant(a.at_most(1.0 / a), a.gt(1.0)).flip_sign(x.sign_bit())
}

pub fn atan2<'a>(y: Expr<'a>, x: Expr<'a>) -> Expr<'a> {
    let (rise, run) = (y.abs(), x.abs());
    let steep = rise.gt(run);
    let slope = steep.select(run, rise) / steep.select(rise, run);
    // Two zeros count as level, and two infinities as diagonal.
    let slope = slope.unless(rise.eq(run), x.constant(1.0).unless(run.eq(0.0), 0.0));
    let angle = first_quadrant(slope, steep);
    angle.unless(x.has_sign(), PI - angle).flip_sign(y.sign_bit())
}
