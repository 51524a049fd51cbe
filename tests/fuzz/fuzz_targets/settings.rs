//! Any text as a target spec, a `/`, and build options.

#![no_main]

use accel::error::{ErrorKind, Result};
use accel::jit::{Program, Target, parse_options};

const SOURCE: &str = "pub fn main(x: f32[n], k: i32[_]) { sum(sqrt(gather(k, x)) / x[0] + 1) }";

fn build(spec: &str, options: &str) -> Result<()> {
    let (target, options) = (Target::new(spec), parse_options(options));
    Program::build(&target?, SOURCE, &options?).map(drop)
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (spec, options) = text.split_once('/').unwrap_or((text, ""));
    if let Err(error) = build(spec, options) {
        assert_ne!(error.kind, ErrorKind::Internal, "{error}");
    }
});
