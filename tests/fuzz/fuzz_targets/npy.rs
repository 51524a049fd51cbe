//! Any bytes as a `.npy` file.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| accel_fuzz::npy(bytes));
