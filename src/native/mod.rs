//! The CPU back end.

pub mod sort;
