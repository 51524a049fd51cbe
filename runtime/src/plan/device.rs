//! What running a plan asks of a target.

use crate::error::Result;
use crate::memory::{Buffer, Pool};
use crate::scalar::Scalar;
use crate::trace::Profile;
use serde::{Deserialize, Serialize};
use std::ffi::c_void;
use std::sync::Arc;

/// An array to be sorted, and the place for the result.
#[derive(Clone, Copy)]
pub struct Column {
    pub scalar: Scalar,
    pub from: *const u8,
    pub to: *mut u8,
}

/// The direction and the scaling of a Fourier transform of length n.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Sense {
    /// `y[k] = Σ x[j] exp(-2πi j k / n)`
    Forward,
    /// The same with the opposite sign.
    Backward,
    /// `Backward`, divided by n.
    Inverse,
}

/// A Fourier transform along the middle axis of `[outer, length, inner]` complex numbers. No extent is zero.
/// `from` and `to` are the same, or don't overlap.
#[derive(Clone, Copy)]
pub struct Transform {
    /// The type of the parts.
    pub scalar: Scalar,
    pub sense: Sense,
    pub outer: usize,
    pub length: usize,
    pub inner: usize,
    pub from: *const u8,
    pub to: *mut u8,
}

/// A target for the length of one run. Its operations take effect in order.
///
/// # Safety
/// For every method: the addresses are in the device's memory, and valid for what is done with them.
#[allow(clippy::missing_safety_doc)]
pub trait Device {
    fn pool(&self) -> &Arc<Pool>;

    /// The profile, which has the counters of [`super::Plan::profile`].
    fn profile(&self) -> &Profile;

    fn allocate(&mut self, bytes: usize) -> Result<Buffer> {
        self.pool().allocate(bytes)
    }

    /// Takes a buffer that no later operation needs, but that those already queued may still use.
    fn retire(&mut self, _buffer: Buffer) {}

    /// Fails if any operation so far has failed. An asynchronous device waits for them here.
    fn synchronise(&mut self) -> Result<()> {
        Ok(())
    }

    /// Is called at the end of each trip of a loop over arrays.
    fn end_trip(&mut self) -> Result<()> {
        Ok(())
    }

    /// Ends the run, whose buffers are released next. An asynchronous device waits here.
    fn finish(&mut self, outcome: Result<()>) -> Result<()> {
        outcome
    }

    /// Runs the plan's kernel of that number. See [`super::KernelInterface`] for the words.
    unsafe fn launch(&mut self, kernel: usize, words: &mut [u64]) -> Result<()>;

    /// The last of the buffers that a driver [gives](super::KernelInterface::gives) which has not been taken yet.
    fn take_given(&mut self) -> Option<Buffer> {
        None
    }

    /// Copies to the host.
    unsafe fn read(&mut self, address: *const u8, to: &mut [u8]) -> Result<()>;

    /// Copies from the host.
    unsafe fn write(&mut self, address: *mut u8, from: &[u8]) -> Result<()>;

    /// Copies within the device. The source and the destination don't overlap, and `bytes` is not zero.
    unsafe fn copy(&mut self, to: *mut u8, from: *const u8, bytes: usize) -> Result<()>;

    /// Sorts each row by `keys`: ascending, stable, the zeros equal, NaN last. `payload` moves along.
    unsafe fn sort(&mut self, rows: usize, length: usize, keys: Column, payload: Option<Column>) -> Result<()>;

    /// Runs a Fourier transform. The compiler has written as loops those that the device's library cannot do.
    unsafe fn fft(&mut self, transform: Transform) -> Result<()>;

    /// Makes the `call` of the foreign function of that name with the run's stream, unless the run has failed.
    fn call_foreign(&mut self, name: &str, call: &dyn Fn(*mut c_void) -> Result<()>) -> Result<()>;
}
