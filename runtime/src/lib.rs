//! What it takes to run a compiled Accel program: arrays, memory, threads, and the host's part of the program.
//!
//! The compiler, which is the crate `accel`, depends on this crate and never the other way round. So a program that was
//! exported runs by the same code as one that was compiled a moment ago, and carries no IR, passes or LLVM.

pub mod arch;
pub mod array;
pub mod call;
pub mod capi;
pub mod context;
pub mod error;
pub mod executable;
pub mod exported;
pub mod failure;
pub mod foreign;
pub mod gpu;
pub mod isa;
pub mod memory;
pub mod native;
pub mod plan;
pub mod process;
pub mod scalar;
pub mod sched;
pub mod settings;
pub mod signature;
pub mod spec;
pub mod trace;

include!(concat!(env!("OUT_DIR"), "/symbol_prefix.rs"));
