//! NVIDIA's driver, through cust. `docs/gpu.md` lists what is assumed of it.
//!
//! Each run or copy takes a [`Queue`] for itself, and its work is over when it lets go of that. So whatever lies in a
//! pool, or is unloaded, is idle on every stream.

mod equipment;
mod exit;
mod gpu;
mod graph;
mod memory;
mod module;
mod queue;
mod stream;
mod trampolines;

pub use gpu::{Address, Gpu, OLDEST_ARCHITECTURE, has_device, owner_of};
pub use graph::{Graph, Operation};
pub use memory::DeviceMemory;
pub use module::{Entry, Module};
pub use queue::Queue;
pub use stream::StreamHandle;

use crate::error::{Error, ErrorKind, Result};
use cust::error::{CudaError, CudaResult};
use cust::sys::CUresult;

/// Turns the outcome of the driver's last call into ours.
trait During<T> {
    /// `doing` completes "the GPU failed while".
    fn during(self, doing: &str) -> Result<T>;
}

impl<T> During<T> for CudaResult<T> {
    fn during(self, doing: &str) -> Result<T> {
        self.map_err(|_| failure(doing))
    }
}

impl During<()> for CUresult {
    fn during(self, doing: &str) -> Result<()> {
        if self == CUresult::CUDA_SUCCESS { Ok(()) } else { Err(failure(doing)) }
    }
}

fn failure(doing: &str) -> Error {
    let (status, description) = trampolines::last_failure();
    let kind = if status == CudaError::OutOfMemory as u32 { ErrorKind::Memory } else { ErrorKind::Device };
    Error::new(kind, format!("the GPU failed while {doing}: {description} (CUDA error {status})"))
}
