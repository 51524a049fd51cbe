//! Generates the C header, and tells the linker what kind of library this is.

use std::path::Path;
use std::{env, fs, os};

const HEADER: &str = "include/accel.h";
const SONAME: &str = concat!("libaccel.so.", env!("CARGO_PKG_VERSION_MAJOR"));

fn main() {
    for input in ["src/capi", "runtime/src/capi", "cbindgen.toml", HEADER] {
        println!("cargo::rerun-if-changed={input}");
    }
    generate_header();

    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{SONAME}");
    // Workers and fork handlers run our code after `dlclose`, so it has to stay.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // A part of LLVM that src/llvm/link leaves out is then missed by the linker, and not by the loader.
    // A fuzzer's build calls coverage hooks that only the fuzzer's executable defines.
    if env::var_os("CARGO_CFG_FUZZING").is_none() {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-z,defs");
    }
    // See src/llvm/exit.rs.
    println!("cargo::rustc-cdylib-link-arg=-Wl,--wrap=__cxa_atexit");
    // See src/cache/build_id.rs.
    println!("cargo::rustc-link-arg=-Wl,--build-id");
    link_soname();
}

/// The file is written only if it would change.
fn generate_header() {
    let mut config = cbindgen::Config::from_file("cbindgen.toml").expect("cbindgen.toml is valid");
    config.after_includes.get_or_insert_default().push_str(concat!(
        "\n// The version of this header.",
        concat!("\n#define ACC_VERSION \"", env!("CARGO_PKG_VERSION"), "\""),
        concat!("\n#define ACC_VERSION_MAJOR ", env!("CARGO_PKG_VERSION_MAJOR")),
        concat!("\n#define ACC_VERSION_MINOR ", env!("CARGO_PKG_VERSION_MINOR")),
        concat!("\n#define ACC_VERSION_PATCH ", env!("CARGO_PKG_VERSION_PATCH")),
    ));
    match cbindgen::Builder::new()
        .with_config(config)
        .with_src("runtime/src/capi/mod.rs")
        .with_src("src/capi/mod.rs")
        .generate()
    {
        Ok(bindings) => _ = bindings.write_to_file(HEADER),
        // The compiler is about to give a better message.
        Err(error) => println!("cargo::warning={HEADER} was not regenerated: {error}"),
    }
}

/// A program that links the library where cargo leaves it will look for it there under its soname.
fn link_soname() {
    let out = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    if let Some(link) = Path::new(&out).ancestors().nth(3).map(|profile| profile.join(SONAME))
        && fs::symlink_metadata(&link).is_err()
    {
        // Only a convenience, and not every file system has links.
        let _ = os::unix::fs::symlink("libaccel.so", link);
    }
}
