//! A compiled program as a call sees it, whatever its target, and the arrays that pass between the two.

use crate::error::Result;
use crate::fail;
use crate::memory::Buffer;
use crate::scalar::MAX_RANK;
use crate::trace::Profile;
use arrayvec::ArrayVec;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// Extents as the IR has them, so with a last axis of 2 for complex elements.
pub type Shape = ArrayVec<i64, { MAX_RANK + 1 }>;

/// A dense row-major array in the target's memory. Scalar inputs are the exception: they are always on the host.
#[derive(Clone)]
pub struct Dense {
    pub data: *mut u8,
    pub shape: Shape,
    /// Keeps `data` alive, unless the caller of the run does.
    pub owner: Option<Arc<Buffer>>,
}

/// How the elements of an array that is not dense lie, as far as kernels are compiled for it.
///
/// A run passes the array as if it were [`Dense`]. After the program's own inputs come further `i64` scalars, for each
/// such array in the order of the ports: its step, and then how many scalars each of its gaps skips.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spacing {
    /// The distance between neighbours in a row, in scalars, unless it is left to the run.
    pub step: Option<i64>,
    /// The axes that have a gap before them. For axis `k`, a *block* spans the axes from `k` on, and the next block
    /// does not start one step after its end. A slice of some of the columns of a matrix has a gap before axis 1.
    pub gaps: ArrayVec<usize, MAX_RANK>,
}

/// Lets another thread stop a run.
#[derive(Default)]
#[repr(C)]
pub struct Control {
    /// Once this is not zero, the run ends with `ErrorKind::Cancelled`. Kernels poll it.
    pub cancelled: AtomicU32,
}

impl Control {
    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Relaxed) != 0
    }

    /// Fails if the run was cancelled. Whatever can take more than a few milliseconds calls this between its steps.
    #[inline]
    pub fn poll(&self) -> Result<()> {
        if self.is_cancelled() {
            fail!(Cancelled, "the run was cancelled");
        }
        Ok(())
    }
}

pub trait Executable: Send + Sync {
    /// Runs to the end. An output that is given is written, or the run fails with `ErrorKind::Shape` because the
    /// result has another shape; one that is `None` is replaced by a new array that shares storage with no other.
    ///
    /// # Safety
    /// The inputs match the program's signature, and the arrays stay valid throughout. No output overlaps another
    /// output or an input, except that it may be the very same array where [`Self::may_overwrite`] says so.
    unsafe fn run(&self, inputs: &[Dense], outputs: &mut [Option<Dense>], control: &Control) -> Result<()>;

    /// Whether each element of that input is read for the last time before the same element of the output is written.
    fn may_overwrite(&self, _output: usize, _input: usize) -> bool {
        false
    }

    /// The input that this output is, unchanged. A run leaves such an output alone if it is given at the input's
    /// address.
    fn forwarded_input(&self, _output: usize) -> Option<usize> {
        None
    }

    /// Whether that port may have a [`Spacing`]. Ports are numbered with the inputs first, and then the outputs.
    fn admits_spacing(&self, _port: usize) -> bool {
        false
    }

    /// The same program, with the same results and profile, compiled for ports with these spacings.
    fn with_spacings(&self, _spacings: &[Option<Spacing>]) -> Result<Box<dyn Executable>> {
        unreachable!("no port admits a spacing")
    }

    /// Whether arrays of one shape on the host may be cut along their first axis, and the parts run side by side.
    fn runs_in_chunks(&self) -> bool {
        false
    }

    /// The profile that times the launches, if there are kernels.
    fn profile(&self) -> Option<&Profile> {
        None
    }
}
