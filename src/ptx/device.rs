//! A GPU that is open, and the code that its programs share.

use super::code::known_architecture;
use super::source::Source;
use crate::cache::{Cache, Shared};
use crate::error::{Error, ErrorKind, Result};
use crate::llvm::Output;
use accel_runtime::gpu::{LazyModule, ModuleText, Modules, ProgramText, Resources, StreamHandle};
use std::sync::Arc;

pub struct Device {
    pub resources: Arc<Resources>,
    /// All modules of a program, by its IR.
    programs: Cache<Modules>,
    /// Single modules by their text, since programs have kernels in common.
    modules: Shared<String, LazyModule>,
}

impl Device {
    pub fn open(ordinal: i32, stream: Option<StreamHandle>) -> Result<Device> {
        let resources = Resources::open(ordinal, stream)?;
        Ok(Device { resources, programs: Cache::from_environment(), modules: Shared::default() })
    }

    /// Generates the code only if neither another program nor the disk has it.
    pub fn modules_of(&self, source: &Source) -> Result<Arc<Modules>> {
        let architecture = known_architecture(self.resources.architecture());
        let compile = || postcard::to_allocvec(&source.generate(&[architecture], Output::Assembly)?).map_err(damaged);
        let load = |bytes: &[u8]| {
            let text: ProgramText = postcard::from_bytes(bytes).map_err(damaged)?;
            Modules::new(&self.resources, &text, |module| self.shared_module(module))
        };
        let key = (&source.planned.f, &source.planned.spaced, source.math, "ptx", architecture);
        self.programs.get(&key, compile, load)
    }

    fn shared_module(&self, module: &ModuleText) -> Result<Arc<LazyModule>> {
        self.modules.get_or_make(module.text.clone(), || Ok(LazyModule::new(&self.resources, module.clone())))
    }
}

fn damaged(cause: postcard::Error) -> Error {
    Error::new(ErrorKind::Internal, format!("a program's PTX could not be stored or read back: {cause}"))
}
