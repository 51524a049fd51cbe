//! NVIDIA's FFT library, where it is installed.

use super::driver::{Address, Gpu, StreamHandle};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::ExternalCache;
use crate::plan::{Sense, Transform};
use crate::process::lock;
use crate::scalar::Scalar;
use once_cell::race::OnceBox;
use std::ffi::{CStr, c_void};
use std::sync::{Arc, Mutex};

/// The library's names in CUDA 13, 12 and 11.
const LIBRARIES: [&CStr; 3] = [c"libcufft.so.12", c"libcufft.so.11", c"libcufft.so.10"];
/// The most plans that are kept between runs.
const MAX_IDLE: usize = 16;

/// These are `CUFFT_C2C` and `CUFFT_Z2Z`, the complex transforms of `f32` and of `f64`.
const C2C: u32 = 0x29;
const Z2Z: u32 = 0x69;
const ALLOC_FAILED: u32 = 2;
const FORWARD: i32 = -1;
const INVERSE: i32 = 1;

type Handle = i32;
type Extents = *const i64;
type Execute = unsafe extern "C" fn(Handle, Address, Address, i32) -> u32;

struct Library {
    create: unsafe extern "C" fn(&mut Handle) -> u32,
    destroy: unsafe extern "C" fn(Handle) -> u32,
    set_auto_allocation: unsafe extern "C" fn(Handle, i32) -> u32,
    make_plan:
        unsafe extern "C" fn(Handle, i32, Extents, Extents, i64, i64, Extents, i64, i64, u32, i64, &mut usize) -> u32,
    set_work_area: unsafe extern "C" fn(Handle, Address) -> u32,
    set_stream: unsafe extern "C" fn(Handle, *mut c_void) -> u32,
    execute_single: Execute,
    execute_double: Execute,
}

impl Library {
    /// Loads the library on the first call. It then stays loaded.
    fn get() -> Option<&'static Library> {
        static LIBRARY: OnceBox<Option<Library>> = OnceBox::new();
        LIBRARY.get_or_init(|| Box::new(LIBRARIES.into_iter().find_map(Library::open))).as_ref()
    }

    fn open(name: &CStr) -> Option<Library> {
        unsafe fn find<F>(library: *mut c_void, name: &CStr) -> Option<F> {
            let address = unsafe { libc::dlsym(library, name.as_ptr()) };
            (!address.is_null()).then(|| unsafe { std::mem::transmute_copy(&address) })
        }
        // SAFETY: the library's initialisers are trusted, and it defines each name as a function of that type.
        unsafe {
            let library = libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL);
            if library.is_null() {
                return None;
            }
            Some(Library {
                create: find(library, c"cufftCreate")?,
                destroy: find(library, c"cufftDestroy")?,
                set_auto_allocation: find(library, c"cufftSetAutoAllocation")?,
                make_plan: find(library, c"cufftMakePlanMany64")?,
                set_work_area: find(library, c"cufftSetWorkArea")?,
                set_stream: find(library, c"cufftSetStream")?,
                execute_single: find(library, c"cufftExecC2C")?,
                execute_double: find(library, c"cufftExecZ2Z")?,
            })
        }
    }
}

/// Loads cuFFT, if the loader finds it.
pub fn has_fft_library() -> bool {
    Library::get().is_some()
}

fn check(status: u32, doing: &str) -> Result<()> {
    let kind = if status == ALLOC_FAILED { ErrorKind::Memory } else { ErrorKind::Device };
    if status == 0 { Ok(()) } else { Err(Error::new(kind, format!("cuFFT failed while {doing} (error {status})"))) }
}

/// The lines that a plan transforms. They must be equally spaced, so they lie along the first axis or the last.
#[derive(Clone, Copy, PartialEq)]
struct Geometry {
    scalar: Scalar,
    length: i64,
    stride: i64,
    lines: i64,
    spacing: i64,
}

impl Geometry {
    fn of(transform: &Transform) -> Geometry {
        let [outer, length, stride] = [transform.outer, transform.length, transform.inner].map(|count| count as i64);
        assert!(outer == 1 || stride == 1, "the passes move a middle axis to the front");
        let (lines, spacing) = if stride == 1 { (outer, length) } else { (stride, 1) };
        Geometry { scalar: transform.scalar, length, stride, lines, spacing }
    }
}

/// A plan belongs to one run at a time, until that run's work is over. It is made, used and dropped with the context
/// entered.
pub struct Plan {
    library: &'static Library,
    handle: Handle,
    geometry: Geometry,
    pub work_bytes: usize,
}

impl Plan {
    fn new(geometry: Geometry) -> Result<Plan> {
        let library = Library::get().expect("otherwise the transforms are kernels");
        let mut handle = 0;
        let Geometry { scalar, ref length, stride, lines, spacing } = geometry;
        let kind = if scalar == Scalar::F32 { C2C } else { Z2Z };
        // SAFETY: each list has the one extent of a transform of rank 1.
        unsafe {
            check((library.create)(&mut handle), "planning")?;
            let mut plan = Plan { library, handle, geometry, work_bytes: 0 };
            check((library.set_auto_allocation)(handle, 0), "planning")?;
            let make = library.make_plan;
            let work = &mut plan.work_bytes;
            let status = make(handle, 1, length, length, stride, spacing, length, stride, spacing, kind, lines, work);
            check(status, "planning").map(|()| plan)
        }
    }

    pub fn suits(&self, transform: &Transform) -> bool {
        self.geometry == Geometry::of(transform)
    }

    /// # Safety
    /// The plan suits the transform, whose arrays, like `work_bytes` at `work`, are valid until the stream gets there.
    /// The arrays are aligned as whole complex numbers.
    pub unsafe fn queue(&self, transform: &Transform, work: Address, stream: StreamHandle) -> Result<()> {
        let Plan { library, handle, geometry, .. } = *self;
        let execute = if geometry.scalar == Scalar::F32 { library.execute_single } else { library.execute_double };
        let sign = if transform.sense == Sense::Forward { FORWARD } else { INVERSE };
        unsafe {
            check((library.set_stream)(handle, stream.0.cast()), "choosing the stream")?;
            check((library.set_work_area)(handle, work), "taking its memory")?;
            check(execute(handle, transform.from as Address, transform.to as Address, sign), "starting a transform")
        }
    }
}

impl Drop for Plan {
    fn drop(&mut self) {
        // SAFETY: the handle is alive.
        unsafe { (self.library.destroy)(self.handle) };
    }
}

/// The plans of one device that no run has, the oldest first.
pub struct Plans {
    gpu: Arc<Gpu>,
    idle: Mutex<Vec<Plan>>,
}

impl Plans {
    pub fn new(gpu: &Arc<Gpu>) -> Plans {
        Plans { gpu: gpu.clone(), idle: Mutex::default() }
    }

    pub fn take(&self, transform: &Transform) -> Result<Plan> {
        let mut idle = lock(&self.idle);
        let found = idle.iter().rposition(|plan| plan.suits(transform)).map(|place| idle.remove(place));
        drop(idle);
        found.map_or_else(|| Plan::new(Geometry::of(transform)), Ok)
    }

    /// Takes back `plans`, which no queued work may still use.
    pub fn put_back(&self, plans: &mut Vec<Plan>) {
        if !plans.is_empty() {
            let mut idle = lock(&self.idle);
            idle.append(plans);
            let excess = idle.len().saturating_sub(MAX_IDLE);
            let evicted: Vec<Plan> = idle.drain(..excess).collect();
            // Destroying a plan frees memory, which may wait for the whole device.
            drop(idle);
            drop(evicted);
        }
    }
}

impl ExternalCache for Plans {
    /// cuFFT does not tell the size of a plan's tables. Its work areas come from the pool.
    fn kept_bytes(&self) -> usize {
        0
    }

    fn release(&self) {
        // In a forked child, the driver must be left alone.
        let Ok(_entered) = self.gpu.enter() else { return };
        let idle = std::mem::take(&mut *lock(&self.idle));
        drop(idle);
    }
}

impl Drop for Plans {
    fn drop(&mut self) {
        self.release();
        std::mem::forget(std::mem::take(&mut self.idle));
    }
}
