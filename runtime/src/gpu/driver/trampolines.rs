//! The driver functions that cust calls, defined here as hidden symbols that forward to `libcuda.so.1`. So the
//! library loads where there is no driver, and exports no name that could shadow the real one.

use crate::error::Result;
use crate::fail;
use cust::sys::{CUresult, cudaError_enum::CUDA_ERROR_NOT_INITIALIZED};
use once_cell::race::OnceBox;
use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_void};

const LIBRARY: &CStr = c"libcuda.so.1";
/// The driver opens this when it first compiles. Opened sooner, its exit handlers are older than ours, and run later.
const COMPILER: &CStr = c"libnvidia-ptxjitcompiler.so.1";

/// Any pointer, handle, address or size.
type Word = usize;

static DRIVER: OnceBox<Driver> = OnceBox::new();

thread_local! {
    /// The status of this thread's last call that failed. Newer drivers have some that cust's enums lack.
    static LAST_FAILURE: Cell<u32> = const { Cell::new(0) };
}

#[cfg(target_arch = "x86_64")]
macro_rules! jump {
    () => {
        "jmp"
    };
}
#[cfg(not(target_arch = "x86_64"))]
macro_rules! jump {
    () => {
        "b"
    };
}

macro_rules! trampolines {
    ($($name:ident($($parameter:ident: $type:ty),* $(,)?);)*) => {
        #[allow(non_snake_case)]
        struct Driver {
            $($name: unsafe extern "C" fn($($type),*) -> u32,)*
        }

        impl Driver {
            fn find(library: *mut c_void) -> Result<Driver> {
                // SAFETY: the driver defines each name as a function with these parameters.
                Ok(Driver { $($name: unsafe {
                    std::mem::transmute::<*mut c_void, unsafe extern "C" fn($($type),*) -> u32>(symbol(library, stringify!($name))?)
                },)* })
            }
        }

        $(#[allow(non_snake_case)]
        unsafe extern "C" fn $name($($parameter: $type),*) -> CUresult {
            // SAFETY: the caller keeps the contract of the function that this stands for.
            DRIVER.get().map_or(CUDA_ERROR_NOT_INITIALIZED, |driver| known_status(unsafe { (driver.$name)($($parameter),*) }))
        }

        std::arch::global_asm!(
            concat!(".globl ", stringify!($name)),
            concat!(".hidden ", stringify!($name)),
            concat!(stringify!($name), ": ", jump!(), " {}"),
            sym $name,
        );)*
    };
}

trampolines! {
    cuInit(flags: u32);
    cuGetErrorString(status: u32, text: Word);
    cuDeviceGetCount(count: Word);
    cuDeviceGet(device: Word, ordinal: i32);
    cuDeviceGetName(name: Word, capacity: i32, device: i32);
    cuDeviceGetAttribute(value: Word, attribute: u32, device: i32);
    cuDeviceTotalMem_v2(bytes: Word, device: i32);
    cuDevicePrimaryCtxRetain(context: Word, device: i32);
    cuDevicePrimaryCtxRelease_v2(device: i32);
    cuCtxGetCurrent(context: Word);
    cuCtxSetCurrent(context: Word);
    cuCtxPushCurrent_v2(context: Word);
    cuCtxPopCurrent_v2(context: Word);
    cuMemAlloc_v2(address: Word, bytes: Word);
    cuMemFree_v2(address: Word);
    cuMemAllocHost_v2(address: Word, bytes: Word);
    cuMemFreeHost(address: Word);
    cuPointerGetAttribute(value: Word, attribute: u32, address: Word);
    cuMemHostGetFlags(flags: Word, address: Word);
    cuMemcpyHtoDAsync_v2(to: Word, from: Word, bytes: Word, stream: Word);
    cuMemcpyDtoHAsync_v2(to: Word, from: Word, bytes: Word, stream: Word);
    cuMemcpyDtoDAsync_v2(to: Word, from: Word, bytes: Word, stream: Word);
    cuMemcpy2DAsync_v2(copy: Word, stream: Word);
    cuMemsetD8Async(to: Word, byte: u8, bytes: Word, stream: Word);
    cuStreamCreateWithPriority(stream: Word, flags: u32, priority: i32);
    cuStreamSynchronize(stream: Word);
    cuStreamDestroy_v2(stream: Word);
    cuEventCreate(event: Word, flags: u32);
    cuEventRecord(event: Word, stream: Word);
    cuEventQuery(event: Word);
    cuEventDestroy_v2(event: Word);
    cuModuleLoadDataEx(module: Word, image: Word, count: u32, options: Word, values: Word);
    cuModuleUnload(module: Word);
    cuModuleGetFunction(function: Word, module: Word, name: Word);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks: Word, function: Word, threads: i32, shared: Word);
    cuGraphCreate(graph: Word, flags: u32);
    cuGraphAddKernelNode(node: Word, graph: Word, before: Word, count: Word, launch: Word);
    cuGraphAddMemsetNode(node: Word, graph: Word, before: Word, count: Word, fill: Word, context: Word);
    cuGraphInstantiate_v2(executable: Word, graph: Word, culprit: Word, log: Word, log_bytes: Word);
    cuGraphExecKernelNodeSetParams(executable: Word, node: Word, launch: Word);
    cuGraphLaunch(executable: Word, stream: Word);
    cuGraphExecDestroy(executable: Word);
    cuGraphDestroy(graph: Word);
    cuLaunchKernel(
        function: Word, blocks_x: u32, blocks_y: u32, blocks_z: u32, threads_x: u32, threads_y: u32, threads_z: u32,
        shared: u32, stream: Word, arguments: Word, extra: Word,
    );
}

/// The driver's own number and words for this thread's last failure.
pub fn last_failure() -> (u32, String) {
    let status = LAST_FAILURE.get();
    let mut description = std::ptr::null::<c_char>();
    // SAFETY: the driver stores null or a static string.
    unsafe {
        cuGetErrorString(status, (&raw mut description).expose_provenance());
        (status, text(description))
    }
}

fn known_status(status: u32) -> CUresult {
    if status != 0 {
        LAST_FAILURE.set(status);
    }
    let known = matches!(status, 0..=8 | 34 | 100..=102 | 200..=202 | 205..=224 | 300..=304 | 400 | 401 | 500 | 600)
        || matches!(status, 700..=705 | 708..=720 | 800..=809 | 900..=911);
    // SAFETY: the enum has exactly these values, and 999 for an unknown error.
    unsafe { std::mem::transmute(if known { status } else { 999 }) }
}

fn symbol(library: *mut c_void, name: &str) -> Result<*mut c_void> {
    let terminated = CString::new(name).expect("identifiers have no NUL");
    // SAFETY: the library is open.
    let address = unsafe { libc::dlsym(library, terminated.as_ptr()) };
    if address.is_null() {
        fail!(Device, "NVIDIA's driver is too old: it lacks {name}");
    }
    Ok(address)
}

/// Finds the driver, which then stays loaded. A failure is not remembered.
pub fn load() -> Result<()> {
    let open = || {
        // SAFETY: the driver's initialisers are trusted, and `dlerror` describes this thread's last failure.
        let library = unsafe { libc::dlopen(LIBRARY.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) };
        if library.is_null() {
            fail!(Device, "the ptx target needs NVIDIA's driver: {}", unsafe { text(libc::dlerror()) });
        }
        // SAFETY: as above. If this fails, the driver says so when it needs the compiler.
        unsafe { libc::dlopen(COMPILER.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) };
        Driver::find(library).map(Box::new)
    };
    DRIVER.get_or_try_init(open).map(drop)
}

/// # Safety
/// `pointer` is null or a C string.
unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        "no description".into()
    } else {
        unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into()
    }
}
