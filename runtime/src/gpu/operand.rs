//! The sizes that a recipe depends on, in terms of the words that the plan passes to a kernel.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// An integer that the host knows when it launches a kernel.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Operand {
    Constant(i64),
    /// The place among the kernel's arguments.
    Argument(usize),
}

impl Operand {
    pub(super) fn value(self, words: &[u64]) -> i64 {
        match self {
            Operand::Constant(value) => value,
            Operand::Argument(place) => words[place] as i64,
        }
    }
}

/// The extents of an array, or of the space that a parallel operation runs over.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Extents(pub Vec<Operand>);

impl Extents {
    pub(super) fn values(&self, words: &[u64]) -> SmallVec<[i64; 8]> {
        self.0.iter().map(|extent| extent.value(words)).collect()
    }

    /// The number of elements.
    pub(super) fn size(&self, words: &[u64]) -> i64 {
        self.0.iter().map(|extent| extent.value(words)).fold(1, i64::saturating_mul)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ArraySize {
    pub shape: Extents,
    pub element_bytes: i64,
}

impl ArraySize {
    pub(super) fn bytes(&self, words: &[u64]) -> i64 {
        self.shape.size(words).saturating_mul(self.element_bytes)
    }
}
