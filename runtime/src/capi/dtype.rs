//! Element types as C names them.

use crate::error::Result;
use crate::fail;
use crate::scalar::Scalar;
use crate::signature::Element;

/// An element type: one of the values below.
pub type acc_dtype = i32;

/// One byte. Anything but zero is true.
pub const ACC_BOOL: acc_dtype = 1;
pub const ACC_I8: acc_dtype = 2;
pub const ACC_I16: acc_dtype = 3;
pub const ACC_I32: acc_dtype = 4;
pub const ACC_I64: acc_dtype = 5;
pub const ACC_U8: acc_dtype = 6;
pub const ACC_U16: acc_dtype = 7;
pub const ACC_U32: acc_dtype = 8;
pub const ACC_U64: acc_dtype = 9;
/// IEEE 754 half precision.
pub const ACC_F16: acc_dtype = 10;
pub const ACC_F32: acc_dtype = 11;
pub const ACC_F64: acc_dtype = 12;
/// Two `float`s: the real part, then the imaginary.
pub const ACC_CF32: acc_dtype = 13;
/// Two `double`s.
pub const ACC_CF64: acc_dtype = 14;
/// bfloat16: the upper half of a `float`.
pub const ACC_BF16: acc_dtype = 15;

pub fn element_of(dtype: acc_dtype) -> Result<Element> {
    match dtype {
        ACC_BOOL..=ACC_F64 => Ok(Element::Real(Scalar::ALL[(dtype - ACC_BOOL) as usize])),
        ACC_BF16 => Ok(Element::Real(Scalar::BF16)),
        ACC_CF32 => Ok(Element::Complex(Scalar::F32)),
        ACC_CF64 => Ok(Element::Complex(Scalar::F64)),
        _ => fail!(Argument, "`dtype` is {dtype}, but must be from ACC_BOOL ({ACC_BOOL}) to ACC_BF16 ({ACC_BF16})"),
    }
}

pub fn dtype_of(element: Element) -> acc_dtype {
    match element {
        Element::Real(Scalar::BF16) => ACC_BF16,
        Element::Real(scalar) => ACC_BOOL + scalar as acc_dtype,
        Element::Complex(Scalar::F32) => ACC_CF32,
        Element::Complex(_) => ACC_CF64,
    }
}
