//! The exported functions, as the CUDA Driver API manual describes them. Their pointers must be valid as it says.
#![allow(non_snake_case)]

use crate::driver::{Driver, Failure, Handle, OUT_OF_MEMORY, Outcome, Work, known};
use crate::faults::{injected_fault, releases};
use crate::graph::Node;
use crate::machine::{Counters, Grid};
use crate::process;
use crate::settings::{SETTINGS, append};
use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_void};
use std::mem::ManuallyDrop;
use std::sync::{LazyLock, Mutex, MutexGuard};

const INVALID_VALUE: u32 = 1;
const DEVICE_BUSY: u32 = 46;
const NO_DEVICE: u32 = 100;
const INVALID_DEVICE: u32 = 101;
const INVALID_PTX: u32 = 218;
const NOT_FOUND: u32 = 500;
const NOT_READY: u32 = 600;
const LAUNCH_FAILED: u32 = 719;

const DESCRIPTIONS: [(u32, &CStr); 7] = [
    (OUT_OF_MEMORY, c"out of memory"),
    (DEVICE_BUSY, c"CUDA-capable device(s) is/are busy or unavailable"),
    (NO_DEVICE, c"no CUDA-capable device is detected"),
    (INVALID_DEVICE, c"invalid device ordinal"),
    (INVALID_PTX, c"a PTX JIT compilation failed"),
    (LAUNCH_FAILED, c"unspecified launch failure"),
    (999, c"unknown error"),
];

/// That of device 0, which the others follow. They differ in nothing but their numbers.
const PRIMARY_CONTEXT: Handle = 0xc0de;

thread_local! {
    /// Never dropped, since `exit` releases a program's static handles after the thread's own values.
    static CONTEXT_STACK: RefCell<ManuallyDrop<Vec<Handle>>> = const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

fn driver() -> MutexGuard<'static, Driver> {
    static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(|| Mutex::new(Driver::new()));
    // A mutex is not fair, so a thread that polls could keep out the one that would cancel its kernel. Whoever waits
    // for the driver holds this turnstile, and so goes before any thread that comes later.
    static TURNSTILE: Mutex<()> = Mutex::new(());
    let _turn = TURNSTILE.lock().expect("a panic ends the process");
    DRIVER.lock().expect("a panic ends the process")
}

const HOST_MEMORY: u32 = 1;

/// One half of `CUDA_MEMCPY2D`.
#[repr(C)]
struct Side {
    x: usize,
    y: usize,
    memory_type: u32,
    host: usize,
    device: usize,
    array: usize,
    pitch: usize,
}

impl Side {
    fn row(&self, row: usize) -> usize {
        (if self.memory_type == HOST_MEMORY { self.host } else { self.device }) + (self.y + row) * self.pitch + self.x
    }
}

#[repr(C)]
struct Copy2d {
    from: Side,
    to: Side,
    bytes: usize,
    rows: usize,
}

/// What must have happened before a call.
#[derive(PartialEq, PartialOrd)]
enum Needs {
    Nothing,
    Init,
    Context,
}

fn call(name: &str, needs: Needs, body: impl FnOnce() -> Outcome) -> u32 {
    append(&SETTINGS.trace, name);
    let has_context = || driver().context_users > 0 && (0..SETTINGS.devices).contains(&current_device());
    let outcome = if needs >= Needs::Init && !driver().initialised {
        Err(String::from("cuInit has not succeeded").into())
    } else if needs == Needs::Context && !has_context() {
        Err(String::from("no context is current").into())
    } else if needs == Needs::Context && driver().broken {
        Err(Failure::Status(LAUNCH_FAILED))
    } else {
        body()
    };
    match outcome {
        Ok(()) => 0,
        Err(Failure::Status(status)) => status,
        Err(Failure::Violation(violation)) => {
            report(&format!("{name}: {violation}"));
            LAUNCH_FAILED
        }
    }
}

/// Only the first violation counts: the rest follow from it.
fn report(violation: &str) {
    if !std::mem::replace(&mut driver().broken, true) {
        eprintln!("simulated GPU: {violation}");
        append(&SETTINGS.report, violation);
    }
}

fn current_context() -> Handle {
    CONTEXT_STACK.with_borrow(|stack| stack.last().copied().unwrap_or(0))
}

fn current_device() -> i32 {
    current_context() as i32 - PRIMARY_CONTEXT as i32
}

fn require(holds: bool, status: u32) -> Outcome {
    if holds { Ok(()) } else { Err(Failure::Status(status)) }
}

/// Lets other threads in between the steps.
fn drain(stream: Handle) -> Outcome {
    while !driver().advance(stream)? {
        std::thread::yield_now();
    }
    Ok(())
}

/// Copies as much of `text` as fits, with its terminator.
unsafe fn write_text(text: &str, buffer: *mut u8, capacity: usize) {
    let length = text.len().min(capacity - 1);
    // SAFETY: the caller's buffer has that capacity.
    unsafe {
        buffer.copy_from(text.as_ptr(), length);
        buffer.add(length).write(0);
    }
}

/// Exports functions that can be traced and made to fail. Results are written through references.
macro_rules! export {
    ($needs:ident: $(fn $name:ident($($parameter:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($parameter: $type),*) -> u32 {
            call(stringify!($name), Needs::$needs, || {
                let fault = injected_fault(stringify!($name));
                if fault.is_none() || releases(stringify!($name)) {
                    $body;
                }
                fault.map_or(Ok(()), |status| Err(Failure::Status(status)))
            })
        }
    )*};
}

export! { Nothing:
    fn cuInit(flags: u32) {
        require(flags == 0, INVALID_VALUE)?;
        require(SETTINGS.devices > 0, NO_DEVICE)?;
        if !std::mem::replace(&mut driver().initialised, true) {
            process::start();
        }
    }

    fn cuDriverGetVersion(version: &mut i32) {
        *version = 13000;
    }

    fn cuGetErrorString(status: u32, text: &mut *const c_char) {
        *text = DESCRIPTIONS.iter().find(|entry| entry.0 == status).map_or(std::ptr::null(), |entry| entry.1.as_ptr());
        require(!text.is_null(), INVALID_VALUE)?;
    }
}

export! { Init:
    fn cuDeviceGetCount(count: &mut i32) {
        *count = SETTINGS.devices;
    }

    fn cuDeviceGet(device: &mut i32, ordinal: i32) {
        require((0..SETTINGS.devices).contains(&ordinal), INVALID_DEVICE)?;
        *device = ordinal;
    }

    fn cuDeviceGetName(name: *mut u8, capacity: i32, _device: i32) {
        // SAFETY: see the top of this file.
        unsafe { write_text("Simulated GPU", name, capacity as usize) };
    }

    fn cuDeviceTotalMem_v2(bytes: &mut usize, _device: i32) {
        *bytes = SETTINGS.memory;
    }

    fn cuDeviceGetAttribute(value: &mut i32, attribute: u32, _device: i32) {
        *value = match attribute {
            16 => SETTINGS.multiprocessors,
            75 => SETTINGS.architecture as i32 / 10,
            76 => SETTINGS.architecture as i32 % 10,
            _ => return Err(format!("attribute {attribute} is not simulated").into()),
        };
    }

    fn cuDevicePrimaryCtxRetain(context: &mut Handle, device: i32) {
        driver().context_users += 1;
        *context = PRIMARY_CONTEXT + device as Handle;
    }

    fn cuPointerGetAttribute(value: &mut i32, attribute: u32, address: u64) {
        const DEVICE_ORDINAL: u32 = 9;
        require(attribute == DEVICE_ORDINAL, INVALID_VALUE)?;
        *value = *driver().managed.get(&address).ok_or(Failure::Status(INVALID_VALUE))?;
    }

    fn cuDevicePrimaryCtxRelease_v2(_device: i32) {
        driver().release_context()?;
    }

    fn cuCtxGetCurrent(context: &mut Handle) {
        *context = current_context();
    }

    fn cuCtxSetCurrent(context: Handle) {
        CONTEXT_STACK.with_borrow_mut(|stack| {
            stack.pop();
            stack.extend((context != 0).then_some(context));
        });
    }

    fn cuCtxPushCurrent_v2(context: Handle) {
        CONTEXT_STACK.with_borrow_mut(|stack| stack.push(context));
    }

    fn cuCtxPopCurrent_v2(context: Option<&mut Handle>) {
        let popped = known(CONTEXT_STACK.with_borrow_mut(|stack| stack.pop()), "context")?;
        context.into_iter().for_each(|context| *context = popped);
    }
}

export! { Context:
    fn cuMemAlloc_v2(address: &mut u64, bytes: usize) {
        require(bytes > 0, INVALID_VALUE)?;
        let memory = &mut driver().memory;
        require(bytes <= SETTINGS.memory.saturating_sub(memory.used), OUT_OF_MEMORY)?;
        *address = memory.allocate(bytes);
    }

    // Unlike the real kind, the host cannot touch it.
    fn cuMemAllocManaged(address: &mut u64, bytes: usize, _flags: u32) {
        let mut driver = driver();
        *address = driver.memory.allocate(bytes);
        driver.managed.insert(*address, current_device());
    }

    // The manual lets this wait for queued work, but does not promise it.
    fn cuMemFree_v2(address: u64) {
        if SETTINGS.free_waits {
            let streams: Vec<Handle> = driver().streams.keys().copied().collect();
            streams.into_iter().try_for_each(drain)?;
        }
        driver().memory.free(address)?;
    }

    fn cuMemAllocHost_v2(address: &mut usize, bytes: usize) {
        let mut data = vec![u128::MAX; bytes.div_ceil(16)].into_boxed_slice();
        *address = data.as_mut_ptr() as usize;
        driver().memory.page_locked.insert(*address, data);
    }

    fn cuMemFreeHost(address: usize) {
        let mut driver = driver();
        let data = known(driver.memory.page_locked.remove(&address), "page-locked buffer")?;
        let freed = address..address + size_of_val(&*data);
        if driver.streams.values().flat_map(|stream| &stream.work).any(|(_, work)| matches!(work, Work::Read { host, .. } | Work::Upload { host, .. } if freed.contains(host))) {
            return Err(String::from("page-locked memory is freed while a copy is queued").into());
        }
    }

    fn cuMemHostGetFlags(flags: &mut u32, address: usize) {
        require(driver().memory.is_page_locked(address), INVALID_VALUE)?;
        *flags = 0;
    }

    // With pageable memory the call may wait for the stream, or may return before it has read anything.
    fn cuMemcpyHtoDAsync_v2(to: u64, from: *const u8, length: usize, stream: Handle) {
        driver().enqueue(stream, Work::Upload { host: from as usize, device: to, length })?;
        let is_pageable = !driver().memory.is_page_locked(from as usize);
        if is_pageable && driver().random.below(2) == 0 {
            drain(stream)?;
        }
    }

    fn cuMemcpyDtoHAsync_v2(host: usize, device: u64, length: usize, stream: Handle) {
        driver().enqueue(stream, Work::Read { device, host, length })?;
        // The caller may give up on pageable memory if its wait fails, so no such copy is left in the queue.
        if !driver().memory.is_page_locked(host) {
            drain(stream)?;
        }
    }

    fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, length: usize, stream: Handle) {
        driver().enqueue(stream, Work::Copy { from, to, length })?;
    }

    fn cuMemcpy2DAsync_v2(copy: &Copy2d, stream: Handle) {
        // The manual lets a copy within the device fail for its pitches.
        require(copy.from.memory_type == HOST_MEMORY || copy.to.memory_type == HOST_MEMORY, INVALID_VALUE)?;
        for row in 0..copy.rows {
            let (from, to) = (copy.from.row(row), copy.to.row(row));
            // SAFETY: see the top of this file.
            let status = unsafe {
                match copy.from.memory_type {
                    HOST_MEMORY => cuMemcpyHtoDAsync_v2(to as u64, from as *const u8, copy.bytes, stream),
                    _ => cuMemcpyDtoHAsync_v2(to, from as u64, copy.bytes, stream),
                }
            };
            require(status == 0, status)?;
        }
    }

    fn cuMemsetD8Async(to: u64, byte: u8, length: usize, stream: Handle) {
        driver().enqueue(stream, Work::Write(to, vec![byte; length]))?;
    }

    fn cuStreamCreateWithPriority(stream: &mut Handle, _flags: u32, _priority: i32) {
        *stream = driver().create_stream();
    }

    fn cuStreamSynchronize(stream: Handle) {
        drain(stream)?;
    }

    fn cuStreamDestroy_v2(stream: Handle) {
        drain(stream)?;
        driver().streams.remove(&stream);
    }

    fn cuEventCreate(event: &mut Handle, _flags: u32) {
        let mut driver = driver();
        *event = driver.new_handle();
        driver.events.insert(*event, 0);
    }

    fn cuEventRecord(event: Handle, stream: Handle) {
        let mut driver = driver();
        *known(driver.events.get_mut(&event), "event")? += 1;
        driver.enqueue(stream, Work::Signal(event))?;
    }

    fn cuEventQuery(event: Handle) {
        require(driver().advance_to(event)?, NOT_READY)?;
    }

    fn cuEventDestroy_v2(event: Handle) {
        known(driver().events.remove(&event), "event")?;
    }

    fn cuModuleUnload(module: Handle) {
        driver().unload(module)?;
    }

    fn cuModuleGetFunction(function: &mut Handle, module: Handle, name: *const c_char) {
        // SAFETY: see the top of this file.
        let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
        *function = driver().function_named(module, &name)?.ok_or(Failure::Status(NOT_FOUND))?;
    }

    fn cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks: &mut i32, function: Handle, threads: i32, _dynamic: usize) {
        driver().kernel(function)?;
        *blocks = (512 / threads).max(1);
    }

    fn cuLaunchKernel(
        function: Handle, blocks: u32, blocks_y: u32, blocks_z: u32, threads: u32, threads_y: u32, threads_z: u32,
        dynamic_shared: u32, stream: Handle, arguments: *const *const u8, extra: *const c_void,
    ) {
        let (blocks, threads) = ([blocks, blocks_y, blocks_z], [threads, threads_y, threads_z]);
        let grid = KernelLaunch { function, blocks, threads, dynamic_shared, arguments, extra }.grid()?;
        driver().launch(stream, grid)?;
    }

    fn cuGraphCreate(graph: &mut Handle, _flags: u32) {
        *graph = driver().add_graph(Vec::new());
    }

    fn cuGraphAddKernelNode(node: &mut Handle, graph: Handle, before: *const Handle, count: usize, launch: &KernelLaunch) {
        let grid = launch.grid()?;
        *node = driver().add_node(graph, &handles(before, count), Node::Launch(grid))?;
    }

    fn cuGraphAddMemsetNode(
        node: &mut Handle, graph: Handle, before: *const Handle, count: usize, fill: &Memset, context: Handle,
    ) {
        require(fill.element_bytes == 1 && fill.height == 1 && context == current_context(), INVALID_VALUE)?;
        let fill = Node::Fill { to: fill.to, byte: fill.value as u8, length: fill.width };
        *node = driver().add_node(graph, &handles(before, count), fill)?;
    }

    fn cuGraphInstantiate_v2(executable: &mut Handle, graph: Handle, _culprit: usize, _log: usize, _log_bytes: usize) {
        let mut driver = driver();
        let chain = known(driver.graphs.get(&graph), "graph")?.clone();
        *executable = driver.add_graph(chain);
    }

    fn cuGraphExecKernelNodeSetParams(executable: Handle, node: Handle, launch: &KernelLaunch) {
        let grid = launch.grid()?;
        driver().replace_node(executable, node, grid)?;
    }

    fn cuGraphLaunch(executable: Handle, stream: Handle) {
        driver().launch_graph(executable, stream)?;
    }

    fn cuGraphDestroy(graph: Handle) {
        known(driver().graphs.remove(&graph), "graph")?;
    }

    fn cuGraphExecDestroy(executable: Handle) {
        known(driver().graphs.remove(&executable), "graph")?;
    }
}

fn handles(first: *const Handle, count: usize) -> Vec<Handle> {
    // SAFETY: see the top of this file.
    (0..count).map(|k| unsafe { *first.add(k) }).collect()
}

/// The first version of `CUDA_KERNEL_NODE_PARAMS`.
#[repr(C)]
struct KernelLaunch {
    function: Handle,
    blocks: [u32; 3],
    threads: [u32; 3],
    dynamic_shared: u32,
    arguments: *const *const u8,
    extra: *const c_void,
}

impl KernelLaunch {
    fn grid(&self) -> Outcome<Grid> {
        let KernelLaunch { blocks: [blocks, 1, 1], threads: [threads, 1, 1], dynamic_shared: 0, .. } = *self else {
            return Err(String::from("only launches along x, with static shared memory, are simulated").into());
        };
        let kernel = driver().kernel(self.function)?;
        require(self.extra.is_null() && kernel.parameters.iter().sum::<usize>() <= 4096, INVALID_VALUE)?;
        // SAFETY: there is a pointer for each parameter, to a value of its size.
        let value = |(k, &size)| unsafe { std::slice::from_raw_parts(*self.arguments.add(k), size) }.to_vec();
        let parameters = kernel.parameters.iter().enumerate().map(value).collect();
        Ok(Grid { kernel, blocks, threads, parameters })
    }
}

/// `CUDA_MEMSET_NODE_PARAMS`.
#[repr(C)]
struct Memset {
    to: u64,
    pitch: usize,
    value: u32,
    element_bytes: u32,
    width: usize,
    height: usize,
}

/// Returns the counters, and starts them again.
#[unsafe(no_mangle)]
extern "C" fn simulated_gpu_take_counters() -> Counters {
    std::mem::take(&mut driver().memory.counters)
}

/// Stands apart because an injected failure also fills the log.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadDataEx(
    module: &mut Handle,
    image: *const c_char,
    count: u32,
    options: *const u32,
    values: *const usize,
) -> u32 {
    const ERROR_LOG_BUFFER: u32 = 5;
    const ERROR_LOG_BUFFER_SIZE_BYTES: u32 = 6;
    // SAFETY: there are `count` options, and as many values.
    let option =
        |wanted| (0..count as usize).find_map(|k| unsafe { (*options.add(k) == wanted).then(|| *values.add(k)) });
    let refuse = |status, log: &str| {
        if let (Some(buffer), Some(capacity)) = (option(ERROR_LOG_BUFFER), option(ERROR_LOG_BUFFER_SIZE_BYTES)) {
            // SAFETY: these options describe a buffer.
            unsafe { write_text(log, buffer as *mut u8, capacity) };
        }
        Failure::Status(status)
    };
    call("cuModuleLoadDataEx", Needs::Context, || {
        if let Some(status) = injected_fault("cuModuleLoadDataEx") {
            return Err(refuse(status, "error: this failure was injected"));
        }
        // SAFETY: a PTX image is a C string.
        let text = unsafe { CStr::from_ptr(image) }.to_string_lossy();
        let loaded = process::compile(|| driver().load(&text));
        *module = loaded.inspect_err(|log| report(log)).map_err(|log| refuse(INVALID_PTX, &log))?;
        Ok(())
    })
}
