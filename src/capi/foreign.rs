//! Registering foreign functions.

use super::boundary::{attempt, text};
use super::error::{acc_error, acc_status};
use super::target::{acc_target, or_default};
use crate::error::Result;
use crate::ir::{Call, Callback};
use crate::memory::Location;
use accel_runtime::capi::foreign::{acc_foreign_function, invoke};
use std::ffi::{c_char, c_void};
use std::sync::Arc;

/// Frees a foreign function's user data.
pub type acc_destructor = Option<unsafe extern "C" fn(user_data: *mut c_void)>;

struct Registered {
    function: acc_foreign_function,
    user_data: *mut c_void,
    destroy: acc_destructor,
}

// SAFETY: the header tells the host that any thread may call either function.
unsafe impl Send for Registered {}
unsafe impl Sync for Registered {}

impl Registered {
    fn call(&self, call: &Call, location: Location) -> Result<()> {
        // SAFETY: the host has registered the two together.
        unsafe { invoke(self.function, self.user_data, call, location) }
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        self.destroy.inspect(|destroy| unsafe { destroy(self.user_data) });
    }
}

/// Provides the `extern fn` of that name to the programs that are built for `target` from now on. It replaces an
/// earlier one, and a NULL `function` only removes that. Programs keep the functions that they were built with.
///
/// `destroy`, unless it is NULL, gets `user_data` once neither the target nor a program needs it, even if this fails.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_target_register_foreign(
    target: *const acc_target,
    name: *const c_char,
    function: acc_foreign_function,
    user_data: *mut c_void,
    destroy: acc_destructor,
    err: *mut *mut acc_error,
) -> acc_status {
    let registered = Registered { function, user_data, destroy };
    unsafe {
        attempt(err, || {
            let target = or_default(target)?;
            let location = target.location();
            let callback = function.map(|_| Callback(Arc::new(move |call| registered.call(call, location))));
            target.foreign().set(text(name, "name")?, callback);
            Ok(())
        })
    }
}
