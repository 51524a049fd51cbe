//! The code of a plan in memory, and the compiling of what its build has left out.
//!
//! A deferred function is compiled from the bitcode that the build has emitted, and calls or is called by the others
//! through the same words. So it does not matter to a result when, or in which process, it was compiled.
//!
//! A run that finds the function there takes no lock. One that does not waits until it is, and sees a cancellation only
//! afterwards. A `fork` waits too, as it does for any build.

use super::Shared;
use super::compile::Archive;
use super::loader::Image;
use crate::cache;
use crate::error::Result;
use crate::process::fork::PerProcess;
use crate::process::{lock, thread};
use crate::trace::{self, Activity};
use accel_runtime::executable::Control;
use accel_runtime::native::services::Entry;
use accel_runtime::native::{DeferredCode, KERNEL_FUNCTION, deferred_kernel};
use accel_runtime::plan::Plan;
use once_cell::race::OnceBox;
use std::sync::{Arc, Mutex};

/// The code of all the kernels of a plan. Programs that have the same optimised IR share it.
pub struct MachineCode {
    /// What the build has compiled.
    image: Image,
    modules: Vec<Module>,
    /// For each kernel, the index of its module.
    module_of: Vec<usize>,
    /// Held by the one thread that compiles, so that the workers of a job don't each start another.
    compiling: PerProcess<Mutex<()>>,
}

struct Module {
    /// The index of its kernel in the image, unless the kernel is deferred.
    place: Option<usize>,
    bitcode: Vec<u8>,
    /// The deferred functions that runs have needed so far, by their numbers.
    functions: Vec<OnceBox<Arc<Image>>>,
}

impl Module {
    /// An image whose only entry is the deferred function of that number. Needs a large stack.
    fn compile(&self, function: usize, target: &Shared) -> Result<Arc<Image>> {
        let compile = || Ok(cache::encode(&target.toolchain().deferred_objects(&self.bitcode, function)?));
        let load = |objects: &[u8]| Image::load([&cache::decode::<Vec<&[u8]>>(objects)?[..]]);
        target.deferred_functions.get(&("deferred", &self.bitcode, function, &target.cpu), compile, load)
    }
}

impl MachineCode {
    /// `archive` is an encoded [`Archive`].
    pub fn load(archive: &[u8]) -> Result<MachineCode> {
        let archive: Archive<&[u8]> = cache::decode(archive)?;
        let mut modules = Vec::new();
        let mut compiled = Vec::new();
        for module in &archive.modules {
            let mut place = None;
            if !module.objects.is_empty() {
                place = Some(compiled.len());
                compiled.push(&module.objects[..]);
            }
            let functions = (KERNEL_FUNCTION..=module.deferred_closures).map(|_| OnceBox::new()).collect();
            modules.push(Module { place, bitcode: module.bitcode.to_vec(), functions });
        }
        let image = Image::load(compiled)?;
        Ok(MachineCode { image, modules, module_of: archive.module_of, compiling: PerProcess::default() })
    }

    fn module(&self, kernel: usize) -> &Module {
        &self.modules[self.module_of[kernel]]
    }
}

/// The code as one program sees it.
pub struct ProgramCode {
    pub code: Arc<MachineCode>,
    pub target: Arc<Shared>,
    pub name: Arc<str>,
    pub plan: Arc<Plan>,
    /// The number of instructions in the IR, which decides how large a stack the compiler needs for it.
    pub operations: usize,
}

impl ProgramCode {
    /// The address of each kernel's function, or of what stands in for it.
    pub fn entries(&self) -> Vec<usize> {
        let mut entries = Vec::new();
        for kernel in 0..self.plan.kernels.len() {
            entries.push(match self.code.module(kernel).place {
                Some(place) => {
                    self.name_for_profilers(kernel, &self.code.image, place);
                    self.code.image.entry(place)
                }
                None => deferred_kernel as Entry as usize,
            });
        }
        entries
    }

    fn name_for_profilers(&self, kernel: usize, image: &Image, place: usize) {
        let span = image.span(place);
        trace::name_code(span.start, span.len(), &format!("{}: {}", self.name, self.plan.kernels[kernel].name));
    }

    #[cold]
    fn compile(&self, kernel: usize, function: usize, control: &Control) -> Result<&Arc<Image>> {
        let module = self.code.module(kernel);
        let _only_one = lock(self.code.compiling.get());
        module.functions[function].get_or_try_init(|| {
            control.poll()?;
            let build = || thread::on_large_stack(self.operations, || module.compile(function, &self.target));
            let image = trace::span(Activity::Build, "build deferred code", build)?;
            self.name_for_profilers(kernel, &image, 0);
            Ok(Box::new(image))
        })
    }
}

impl DeferredCode for ProgramCode {
    fn function(&self, kernel: usize, function: usize, control: &Control) -> Result<Entry> {
        let image = match self.code.module(kernel).functions[function].get() {
            Some(image) => image,
            None => self.compile(kernel, function, control)?,
        };
        // SAFETY: every generated function is an `Entry`.
        Ok(unsafe { std::mem::transmute::<usize, Entry>(image.entry(0)) })
    }
}
