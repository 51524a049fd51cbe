//! Calls of foreign functions that are written in C.

use super::dtype::{acc_dtype, dtype_of};
use super::error::{ACC_OK, acc_error, acc_error_message, acc_error_release, acc_status, kind_of};
use crate::error::{Error, ErrorKind, Result};
use crate::foreign::{Call, View};
use crate::memory::Location;
use smallvec::SmallVec;
use std::ffi::{CStr, c_void};

/// An argument or a result of a foreign function: dense, row-major, and valid only during the call.
#[repr(C)]
pub struct acc_foreign_array {
    /// A scalar input is on the host. All else is in the target's memory. It may be NULL if there are no elements.
    pub data: *mut c_void,
    pub shape: *const i64,
    pub rank: i32,
    pub dtype: acc_dtype,
}

/// One call of a foreign function. Tuples are flattened, as they are for an entry point. It may gain fields at its end.
#[repr(C)]
pub struct acc_foreign_call {
    /// They must not be changed.
    pub inputs: *const acc_foreign_array,
    pub input_count: usize,
    /// The function writes every element. None of them overlaps another array of the call.
    pub outputs: *const acc_foreign_array,
    pub output_count: usize,
    /// On a GPU, the `CUstream` on which the inputs become ready and the function queues its work. It need not wait for
    /// that, and the device's primary context is current. It is NULL only if the target is not a GPU.
    pub stream: *mut c_void,
}

/// Returns `ACC_OK`, or the status that the run fails with, and may then store an `acc_error_create` in `err`.
/// Runs may call it from any thread, and from several at once. It must not throw or jump out.
pub type acc_foreign_function = Option<
    unsafe extern "C" fn(user_data: *mut c_void, call: *const acc_foreign_call, err: *mut *mut acc_error) -> acc_status,
>;

/// The default stream, under a handle that is not NULL.
const CU_STREAM_LEGACY: *mut c_void = std::ptr::without_provenance_mut(1);

/// Makes `call` for a run whose arrays are at `location`.
///
/// # Safety
/// `function` does what [`acc_foreign_function`] says, given that `user_data`.
pub unsafe fn invoke(
    function: acc_foreign_function,
    user_data: *mut c_void,
    call: &Call,
    location: Location,
) -> Result<()> {
    let describe = |view: &View| acc_foreign_array {
        data: view.data.cast(),
        shape: view.shape.as_ptr(),
        rank: view.shape.len() as i32,
        dtype: dtype_of(view.element),
    };
    let [inputs, outputs]: [SmallVec<[_; 8]>; 2] =
        [call.inputs, call.outputs].map(|views| views.iter().map(describe).collect());
    let call = acc_foreign_call {
        inputs: inputs.as_ptr(),
        input_count: inputs.len(),
        outputs: outputs.as_ptr(),
        output_count: outputs.len(),
        stream: if call.stream.is_null() && location != Location::Host { CU_STREAM_LEGACY } else { call.stream },
    };
    let mut error = std::ptr::null_mut();
    let status = function.map_or(ACC_OK, |function| unsafe { function(user_data, &call, &mut error) });
    let message =
        (!error.is_null()).then(|| unsafe { CStr::from_ptr(acc_error_message(error)) }.to_string_lossy().into_owned());
    unsafe { acc_error_release(error) };
    if status == ACC_OK {
        return Ok(());
    }
    let message = message.unwrap_or_else(|| format!("it returned {status}"));
    Err(Error::new(kind_of(status).unwrap_or(ErrorKind::Assert), message))
}
