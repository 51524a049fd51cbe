//! Targets and their memory.

use super::boundary::{Handle, attempt, fill, into_handle, produce, release, retain, share, text};
use super::error::{acc_error, acc_status};
use crate::error::Result;
use crate::jit::Target;
use crate::memory::Statistics;
use crate::process::panic;
use std::ffi::{c_char, c_void};
use std::sync::Arc;

/// Where programs run: a gang of threads, or a GPU. Wherever one is expected, NULL means the default target.
pub struct acc_target;

impl Handle for acc_target {
    type Inner = Target;
}

/// A target's use of memory, for arrays and for the temporaries of its runs.
#[repr(C)]
pub struct acc_memory_stats {
    /// Bytes in use.
    pub in_use: u64,
    /// The most bytes that were in use at once.
    pub peak: u64,
    /// Bytes kept for reuse, which `acc_target_trim` gives back.
    pub cached: u64,
    /// The `memory=` cap, or else the size of the whole memory.
    pub limit: u64,
    /// How many buffers were needed so far.
    pub requests: u64,
    /// How many of those were not found in the cache.
    pub allocations: u64,
}

pub(super) unsafe fn or_default(target: *const acc_target) -> Result<Arc<Target>> {
    unsafe { share(target) }.map_or_else(|| Target::global().cloned(), Ok)
}

/// For functions that have no way to fail.
unsafe fn query<T>(target: *const acc_target, fallback: T, ask: impl FnOnce(&Target) -> T) -> T {
    panic::catch(|| Ok(ask(&*unsafe { or_default(target)? }))).unwrap_or(fallback)
}

/// Makes a target from a back end and optional settings, separated by commas:
///
///     native   threads=4, cpus=0-3+8, schedule=steal|static|sequential, isa=sse2|avx2|avx512|neon, memory=2G
///     ptx      device=1, memory=2G, architecture=sm_90
///     interp   memory=2G
///
/// For example, "native:threads=4,memory=2G".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_target_create(
    spec: *const c_char,
    out: *mut *mut acc_target,
    err: *mut *mut acc_error,
) -> acc_status {
    unsafe { produce(out, err, || Target::new(text(spec, "spec")?).map(into_handle)) }
}

/// Makes a `ptx` target whose runs and copies all go to the caller's `CUstream` or `cudaStream_t`. Each comes after the
/// work that was queued there before the call, and is complete when the call returns or its task ends.
///
/// The stream belongs to the device's primary context, and outlives the target and its programs and arrays. NULL is the
/// default stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_target_create_on_stream(
    spec: *const c_char,
    stream: *mut c_void,
    out: *mut *mut acc_target,
    err: *mut *mut acc_error,
) -> acc_status {
    unsafe { produce(out, err, || Target::on_stream(text(spec, "spec")?, stream).map(into_handle)) }
}

/// Returns a reference to the default target. It is native, with as many threads as the environment variable
/// `ACCELERATE_LLVM_NATIVE_THREADS` says, or else as the affinity mask and the cgroup quota allow.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_target_default(out: *mut *mut acc_target, err: *mut *mut acc_error) -> acc_status {
    unsafe { produce(out, err, || Target::global().cloned().map(into_handle)) }
}

/// How many CPU threads work on a run, the caller's included. It is 0 if the default target cannot be made.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_target_threads(target: *const acc_target) -> i32 {
    unsafe { query(target, 0, |target| target.threads() as i32) }
}

/// The back end and its hardware, for people. It lives as long as the target.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_target_description(target: *const acc_target) -> *const c_char {
    unsafe { query(target, c"".as_ptr(), |target| target.description().as_ptr()) }
}

/// Fills `stats`, whose size is `bytes`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_target_memory_stats(
    target: *const acc_target,
    stats: *mut acc_memory_stats,
    bytes: usize,
    err: *mut *mut acc_error,
) -> acc_status {
    unsafe {
        attempt(err, || {
            let Statistics { in_use, peak, cached, limit, requests, allocations } =
                or_default(target)?.pool().statistics();
            let [in_use, peak, cached, limit] = [in_use, peak, cached, limit].map(|size| size as u64);
            fill(stats, bytes, acc_memory_stats { in_use, peak, cached, limit, requests, allocations })
        })
    }
}

/// Gives the memory that the target keeps for reuse back to the system, and returns the number of bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_target_trim(target: *const acc_target) -> usize {
    unsafe { query(target, 0, |target| target.trim()) }
}

/// Adds a reference, and returns `target`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_target_retain(target: *const acc_target) -> *mut acc_target {
    unsafe { retain(target) }
}

/// Drops a reference. The target's programs and arrays stay usable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_target_release(target: *mut acc_target) {
    unsafe { release(target) }
}
