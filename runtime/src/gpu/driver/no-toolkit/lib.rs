//! Replaces the crate with which cust's build looks for a CUDA toolkit to link. Accel finds the driver at run time.

pub fn include_cuda() {}
