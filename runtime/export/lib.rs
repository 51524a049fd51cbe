//! The symbols through which an exported library calls its runtime. `src/export/glue.rs` writes the other side.
//!
//! They come in three editions, and `accel export` keeps only the code that one of them reaches. The full one adds the
//! sorts and the Fourier transforms to the basic one, and the third also runs kernels on a GPU.
//!
//! Safety, for every function here: only that glue calls it, with its own definitions and the pointers of its caller.

use accel_runtime::capi::boundary::{attempt, text};
use accel_runtime::capi::error::{acc_error, acc_status};
use accel_runtime::exported::{Function, Library, Parts, take_back};
use accel_runtime::symbol_prefix;
use std::ffi::c_char;

macro_rules! edition {
    ($name:ident, $parts:expr) => {
        mod $name {
            use super::*;

            #[unsafe(export_name = concat!(symbol_prefix!(), "_", stringify!($name), "_call"))]
            unsafe extern "C" fn call(
                function: &Function,
                arguments: *const *mut u8,
                err: *mut *mut acc_error,
            ) -> acc_status {
                unsafe { attempt(err, || function.call(arguments, &$parts)) }
            }

            #[unsafe(export_name = concat!(symbol_prefix!(), "_", stringify!($name), "_use_target"))]
            unsafe extern "C" fn use_target(
                library: &Library,
                spec: *const c_char,
                err: *mut *mut acc_error,
            ) -> acc_status {
                unsafe { attempt(err, || library.use_target(text(spec, "spec")?, &$parts)) }
            }

            #[unsafe(export_name = concat!(symbol_prefix!(), "_", stringify!($name), "_release"))]
            extern "C" fn release(data: *const u8) {
                take_back(data);
            }
        }
    };
}

edition!(basic, Parts::BASIC);
edition!(full, Parts::FULL);
edition!(gpu, Parts::GPU);
