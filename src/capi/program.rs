//! Building programs, and looking into them.

use super::boundary::{Handle, borrow, bytes, into_handle, peek, produce, release, retain, text};
use super::dtype::{acc_dtype, dtype_of};
use super::error::{acc_error, acc_status, c_string};
use super::target::{acc_target, or_default};
use crate::backend::Explanation;
use crate::error::Result;
use crate::fail;
use crate::ir::Port;
use crate::jit::{Program, parse_options};
use crate::lang::Sources;
use crate::options::Options;
use std::ffi::{CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::ptr;

/// One compiled entry point, good for every input size.
pub struct acc_program;

impl Handle for acc_program {
    type Inner = Program;
}

/// What `acc_program_explain` shows: one of the `ACC_EXPLAIN_` values.
pub type acc_explain_form = i32;

/// The kernels, the stored arrays and the remaining checks, in terms of the source.
pub const ACC_EXPLAIN_PLAN: acc_explain_form = 0;
/// Accel's intermediate representation, optimised.
pub const ACC_EXPLAIN_IR: acc_explain_form = 1;
/// LLVM's intermediate representation.
pub const ACC_EXPLAIN_LLVM_IR: acc_explain_form = 2;
/// The CPU's assembly language, or PTX.
pub const ACC_EXPLAIN_ASSEMBLY: acc_explain_form = 3;

unsafe fn inputs<'a>(program: *const acc_program) -> &'a [Port] {
    unsafe { peek(program) }.map_or(&[], |program| &program.signature().inputs)
}

unsafe fn outputs<'a>(program: *const acc_program) -> &'a [Port] {
    unsafe { peek(program) }.map_or(&[], |program| &program.signature().outputs)
}

/// NULL stands for the defaults.
pub(super) unsafe fn build_options(options: *const c_char) -> Result<Options> {
    parse_options(if options.is_null() { "" } else { unsafe { text(options, "options") }? })
}

/// Compiles an entry point of the UTF-8 `source` for `target`. `options` is NULL, or settings separated by commas:
///
///     entry=NAME                 which `pub fn`, if there are several
///     math=MODE                  how far floats may stray from what is written: strict, sums, default or fast
///     checks=off                 do not check indices
///     fusion=off                 store every intermediate array
///     precompile=AMOUNT          what is not left to the first run that needs it: all, usual or none
///     path=FOLDER:FOLDER         where `use` looks for modules; without this, `source` reads no files
///
/// While a program lives, building the same source with the same options on its target shares its code.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_program_build(
    target: *const acc_target,
    source: *const c_char,
    options: *const c_char,
    out: *mut *mut acc_program,
    err: *mut *mut acc_error,
) -> acc_status {
    unsafe {
        produce(out, err, || {
            let options = build_options(options)?;
            let sources = Sources::from_text(bytes(source, "source")?, &options.search_path)?;
            Program::from_sources(&or_default(target)?, &sources, &options).map(into_handle)
        })
    }
}

/// The same for the source in the file at `path`, whose modules are looked for beside it first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_program_build_file(
    target: *const acc_target,
    path: *const c_char,
    options: *const c_char,
    out: *mut *mut acc_program,
    err: *mut *mut acc_error,
) -> acc_status {
    unsafe {
        produce(out, err, || {
            let options = build_options(options)?;
            let sources = Sources::from_file(OsStr::from_bytes(bytes(path, "path")?).as_ref(), &options.search_path)?;
            Program::from_sources(&or_default(target)?, &sources, &options).map(into_handle)
        })
    }
}

/// The name of the entry point. It lives as long as the program.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_program_name(program: *const acc_program) -> *const c_char {
    unsafe { peek(program) }.map_or(ptr::null(), |program| program.name().as_ptr())
}

/// How many arrays a run takes: one for each scalar field of the parameters, depth first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_program_input_count(program: *const acc_program) -> usize {
    unsafe { inputs(program) }.len()
}

/// The name of an input, or NULL if there is no such input. It lives as long as the program.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_program_input_name(program: *const acc_program, index: usize) -> *const c_char {
    unsafe { peek(program) }
        .and_then(|program| program.input_names().get(index))
        .map_or(ptr::null(), |name| name.as_ptr())
}

/// The element type of an input, or 0 if there is no such input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_program_input_dtype(program: *const acc_program, index: usize) -> acc_dtype {
    unsafe { inputs(program) }.get(index).map_or(0, |port| dtype_of(port.element))
}

/// The rank of an input, or -1 if there is no such input.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_program_input_rank(program: *const acc_program, index: usize) -> i32 {
    unsafe { inputs(program) }.get(index).map_or(-1, |port| port.dimensions.len() as i32)
}

/// How many arrays a run gives: one for each scalar field of the result, depth first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_program_output_count(program: *const acc_program) -> usize {
    unsafe { outputs(program) }.len()
}

/// The name of an output, or NULL if there is no such output. It lives as long as the program.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_program_output_name(program: *const acc_program, index: usize) -> *const c_char {
    unsafe { peek(program) }
        .and_then(|program| program.output_names().get(index))
        .map_or(ptr::null(), |name| name.as_ptr())
}

/// The element type of an output, or 0 if there is no such output.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_program_output_dtype(program: *const acc_program, index: usize) -> acc_dtype {
    unsafe { outputs(program) }.get(index).map_or(0, |port| dtype_of(port.element))
}

/// The rank of an output, or -1 if there is no such output.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_program_output_rank(program: *const acc_program, index: usize) -> i32 {
    unsafe { outputs(program) }.get(index).map_or(-1, |port| port.dimensions.len() as i32)
}

/// Describes what the program was compiled to, as text that the caller frees with `acc_string_release`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_program_explain(
    program: *const acc_program,
    form: acc_explain_form,
    out: *mut *mut c_char,
    err: *mut *mut acc_error,
) -> acc_status {
    unsafe {
        produce(out, err, || {
            let form = match form {
                ACC_EXPLAIN_PLAN => Explanation::Plan,
                ACC_EXPLAIN_IR => Explanation::Ir,
                ACC_EXPLAIN_LLVM_IR => Explanation::LlvmIr,
                ACC_EXPLAIN_ASSEMBLY => Explanation::Assembly,
                _ => fail!(Argument, "`form` is {form}, which is none of the ACC_EXPLAIN_ values"),
            };
            Ok(c_string(&borrow(program, "program")?.explain(form)?).into_raw())
        })
    }
}

/// Frees text that the library has returned, which must still have its length.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_string_release(string: *mut c_char) {
    if !string.is_null() {
        drop(unsafe { CString::from_raw(string) });
    }
}

/// Adds a reference, and returns `program`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_program_retain(program: *const acc_program) -> *mut acc_program {
    unsafe { retain(program) }
}

/// Drops a reference. The code is freed with the last.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_program_release(program: *mut acc_program) {
    unsafe { release(program) }
}
