//! The types of scalars, and the limits of arrays.

use serde::{Deserialize, Serialize};
use std::fmt;

/// The highest rank that a user's array may have. Complex arrays have one more axis in the IR.
pub const MAX_RANK: usize = 8;

/// No extent and no array's size is larger, so index arithmetic is far from overflow.
pub const MAX_ELEMENTS: i64 = 1 << 56;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scalar {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    F32,
    F64,
    /// The upper half of an `F32`.
    BF16,
}

impl Scalar {
    pub const ALL: [Scalar; 13] = {
        use Scalar::*;
        [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, F32, F64, BF16]
    };

    pub fn name(self) -> &'static str {
        ["bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "f32", "f64", "bf16"][self as usize]
    }

    /// The size in memory.
    pub fn bytes(self) -> usize {
        use Scalar::*;
        match self {
            Bool | I8 | U8 => 1,
            I16 | U16 | F16 | BF16 => 2,
            I32 | U32 | F32 => 4,
            I64 | U64 | F64 => 8,
        }
    }

    pub fn bits(self) -> u32 {
        if self == Scalar::Bool { 1 } else { 8 * self.bytes() as u32 }
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Scalar::I8 | Scalar::I16 | Scalar::I32 | Scalar::I64)
    }

    pub fn is_unsigned(self) -> bool {
        matches!(self, Scalar::U8 | Scalar::U16 | Scalar::U32 | Scalar::U64)
    }

    pub fn is_integer(self) -> bool {
        self.is_signed() || self.is_unsigned()
    }

    pub fn is_float(self) -> bool {
        matches!(self, Scalar::F32 | Scalar::F64) || self.is_half()
    }

    /// Whether this is a float of 16 bits, which is computed in `f32`.
    pub fn is_half(self) -> bool {
        matches!(self, Scalar::F16 | Scalar::BF16)
    }

    /// The unsigned integer type of the same size.
    pub fn unsigned(self) -> Scalar {
        [Scalar::U8, Scalar::U16, Scalar::U32, Scalar::U64][self.bytes().ilog2() as usize]
    }

    /// The signed integer type of the same size.
    pub fn signed(self) -> Scalar {
        [Scalar::I8, Scalar::I16, Scalar::I32, Scalar::I64][self.bytes().ilog2() as usize]
    }

    /// The least and greatest value of an integer type or `bool`.
    pub fn range(self) -> (i128, i128) {
        let count = 1i128 << self.bits();
        if self.is_signed() { (-count / 2, count / 2 - 1) } else { (0, count - 1) }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
