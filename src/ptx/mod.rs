//! The back end for NVIDIA GPUs. `docs/gpu.md` describes it.
//!
//! Each kernel of a plan gets a [`skeleton`], which is written in [`code`] and becomes one of the [`modules`] of PTX.
//! A run is a [`session`], in which the skeletons [`launch`] their kernels on a [`stream`] of the [`driver`].
//!
//! ```text
//! program ── session ── source ── skeleton ── launch ── stream ── resources ── modules ── code
//!                                                          └───── replay ───────────┴──── driver
//! ```
//!
//! Each of these uses only those to its right.

mod code;
mod cufft;
mod driver;
mod launch;
mod modules;
mod program;
mod replay;
mod resources;
mod session;
mod skeleton;
mod source;
mod stream;

pub use driver::{StreamHandle, owner_of};

use crate::backend::{Backend, Compiled};
use crate::error::Result;
use crate::ir::{Function, Op, Program};
use crate::options::Options;
use crate::passes;
use accel_runtime::context::Context;
use driver::Gpu;
use resources::Resources;
use std::sync::Arc;

pub struct Ptx(Arc<Resources>);

impl Ptx {
    /// All work goes to `stream` if there is one. Needs a helper thread.
    pub fn open(ordinal: i32, stream: Option<StreamHandle>) -> Result<Ptx> {
        Ok(Ptx(Arc::new(Resources::new(Gpu::open(ordinal, stream)?))))
    }
}

impl Backend for Ptx {
    fn optimise(&self, function: Function, options: &Options) -> Result<Function> {
        passes::optimise(&function, options, program::abilities(cufft::library_for(&function)))
    }

    fn cache_key(&self) -> Option<Vec<u8>> {
        Some(b"ptx".into())
    }

    /// What becomes of a transform depends on whether the process finds cuFFT.
    fn is_cacheable(&self, function: &Function) -> bool {
        !function.region_contains(Function::ROOT, &|op| matches!(op, Op::Fft { .. }))
    }

    fn compile(&self, program: Program, options: &Options) -> Result<Arc<dyn Compiled>> {
        Ok(Arc::new(program::Compiled::new(&self.0, program.function, options)?))
    }

    fn context(&self) -> Context {
        Context::new(self.0.pool.clone())
    }

    fn description(&self) -> String {
        let Gpu { ordinal, name, architecture, multiprocessors, .. } = &*self.0.gpu;
        format!("ptx: GPU {ordinal}, {name}, sm_{architecture}, {multiprocessors} multiprocessors")
    }
}
