//! Scalars: their types, their values, and arithmetic on them.

mod constant;
pub mod eval;
mod operations;
mod types;

pub use constant::Constant;
pub use operations::{Arithmetic, BinaryOp, CompareOp, Elementary, UnaryOp};
pub use types::{MAX_ELEMENTS, MAX_RANK, Scalar};
