//! Any bytes as a program and its modules.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| accel_fuzz::modules(bytes));
