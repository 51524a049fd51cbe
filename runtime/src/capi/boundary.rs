//! Turns C's pointers into Rust's references, and results into statuses.
//!
//! Every `unsafe fn` here asks the same of its caller: each pointer is NULL, or valid for what its type says.

use super::error::{ACC_OK, acc_error, acc_status, into_c, status_of};
use crate::error::{Error, ErrorKind, Result};
use crate::fail;
use crate::process::panic;
use std::ffi::{CStr, c_char};
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::{ptr, slice};

/// An opaque C type. A pointer to it is an `Arc` of `Inner`.
pub trait Handle: Sized {
    type Inner: Send + Sync;
}

pub fn into_handle<H: Handle>(value: impl Into<Arc<H::Inner>>) -> *mut H {
    Arc::into_raw(value.into()).cast_mut().cast()
}

pub unsafe fn peek<'a, H: Handle>(handle: *const H) -> Option<&'a H::Inner> {
    unsafe { handle.cast::<H::Inner>().as_ref() }
}

#[inline]
pub unsafe fn borrow<'a, H: Handle>(handle: *const H, name: &str) -> Result<&'a H::Inner> {
    unsafe { peek(handle) }.ok_or_else(|| null(name))
}

pub unsafe fn share<H: Handle>(handle: *const H) -> Option<Arc<H::Inner>> {
    let borrowed = (!handle.is_null()).then(|| ManuallyDrop::new(unsafe { Arc::from_raw(handle.cast()) }))?;
    Some(Arc::clone(&borrowed))
}

pub unsafe fn retain<H: Handle>(handle: *const H) -> *mut H {
    unsafe { share(handle) }.map_or(ptr::null_mut(), into_handle)
}

pub unsafe fn release<H: Handle>(handle: *mut H) {
    if !handle.is_null() {
        // There is no one to tell of a panic.
        let _ = panic::catch(|| {
            unsafe { Arc::decrement_strong_count(handle.cast::<H::Inner>()) };
            Ok(())
        });
    }
}

#[inline]
pub unsafe fn list<'a, T>(first: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if first.is_null() => Err(null(name)),
        _ if !first.is_aligned() => fail!(Argument, "`{name}` is misaligned"),
        _ => Ok(unsafe { slice::from_raw_parts(first, count) }),
    }
}

#[inline]
pub unsafe fn borrow_all<'a, H: Handle>(first: *const *mut H, count: usize, name: &str) -> Result<&'a [&'a H::Inner]> {
    let handles = unsafe { list(first, count, name)? };
    match handles.iter().position(|handle| handle.is_null()) {
        Some(index) => Err(null(&format!("{name}[{index}]"))),
        // A handle that is not NULL has the representation of a reference.
        None => Ok(unsafe { slice::from_raw_parts(handles.as_ptr().cast(), count) }),
    }
}

pub unsafe fn bytes<'a>(text: *const c_char, name: &str) -> Result<&'a [u8]> {
    if text.is_null() { Err(null(name)) } else { Ok(unsafe { CStr::from_ptr(text) }.to_bytes()) }
}

pub unsafe fn text<'a>(text: *const c_char, name: &str) -> Result<&'a str> {
    str::from_utf8(unsafe { bytes(text, name)? })
        .or_else(|error| fail!(Argument, "`{name}` is not valid UTF-8 at byte {}", error.valid_up_to()))
}

/// Fills a struct whose size comes from the caller's header, which may be older or newer than the library.
/// `T` has no padding.
pub unsafe fn fill<T>(stats: *mut T, bytes: usize, value: T) -> Result<()> {
    if stats.is_null() {
        return Err(null("stats"));
    }
    unsafe {
        stats.cast::<u8>().write_bytes(0, bytes);
        stats.cast::<u8>().copy_from_nonoverlapping((&raw const value).cast(), bytes.min(size_of::<T>()));
    }
    Ok(())
}

#[cold]
pub fn null(name: &str) -> Error {
    Error::new(ErrorKind::Argument, format!("`{name}` is NULL"))
}

/// The body of every function that can fail.
#[inline]
pub unsafe fn attempt(err: *mut *mut acc_error, body: impl FnOnce() -> Result<()>) -> acc_status {
    let outcome = panic::catch(body);
    if let Some(err) = unsafe { err.as_mut() } {
        *err = outcome.as_ref().err().map_or(ptr::null_mut(), into_c);
    }
    outcome.map_or_else(|error| status_of(error.kind), |()| ACC_OK)
}

/// The same for a function that returns a pointer through `out`, which is NULL after a failure.
pub unsafe fn produce<T>(
    out: *mut *mut T,
    err: *mut *mut acc_error,
    body: impl FnOnce() -> Result<*mut T>,
) -> acc_status {
    unsafe {
        attempt(err, || {
            let out = out.as_mut().ok_or_else(|| null("out"))?;
            *out = ptr::null_mut();
            *out = body()?;
            Ok(())
        })
    }
}
