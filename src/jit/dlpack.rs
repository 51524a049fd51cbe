//! Exchange of arrays with other libraries through DLPack 1.x, without copies.

use super::{Array, Layout, Target};
use crate::error::Result;
use crate::fail;
use crate::ir::{Element, MAX_RANK, Scalar};
use crate::memory::Location;
use accel_runtime::gpu;
use std::ffi::c_void;
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Arc;

/// `DLManagedTensorVersioned`, with its inner structs flattened.
#[repr(C)]
pub struct ManagedTensor {
    major_version: u32,
    minor_version: u32,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut ManagedTensor)>,
    flags: u64,
    data: *mut u8,
    device_type: i32,
    device_id: i32,
    rank: i32,
    data_type: DataType,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
struct DataType {
    code: u8,
    bits: u8,
    lanes: u16,
}

const MAJOR_VERSION: u32 = 1;

/// A bit of the flags.
const READ_ONLY: u64 = 1;

// The values of `DLDataTypeCode`.
const INT: u8 = 0;
const UINT: u8 = 1;
const FLOAT: u8 = 2;
const BFLOAT: u8 = 4;
const COMPLEX: u8 = 5;
const BOOL: u8 = 6;

// The values of `DLDeviceType`.
const CPU: i32 = 1;
const CUDA: i32 = 2;
const CUDA_HOST: i32 = 3;
const CUDA_MANAGED: i32 = 13;

fn data_type(element: Element) -> DataType {
    let code = match element {
        Element::Complex(_) => COMPLEX,
        Element::Real(Scalar::Bool) => BOOL,
        Element::Real(Scalar::BF16) => BFLOAT,
        Element::Real(scalar) if scalar.is_signed() => INT,
        Element::Real(scalar) if scalar.is_unsigned() => UINT,
        Element::Real(_) => FLOAT,
    };
    DataType { code, bits: 8 * element.bytes() as u8, lanes: 1 }
}

/// A tensor that shares the array's elements, and keeps them alive until its deleter is called.
pub fn export(array: &Array) -> NonNull<ManagedTensor> {
    unsafe extern "C" fn delete(tensor: *mut ManagedTensor) {
        // SAFETY: both boxes were made below, and a consumer calls the deleter once.
        unsafe {
            let tensor = Box::from_raw(tensor);
            drop(Box::from_raw(tensor.context.cast::<Array>()));
        }
    }

    let array = &*Box::leak(Box::new(array.clone()));
    let layout = array.layout();
    let (device_type, device_id) = match array.location() {
        Location::Host => (CPU, 0),
        Location::Cuda(ordinal) => (CUDA, ordinal),
    };
    NonNull::from(Box::leak(Box::new(ManagedTensor {
        major_version: MAJOR_VERSION,
        minor_version: 0,
        context: ptr::from_ref(array).cast_mut().cast(),
        deleter: Some(delete),
        flags: if array.is_read_only() { READ_ONLY } else { 0 },
        data: if layout.bytes() == 0 { ptr::null_mut() } else { array.data() },
        device_type,
        device_id,
        rank: layout.rank() as i32,
        data_type: data_type(layout.element()),
        shape: layout.shape().as_ptr(),
        strides: layout.strides().as_ptr(),
        byte_offset: 0,
    })))
}

/// Calls a tensor's deleter when dropped.
struct Imported(NonNull<ManagedTensor>);

// SAFETY: DLPack lets any thread call the deleter, and nothing else is done with the pointer.
unsafe impl Send for Imported {}
unsafe impl Sync for Imported {}

impl Drop for Imported {
    fn drop(&mut self) {
        // SAFETY: the tensor is ours, and valid until this call.
        unsafe {
            if let Some(delete) = self.0.as_ref().deleter {
                delete(self.0.as_ptr());
            }
        }
    }
}

/// An array that owns the tensor. After a failure the caller still does. Device memory is reached through `target`,
/// or through a new one.
///
/// # Safety
/// The tensor is valid until its deleter is called.
pub unsafe fn import(pointer: NonNull<ManagedTensor>, target: Option<&Arc<Target>>) -> Result<Array> {
    // SAFETY: the version comes first in every version; the rest is read only if it is the one that we know.
    let major_version = unsafe { pointer.cast::<u32>().read() };
    if major_version != MAJOR_VERSION {
        fail!(
            Unsupported,
            "the tensor has DLPack version {major_version}, but only version {MAJOR_VERSION} is supported"
        );
    }
    // SAFETY: the caller's promise.
    let (tensor, layout) = unsafe { (pointer.as_ref(), layout_of(pointer.as_ref())?) };
    let ordinal = match tensor.device_type {
        CPU | CUDA_HOST => None,
        // DLPack has a `device_id` of 0 for all managed memory.
        CUDA_MANAGED if !tensor.data.is_null() => Some(gpu::owner_of(tensor.data)?),
        CUDA | CUDA_MANAGED => Some(tensor.device_id),
        other => fail!(Unsupported, "the tensor has DLPack device type {other}, which is neither CPU nor CUDA"),
    };
    let device = match (ordinal, target) {
        (None, _) => None,
        (Some(ordinal), Some(target)) if target.location() == Location::Cuda(ordinal) => Some(target.clone()),
        (Some(ordinal), _) => Some(Target::new(&format!("ptx:device={ordinal}"))?),
    };
    let context = device.as_deref().map(Target::deref);
    let data = if tensor.data.is_null() { tensor.data } else { tensor.data.wrapping_add(tensor.byte_offset as usize) };
    // SAFETY: the array keeps the tensor alive.
    let array = unsafe { Array::wrap(layout, data, context)? };
    Ok(array.owned_by(Arc::new(Imported(pointer)), tensor.flags & READ_ONLY != 0))
}

unsafe fn layout_of(tensor: &ManagedTensor) -> Result<Layout> {
    let complex = [Scalar::F32, Scalar::F64].map(Element::Complex);
    let mut elements = Scalar::ALL.map(Element::Real).into_iter().chain(complex);
    let Some(element) = elements.find(|&element| data_type(element) == tensor.data_type) else {
        let DataType { code, bits, lanes } = tensor.data_type;
        fail!(Type, "no element type matches the tensor's, which has code {code}, {bits} bits and {lanes} lanes");
    };
    let rank = tensor.rank as usize;
    if rank > MAX_RANK {
        fail!(Argument, "the tensor's rank is {}, but must be from 0 to {MAX_RANK}", tensor.rank);
    }
    // SAFETY: a valid tensor has an entry per axis in each list that it has.
    let list = |first: *const i64| (!first.is_null()).then(|| unsafe { slice::from_raw_parts(first, rank) });
    match list(tensor.shape) {
        None if rank > 0 => fail!(Argument, "the tensor's shape is NULL"),
        shape => Layout::new(element, shape.unwrap_or_default(), list(tensor.strides)),
    }
}
