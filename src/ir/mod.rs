//! The intermediate representation: typed SSA with nested regions.
//!
//! There are no tuples and no complex numbers here: an instruction has several operands and results instead.
//! Every array is dense and row-major, and knows its extents as `i64` values (see [`Function::shape`]).
//! Functions are made by a [`Builder`] and never changed afterwards; a pass builds a new one.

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
pub use text::{Style, mnemonic, parse};
pub use verify::verify;

// A compiled program still needs these when it runs.
pub use accel_runtime::failure::{Failure, interpolate};
pub use accel_runtime::foreign::{Call, Callback, Foreign, Form, Located, View};
pub use accel_runtime::plan::Sense;
pub use accel_runtime::scalar::{BinaryOp, CompareOp, Constant, MAX_ELEMENTS, MAX_RANK, Scalar, UnaryOp};
pub use accel_runtime::signature::{Dimension, Element, Port, Signature};
