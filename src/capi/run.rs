//! Running programs, at once or in the background.

use super::array::acc_array;
use super::boundary::{Handle, attempt, borrow, borrow_all, into_handle, list, null, peek, produce, release, share};
use super::error::{acc_error, acc_status};
use super::program::acc_program;
use crate::error::Result;
use crate::jit::{Array, Program, Task};
use std::time::Duration;
use std::{ptr, slice};

/// A run that goes on in the background.
pub struct acc_task;

impl Handle for acc_task {
    type Inner = Task;
}

/// Checks the count first, since a wrong one says nothing of how long the list is.
#[inline]
unsafe fn inputs_of<'a>(program: &Program, inputs: *const *mut acc_array, count: usize) -> Result<&'a [&'a Array]> {
    program.check_input_count(count)?;
    unsafe { borrow_all(inputs, count, "inputs") }
}

#[inline]
unsafe fn outputs_of<'a>(program: &Program, outputs: *const *mut acc_array, count: usize) -> Result<&'a [&'a Array]> {
    program.check_output_count(count)?;
    unsafe { borrow_all(outputs, count, "outputs") }
}

/// Fills the list with what `make` returns, or with NULL. It is written last, as it may be the list of inputs.
unsafe fn deliver(outputs: *mut *mut acc_array, count: usize, make: impl FnOnce() -> Result<Vec<Array>>) -> Result<()> {
    let is_possible = count <= isize::MAX as usize / size_of::<*mut acc_array>();
    let count = unsafe { list(outputs, if is_possible { count } else { 0 }, "outputs")? }.len();
    let made = make();
    let slots = if count == 0 { &mut [] } else { unsafe { slice::from_raw_parts_mut(outputs, count) } };
    slots.fill(ptr::null_mut());
    for (slot, array) in slots.iter_mut().zip(made?) {
        *slot = into_handle(array);
    }
    Ok(())
}

/// Runs a program to its end, and puts new arrays in `outputs`, which has room for `output_count`. They are on the
/// program's target. Inputs may be anywhere and have any strides, and are never changed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_run(
    program: *const acc_program,
    inputs: *const *mut acc_array,
    input_count: usize,
    outputs: *mut *mut acc_array,
    output_count: usize,
    err: *mut *mut acc_error,
) -> acc_status {
    unsafe {
        attempt(err, || {
            deliver(outputs, output_count, || {
                let program = borrow(program, "program")?;
                program.check_output_count(output_count)?;
                program.run(inputs_of(program, inputs, input_count)?)
            })
        })
    }
}

/// Runs a program to its end, and writes into `outputs`, whose shapes must be those of the results.
///
/// An output may overlap an input: the result is as if it did not. Outputs must not overlap themselves or each other.
/// After a failure, what they hold is unspecified.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_run_into(
    program: *const acc_program,
    inputs: *const *mut acc_array,
    input_count: usize,
    outputs: *const *mut acc_array,
    output_count: usize,
    err: *mut *mut acc_error,
) -> acc_status {
    unsafe {
        attempt(err, || {
            let program = borrow(program, "program")?;
            program.run_into(inputs_of(program, inputs, input_count)?, outputs_of(program, outputs, output_count)?)
        })
    }
}

/// Starts what `acc_run` does, and returns at once. The task keeps the program and the arrays alive; their elements
/// must stay valid and unchanged until it has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_run_async(
    program: *const acc_program,
    inputs: *const *mut acc_array,
    input_count: usize,
    out: *mut *mut acc_task,
    err: *mut *mut acc_error,
) -> acc_status {
    unsafe {
        produce(out, err, || {
            let program = share(program).ok_or_else(|| null("program"))?;
            Task::start(&program, inputs_of(&program, inputs, input_count)?, None).map(into_handle)
        })
    }
}

/// Starts what `acc_run_into` does, in the same way.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_run_into_async(
    program: *const acc_program,
    inputs: *const *mut acc_array,
    input_count: usize,
    outputs: *const *mut acc_array,
    output_count: usize,
    out: *mut *mut acc_task,
    err: *mut *mut acc_error,
) -> acc_status {
    unsafe {
        produce(out, err, || {
            let program = share(program).ok_or_else(|| null("program"))?;
            let inputs = inputs_of(&program, inputs, input_count)?;
            Task::start(&program, inputs, Some(outputs_of(&program, outputs, output_count)?)).map(into_handle)
        })
    }
}

/// Whether the run has ended, well or badly. It never blocks, and is true for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_task_poll(task: *const acc_task) -> bool {
    unsafe { acc_task_wait(task, 0.0) }
}

/// Waits until the run has ended or `seconds` have passed, and returns whether it has ended. A negative or infinite
/// time means no limit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_task_wait(task: *const acc_task, seconds: f64) -> bool {
    unsafe { peek(task) }.is_none_or(|task| task.wait(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)))
}

/// Asks the run to end with `ACC_ERR_CANCELLED`, and returns at once. The run may still finish first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_task_cancel(task: *mut acc_task) {
    if let Some(task) = unsafe { peek(task) } {
        task.cancel();
    }
}

/// Waits for the run to end and returns its status, with new references to its results in `outputs`. Pass NULL and 0
/// for the status alone. It can be called again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_task_result(
    task: *const acc_task,
    outputs: *mut *mut acc_array,
    output_count: usize,
    err: *mut *mut acc_error,
) -> acc_status {
    unsafe {
        attempt(err, || {
            deliver(outputs, output_count, || {
                let task = borrow(task, "task")?;
                if !outputs.is_null() {
                    task.program().check_output_count(output_count)?;
                }
                task.result().map(<[Array]>::to_vec)
            })
        })
    }
}

/// Frees a task. A run that is still going is cancelled and waited for, so its arrays are then safe to free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_task_release(task: *mut acc_task) {
    unsafe { release(task) }
}
