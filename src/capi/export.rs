//! Exporting programs as a library.

use super::boundary::{attempt, borrow_all, bytes, list, text};
use super::error::{acc_error, acc_status};
use super::program::acc_program;
use crate::export::{Settings, export};
use std::ffi::{OsStr, c_char};
use std::os::unix::ffi::OsStrExt;

/// Writes `NAME.h` and `libNAME.a` to `folder`: a library that runs `programs` without Accel's compiler.
///
/// Its functions are called `NAME_ENTRY`. The entries are the names of the programs, or `entry_names` unless that is NULL.
/// Each program keeps its build options. The foreign functions that it was built with are left for the library's user to
/// define. `settings` is NULL, or has these, separated by commas:
///
///     cpu=ARCHITECTURE           x86_64 or aarch64, unless it is that of this machine
///     library=shared             write `libNAME.so` instead
///     ptx=on                     add code for NVIDIA GPUs
///     cc=PROGRAM                 the C compiler that links the library
///     runtime=FILE               the runtime's archive, unless it is the one beside this library
#[unsafe(no_mangle)]
pub unsafe extern "C" fn acc_export(
    name: *const c_char,
    programs: *const *mut acc_program,
    entry_names: *const *const c_char,
    count: usize,
    folder: *const c_char,
    settings: *const c_char,
    err: *mut *mut acc_error,
) -> acc_status {
    unsafe {
        attempt(err, || {
            let settings = Settings::parse(if settings.is_null() { "" } else { text(settings, "settings")? })?;
            let mut entries = Vec::new();
            for (index, program) in borrow_all(programs, count, "programs")?.iter().enumerate() {
                let mut entry = program.to_entry()?;
                if !entry_names.is_null() {
                    let entry_name = list(entry_names, count, "entry_names")?[index];
                    entry.program.name = text(entry_name, &format!("entry_names[{index}]"))?.into();
                }
                entries.push(entry);
            }
            export(text(name, "name")?, &entries, OsStr::from_bytes(bytes(folder, "folder")?).as_ref(), &settings)
        })
    }
}
