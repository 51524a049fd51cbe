//! Sums and products together with their rounding errors.

use super::expr::Expr;

/// The number `high + low`, with about twice the precision of either.
#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub high: Expr<'a>,
    pub low: Expr<'a>,
}

impl<'a> Pair<'a> {
    pub fn sum(a: Expr<'a>, b: Expr<'a>) -> Self {
        let high = a + b;
        let from_b = high - a;
        Pair { high, low: (a - (high - from_b)) + (b - from_b) }
    }

    /// [`Self::sum`], for half the work, where `large` is zero or no smaller in magnitude than `small`.
    pub fn ordered_sum(large: Expr<'a>, small: Expr<'a>) -> Self {
        let high = large + small;
        Pair { high, low: small - (high - large) }
    }

    /// Exact unless it underflows, or it or `b` is in the highest binade.
    pub fn product(a: Expr<'a>, b: Expr<'a>) -> Self {
        let high = a * b;
        if a.features().fma {
            return Pair { high, low: a.mul_add(b, -high) };
        }
        // Dekker's product. Rounding one of the cuts saves the bit that lets each partial product fit in an `f64`.
        let rounded = (b.bits() + (1 << (cut_bits(b) - 1))).float();
        let (a, b) = (Self::cut(a, a), Self::cut(b, rounded));
        Pair { high, low: a.high * b.high - high + a.low * b.high + a.high * b.low + a.low * b.low }
    }

    /// `x` in two parts of half its precision.
    pub fn halves(x: Expr<'a>) -> Self {
        Self::cut(x, x)
    }

    /// `x` as the leading half of the bits of `near`, which is close to it, and the remainder.
    fn cut(x: Expr<'a>, near: Expr<'a>) -> Self {
        let high = (near.bits() & (-1 << cut_bits(x))).float();
        Pair { high, low: x - high }
    }

    /// Rounds to odd: gives `high` if that is exact or `low` is NaN, and otherwise the pair's neighbour with an odd
    /// last bit. Rounding that to a format with at least two bits fewer is the same as rounding the pair once. `high`
    /// must be the pair rounded to nearest.
    pub fn round_to_odd(self) -> Expr<'a> {
        let inexact = self.low.abs().gt(0.0);
        let overshot = (self.high.bits() ^ self.low.bits()) >> i64::from(self.high.scalar().bits() - 1);
        self.high.unless(inexact, ((self.high.bits() - overshot) | 1).float())
    }
}

/// How many low fraction bits [`Pair::cut`] clears.
fn cut_bits(x: Expr) -> i64 {
    x.format().fraction_bits / 2 + 1
}

/// `c - a * b`, rounded once where the product is within a factor of two of `c`. `b` is as for [`Pair::product`].
pub fn residual<'a>(c: Expr<'a>, a: Expr<'a>, b: Expr<'a>) -> Expr<'a> {
    if a.features().fma {
        return (-a).mul_add(b, c);
    }
    let product = Pair::product(a, b);
    c - product.high - product.low
}

/// `a * b + c` with little more than one rounding error, where `c` is the smaller term.
pub fn precise_mul_add<'a>(a: Expr<'a>, b: Expr<'a>, c: Expr<'a>) -> Expr<'a> {
    if a.features().fma {
        return a.mul_add(b, c);
    }
    let product = Pair::product(a, b);
    product.high + (product.low + c)
}
