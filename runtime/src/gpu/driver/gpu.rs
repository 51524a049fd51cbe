//! A device and its primary context.

use super::equipment::Equipment;
use super::stream::StreamHandle;
use super::{During, exit, trampolines};
use crate::error::Result;
use crate::fail;
use crate::process::{fork, lock};
use cust::context::Context;
use cust::device::{Device, DeviceAttribute};
use cust::error::CudaError;
use cust::sys::CUpointer_attribute;
use cust::{CudaFlags, sys};
use std::marker::PhantomData;
use std::ptr;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// An address in device memory.
pub type Address = u64;

/// Older devices lack the memory model and the independent threads that scans and locks rely on.
pub const OLDEST_ARCHITECTURE: u32 = 70;

pub struct Gpu {
    pub ordinal: i32,
    pub name: String,
    /// The compute capability, as in `sm_75`.
    pub architecture: u32,
    pub multiprocessors: u32,
    pub total_bytes: usize,
    /// Where all work goes, if the caller has chosen.
    pub(super) callers_stream: Option<StreamHandle>,
    idle: Mutex<Vec<Equipment>>,
    generation: usize,
    /// It is `None` only while `self` is being dropped.
    context: Option<Context>,
}

/// While this lives, the thread's context is ours. Afterwards it is the caller's again.
pub struct Entered(PhantomData<*const ()>);

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: `Gpu::enter` pushed a context on this thread.
        unsafe { sys::cuCtxPopCurrent_v2(&mut ptr::null_mut()) };
    }
}

/// Starts the driver, and returns the number of devices.
fn start() -> Result<u32> {
    trampolines::load()?;
    let count = match cust::init(CudaFlags::empty()) {
        Err(CudaError::NoDevice) => 0,
        started => started.and_then(|()| Device::num_devices()).during("starting its driver")?,
    };
    if count == 0 {
        fail!(Device, "NVIDIA's driver is installed, but it finds no GPU");
    }
    Ok(count)
}

/// Whether there is a driver, and it finds a GPU.
pub fn has_device() -> bool {
    start().is_ok()
}

/// The ordinal of the device in whose context the memory at `address` was allocated.
pub fn owner_of(address: *const u8) -> Result<i32> {
    start()?;
    let mut ordinal = 0i32;
    let attribute = CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
    // SAFETY: the driver only looks the address up, and this attribute is an `int`.
    unsafe { sys::cuPointerGetAttribute((&raw mut ordinal).cast(), attribute, address as Address) }
        .during("looking up managed memory")?;
    Ok(ordinal)
}

impl Gpu {
    /// cust replaces the thread's context here, so this is for a helper thread.
    pub fn open(ordinal: i32, callers_stream: Option<StreamHandle>) -> Result<Gpu> {
        let count = start()?;
        if !(0..count as i32).contains(&ordinal) {
            fail!(Device, "there is no GPU {ordinal}: the devices are numbered from 0 to {}", count - 1);
        }
        let doing = "describing itself";
        let device = Device::get_device(ordinal as u32).during(doing)?;
        let attribute = |attribute| device.get_attribute(attribute).during(doing).map(|value| value as u32);
        let name = device.name().during(doing)?;
        let architecture = 10 * attribute(DeviceAttribute::ComputeCapabilityMajor)?
            + attribute(DeviceAttribute::ComputeCapabilityMinor)?;
        if architecture < OLDEST_ARCHITECTURE {
            fail!(
                Device,
                "GPU {ordinal} ({name}) is sm_{architecture}, and sm_{OLDEST_ARCHITECTURE} or later is needed"
            );
        }
        let multiprocessors = attribute(DeviceAttribute::MultiprocessorCount)?;
        let total_bytes = device.total_memory().during(doing)?;
        let context = Context::new(device).during("opening its context")?;
        exit::watch();
        Ok(Gpu {
            ordinal,
            name,
            architecture,
            multiprocessors,
            total_bytes,
            callers_stream,
            idle: Mutex::default(),
            generation: fork::generation(),
            context: Some(context),
        })
    }

    /// Whether work from several threads can go side by side.
    pub fn has_own_streams(&self) -> bool {
        self.callers_stream.is_none()
    }

    pub fn enter(&self) -> Result<Entered> {
        let context = match &self.context {
            Some(context) if self.generation == fork::generation() => context,
            _ => fail!(Device, "a forked child cannot use its parent's GPU target"),
        };
        // SAFETY: `self` retains the context.
        unsafe { sys::cuCtxPushCurrent_v2(context.as_raw()) }.during("entering its context")?;
        Ok(Entered(PhantomData))
    }

    /// Enters for a caller who can do nothing about an error. It tries twice, in case the error is transient.
    pub(super) fn enter_to_release(&self) -> Result<Entered> {
        self.enter().or_else(|_| self.enter())
    }

    pub(super) fn idle(&self) -> MutexGuard<'_, Vec<Equipment>> {
        lock(&self.idle)
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        match self.enter_to_release() {
            Ok(_entered) => self.idle().clear(),
            Err(_) => std::mem::forget(std::mem::take(self.idle.get_mut().unwrap_or_else(PoisonError::into_inner))),
        }
        if self.generation != fork::generation() {
            std::mem::forget(self.context.take());
        }
    }
}
