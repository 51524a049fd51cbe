//! Runs the functions of exported libraries.
//!
//! The compiler writes a C file for each library, which defines one [`Library`] and a [`Function`] for each entry point.
//! Its typed functions only collect the addresses of their parameters, and come here through the crate `accel-export`.
//! Nothing happens before the first call, which opens the target and decodes the plan for this processor.

mod arguments;
pub mod description;
mod registry;
mod results;
mod target;

pub use results::take_back;

use crate::call::Callable;
use crate::error::Result;
use crate::native::Host;
use arguments::Arguments;
use description::{Convention, Description};
use registry::Registry;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::{ptr, slice};
use target::Target;

/// The large parts of the runtime. A library reaches them only through this, so that the linker can leave them out.
pub struct Parts {
    enable_routines: fn(&Host),
}

impl Parts {
    pub const BASIC: Parts = Parts { enable_routines: |_| () };
    pub const FULL: Parts = Parts { enable_routines: Host::enable_routines };
}

#[repr(C)]
pub struct Library {
    /// Null until one is chosen or needed.
    target: AtomicPtr<Target>,
}

impl Library {
    /// Makes the calls that start from now on run on that target.
    pub fn use_target(&self, spec: &str) -> Result<()> {
        self.target.store(ptr::from_ref(Target::named(spec)?).cast_mut(), Release);
        Ok(())
    }

    #[inline]
    fn target(&self) -> Result<&'static Target> {
        // SAFETY: targets last as long as the process.
        unsafe { self.target.load(Acquire).as_ref() }.map_or_else(|| Target::named("native"), Ok)
    }
}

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
        let target = self.library.target()?;
        // SAFETY, for both: the caller's promise.
        let load = || unsafe { self.load(target, parts) };
        let loaded = self.loaded.get_or_make(|loaded| ptr::eq(loaded.target, target), load)?;
        unsafe { Arguments::new(arguments) }.call(&loaded.callable, &loaded.convention)
    }

    #[cold]
    unsafe fn load(&self, target: &'static Target, parts: &Parts) -> Result<Loaded> {
        // SAFETY, for both: the compiler has made the description and the table together.
        let bytes = unsafe { slice::from_raw_parts(self.description, self.description_bytes) };
        let description: Description =
            postcard::from_bytes(bytes).expect("the compiler of this runtime has encoded it");
        let callable = unsafe { target.load(&description, self.symbols, parts) }?;
        Ok(Loaded { target, callable, convention: description.convention })
    }
}
