//! Accel: data-parallel array programs, compiled at run time.
//!
//! This crate is the compiler and its C API, and `accel_runtime` runs what it makes. `docs/architecture.md` follows a
//! program through both.

pub mod analysis;
pub mod backend;
pub mod builder;
pub mod cache;
pub mod capi;
pub mod derivatives;
pub mod export;
pub mod interp;
pub mod ir;
pub mod jit;
pub mod lang;
pub mod llvm;
pub mod math;
pub mod native;
pub mod ops;
pub mod options;
pub mod passes;
pub mod plan;
pub mod ptx;
pub mod schedule;
pub mod testing;

pub use accel_runtime::{error, fail, memory, process, sched, trace};
