//! The layout of `f32` and `f64`, and arithmetic on their bits.

use super::expr::Expr;
use crate::ir::Scalar;
use crate::ir::expr::Operand;

pub fn two_to(exponent: i64) -> f64 {
    f64::from_bits(((exponent + Format::DOUBLE.bias) as u64) << Format::DOUBLE.fraction_bits)
}

#[derive(Clone, Copy)]
pub struct Format {
    pub fraction_bits: i64,
    pub bias: i64,
}

impl Format {
    pub const SINGLE: Format = Format { fraction_bits: 23, bias: 127 };
    const DOUBLE: Format = Format { fraction_bits: 52, bias: 1023 };
    pub const HALF: Format = Format { fraction_bits: 10, bias: 15 };

    pub fn fraction_mask(self) -> i64 {
        (1 << self.fraction_bits) - 1
    }

    pub fn exponent_mask(self) -> i64 {
        (2 * self.bias + 1) << self.fraction_bits
    }

    pub fn least_normal(self) -> f64 {
        two_to(1 - self.bias)
    }

    /// Adding this to a small number rounds it to an integer, and leaves that in the low bits of the sum.
    fn shifter(self) -> f64 {
        1.5 * two_to(self.fraction_bits)
    }
}

/// A small integer, held in a float to which [`Format::shifter`] has been added. It can then be read as a float or
/// as bits, where a conversion would be slow.
#[derive(Clone, Copy)]
pub struct ShiftedInteger<'a> {
    shifted: Expr<'a>,
    /// The low bits hold the integer plus this.
    offset: i64,
}

impl<'a> ShiftedInteger<'a> {
    /// The integer nearest to `x`. Choosing the best `offset` for [`Self::power_of_two`] or [`Self::scale`] saves
    /// them an addition.
    pub fn nearest(x: Expr<'a>, offset: i64) -> Self {
        ShiftedInteger { shifted: x + (x.format().shifter() + offset as f64), offset }
    }

    /// [`Self::nearest`] of a product.
    pub fn nearest_product(x: Expr<'a>, factor: f64, offset: i64) -> Self {
        ShiftedInteger { shifted: x.mul_add(factor, x.format().shifter() + offset as f64), offset }
    }

    pub fn float(self) -> Expr<'a> {
        self.shifted - (self.shifted.format().shifter() + self.offset as f64)
    }

    /// The integer plus `offset` in the low bits. The caller must shift out the high bits.
    fn low_bits(self, offset: i64) -> Expr<'a> {
        self.shifted.bits() + (offset - self.offset)
    }

    /// A sign bit that is set if the integer is odd.
    pub fn parity(self) -> Expr<'a> {
        self.low_bits(0) << i64::from(self.shifted.scalar().bits() - 1)
    }

    /// `2^(self + extra)`, which must be normal. The best offset is the bias plus `extra`.
    pub fn power_of_two(self, extra: i64) -> Expr<'a> {
        let format = self.shifted.format();
        (self.low_bits(format.bias + extra) << format.fraction_bits).float()
    }

    /// `x * 2^self` in two halves that are each normal, so that only the second multiply overflows or rounds.
    /// The best offset is twice the bias.
    pub fn scale(self, x: Expr<'a>) -> Expr<'a> {
        let format = x.format();
        let both = self.low_bits(2 * format.bias);
        let half = (both << (format.fraction_bits - 1)) & format.exponent_mask();
        x * half.float() * ((both << format.fraction_bits) - half).float()
    }
}

impl<'a> Expr<'a> {
    /// The layout of a float, or of the float that is as wide as an integer.
    pub fn format(self) -> Format {
        if self.scalar().bits() == 32 { Format::SINGLE } else { Format::DOUBLE }
    }

    pub fn bits(self) -> Self {
        self.bitcast(self.scalar().unsigned())
    }

    pub fn signed_bits(self) -> Self {
        self.bitcast(self.scalar().signed())
    }

    /// The float that has these bits.
    pub fn float(self) -> Self {
        self.bitcast(if self.scalar().bits() == 32 { Scalar::F32 } else { Scalar::F64 })
    }

    /// The bits of `number` in this float's format.
    pub fn bits_of(self, number: impl Operand<Self>) -> Self {
        self.constant(number).bits()
    }

    /// Whether the top bit is set, as it is in -0.
    pub fn has_sign(self) -> Self {
        self.signed_bits().lt(0)
    }

    /// The bits, with all but the sign cleared.
    pub fn sign_bit(self) -> Self {
        self.bits() & (1 << (self.scalar().bits() - 1))
    }

    /// Negates a float where the sign bit `sign` is set.
    pub fn flip_sign(self, sign: Self) -> Self {
        (self.bits() ^ sign).bitcast(self.scalar())
    }

    /// These bits without their lowest `count`, rounded to nearest and to even on ties.
    pub fn shift_right_rounded(self, count: i64) -> Self {
        let almost_half = (1 << (count - 1)) - 1;
        (self + (((self >> count) & 1) + almost_half)) >> count
    }

    /// The value of an unsigned integer below `2^fraction_bits`, less `offset`, as a float of the same width.
    pub fn small_to_float(self, offset: i64) -> Self {
        let anchor = two_to(self.format().fraction_bits);
        (self | self.float().bits_of(anchor)).float() - (anchor + offset as f64)
    }

    /// A finite float other than zero as `mantissa * 2^exponent`, both floats, with `1 <= |mantissa| < 2`.
    pub fn mantissa_and_exponent(self) -> (Self, Self) {
        let format = self.format();
        let subnormal = self.abs().lt(format.least_normal());
        let bits = self.unless(subnormal, self * two_to(format.fraction_bits)).bits();
        let exponent = ((bits & format.exponent_mask()) >> format.fraction_bits).small_to_float(format.bias);
        let mantissa = ((bits & !format.exponent_mask()) | self.bits_of(1.0)).float();
        (mantissa, exponent.unless(subnormal, exponent - format.fraction_bits as f64))
    }
}
