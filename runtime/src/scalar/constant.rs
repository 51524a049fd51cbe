//! Scalars whose value is known.

use super::Scalar;
use half::{bf16, f16};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use std::fmt;

/// A typed scalar. Equality compares bits, so NaN equals itself and the two zeros differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Constant {
    scalar: Scalar,
    bits: u64,
}

impl Constant {
    /// Keeps the low bits that `scalar` has.
    pub fn from_bits(scalar: Scalar, bits: u64) -> Self {
        Constant { scalar, bits: bits & (u64::MAX >> (64 - scalar.bits())) }
    }

    pub fn bool(value: bool) -> Self {
        Self::from_bits(Scalar::Bool, value.into())
    }

    pub fn i64(value: i64) -> Self {
        Self::from_bits(Scalar::I64, value as u64)
    }

    /// Converts as the IR's `Convert` does.
    pub fn from_integer(scalar: Scalar, value: i128) -> Self {
        match scalar {
            Scalar::Bool => Self::bool(value != 0),
            // Through `f64`, a large integer would round twice.
            Scalar::F32 => Self::from_bits(scalar, (value as f32).to_bits().into()),
            Scalar::F16 | Scalar::F64 => Self::from_float(scalar, value as f64),
            Scalar::BF16 => Self::from_float(scalar, integer_to_odd(value)),
            _ => Self::from_bits(scalar, value as u64),
        }
    }

    /// Converts as the IR's `Convert` does.
    pub fn from_float(scalar: Scalar, value: f64) -> Self {
        match scalar {
            Scalar::Bool => Self::bool(value != 0.0),
            Scalar::F16 => Self::from_bits(scalar, f16::from_f32(round_to_odd(value)).to_bits().into()),
            Scalar::BF16 => Self::from_bits(scalar, bf16::from_f32(round_to_odd(value)).to_bits().into()),
            Scalar::F32 => Self::from_bits(scalar, (value as f32).to_bits().into()),
            Scalar::F64 => Self::from_bits(scalar, value.to_bits()),
            _ => {
                let (least, greatest) = scalar.range();
                Self::from_integer(scalar, (value as i128).clamp(least, greatest))
            }
        }
    }

    pub fn zero(scalar: Scalar) -> Self {
        Self::from_bits(scalar, 0)
    }

    /// Decodes an array element. Any non-zero `bool` byte is true.
    pub fn from_bytes(scalar: Scalar, bytes: &[u8]) -> Self {
        let mut word = [0; 8];
        word[..bytes.len()].copy_from_slice(bytes);
        let bits = u64::from_le_bytes(word);
        if scalar == Scalar::Bool { Self::bool(bits != 0) } else { Self::from_bits(scalar, bits) }
    }

    /// As an array element.
    pub fn to_bytes(self) -> SmallVec<[u8; 8]> {
        SmallVec::from_buf_and_len(self.bits.to_le_bytes(), self.scalar.bytes())
    }

    pub fn scalar(self) -> Scalar {
        self.scalar
    }

    /// The representation, extended with zeros.
    pub fn bits(self) -> u64 {
        self.bits
    }

    pub fn is_true(self) -> bool {
        self.bits != 0
    }

    /// The value of an integer or `bool`.
    pub fn as_integer(self) -> i128 {
        let unused = 64 - self.scalar.bits();
        if self.scalar.is_signed() { ((self.bits << unused) as i64 >> unused).into() } else { self.bits.into() }
    }

    pub fn as_i64(self) -> i64 {
        self.as_integer() as i64
    }

    /// As programs print it. A float has the fewest digits that tell it from its neighbours.
    pub fn without_suffix(self) -> String {
        match self.scalar {
            Scalar::Bool => self.is_true().to_string(),
            Scalar::F64 => format!("{:?}", self.as_float()).to_lowercase(),
            Scalar::F16 | Scalar::BF16 | Scalar::F32 => format!("{:?}", self.as_float() as f32).to_lowercase(),
            _ => self.as_integer().to_string(),
        }
    }

    /// The value of a float.
    pub fn as_float(self) -> f64 {
        match self.scalar {
            Scalar::F16 => f16::from_bits(self.bits as u16).to_f64(),
            Scalar::BF16 => bf16::from_bits(self.bits as u16).to_f64(),
            Scalar::F32 => f32::from_bits(self.bits as u32).into(),
            _ => f64::from_bits(self.bits),
        }
    }
}

/// Narrows by truncating, and sets the last bit if that was inexact. Rounding the result to a still narrower type is
/// then the same as rounding `value` once.
fn round_to_odd(value: f64) -> f32 {
    let near = value as f32;
    if !near.is_finite() || f64::from(near) == value {
        return near;
    }
    let toward_zero = near.to_bits() - u32::from(f64::from(near).abs() > value.abs());
    f32::from_bits(toward_zero | 1)
}

/// As [`round_to_odd`], from an integer to `f64`.
fn integer_to_odd(value: i128) -> f64 {
    let significant_bits = i128::BITS - value.unsigned_abs().leading_zeros();
    let dropped = significant_bits.saturating_sub(f64::MANTISSA_DIGITS);
    let kept = value >> dropped;
    let is_inexact = (kept << dropped) != value;
    ((kept | i128::from(is_inexact)) << dropped) as f64
}

impl fmt::Display for Constant {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.scalar {
            Scalar::Bool => write!(f, "{}", self.is_true()),
            Scalar::I64 => write!(f, "{}", self.as_integer()),
            Scalar::F64 => write!(f, "{:?}", self.as_float()),
            Scalar::F16 | Scalar::BF16 | Scalar::F32 => write!(f, "{:?}{}", self.as_float() as f32, self.scalar),
            _ => write!(f, "{}{}", self.as_integer(), self.scalar),
        }
    }
}
