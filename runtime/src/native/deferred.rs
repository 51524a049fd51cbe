//! Code that the build has left out, and that the first run to need it asks for.
//!
//! A kernel's functions have numbers. Its own is [`KERNEL_FUNCTION`], and the others are closures that the skeletons
//! have deferred. Generated code asks for a closure through [`Service::Deferred`](super::services::Service::Deferred).
//! A kernel that is deferred has [`deferred_kernel`] as its entry, so neither the host nor a driver can tell.

use super::services::{Entry, FAILED, Run};
use crate::error::Result;
use crate::executable::Control;

pub const KERNEL_FUNCTION: usize = 0;

/// The compiler, as far as a run knows it. An exported program has all its code, and none of this.
pub trait DeferredCode: Send + Sync {
    /// Returns a function of a kernel, and compiles it if need be. The code stays in memory while `self` lives.
    /// Any thread may ask, with little stack to spare. A failure ends the run that asked, and no later one.
    fn function(&self, kernel: usize, function: usize, control: &Control) -> Result<Entry>;
}

/// Stands in for any kernel. Like every kernel, it gets its number where a closure gets its captured values.
///
/// # Safety
/// The arguments are those of that kernel.
pub unsafe extern "C" fn deferred_kernel(run: &Run, number: *const u64, arguments: *mut u64) -> u32 {
    match run.deferred_function(number.addr(), KERNEL_FUNCTION) {
        // SAFETY: the caller's promise.
        Some(kernel) => unsafe { kernel(run, number, arguments) },
        None => FAILED,
    }
}
