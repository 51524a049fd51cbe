//! Sine, cosine and tangent.

use super::coefficients::{COT, DIGIT_BITS, INVERSE_PI_DIGITS, PI_PIECES, PI_SHORT_PIECES, SIN};
use super::exact::{Pair, precise_mul_add};
use super::expr::Expr;
use super::format::{ShiftedInteger, two_to};
use crate::ir::Scalar;
use crate::ir::expr::{rarely, repeat};
use std::f64::consts::FRAC_1_PI;

pub fn sin(x: Expr) -> Expr {
    shifted_sine(x, Grid { step: 1.0, phase: 0.0 })
}

pub fn cos(x: Expr) -> Expr {
    shifted_sine(x, Grid { step: 1.0, phase: 0.5 })
}

/// The sine whose zeros are on `grid`.
fn shifted_sine(x: Expr, grid: Grid) -> Expr {
    let signed = |[r, parity]: [_; 2]| [Expr::flip_sign(r, parity)];
    let [r] = rarely(is_huge(x), signed(grid.reduce(x)), || signed(grid.reduce_huge(x)));
    let z = r * r;
    // Adding +0 costs nothing, and keeps the sign of a zero `r`.
    let sine = r.mul_add(z.mul_add(z.polynomial(&SIN), 0.0), r);
    // An ULP too many would turn `acos(cos(x))` into NaN.
    sine.at_most(1.0).at_least(-1.0)
}

pub fn tan(x: Expr) -> Expr {
    let grid = Grid { step: 0.5, phase: 0.0 };
    let [r, parity] = rarely(is_huge(x), grid.reduce(x), || grid.reduce_huge(x));
    let z = r * r;
    let r_cot_r = z.mul_add(z.polynomial(&COT), 1.0);
    let odd = parity.has_sign();
    odd.select(-r_cot_r, r) / odd.select(r, r_cot_r)
}

/// Whether `x` is too large for [`Grid::reduce`].
fn is_huge(x: Expr) -> Expr {
    // The error of that reduction grows with the multiple of π. A lower limit would take the slow path more often.
    let limit_exponent = if !x.is_single() && x.features().fma { 40 } else { 18 };
    x.abs().gt(two_to(limit_exponent))
}

/// The points `(n - phase) step π` for whole `n`. To reduce `x` is to find its distance `r` from the nearest, and
/// the parity of that `n` as a sign bit.
#[derive(Clone, Copy)]
struct Grid {
    step: f64,
    phase: f64,
}

impl Grid {
    /// Cody-Waite reduction: subtracts the multiple of π piece by piece.
    fn reduce(self, x: Expr) -> [Expr; 2] {
        let factor = FRAC_1_PI / self.step;
        let n = match self.phase {
            0.0 => ShiftedInteger::nearest_product(x, factor, 0),
            phase => ShiftedInteger::nearest(x.mul_add(factor, phase), 0),
        };
        // Without a fused multiply-add the products must be exact, and only `f64` has room for that.
        let (scalar, pi) = if x.features().fma { (x.scalar(), &PI_PIECES) } else { (Scalar::F64, &PI_SHORT_PIECES) };
        let wide = x.convert(scalar);
        let multiple = (n.float() + -self.phase).convert(scalar);
        let mut pieces = wide.numbers(pi);
        if scalar != x.scalar() {
            // Two pieces in `f64` are precise enough for an `f32`.
            pieces.truncate(2);
        }
        let mut r = wide;
        for piece in pieces {
            r = multiple.mul_add(-piece * self.step, r);
        }
        [r.convert(x.scalar()), n.parity()]
    }

    /// Payne-Hanek reduction: multiplies by the digits of 1/π in turn, exactly, keeping only what is left modulo 2.
    /// It is a loop because it seldom runs, and so should be quick to compile.
    fn reduce_huge(self, x: Expr) -> [Expr; 2] {
        /// Enough digits to reach 120 bits past the binary point. No `f64` lies within 2^-62 of the grid.
        const DIGITS: i64 = 8;
        let wide = x.convert(Scalar::F64);
        let format = wide.format();
        // The digits before `first` only add even numbers. An `f32` never gets far enough for that to be worth it.
        let first = if x.is_single() {
            wide.constant(0.0).convert(Scalar::I32)
        } else {
            let exponent = (wide.abs().bits() >> format.fraction_bits).convert(Scalar::I32) - format.bias;
            (exponent - (format.fraction_bits + 1)).at_least(0) / DIGIT_BITS
        };
        let skipped = ShiftedInteger::nearest((first * -DIGIT_BITS).convert(Scalar::F64), format.bias).power_of_two(0);
        let zero = wide.constant(0.0);
        let init = [wide * skipped / self.step, wide.constant(self.phase), zero, zero];
        let [_, high, low, n] = repeat(DIGITS, init, |place, [scaled, mut high, mut low, mut n]| {
            let digit = (first.convert(Scalar::I64) + place).look_up(&INVERSE_PI_DIGITS);
            let scaled = scaled * two_to(-DIGIT_BITS);
            let halves = || Pair::halves(scaled);
            for part in if x.is_single() { vec![scaled] } else { vec![halves().high, halves().low] } {
                let term = part * digit;
                let sum = Pair::sum(high, (term * 0.5).round().mul_add(-2.0, term));
                let whole = sum.high.round();
                (high, low, n) = (sum.high - whole, low + sum.low, n + whole);
            }
            [scaled, high, low, n]
        });
        let pi = wide.numbers(&PI_PIECES);
        let r = precise_mul_add(high, wide.constant(pi[0]), high.mul_add(pi[1], low * pi[0])) * self.step;
        [r.convert(x.scalar()), ShiftedInteger::nearest(n.convert(x.scalar()), 0).parity()]
    }
}
