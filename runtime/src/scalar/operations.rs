//! The operations on scalars that every target has, and the host too.

use super::{Constant, Scalar};
use serde::{Deserialize, Serialize};

/// An operation with its operands. The compiler's `Op` describes each.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Arithmetic<V> {
    Unary(UnaryOp, V),
    Binary(BinaryOp, V, V),
    Compare(CompareOp, V, V),
    Select(V, V, V),
    Fma(V, V, V),
    Convert(Scalar, V),
    Bitcast(Scalar, V),
    Elementary(Elementary, V),
}

/// The functions that a GPU has instructions for. All others reach the host as plain arithmetic.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Elementary {
    Exp,
    Exp2,
    Log,
    Log2,
    Log10,
    Sin,
    Cos,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum UnaryOp {
    Neg,
    /// Takes an integer or a `bool`.
    Not,
    Abs,
    Popcount,
    /// Counts leading zeros. For zero, that is the width of the type.
    Clz,
    /// Counts trailing zeros. For zero, that is the width of the type.
    Ctz,
    Sqrt,
    /// The reciprocal of the square root, within 4 ULP.
    Rsqrt,
    Floor,
    Ceil,
    Trunc,
    /// Rounds to the nearest integer, and to the even one on ties.
    Round,
}

/// Both operands and the result have one type. None of these can fail, and integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    /// An integer divisor of zero acts as one: a check comes first where it may occur.
    Div,
    /// Takes only integers, and treats a divisor of zero as `Div` does.
    Rem,
    /// Returns the operand that is not NaN. Between the two zeros it may return either.
    Min,
    Max,
    And,
    Or,
    Xor,
    /// Shifts and rotations count modulo the width.
    Shl,
    /// Arithmetic on signed types.
    Shr,
    Rotl,
    Copysign,
}

impl BinaryOp {
    pub fn is_commutative(self) -> bool {
        use BinaryOp::*;
        matches!(self, Add | Mul | Min | Max | And | Or | Xor)
    }

    /// The right operand that leaves the left one as it is, for the commutative operations.
    pub fn identity(self, scalar: Scalar) -> Option<Constant> {
        use BinaryOp::*;
        Some(match self {
            Add => Constant::from_float(scalar, -0.0),
            Mul => Constant::from_integer(scalar, 1),
            Min | Max if scalar.is_float() => Constant::from_float(scalar, f64::NAN),
            Min => Constant::from_integer(scalar, scalar.range().1),
            Max => Constant::from_integer(scalar, scalar.range().0),
            And => Constant::from_bits(scalar, u64::MAX),
            Or | Xor => Constant::zero(scalar),
            _ => return None,
        })
    }
}

/// With a NaN operand only `Ne` holds. For greater-than, swap the operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum CompareOp {
    Eq,
    Ne,
    Lt,
    Le,
}
