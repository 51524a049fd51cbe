//! The loop nest of one launch: which axis gets the SIMD lanes, and how many there are.
//!
//! These choices decide how float folds are bracketed, so they depend on the program and the processor alone.

mod placement;
mod width;

pub use placement::{Condition, Placement, fits_lanes, transposed_axis};
pub use width::{Registers, Width};
