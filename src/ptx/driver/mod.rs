//! NVIDIA's driver, through cust. `docs/gpu.md` lists what is assumed of it.
//!
//! Each run or copy takes a [`Queue`] for itself, and its work is over when it lets go of that. So whatever lies in a
//! pool, or is unloaded, is idle on every stream.

mod gpu;
mod memory;
mod module;
mod queue;
mod trampolines;

pub use gpu::{Address, Gpu, StreamHandle};
pub use memory::DeviceMemory;
pub use module::{Entry, Module};
pub use queue::{Queue, RECORD_WORDS};

use crate::error::{Error, ErrorKind, Result};
use cust::error::{CudaError, CudaResult};
use cust::sys::{self, CUresult};

/// Turns the driver's errors into ours.
trait During<T> {
    /// `doing` completes "the GPU failed while".
    fn during(self, doing: &str) -> Result<T>;
}

impl<T> During<T> for CudaResult<T> {
    fn during(self, doing: &str) -> Result<T> {
        self.map_err(|cause| failure(cause as u32, doing))
    }
}

impl During<()> for CUresult {
    fn during(self, doing: &str) -> Result<()> {
        if self == CUresult::CUDA_SUCCESS { Ok(()) } else { Err(failure(self as u32, doing)) }
    }
}

fn failure(status: u32, doing: &str) -> Error {
    let mut description = std::ptr::null();
    // SAFETY: the driver stores null or a static string.
    let description = unsafe {
        sys::cuGetErrorString(trampolines::known_status(status), &mut description);
        trampolines::text(description)
    };
    let kind = if status == CudaError::OutOfMemory as u32 { ErrorKind::Memory } else { ErrorKind::Device };
    Error::new(kind, format!("the GPU failed while {doing}: {description} (CUDA error {status})"))
}
