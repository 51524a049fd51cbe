//! Statuses, errors and the library's version.

use crate::error::{Error, ErrorKind};
use std::ffi::{CStr, CString, c_char};

/// `ACC_OK`, or one of the `ACC_ERR_` values.
pub type acc_status = i32;

/// Success.
pub const ACC_OK: acc_status = 0;
/// A NULL pointer, a wrong count, an unknown setting, or outputs that overlap.
pub const ACC_ERR_ARGUMENT: acc_status = 1;
/// The source text is malformed.
pub const ACC_ERR_SYNTAX: acc_status = 2;
/// The program is ill-typed or uses an unknown name, or an array has the wrong element type.
pub const ACC_ERR_TYPE: acc_status = 3;
/// A rank or an extent is wrong.
pub const ACC_ERR_SHAPE: acc_status = 4;
/// An index or a range is outside its array.
pub const ACC_ERR_BOUNDS: acc_status = 5;
/// An integer was divided by zero, or a step is zero.
pub const ACC_ERR_ARITHMETIC: acc_status = 6;
/// An `assert` in the program failed.
pub const ACC_ERR_ASSERT: acc_status = 7;
/// There is not enough memory, or the target's cap is reached.
pub const ACC_ERR_MEMORY: acc_status = 8;
/// The request makes sense, but Accel cannot do it.
pub const ACC_ERR_UNSUPPORTED: acc_status = 9;
/// The GPU or its driver is missing or has failed.
pub const ACC_ERR_DEVICE: acc_status = 10;
/// The run was cancelled.
pub const ACC_ERR_CANCELLED: acc_status = 11;
/// The program is too large or too deeply nested.
pub const ACC_ERR_LIMIT: acc_status = 12;
/// A bug in Accel.
pub const ACC_ERR_INTERNAL: acc_status = 13;

pub fn status_of(kind: ErrorKind) -> acc_status {
    match kind {
        ErrorKind::Argument => ACC_ERR_ARGUMENT,
        ErrorKind::Syntax => ACC_ERR_SYNTAX,
        ErrorKind::Type => ACC_ERR_TYPE,
        ErrorKind::Shape => ACC_ERR_SHAPE,
        ErrorKind::Bounds => ACC_ERR_BOUNDS,
        ErrorKind::Arithmetic => ACC_ERR_ARITHMETIC,
        ErrorKind::Assert => ACC_ERR_ASSERT,
        ErrorKind::Memory => ACC_ERR_MEMORY,
        ErrorKind::Unsupported => ACC_ERR_UNSUPPORTED,
        ErrorKind::Device => ACC_ERR_DEVICE,
        ErrorKind::Cancelled => ACC_ERR_CANCELLED,
        ErrorKind::Limit => ACC_ERR_LIMIT,
        ErrorKind::Internal => ACC_ERR_INTERNAL,
    }
}

pub fn kind_of(status: acc_status) -> Option<ErrorKind> {
    use ErrorKind::*;
    let kinds = [
        Argument,
        Syntax,
        Type,
        Shape,
        Bounds,
        Arithmetic,
        Assert,
        Memory,
        Unsupported,
        Device,
        Cancelled,
        Limit,
        Internal,
    ];
    kinds.into_iter().find(|&kind| status_of(kind) == status)
}

/// Why a call failed.
pub struct acc_error;

/// What an `acc_error` points to. Both texts are its own.
///
/// A process may hold `libaccel.so` and exported libraries of several versions, and the functions of any of them may get
/// the errors of any other. So this layout never changes, and its memory is that of `malloc`, which Rust's default
/// allocator calls.
#[repr(C)]
struct Report {
    message: *mut c_char,
    file: *mut c_char,
    line: u32,
    column: u32,
}

/// A message for C, with any zero bytes spelled out.
pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).expect("the zero bytes are gone")
}

/// An error for C to release.
pub fn into_c(error: &Error) -> *mut acc_error {
    let (file, line, column) = error.location.as_ref().map_or(("", 0, 0), |at| (&at.file, at.line, at.column));
    let [message, file] = [&error.message, file].map(|text| c_string(text).into_raw());
    Box::into_raw(Box::new(Report { message, file, line, column })).cast()
}

unsafe fn report<'a>(error: *const acc_error) -> Option<&'a Report> {
    unsafe { error.cast::<Report>().as_ref() }
}

/// The name of a status, such as "ACC_ERR_SHAPE", or "unknown".
#[unsafe(no_mangle)]
pub extern "C" fn acc_status_name(status: acc_status) -> *const c_char {
    status_name(status).as_ptr()
}

pub fn status_name(status: acc_status) -> &'static CStr {
    match status {
        ACC_OK => c"ACC_OK",
        ACC_ERR_ARGUMENT => c"ACC_ERR_ARGUMENT",
        ACC_ERR_SYNTAX => c"ACC_ERR_SYNTAX",
        ACC_ERR_TYPE => c"ACC_ERR_TYPE",
        ACC_ERR_SHAPE => c"ACC_ERR_SHAPE",
        ACC_ERR_BOUNDS => c"ACC_ERR_BOUNDS",
        ACC_ERR_ARITHMETIC => c"ACC_ERR_ARITHMETIC",
        ACC_ERR_ASSERT => c"ACC_ERR_ASSERT",
        ACC_ERR_MEMORY => c"ACC_ERR_MEMORY",
        ACC_ERR_UNSUPPORTED => c"ACC_ERR_UNSUPPORTED",
        ACC_ERR_DEVICE => c"ACC_ERR_DEVICE",
        ACC_ERR_CANCELLED => c"ACC_ERR_CANCELLED",
        ACC_ERR_LIMIT => c"ACC_ERR_LIMIT",
        ACC_ERR_INTERNAL => c"ACC_ERR_INTERNAL",
        _ => c"unknown",
    }
}

/// What went wrong, in UTF-8. It lives as long as the error, and is empty for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_error_message(error: *const acc_error) -> *const c_char {
    unsafe { report(error) }.map_or(c"".as_ptr(), |report| report.message)
}

/// The source file that the error is in, or "" if it is in none. It lives as long as the error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_error_file(error: *const acc_error) -> *const c_char {
    unsafe { report(error) }.map_or(c"".as_ptr(), |report| report.file)
}

/// The line of source that the error is in, counted from 1, or 0 if it has none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_error_line(error: *const acc_error) -> u32 {
    unsafe { report(error) }.map_or(0, |report| report.line)
}

/// Its column, counted in characters from 1, or 0 if it has none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_error_column(error: *const acc_error) -> u32 {
    unsafe { report(error) }.map_or(0, |report| report.column)
}

/// An error with a copy of `message`, for code that extends this API and keeps its conventions. It is NULL for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_error_create(message: *const c_char) -> *mut acc_error {
    if message.is_null() {
        return std::ptr::null_mut();
    }
    // The kind is not kept, since C has the status beside the error.
    into_c(&Error::new(ErrorKind::Assert, unsafe { CStr::from_ptr(message) }.to_string_lossy()))
}

/// Frees an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_error_release(error: *mut acc_error) {
    if !error.is_null() {
        let report = unsafe { Box::from_raw(error.cast::<Report>()) };
        drop([report.message, report.file].map(|text| unsafe { CString::from_raw(text) }));
    }
}
