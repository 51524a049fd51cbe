//! Builders, and the types of their values.

use super::boundary::{Handle, attempt, borrow, into_handle, list, peek, produce, release, retain, text};
use super::dtype::{acc_dtype, dtype_of};
use super::error::{acc_error, acc_status};
use super::program::{acc_program, build_options};
use super::target::{acc_target, or_default};
use crate::builder::{Builder, ValueKind};
use crate::error::Result;
use crate::fail;
use crate::ir::{MAX_OPERATIONS, Position};
use crate::jit::Program;
use crate::process::lock;
use std::ffi::c_char;
use std::sync::Mutex;

/// Builds one entry point by calls, instead of from source text.
///
/// Its first error sticks: from then on calls do nothing and give 0, until `acc_builder_status` or
/// `acc_builder_compile` reports the error. Calls with a NULL builder do the same.
pub struct acc_builder;

impl Handle for acc_builder {
    type Inner = Mutex<Builder>;
}

/// A value of the program that is being built, or 0 for none. It needs no release. It can be used with its own builder,
/// until the closure, the arm of a branch or the loop that it was made in has ended.
pub type acc_value = u64;

/// What a value is: one of the `ACC_KIND_` values.
pub type acc_kind = i32;

/// A scalar or an array with an element type.
pub const ACC_KIND_TYPED: acc_kind = 1;
/// A constant that takes the type of what it meets.
pub const ACC_KIND_UNTYPED: acc_kind = 2;
/// A tuple or a struct. An array of tuples is a tuple of arrays.
pub const ACC_KIND_TUPLE: acc_kind = 3;
/// An array that can be read at any index, as `extend` and `stencil` give.
pub const ACC_KIND_EXTENDED: acc_kind = 4;
/// A closure or a built-in function.
pub const ACC_KIND_FUNCTION: acc_kind = 5;
/// `Clamp`, `Wrap` or `Mirror`.
pub const ACC_KIND_BOUNDARY: acc_kind = 6;
/// What `acc_builder_range` gives.
pub const ACC_KIND_RANGE: acc_kind = 7;
/// What `acc_builder_text` gives.
pub const ACC_KIND_TEXT: acc_kind = 8;

/// The body of each function whose errors stick.
pub(super) unsafe fn with<T>(builder: *mut acc_builder, work: impl FnOnce(&mut Builder) -> Result<T>) -> Option<T> {
    lock(unsafe { peek(builder) }?).attempt(work)
}

/// The same for one that gives a value, which is 0 after an error.
pub(super) unsafe fn make(
    builder: *mut acc_builder,
    work: impl FnOnce(&mut Builder) -> Result<acc_value>,
) -> acc_value {
    unsafe { with(builder, work) }.unwrap_or(0)
}

pub(super) unsafe fn values<'a>(first: *const acc_value, count: usize, name: &str) -> Result<&'a [acc_value]> {
    if count > MAX_OPERATIONS {
        fail!(Limit, "`{name}` has more than {MAX_OPERATIONS} values");
    }
    unsafe { list(first, count, name) }
}

/// Starts an entry point, which has this name in traces and profiles.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_builder_create(
    name: *const c_char,
    out: *mut *mut acc_builder,
    err: *mut *mut acc_error,
) -> acc_status {
    unsafe { produce(out, err, || Ok(into_handle(Mutex::new(Builder::new(text(name, "name")?))))) }
}

/// The builder's first error, if it has had one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_builder_status(builder: *const acc_builder, err: *mut *mut acc_error) -> acc_status {
    unsafe { attempt(err, || lock(borrow(builder, "builder")?).status()) }
}

/// Compiles the entry point that returns `result`, as `acc_program_build` does. The builder does not change, and can
/// be compiled again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_builder_compile(
    builder: *const acc_builder,
    result: acc_value,
    target: *const acc_target,
    options: *const c_char,
    out: *mut *mut acc_program,
    err: *mut *mut acc_error,
) -> acc_status {
    unsafe {
        produce(out, err, || {
            let options = build_options(options)?;
            let program = lock(borrow(builder, "builder")?).finish(result, &options)?;
            Program::from_ir(&or_default(target)?, &program, &options).map(into_handle)
        })
    }
}

/// Sets the place that errors name for the following calls, now or in a run. Line 0, as at first, means none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_builder_set_position(builder: *mut acc_builder, line: u32, column: u32) {
    if let Some(builder) = unsafe { peek(builder) } {
        lock(builder).position = Position { file: 0, line, column };
    }
}

/// What `value` is, or 0 after an error. This and the next three also take a value whose region has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_builder_kind(builder: *mut acc_builder, value: acc_value) -> acc_kind {
    let Some((kind, _)) = (unsafe { with(builder, |builder| builder.describe(value)) }) else { return 0 };
    match kind {
        ValueKind::Typed(_) => ACC_KIND_TYPED,
        ValueKind::Untyped(_) => ACC_KIND_UNTYPED,
        ValueKind::Tuple(_) => ACC_KIND_TUPLE,
        ValueKind::Extended(_) => ACC_KIND_EXTENDED,
        ValueKind::Function => ACC_KIND_FUNCTION,
        ValueKind::Boundary => ACC_KIND_BOUNDARY,
        ValueKind::Range => ACC_KIND_RANGE,
        ValueKind::Text => ACC_KIND_TEXT,
    }
}

/// The element type, or 0 if there is not just one. For an untyped constant, the type that it gets by default.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_builder_dtype(builder: *mut acc_builder, value: acc_value) -> acc_dtype {
    match unsafe { with(builder, |builder| builder.describe(value)) } {
        Some((ValueKind::Typed(element) | ValueKind::Untyped(element) | ValueKind::Extended(Some(element)), _)) => {
            dtype_of(element)
        }
        _ => 0,
    }
}

/// The rank, or -1 after an error. That of a tuple is the highest of its fields'.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_builder_rank(builder: *mut acc_builder, value: acc_value) -> i32 {
    unsafe { with(builder, |builder| builder.describe(value)) }.map_or(-1, |(_, rank)| rank as i32)
}

/// How many fields a tuple has. For anything else, 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_builder_field_count(builder: *mut acc_builder, value: acc_value) -> usize {
    match unsafe { with(builder, |builder| builder.describe(value)) } {
        Some((ValueKind::Tuple(count), _)) => count,
        _ => 0,
    }
}

/// Adds a reference, and returns `builder`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_builder_retain(builder: *const acc_builder) -> *mut acc_builder {
    unsafe { retain(builder) }
}

/// Drops a reference. Programs do not need their builder.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_builder_release(builder: *mut acc_builder) {
    unsafe { release(builder) }
}
