//! Any bytes as a literal on the command line.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| accel_fuzz::literal(bytes));
