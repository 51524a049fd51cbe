//! LLVM IR for both back ends.
//!
//! [`Code`] is a small vocabulary over LLVM's builder. [`Emitter`] turns a region of our IR into it at any lane
//! width, in the manner of ISPC: values are uniform, linear in the lane or varying, and divergent control flow is
//! masked. At width 1 that is plain scalar code. What differs between targets is behind [`Machine`].

mod code;
mod compile;
mod compilers;
mod emit;
mod exit;
mod targets;

use accel_llvm_link as _;

pub use code::{Block, Code, Reg, Ty, Var};
pub use compile::{Compiler, Output};
pub use compilers::Compilers;
pub use emit::{Bindings, Cascade, Emitter, Groups, Lanes, Machine, Tally, Val};
