//! The types of generated values.

use crate::differential::choices::Choices;
use accel::ir::{Element, Scalar};
use std::fmt;

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Real(Scalar),
    Complex(Scalar),
    /// A tuple of two integers of one type.
    Pair(Scalar),
}

pub const INTEGERS: [Scalar; 8] = {
    use Scalar::*;
    [I32, I64, U32, U64, I16, U16, I8, U8]
};

impl Type {
    pub fn choose(choose: &mut Choices) -> Type {
        let integer = choose.pick(&INTEGERS);
        choose.weighted(&[
            (18, Type::Real(integer)),
            (2, Type::Real(Scalar::Bool)),
            (6, Type::Real(Scalar::F32)),
            (3, Type::Real(Scalar::F64)),
            (2, Type::Real(Scalar::F16)),
            (5, Type::Pair(integer)),
            (1, Type::Complex(Scalar::F32)),
            (1, Type::Complex(Scalar::F64)),
        ])
    }

    pub fn part(self) -> Scalar {
        let (Type::Real(part) | Type::Complex(part) | Type::Pair(part)) = self;
        part
    }

    pub fn is_real(self) -> bool {
        matches!(self, Type::Real(_))
    }

    pub fn is_ordered(self) -> bool {
        !matches!(self, Type::Complex(_) | Type::Real(Scalar::Bool))
    }

    /// The arrays that a caller passes for one of this type.
    pub fn elements(self) -> Vec<Element> {
        match self {
            Type::Real(scalar) => vec![Element::Real(scalar)],
            Type::Complex(part) => vec![Element::Complex(part)],
            Type::Pair(part) => vec![Element::Real(part); 2],
        }
    }
}

impl From<Scalar> for Type {
    fn from(scalar: Scalar) -> Type {
        Type::Real(scalar)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Type::Real(scalar) => write!(f, "{scalar}"),
            Type::Complex(part) => write!(f, "c{part}"),
            Type::Pair(part) => write!(f, "({part}, {part})"),
        }
    }
}

/// A type and a shape. A scalar's shape is empty.
#[derive(Clone, PartialEq)]
pub struct Kind {
    pub ty: Type,
    pub shape: Vec<usize>,
}

impl Kind {
    pub fn new(ty: impl Into<Type>, shape: &[usize]) -> Kind {
        Kind { ty: ty.into(), shape: shape.into() }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn is_array(&self) -> bool {
        self.rank() > 0
    }

    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn element(&self) -> Kind {
        Kind::new(self.ty, &[])
    }

    pub fn with_extent(&self, axis: usize, extent: usize) -> Kind {
        let mut kind = self.clone();
        kind.shape[axis] = extent;
        kind
    }

    pub fn with_new_axis(&self, axis: usize, extent: usize) -> Kind {
        let mut kind = self.clone();
        kind.shape.insert(axis, extent);
        kind
    }

    /// An expression of this kind, from two of its shape whose type is its part's.
    pub fn assemble(&self, first: &str, second: &str) -> String {
        match self.ty {
            Type::Real(_) => first.into(),
            Type::Complex(_) => format!("complex({first}, {second})"),
            Type::Pair(_) if self.is_array() => format!("zip({first}, {second})"),
            Type::Pair(_) => format!("({first}, {second})"),
        }
    }

    /// An expression of this kind, from a value of its shape and of type `from`.
    pub fn convert(&self, value: &str, from: Type) -> String {
        let (first, second) = match from {
            _ if from == self.ty => return value.into(),
            Type::Real(_) => (value.to_string(), value.to_string()),
            Type::Complex(_) => (format!("imag({value})"), format!("real({value})")),
            Type::Pair(_) => (format!("{value}.1"), format!("{value}.0")),
        };
        self.assemble(&format!("{}({first})", self.ty.part()), &format!("{}({second})", self.ty.part()))
    }
}
