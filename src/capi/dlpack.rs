//! DLPack.

use super::array::acc_array;
use super::boundary::{borrow, into_handle, null, produce, share};
use super::error::{acc_error, acc_status};
use super::target::acc_target;
use crate::jit::dlpack::{self, ManagedTensor};
use std::ptr::NonNull;

/// Makes an array of a DLPack 1.x tensor on the host or a CUDA device, with no copy.
///
/// On success the array owns the tensor, and calls its deleter when the last view is released. On failure the caller
/// still owns it. A read-only tensor cannot be an output. `target` may be NULL; a `ptx` target on the tensor's device
/// saves opening that device again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_array_from_dlpack(
    target: *const acc_target,
    tensor: *mut ManagedTensor,
    out: *mut *mut acc_array,
    err: *mut *mut acc_error,
) -> acc_status {
    unsafe {
        produce(out, err, || {
            let tensor = NonNull::new(tensor).ok_or_else(|| null("tensor"))?;
            dlpack::import(tensor, share(target).as_ref()).map(into_handle)
        })
    }
}

/// Makes a DLPack 1.x tensor that shares the array's elements, and keeps them alive until its deleter is called.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_array_to_dlpack(
    array: *const acc_array,
    out: *mut *mut ManagedTensor,
    err: *mut *mut acc_error,
) -> acc_status {
    unsafe { produce(out, err, || Ok(dlpack::export(borrow(array, "array")?).as_ptr())) }
}
