//! The language without its syntax: values, type rules, and each operation's definition over the IR.
//!
//! A front end makes a [`Context`], declares the inputs, combines [`Term`]s through [`Context::call`] and the methods
//! for indexing and control flow, and ends with [`Context::finish`]. Errors carry no position: after a failure,
//! `ir.position` is still that of the operation that failed.
//!
//! Each operation has a row in [`table`], which names its definition: a function that takes the context, always called
//! `cx`, and the arguments, and returns a term. A definition may rely on the number of its arguments, and must check
//! everything else. It checks types at once, and shapes and indices by emitting checks, since the IR's reads are
//! unchecked. It mostly builds its result with `cx.tabulate` and `cx.read`, and leaves it to fusion to remove the
//! arrays in between. `views::reverse` is a short example.
//!
//! As a rule, a method named `require_*` fails the build, while one named `check_*` emits a check that fails the run.
//! A parameter named `like` is a term that is passed only for its type.

mod arithmetic;
mod branches;
mod complex;
mod context;
mod declared;
mod derivatives;
mod elementwise;
mod enums;
mod exact;
mod filter;
mod fold;
mod foreign;
mod fourier;
mod generate;
mod interleave;
mod intrinsics;
pub mod limits;
mod loops;
mod matmul;
mod nesting;
mod operation;
mod order;
mod permute;
mod ports;
mod print;
mod random;
mod ranges;
mod scan;
mod segments;
mod shapes;
mod sort;
mod stencil;
mod subscript;
mod table;
mod term;
mod typing;
mod untyped;
mod views;

pub use branches::{Arm, Branch, Choice};
pub use context::{Call, Context};
pub use declared::{Extent, NamedExtents, Type, element_named};
pub use enums::{Enumeration, Tagged};
pub use intrinsics::{LibraryCall, intrinsic};
pub use loops::{Loop, Resizes};
pub use ranges::{Progression, Range};
pub use subscript::Subscript;
pub use table::{builtin, builtin_names};
pub use term::{Function, Kind, Record, Term};
pub use untyped::Untyped;
