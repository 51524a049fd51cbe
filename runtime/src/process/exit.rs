//! Work that must be done when the process exits.

use std::ffi::c_int;

type Handler = extern "C" fn();

/// Has `exit` call `handler` before all the handlers that the process has so far.
pub fn call_at_exit(handler: Handler) {
    unsafe extern "C" {
        /// It shares one list with `atexit`, but does not go through `__cxa_atexit`, which `libaccel.so` disables.
        fn on_exit(function: extern "C" fn(c_int, Handler), argument: Handler) -> c_int;
    }
    extern "C" fn call(_status: c_int, handler: Handler) {
        handler();
    }
    // SAFETY: the argument is one pointer that C only hands back, and the library is never unloaded.
    unsafe { on_exit(call, handler) };
}
