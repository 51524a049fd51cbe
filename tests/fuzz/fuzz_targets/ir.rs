//! Any bytes as the IR's text form.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| accel_fuzz::ir(bytes));
