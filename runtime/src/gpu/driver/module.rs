//! PTX that the driver has compiled. cust's `Module` cannot report the compiler's log.

use super::{During, Gpu, exit};
use crate::error::{Error, Result};
use cust::sys::{self, CUjit_option};
use std::ffi::{CStr, CString, c_void};
use std::ptr;
use std::sync::Arc;

const LOG_BYTES: usize = 8 << 10;

pub struct Module {
    gpu: Arc<Gpu>,
    raw: sys::CUmodule,
}

/// A kernel of a module.
#[derive(Clone, Copy, PartialEq)]
pub struct Entry {
    pub(super) raw: sys::CUfunction,
    pub(super) threads: u32,
    /// How many blocks the device can run at once.
    pub resident_blocks: u32,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Module {}
unsafe impl Sync for Module {}
unsafe impl Send for Entry {}
unsafe impl Sync for Entry {}

impl Module {
    pub fn load(gpu: &Arc<Gpu>, ptx: &CStr) -> Result<Module> {
        exit::postponed(|| Module::compile(gpu, ptx))
    }

    fn compile(gpu: &Arc<Gpu>, ptx: &CStr) -> Result<Module> {
        let _entered = gpu.enter()?;
        let (mut raw, mut log) = (ptr::null_mut(), vec![0u8; LOG_BYTES]);
        let mut options = [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast(), LOG_BYTES as *mut c_void];
        // SAFETY: each option has its value.
        let status = unsafe {
            sys::cuModuleLoadDataEx(&mut raw, ptx.as_ptr().cast(), 2, options.as_mut_ptr(), values.as_mut_ptr())
        };
        status.during("compiling a kernel").map_err(|Error { kind, message, .. }| {
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            Error::new(kind, format!("{message}\n{log}").trim_end())
        })?;
        Ok(Module { gpu: gpu.clone(), raw })
    }

    /// The kernel of that name, for blocks of `threads`.
    pub fn entry(&self, name: &str, threads: u32) -> Result<Entry> {
        // With lazy loading, this is when the kernel goes to the device.
        exit::postponed(|| self.find(name, threads))
    }

    fn find(&self, name: &str, threads: u32) -> Result<Entry> {
        let _entered = self.gpu.enter()?;
        let name = CString::new(name).expect("symbols have no NUL");
        let mut raw = ptr::null_mut();
        let mut blocks = 0;
        // SAFETY: the module is loaded.
        unsafe {
            sys::cuModuleGetFunction(&mut raw, self.raw, name.as_ptr()).during("looking for a kernel")?;
            sys::cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut blocks, raw, threads as i32, 0)
                .during("sizing a launch")?;
        }
        Ok(Entry { raw, threads, resident_blocks: blocks.max(1) as u32 * self.gpu.multiprocessors })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        if let Ok(_entered) = self.gpu.enter_to_release() {
            // SAFETY: a run holds its modules until its work is over.
            unsafe { sys::cuModuleUnload(self.raw) };
        }
    }
}
