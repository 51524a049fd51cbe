//! Targets: a back end, its memory, and the programs built for it.

use super::Program;
use super::foreign::Registry;
use super::program::Origin;
use crate::backend::Backend;
use crate::cache::{Shared, Store};
use crate::error::Result;
use crate::fail;
use crate::interp::Interp;
use crate::native::Native;
use crate::process::{fork, thread};
use crate::ptx::Ptx;
use accel_runtime::context::Context;
use accel_runtime::gpu::StreamHandle;
use accel_runtime::spec::{Kind, Spec};
use once_cell::race::OnceBox;
use std::ffi::{CStr, CString, c_void};
use std::ops::Deref;
use std::sync::Arc;

pub struct Target {
    backend: Box<dyn Backend>,
    context: Context,
    description: CString,
    /// The live programs, by their origin and the version of the foreign functions.
    programs: Shared<(Arc<Origin>, u64), Program>,
    /// The optimised programs on the disk, if there is a disk cache.
    store: Option<Store>,
    foreign: Registry,
}

impl Target {
    /// `spec` is a back end and its settings, such as `native:threads=4`.
    pub fn new(spec: &str) -> Result<Arc<Target>> {
        Target::open(Spec::parse(spec)?, None)
    }

    /// A `ptx` target that queues all its work on the caller's `CUstream`.
    ///
    /// # Safety
    /// The stream is of the device's primary context, and outlives the target and its programs and arrays.
    pub unsafe fn on_stream(spec: &str, stream: *mut c_void) -> Result<Arc<Target>> {
        match Spec::parse(spec)? {
            Spec { architecture: Some(_), .. } => fail!(Argument, "`{spec}` has no device, so it can use no stream"),
            parsed @ Spec { kind: Kind::Ptx, .. } => Target::open(parsed, Some(StreamHandle(stream.cast()))),
            _ => fail!(Argument, "only a ptx target can use a CUDA stream, but the spec is `{spec}`"),
        }
    }

    fn open(spec: Spec, stream: Option<StreamHandle>) -> Result<Arc<Target>> {
        let open = || thread::on_stack("accel-open", thread::RUN_STACK, || backend(&spec, stream));
        // A native target asks LLVM about the processor. NVIDIA's driver may itself fork as it starts.
        let backend = if matches!(spec.kind, Kind::Native) { fork::postponed(open)? } else { open()? };
        let context = backend.context();
        context.pool().limit_to(spec.memory.unwrap_or(usize::MAX));
        Ok(Arc::new(Target {
            context,
            description: CString::new(backend.description()).unwrap_or_default(),
            programs: Shared::default(),
            store: Store::from_environment(),
            foreign: Registry::default(),
            backend,
        }))
    }

    /// The native target that the whole process shares. It is made on first use.
    pub fn global() -> Result<&'static Arc<Target>> {
        // Racing to make it, unlike waiting, leaves nothing locked in a forked child.
        static GLOBAL: OnceBox<Arc<Target>> = OnceBox::new();
        GLOBAL.get_or_try_init(|| Target::new("native").map(Box::new))
    }

    pub fn description(&self) -> &CStr {
        &self.description
    }

    pub fn foreign(&self) -> &Registry {
        &self.foreign
    }

    pub(super) fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    pub(super) fn store(&self) -> Option<&Store> {
        self.store.as_ref()
    }

    pub(super) fn programs(&self) -> &Shared<(Arc<Origin>, u64), Program> {
        &self.programs
    }
}

impl Deref for Target {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.context
    }
}

fn backend(spec: &Spec, stream: Option<StreamHandle>) -> Result<Box<dyn Backend>> {
    match spec.kind {
        Kind::Native => Ok(Box::new(Native::new(spec.gang(), spec.isa, spec.random_schedules)?)),
        Kind::Ptx => match spec.architecture {
            Some(architecture) => Ok(Box::new(Ptx::without_device(architecture))),
            None => Ok(Box::new(Ptx::open(spec.device, stream)?)),
        },
        Kind::Interp => Ok(Box::new(Interp::new())),
    }
}
