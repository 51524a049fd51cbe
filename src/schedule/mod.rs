//! How a loop nest runs, as data.
//!
//! A [`Nest`] says what is computed, and a [`Schedule`] how: in which order the axes go, which of them have the lanes,
//! and what is packed or tiled. The back ends emit what the schedule says, and choose nothing of that themselves.
//! Where a producer is computed is decided earlier, by the passes, which ask the same [`Processor`] and the same
//! questions.
//!
//! A schedule decides the order in which a fold combines its elements. It therefore depends on the program, the
//! processor and the shapes alone, and never on the number of threads.

mod cost;
mod nest;
mod print;
mod processor;
mod product;
mod search;
mod width;

pub use cost::{MAX_PER_LANE, SHORT_ROW, fits_lanes};
pub use nest::{Nest, Reduction, loops_in};
pub use processor::{Processor, Registers};
pub use product::{Blocking, Contraction, Factor, Guard, Product};
pub use search::Scheduler;
pub use width::Width;

use crate::analysis::Collapse;
use crate::ir::Value;

/// A run takes the first version whose conditions all hold. The last has none.
pub struct Schedule {
    pub versions: Vec<Version>,
}

pub struct Version {
    pub conditions: Vec<Condition>,
    pub strategy: Strategy,
}

/// Something about the sizes, which only the run knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    /// There are indices for all lanes and threads.
    ManyIndices,
    /// The length, which is known before the nest starts, is at most the limit.
    AtMost(Value, i64),
}

pub enum Strategy {
    /// The axes go in their order. On a single lane, the loops inside the body get the lanes, and their own schedules.
    InOrder(Traversal),
    /// The reduction goes outside the innermost axis, so that it walks along rows and not down columns.
    ReductionOutside(Interchange),
    /// The factors are packed, and a block of totals stays in registers.
    Product(Product),
}

/// How the threads and lanes go through an index space.
pub struct Traversal {
    /// The innermost axes that run as one.
    pub collapse: Collapse,
    pub width: Width,
    pub tiling: Option<Tiling>,
}

/// Tiles of an outer axis and the innermost one, for reads that are contiguous along the outer one.
#[derive(Clone, Copy)]
pub struct Tiling {
    pub axis: usize,
    pub rows: i64,
    pub columns: i64,
}

/// The parameters of [`Strategy::ReductionOutside`].
pub struct Interchange {
    pub reduction: Reduction,
    pub traversal: Traversal,
    /// How many neighbouring indices have their totals kept at a time.
    pub strip: i64,
    /// How many terms are added to a total before it goes back to memory: the factor of an unroll-and-jam.
    pub jam: i64,
}
