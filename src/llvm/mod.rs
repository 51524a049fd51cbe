//! LLVM IR for both back ends.
//!
//! [`Code`] is a small vocabulary over LLVM's builder. [`Emitter`] turns a region of our IR into it at any lane
//! width, in the manner of ISPC: values are uniform, linear in the lane or varying, and divergent control flow is
//! masked. At width 1 that is plain scalar code. What differs between targets is behind [`Machine`].

mod access;
mod arithmetic;
mod capture;
mod cascade;
mod code;
mod compile;
mod control;
mod edit;
mod emitter;
mod flow;
mod handles;
mod inspect;
mod lanes;
mod parts;
mod sequential;
mod shortcuts;
mod unlinked;

pub use cascade::Cascade;
pub use code::Code;
pub use compile::{Compiler, Output};
pub use emitter::{Emitter, Machine};
pub use flow::Var;
pub use handles::{Block, Reg, Ty};
pub use lanes::{Lanes, Val};
pub use sequential::SUM_BLOCK;
