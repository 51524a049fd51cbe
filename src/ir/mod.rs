//! The intermediate representation: typed SSA with nested regions.
//!
//! There are no tuples and no complex numbers here: an instruction has several operands and results instead.
//! Every array is dense and row-major, and knows its extents as `i64` values (see [`Function::shape`]).
//! Functions are made by a [`Builder`], and a pass builds a new one instead of changing the old. Arrays are values: an
//! update gives a new array, and only the last passes decide that it may overwrite the old.
//!
//! A value is used only after its definition, in its own region or one nested in that, and [`verify`] checks this and
//! the types. Reads are unchecked, and rely on the checks and branches before them, which they do not mention.

mod builder;
pub mod eval;
pub(crate) mod expr;
mod function;
mod op;
mod reason;
mod simplify;
mod text;
mod verify;

pub use builder::Builder;
pub use function::{Definition, Function, Inst, Position, Program, Region, Type, Value};
pub use op::{Direction, MathFn, Mode, Op, Operator, PermuteYields};
pub use reason::Reason;
#[cfg(test)]
pub(crate) use text::Keyword;
pub use text::{Style, mnemonic, parse};
pub use verify::verify;

// A compiled program still needs these when it runs.
pub use accel_runtime::failure::{Failure, interpolate};
pub use accel_runtime::foreign::{Call, Callback, Foreign, Form, Located, View};
pub use accel_runtime::plan::Sense;
pub use accel_runtime::scalar::{BinaryOp, CompareOp, Constant, MAX_ELEMENTS, MAX_RANK, Scalar, UnaryOp};
pub use accel_runtime::signature::{Dimension, Element, Port, Signature};

/// Operations in a program once its functions are inlined.
pub const MAX_OPERATIONS: usize = 500_000;
