//! Where loops read and write.
//!
//! A subscript is a [`Polynomial`] in the indices of the loops around it, so its strides may be symbolic. What is no
//! polynomial, such as a clamp, a wrap, a quotient or an index that was itself read from memory, is an atom of it.
//! The other modules each answer one question about subscripts.
//!
//! | Question | Module |
//! |---|---|
//! | How does it change from one index to the next? | `variation` |
//! | What range does it cover? | `footprint` |
//! | Does it take any element twice? | `injectivity` |
//! | Can two trips touch one element? | `dependence` |
//! | Which sums of indices does a value see? | `coordinates` |
//! | What would it become, were its region inlined? | `pattern` |
//! | Can two axes run as one? | `collapse` |
//! | Which subscripts does a scatter write? | `permuted` |
//! | Is it contiguous along an outer loop, and strided along the innermost? | `transposed` |

mod collapse;
mod coordinates;
mod dependence;
mod footprint;
mod injectivity;
mod pattern;
mod permuted;
mod transposed;
mod variation;

pub use super::indices::{extent_of_index, positive_extent};
pub use collapse::Collapse;
pub use coordinates::{Coordinate, Coordinates};
pub use dependence::{Carrier, Dependence};
pub use footprint::{Footprint, unclamped};
pub use injectivity::is_injective;
pub use pattern::{Indices, Pattern};
pub use transposed::TransposedRead;
pub use variation::{Variation, Variety};

use super::polynomial::Polynomial;
use crate::ir::{Function, Inst, Op, Value};

/// A read or a write of one element.
#[derive(Clone, Debug)]
pub struct Access {
    pub inst: Inst,
    pub array: Value,
    /// Either an in-bounds subscript for each axis, or a single row-major offset.
    pub subscripts: Vec<Polynomial>,
    pub is_write: bool,
}

impl Access {
    /// The access that `inst` makes, if it is an `Index` or an `Update`.
    pub fn of(function: &Function, inst: Inst) -> Option<Access> {
        let (Op::Index { array, index } | Op::Update { array, index, .. }) = function.op(inst) else { return None };
        let subscripts = index.iter().map(|&subscript| Polynomial::of(function, subscript)).collect();
        Some(Access { inst, array: *array, subscripts, is_write: matches!(function.op(inst), Op::Update { .. }) })
    }

    /// The accesses of `inst` and of all that is nested in it.
    pub fn all_in(function: &Function, inst: Inst) -> Vec<Access> {
        let mut accesses = Vec::new();
        function.walk(inst, &mut |nested| accesses.extend(Access::of(function, nested)));
        accesses
    }
}
