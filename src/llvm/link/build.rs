//! Asks `llvm-config` which archives to link.

use std::env;
use std::path::Path;
use std::process::Command;

/// `llvm-sys` reads it too, and `.cargo/config.toml` gives it a default.
const PREFIX_VARIABLE: &str = "LLVM_SYS_221_PREFIX";

/// As `llvm-config --components` names them. inkwell's modules mention an execution engine when they are dropped.
const COMPONENTS: &str = "x86codegen aarch64codegen nvptxcodegen passes bitreader bitwriter linker executionengine";

/// What those need. `llvm-config` would add the libraries of other components, such as libxml2 and Z3.
const SYSTEM_LIBRARIES: [&str; 3] = ["z", "zstd", "stdc++"];

fn main() {
    println!("cargo::rerun-if-env-changed={PREFIX_VARIABLE}");
    println!("cargo::rustc-link-search=native={}", llvm_config("--libdir").trim());
    let flags = llvm_config(&format!("--link-static --libs {COMPONENTS}"));
    for name in flags.split_whitespace().filter_map(|flag| flag.strip_prefix("-l")) {
        println!("cargo::rustc-link-lib={name}");
    }
    for name in SYSTEM_LIBRARIES {
        println!("cargo::rustc-link-lib={name}");
    }
}

fn llvm_config(arguments: &str) -> String {
    let program = match env::var_os(PREFIX_VARIABLE) {
        Some(prefix) => Path::new(&prefix).join("bin/llvm-config"),
        None => "llvm-config-22".into(),
    };
    let problem = match Command::new(&program).args(arguments.split(' ')).output() {
        Ok(output) if output.status.success() => return String::from_utf8_lossy(&output.stdout).into_owned(),
        Ok(output) => String::from_utf8_lossy(&output.stderr).into_owned(),
        Err(error) => error.to_string(),
    };
    panic!(
        "{}: {problem}\nAccel needs LLVM 22 with static libraries. Run `scripts/setup build`, or set {PREFIX_VARIABLE}.",
        program.display()
    );
}
