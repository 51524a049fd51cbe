//! What a program takes and returns, as its caller sees it.

use crate::scalar::Scalar;
use serde::{Deserialize, Serialize};
use std::fmt;

/// The element type of a caller's array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Element {
    Real(Scalar),
    /// In the IR, an array of the part's type with a further innermost axis of extent 2.
    Complex(Scalar),
}

impl Element {
    /// The type that the IR stores it as.
    pub fn part(self) -> Scalar {
        let (Element::Real(scalar) | Element::Complex(scalar)) = self;
        scalar
    }

    pub fn bytes(self) -> usize {
        match self {
            Element::Real(scalar) => scalar.bytes(),
            Element::Complex(part) => 2 * part.bytes(),
        }
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Element::Real(scalar) => write!(f, "{scalar}"),
            Element::Complex(part) => write!(f, "c{part}"),
        }
    }
}

/// What is required of an input's extent. The runtime checks it, and the function relies on it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Dimension {
    Any,
    Fixed(i64),
    /// Equal to an earlier extent, which may be one of the same input.
    Same {
        input: usize,
        axis: usize,
    },
}

/// One array of the flattened inputs or outputs.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Port {
    pub name: String,
    pub element: Element,
    /// One per axis. An output's are all `Any`.
    pub dimensions: Vec<Dimension>,
    /// What the source calls the extent of each axis, if anything.
    pub extent_names: Vec<Option<String>>,
}

impl Port {
    /// A port that takes any extents.
    pub fn of_rank(name: &str, element: Element, rank: usize) -> Port {
        Port { name: name.into(), element, dimensions: vec![Dimension::Any; rank], extent_names: vec![None; rank] }
    }
}

/// Its type as the language writes it: `f32[_, 3]`.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let extent = |dimension: &Dimension| match dimension {
            Dimension::Fixed(extent) => extent.to_string(),
            _ => "_".into(),
        };
        let extents: Vec<String> = self.dimensions.iter().map(extent).collect();
        if extents.is_empty() {
            write!(f, "{}", self.element)
        } else {
            write!(f, "{}[{}]", self.element, extents.join(", "))
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Signature {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
}
