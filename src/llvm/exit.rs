//! Surviving `exit` while other threads build or run programs.
//!
//! LLVM's globals have destructors, which `exit` would run under those threads' feet. They free nothing that the
//! end of the process does not, so `build.rs` sends this library's calls to `__cxa_atexit` here, where they are
//! forgotten. That goes for its calls to `atexit` too: work that must be done at exit belongs in `.fini_array`, or
//! with [`crate::process::exit::call_at_exit`] if it must come before another library's handlers.

use std::ffi::{c_int, c_void};

extern "C" fn forget(_destructor: *const c_void, _object: *const c_void, _library: *const c_void) -> c_int {
    0
}

// A `no_mangle` function would be exported.
std::arch::global_asm!(
    ".globl __wrap___cxa_atexit",
    ".hidden __wrap___cxa_atexit",
    ".set __wrap___cxa_atexit, {}",
    sym forget,
);
