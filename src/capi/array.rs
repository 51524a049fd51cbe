//! Arrays.

use super::boundary::{Handle, attempt, borrow, into_handle, list, peek, produce, release, retain};
use super::dtype::{acc_dtype, dtype_of, element_of};
use super::error::{acc_error, acc_status};
use super::target::{acc_target, or_default};
use crate::error::Result;
use crate::fail;
use crate::ir::{Element, MAX_RANK};
use crate::jit::{Array, Layout};
use crate::memory::Location;
use std::ffi::c_void;
use std::ptr;

/// The highest rank of an array.
pub const ACC_MAX_RANK: i32 = 8;
const _: () = assert!(ACC_MAX_RANK as usize == MAX_RANK);

/// What `acc_array_device` returns for host memory.
pub const ACC_HOST: i32 = -1;

/// Elements of one type with a shape and strides, on the host or on a GPU. A scalar is an array of rank 0.
pub struct acc_array;

impl Handle for acc_array {
    type Inner = Array;
}

pub(super) fn checked_rank(rank: i32) -> Result<usize> {
    if !(0..=ACC_MAX_RANK).contains(&rank) {
        fail!(Argument, "`rank` is {rank}, but must be from 0 to {ACC_MAX_RANK}");
    }
    Ok(rank as usize)
}

unsafe fn layout(dtype: acc_dtype, rank: i32, shape: *const i64, strides: *const i64) -> Result<Layout> {
    let rank = checked_rank(rank)?;
    unsafe {
        let strides = if strides.is_null() { None } else { Some(list(strides, rank, "strides")?) };
        Layout::new(element_of(dtype)?, list(shape, rank, "shape")?, strides)
    }
}

/// The size of one element in bytes, or 0 for an unknown type.
#[unsafe(no_mangle)]
pub extern "C" fn acc_dtype_size(dtype: acc_dtype) -> usize {
    element_of(dtype).map_or(0, Element::bytes)
}

/// Makes a view of host memory, with no copy. The memory must stay valid while the array or a slice of it is used.
///
/// `data` points to the element whose indices are all zero, and is aligned for its type. Strides count elements,
/// may be negative or zero, and are NULL for dense row-major. `shape` may be NULL at rank 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_array_wrap(
    dtype: acc_dtype,
    rank: i32,
    shape: *const i64,
    strides: *const i64,
    data: *mut c_void,
    out: *mut *mut acc_array,
    err: *mut *mut acc_error,
) -> acc_status {
    unsafe {
        produce(out, err, || Array::wrap(layout(dtype, rank, shape, strides)?, data.cast(), None).map(into_handle))
    }
}

/// Like `acc_array_wrap`, for memory where `target` keeps its arrays: for `ptx`, a pointer into the primary context
/// of its GPU. Work that writes the memory must be complete, or queued on the default stream or the target's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_array_wrap_device(
    target: *const acc_target,
    dtype: acc_dtype,
    rank: i32,
    shape: *const i64,
    strides: *const i64,
    data: *mut c_void,
    out: *mut *mut acc_array,
    err: *mut *mut acc_error,
) -> acc_status {
    unsafe {
        produce(out, err, || {
            Array::wrap(layout(dtype, rank, shape, strides)?, data.cast(), Some(&*or_default(target)?)).map(into_handle)
        })
    }
}

/// Allocates a dense array on `target`, with a copy of the dense host `data`, or zeroed if that is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_array_create(
    target: *const acc_target,
    dtype: acc_dtype,
    rank: i32,
    shape: *const i64,
    data: *const c_void,
    out: *mut *mut acc_array,
    err: *mut *mut acc_error,
) -> acc_status {
    unsafe {
        produce(out, err, || {
            let layout = layout(dtype, rank, shape, ptr::null())?;
            let data = ptr::slice_from_raw_parts(data.cast::<u8>(), layout.bytes()).as_ref();
            Array::create(&*or_default(target)?, layout.element(), layout.shape(), data).map(into_handle)
        })
    }
}

/// The element type, or 0 for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_array_dtype(array: *const acc_array) -> acc_dtype {
    unsafe { peek(array) }.map_or(0, |array| dtype_of(array.layout().element()))
}

/// The number of axes, or 0 for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_array_rank(array: *const acc_array) -> i32 {
    unsafe { peek(array) }.map_or(0, |array| array.layout().rank() as i32)
}

/// The extents, outermost first. They live as long as the array.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_array_shape(array: *const acc_array) -> *const i64 {
    unsafe { peek(array) }.map_or(ptr::null(), |array| array.layout().shape().as_ptr())
}

/// The strides, in elements. They live as long as the array.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_array_strides(array: *const acc_array) -> *const i64 {
    unsafe { peek(array) }.map_or(ptr::null(), |array| array.layout().strides().as_ptr())
}

/// The size of the buffer that `acc_array_read` and `acc_array_write` take.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_array_bytes(array: *const acc_array) -> usize {
    unsafe { peek(array) }.map_or(0, |array| array.layout().bytes())
}

/// The address of the element whose indices are all zero, in the memory that `acc_array_device` names. An empty
/// array has no such element, and its address must not be read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_array_data(array: *const acc_array) -> *mut c_void {
    unsafe { peek(array) }.map_or(ptr::null_mut(), |array| array.data().cast())
}

/// The ordinal of the CUDA device that holds the elements, or `ACC_HOST`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_array_device(array: *const acc_array) -> i32 {
    match unsafe { peek(array) }.map(Array::location) {
        Some(Location::Cuda(ordinal)) => ordinal,
        _ => ACC_HOST,
    }
}

/// Copies the elements to a host buffer, dense and row-major. `bytes` must equal `acc_array_bytes(array)`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_array_read(
    array: *const acc_array,
    buffer: *mut c_void,
    bytes: usize,
    err: *mut *mut acc_error,
) -> acc_status {
    unsafe { attempt(err, || borrow(array, "array")?.read_raw(buffer.cast(), bytes)) }
}

/// Copies the elements from a host buffer, dense and row-major. `bytes` must equal `acc_array_bytes(array)`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_array_write(
    array: *mut acc_array,
    buffer: *const c_void,
    bytes: usize,
    err: *mut *mut acc_error,
) -> acc_status {
    unsafe { attempt(err, || borrow(array, "array")?.write_raw(buffer.cast(), bytes)) }
}

/// Makes a view of the block with extents `shape` that begins at the index `start`. It shares the array's storage,
/// and keeps it alive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_array_slice(
    array: *mut acc_array,
    start: *const i64,
    shape: *const i64,
    out: *mut *mut acc_array,
    err: *mut *mut acc_error,
) -> acc_status {
    unsafe {
        produce(out, err, || {
            let array = borrow(array, "array")?;
            let rank = array.layout().rank();
            array.slice(list(start, rank, "start")?, list(shape, rank, "shape")?).map(into_handle)
        })
    }
}

/// Adds a reference, and returns `array`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_array_retain(array: *const acc_array) -> *mut acc_array {
    unsafe { retain(array) }
}

/// Drops a reference.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_array_release(array: *mut acc_array) {
    unsafe { release(array) }
}
