//! Any bytes as the directives of a test program.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| accel_fuzz::directives(bytes));
