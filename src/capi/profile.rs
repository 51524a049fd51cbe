//! Time per kernel.

use super::boundary::{attempt, borrow, fill, peek};
use super::error::{acc_error, acc_status};
use super::program::acc_program;
use crate::fail;
use crate::jit::Program;
use crate::trace::KernelTime;
use std::ffi::c_char;

/// What one kernel has done since `acc_program_set_profiling` started the timing.
#[repr(C)]
pub struct acc_kernel_stats {
    /// As in `acc_program_explain` and in traces. It lives as long as the program.
    pub name: *const c_char,
    /// How often it ran.
    pub launches: u64,
    /// The time from its start to its end, summed over the launches.
    pub seconds: f64,
    /// The sizes of the arrays that it takes and makes, summed over the launches.
    pub bytes: u64,
    /// The most that the target's arrays took at a launch, its own results included.
    pub peak_bytes: u64,
}

/// Starts timing the program's kernels, from zero, or stops. It applies to every run of the program, through any handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_program_set_profiling(program: *const acc_program, on: bool) {
    if let Some(profile) = unsafe { peek(program) }.and_then(Program::profile) {
        profile.switch(on);
    }
}

/// How many kernels the program was compiled to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_program_kernel_count(program: *const acc_program) -> usize {
    unsafe { peek(program) }.and_then(Program::profile).map_or(0, |profile| profile.kernels().len())
}

/// Fills `stats`, whose size is `bytes`, for one of the kernels.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_program_kernel_stats(
    program: *const acc_program,
    index: usize,
    stats: *mut acc_kernel_stats,
    bytes: usize,
    err: *mut *mut acc_error,
) -> acc_status {
    unsafe {
        attempt(err, || {
            let profile = borrow(program, "program")?.profile();
            let Some(kernel) = profile.and_then(|profile| profile.kernels().nth(index)) else {
                fail!(
                    Argument,
                    "`index` is {index}, but the program has {} kernels",
                    acc_program_kernel_count(program)
                );
            };
            let seconds = kernel.nanoseconds as f64 / 1e9;
            let KernelTime { name, launches, peak_bytes, .. } = kernel;
            fill(
                stats,
                bytes,
                acc_kernel_stats { name: name.as_ptr(), launches, seconds, bytes: kernel.bytes, peak_bytes },
            )
        })
    }
}
