//! Any bytes as source text.

#![no_main]

use accel::error::ErrorKind;
use accel::jit::{Program, Target, parse_options};
use std::sync::{Arc, LazyLock};

const OPTIONS: [&str; 4] = ["", "fusion=off", "math=strict", "math=fast,checks=off"];

static INTERP: LazyLock<Arc<Target>> = LazyLock::new(|| Target::new("interp").unwrap());
static COMPILERS: LazyLock<[Arc<Target>; 4]> = LazyLock::new(|| {
    ["native:threads=1,isa=sse2", "native:threads=1,isa=avx2", "native:threads=1,isa=avx512", "ptx"]
        .map(|spec| Target::new(spec).unwrap())
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(source) = str::from_utf8(bytes) else { return };
    // The length chooses, so that an input is a plain source file.
    let options = OPTIONS[bytes.len() % OPTIONS.len()];
    let compiler = &COMPILERS[bytes.len() / OPTIONS.len() % COMPILERS.len()];
    let build = |target| Program::build(target, source, &parse_options(options).unwrap());
    match build(&INTERP) {
        Err(error) => assert_ne!(error.kind, ErrorKind::Internal, "with options \"{options}\": {error}"),
        Ok(_) => {
            let error = build(compiler).err().filter(|error| error.kind != ErrorKind::Limit);
            assert_eq!(error, None, "on {:?} with options \"{options}\"", compiler.description());
        }
    }
});
