//! The calls that open and close a builder's closures, branches and loops.

use super::boundary::text;
use super::builder::{acc_builder, acc_value, make, values, with};
use std::ffi::c_char;

/// Begins a closure for the operation `name`, and gives the tuple of its parameters. `arguments` are those that the
/// operation will get, with 0 for each closure that is still to be built. This one is for the first 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_builder_begin_closure(
    builder: *mut acc_builder,
    name: *const c_char,
    arguments: *const acc_value,
    count: usize,
) -> acc_value {
    unsafe {
        make(builder, |builder| builder.begin_closure(text(name, "name")?, values(arguments, count, "arguments")?))
    }
}

/// Ends the closure, and gives it. It can be passed to any operation that gives it parameters of the same types.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_builder_end_closure(builder: *mut acc_builder, result: acc_value) -> acc_value {
    unsafe { make(builder, |builder| builder.end_closure(result)) }
}

/// Begins the arm of a branch that runs if the scalar `condition` is true.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_builder_begin_if(builder: *mut acc_builder, condition: acc_value) {
    unsafe { with(builder, |builder| builder.begin_if(condition)) };
}

/// Ends that arm with its `result`, and begins the other.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_builder_begin_else(builder: *mut acc_builder, result: acc_value) {
    unsafe { with(builder, |builder| builder.begin_else(result)) };
}

/// Ends the second arm with its `result`, and gives the result of the arm that runs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_builder_end_if(builder: *mut acc_builder, result: acc_value) -> acc_value {
    unsafe { make(builder, |builder| builder.end_if(result)) }
}

/// Begins a loop that carries a value, often a tuple, from trip to trip. Gives that value as a trip begins: `first` on
/// the first trip. The loop needs an `acc_builder_while`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_builder_begin_loop(builder: *mut acc_builder, first: acc_value) -> acc_value {
    unsafe { make(builder, |builder| Ok(builder.begin_loop(first, None)?.0)) }
}

/// The same for a loop with a trip for each integer of `range`, which `counter` receives unless it is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_builder_begin_for(
    builder: *mut acc_builder,
    range: acc_value,
    first: acc_value,
    counter: *mut acc_value,
) -> acc_value {
    unsafe {
        let (carried, integer) = with(builder, |builder| builder.begin_loop(first, Some(range))).unwrap_or((0, None));
        if let Some(counter) = counter.as_mut() {
            *counter = integer.unwrap_or(0);
        }
        carried
    }
}

/// Unless `condition` is true, leaves the loop with the value that this trip began with. A loop has at most one
/// condition, anywhere directly in its body.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_builder_while(builder: *mut acc_builder, condition: acc_value) {
    unsafe { with(builder, |builder| builder.proceed_while(condition)) };
}

/// Ends the loop with the value that the `next` trip begins with, and gives the value after the last trip.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_builder_end_loop(builder: *mut acc_builder, next: acc_value) -> acc_value {
    unsafe { make(builder, |builder| builder.end_loop(next)) }
}
