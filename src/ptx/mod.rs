//! The back end for NVIDIA GPUs.

pub mod driver;
