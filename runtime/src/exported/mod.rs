//! Runs the functions of exported libraries.
//!
//! The compiler writes a C file for each library, which defines one [`Library`] and a [`Function`] for each entry
//! point. Its typed functions only collect the addresses of their parameters, and come here through the crate
//! `accel-export`. Nothing happens before the first call, which opens the target and decodes the plan for it.

mod arguments;
mod cpu;
pub mod description;
mod gpu;
mod registry;
mod results;
mod target;

pub use results::take_back;

use crate::call::Callable;
use crate::error::Result;
use crate::fail;
use crate::native::Host;
use crate::spec::{Kind, Spec};
use arguments::Arguments;
use description::{Convention, Description};
use registry::Registry;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::{ptr, slice};
use target::{Processor, Target};

/// The large parts of the runtime. A library reaches them only through this, so that the linker can leave them out.
pub struct Parts {
    enable_routines: fn(&Host),
    open_gpu: fn(&Spec) -> Result<Box<dyn Processor>>,
}

impl Parts {
    pub const BASIC: Parts =
        Parts { enable_routines: |_| (), open_gpu: |_| unreachable!("a library with PTX brings the runtime for it") };
    pub const FULL: Parts = Parts { enable_routines: Host::enable_routines, ..Parts::BASIC };
    pub const GPU: Parts = Parts { open_gpu: gpu::open, ..Parts::FULL };
}

/// The state of one exported library. Its generated C file defines this, so the layouts must agree.
#[repr(C)]
pub struct Library {
    /// Null until one is chosen, and calls then run on `native`.
    target: AtomicPtr<Target>,
    has_ptx: bool,
}

impl Library {
    /// Makes the calls that start from now on run on that target.
    pub fn use_target(&self, spec: &str, parts: &Parts) -> Result<()> {
        match Spec::parse(spec)? {
            Spec { kind: Kind::Native, random_schedules: None, .. } => {}
            Spec { kind: Kind::Ptx, architecture: None, .. } if self.has_ptx => {}
            Spec { kind: Kind::Ptx, architecture: None, .. } => {
                fail!(Unsupported, "this library has no code for the target `{spec}`: export it with `--ptx`")
            }
            _ => fail!(Unsupported, "an exported library cannot run on the target `{spec}`"),
        }
        self.target.store(ptr::from_ref(Target::named(spec, parts)?).cast_mut(), Release);
        Ok(())
    }

    #[inline]
    fn target(&self, parts: &Parts) -> Result<&'static Target> {
        // SAFETY: targets last as long as the process.
        match unsafe { self.target.load(Acquire).as_ref() } {
            Some(target) => Ok(target),
            None => Target::named("native", parts),
        }
    }
}

/// One entry point of a library, which the generated C file also defines.
#[repr(C)]
pub struct Function {
    library: &'static Library,
    description: *const u8,
    description_bytes: usize,
    /// The addresses of the foreign functions, and then of the kernels of each version.
    symbols: *const usize,
    loaded: Registry<Loaded>,
}

/// A function that is ready to run on one target.
struct Loaded {
    target: &'static Target,
    callable: Callable,
    convention: Convention,
}

impl Function {
    /// # Safety
    /// The compiler of this runtime has defined `self`, and `arguments` has the address of each of its parameters.
    pub unsafe fn call(&self, arguments: *const *mut u8, parts: &Parts) -> Result<()> {
        let target = self.library.target(parts)?;
        // SAFETY, for both: the caller's promise.
        let load = || unsafe { self.load(target) };
        let loaded = self.loaded.get_or_make(|loaded| ptr::eq(loaded.target, target), load)?;
        unsafe { Arguments::new(arguments) }.call(&loaded.callable, &loaded.convention)
    }

    #[cold]
    unsafe fn load(&self, target: &'static Target) -> Result<Loaded> {
        // SAFETY, for both: the compiler has made the description and the table together.
        let bytes = unsafe { slice::from_raw_parts(self.description, self.description_bytes) };
        let description: Description =
            postcard::from_bytes(bytes).expect("the compiler of this runtime has encoded it");
        let callable = unsafe { target.load(&description, self.symbols) }?;
        Ok(Loaded { target, callable, convention: description.convention })
    }
}
