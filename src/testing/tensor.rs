//! Arrays as plain data.

use crate::error::Result;
use crate::ir::{Constant, Element, Scalar};
use crate::jit::Array;
use std::fmt;

/// Dense and row-major. A complex element is two scalars.
#[derive(Clone, PartialEq)]
pub struct Tensor {
    pub element: Element,
    pub shape: Vec<usize>,
    pub scalars: Vec<Constant>,
}

/// When two floats count as the same. Any two NaNs do.
#[derive(Clone, Copy)]
pub enum Likeness {
    Bits,
    /// Within this times the larger of 1 and the expected value's magnitude.
    Within(f64),
}

impl Likeness {
    fn holds(self, expected: Constant, actual: Constant) -> bool {
        if expected == actual || !expected.scalar().is_float() {
            return expected == actual;
        }
        let x = expected.as_float();
        let y = actual.as_float();
        match self {
            _ if x.is_nan() => y.is_nan(),
            Likeness::Within(tolerance) => x.is_finite() && (x - y).abs() <= tolerance * x.abs().max(1.0),
            Likeness::Bits => false,
        }
    }
}

impl Tensor {
    /// The type of an element's scalars, and their number.
    pub fn parts(element: Element) -> (Scalar, usize) {
        match element {
            Element::Real(scalar) => (scalar, 1),
            Element::Complex(part) => (part, 2),
        }
    }

    /// `scalar` gets an element's row-major offset, and the part: 0 for the real one, and 1 for the imaginary.
    pub fn from_fn(element: Element, shape: &[usize], mut scalar: impl FnMut(usize, usize) -> Constant) -> Tensor {
        let (_, parts) = Tensor::parts(element);
        let scalars = (0..shape.iter().product::<usize>() * parts).map(|k| scalar(k / parts, k % parts)).collect();
        Tensor { element, shape: shape.into(), scalars }
    }

    pub fn iota(element: Element, shape: &[usize]) -> Tensor {
        let (scalar, _) = Tensor::parts(element);
        let number = |offset: usize, part: usize| if part == 0 { offset as i128 } else { 0 };
        Tensor::from_fn(element, shape, |offset, part| Constant::from_integer(scalar, number(offset, part)))
    }

    pub fn read(array: &Array) -> Result<Tensor> {
        let layout = array.layout();
        let (scalar, _) = Tensor::parts(layout.element());
        let mut bytes = vec![0; layout.bytes()];
        array.read(&mut bytes)?;
        Ok(Tensor {
            element: layout.element(),
            shape: layout.shape().iter().map(|&extent| extent as usize).collect(),
            scalars: bytes.chunks(scalar.bytes()).map(|bytes| Constant::from_bytes(scalar, bytes)).collect(),
        })
    }

    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    /// The scalars of one element.
    pub fn at(&self, offset: usize) -> &[Constant] {
        let (_, parts) = Tensor::parts(self.element);
        &self.scalars[offset * parts..][..parts]
    }

    /// How `actual` differs from this, if it does.
    pub fn mismatch(&self, actual: &Tensor, likeness: Likeness) -> Option<String> {
        if (self.element, &self.shape) != (actual.element, &actual.shape) {
            return Some(format!("is {}{:?}, not {}{:?}", actual.element, actual.shape, self.element, self.shape));
        }
        let differs = |&k: &usize| self.at(k).iter().zip(actual.at(k)).any(|(&x, &y)| !likeness.holds(x, y));
        let mut wrong = (0..self.size()).filter(differs);
        let first = wrong.next()?;
        let got = actual.text(first, &[]);
        let wanted = self.text(first, &[]);
        let count = 1 + wrong.count();
        Some(format!("has {got} at offset {first}, not {wanted} ({count} of {} differ)", self.size()))
    }

    /// The literal for the `k`-th of the subarrays that have shape `inner`.
    fn text(&self, k: usize, inner: &[usize]) -> String {
        let scalar = Constant::without_suffix;
        match inner {
            [] if self.at(k).len() == 1 => scalar(self.at(k)[0]),
            [] => format!("({}, {})", scalar(self.at(k)[0]), scalar(self.at(k)[1])),
            [n, rest @ ..] => {
                format!("[{}]", (0..*n).map(|i| self.text(k * n + i, rest)).collect::<Vec<_>>().join(", "))
            }
        }
    }
}

/// A longer array is written as `iota` or `fill` where that is possible.
const MAX_ALWAYS_LISTED: usize = 4;

/// Writes the tensor as a value in a test program.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let extents = self.shape.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
        let shape = if self.shape.len() == 1 { extents } else { format!("({extents})") };
        let size = self.size();
        // A list of no elements would not show the shape.
        if (size == 0 || size > MAX_ALWAYS_LISTED) && *self == Tensor::iota(self.element, &self.shape) {
            write!(f, "iota({shape})")
        } else if size > MAX_ALWAYS_LISTED && (1..size).all(|k| self.at(k) == self.at(0)) {
            write!(f, "fill({shape}, {})", self.text(0, &[]))
        } else {
            f.write_str(&self.text(0, &self.shape))
        }
    }
}
