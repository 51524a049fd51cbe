//! The compiler's half of the back end for NVIDIA GPUs. `docs/gpu.md` describes it, and `accel_runtime::gpu` runs what
//! it makes.
//!
//! Each kernel of a plan gets a [`skeleton`], which is written in [`code`] and becomes a module of PTX and a recipe for
//! launching it. All that is a program's [`source`], and needs no driver. From there the code goes to a [`device`] as a
//! [`program`], into an exported library [`ahead`] of time, or to a [`listing`] that can only be read.

mod ahead;
mod code;
mod device;
mod listing;
mod program;
mod skeleton;
mod source;

pub use ahead::compile_ahead;

use crate::backend::{Backend, Compiled};
use crate::error::Result;
use crate::ir::{Function, Program};
use crate::memory::Pool;
use crate::options::Options;
use crate::passes;
use accel_runtime::context::Context;
use accel_runtime::gpu::{self, StreamHandle};
use accel_runtime::spec::{Kind, Spec};
use device::Device;
use listing::Listing;
use program::OnDevice;
use source::{Source, abilities, fft_library_for, has_transforms};
use std::sync::Arc;

/// The architecture that is explained on a machine without a GPU, unless the user names another. It is an H100's.
const DEFAULT_ARCHITECTURE: u32 = 90;

/// A spec that needs no device, if `spec` asks for the first GPU and there is none. It serves only for explaining.
pub fn stand_in_for(spec: &str) -> Result<Option<String>> {
    let needs_first_gpu = matches!(Spec::parse(spec)?, Spec { kind: Kind::Ptx, device: 0, architecture: None, .. });
    if !needs_first_gpu || gpu::has_device() {
        return Ok(None);
    }
    Ok(Some(format!("ptx:architecture=sm_{DEFAULT_ARCHITECTURE}")))
}

pub struct Ptx(Destination);

enum Destination {
    Device(Arc<Device>),
    /// Programs are built for this architecture, and cannot run.
    Architecture(u32),
}

impl Ptx {
    /// All work goes to `stream` if there is one. This replaces the thread's CUDA context, so it needs a helper thread.
    pub fn open(ordinal: i32, stream: Option<StreamHandle>) -> Result<Ptx> {
        Ok(Ptx(Destination::Device(Arc::new(Device::open(ordinal, stream)?))))
    }

    /// A target that needs no driver, and only explains what a GPU of that architecture would run.
    pub fn without_device(architecture: u32) -> Ptx {
        Ptx(Destination::Architecture(architecture))
    }
}

impl Backend for Ptx {
    fn optimise(&self, function: Function, options: &Options) -> Result<Function> {
        passes::optimise(&function, options, abilities(fft_library_for(&function)))
    }

    fn cache_key(&self) -> Option<Vec<u8>> {
        Some(b"ptx".into())
    }

    /// What becomes of a transform depends on whether the process finds cuFFT.
    fn is_cacheable(&self, function: &Function) -> bool {
        !has_transforms(function)
    }

    fn compile(&self, program: Program, options: &Options) -> Result<Arc<dyn Compiled>> {
        let source = Source::new(program.function, options.math);
        Ok(match self.0 {
            Destination::Device(ref device) => Arc::new(OnDevice::new(device, source)?),
            Destination::Architecture(architecture) => Arc::new(Listing { source, architecture }),
        })
    }

    fn context(&self) -> Context {
        Context::new(match &self.0 {
            Destination::Device(device) => device.resources.pool().clone(),
            Destination::Architecture(_) => Pool::host(),
        })
    }

    fn description(&self) -> String {
        match &self.0 {
            Destination::Device(device) => device.resources.description(),
            Destination::Architecture(architecture) => format!("ptx: sm_{architecture}, without a device"),
        }
    }
}
