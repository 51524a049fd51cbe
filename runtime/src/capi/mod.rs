//! The part of the C API that exported libraries have too: statuses, errors, element types and foreign calls.
#![allow(non_camel_case_types, clippy::missing_safety_doc)]

pub mod boundary;

pub mod error;

pub mod dtype;

pub mod foreign;
