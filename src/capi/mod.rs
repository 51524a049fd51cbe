//! The C API. Each function checks its pointers, catches panics, and calls `jit`.
//!
//! `build.rs` makes `include/accel.h` from the runtime's `capi` and this module, in this order, so doc comments here
//! speak to C programmers. All functions have the same safety contract, which the header states: a pointer is NULL or
//! valid.

#![allow(non_camel_case_types, clippy::missing_safety_doc)]

// The header has the modules in this order. The empty lines keep rustfmt from sorting them.
pub mod target;

pub mod array;

pub mod program;

pub mod run;

pub mod profile;

pub mod foreign;

pub mod export;

pub mod dlpack;

pub mod builder;

pub mod builder_values;

pub mod builder_regions;

use accel_runtime::capi::{boundary, dtype, error};
use std::ffi::c_char;

/// The version of the library that is loaded, such as "0.1.0". `ACC_VERSION` is that of the header.
#[unsafe(no_mangle)]
pub extern "C" fn acc_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
