//! The C API. Each function checks its pointers, catches panics, and calls `runtime`.
//!
//! `build.rs` makes `include/accel.h` from this module, in this order, so doc comments here speak to C programmers.
//! All functions have the same safety contract, which the header states: a pointer is NULL or valid.

#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod boundary;

pub mod error;

pub mod target;

pub mod array;

pub mod program;

pub mod run;

pub mod profile;

pub mod foreign;

pub mod dlpack;

pub mod builder;

pub mod builder_values;

pub mod builder_regions;
