//! The executable or shared library that this code is part of.

use std::ffi::{CStr, OsStr};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{env, fs, io};

/// The name of the shared library, unless this is the executable.
fn library_name() -> Option<&'static CStr> {
    let find = |address: usize| {
        let mut info = MaybeUninit::<libc::Dl_info>::uninit();
        // SAFETY: `dladdr` only compares the address, and fills the struct if it succeeds.
        unsafe { (libc::dladdr(address as *const _, info.as_mut_ptr()) != 0).then(|| info.assume_init()) }
    };
    // SAFETY: has no preconditions.
    let in_executable = unsafe { libc::getauxval(libc::AT_PHDR) } as usize;
    let own = find(library_name as *const () as usize)?;
    let executable = find(in_executable)?;
    // SAFETY: the loader keeps the name for as long as this code is loaded.
    (own.dli_fbase != executable.dli_fbase).then(|| unsafe { CStr::from_ptr(own.dli_fname) })
}

/// The path of that executable or library, with all symbolic links resolved.
pub fn path() -> io::Result<PathBuf> {
    library_name().map_or_else(env::current_exe, |name| fs::canonicalize(OsStr::from_bytes(name.to_bytes())))
}

/// Makes `dlclose` leave this code in memory.
pub fn keep_loaded() {
    if let Some(name) = library_name() {
        // SAFETY: this loads nothing, and only marks a library that is there.
        unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE) };
    }
}
