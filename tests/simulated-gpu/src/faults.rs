//! Makes chosen calls fail.

use crate::settings::switch;
use std::ffi::{CStr, c_char};
use std::str::FromStr;
use std::sync::{LazyLock, Mutex};

/// `CALL:N:STATUS`: the N-th use of that function returns that status. `*` stands for any function, and 0 for each use.
struct Fault {
    call: String,
    occurrence: usize,
    status: u32,
    seen: usize,
}

impl FromStr for Fault {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let [call, occurrence, status] = text.split(':').collect::<Vec<_>>()[..] else { return Err(()) };
        let (occurrence, status) = (occurrence.parse().or(Err(()))?, status.parse().or(Err(()))?);
        Ok(Fault { call: call.into(), occurrence, status, seen: 0 })
    }
}

static FAULT: LazyLock<Mutex<Option<Fault>>> = LazyLock::new(|| Mutex::new(switch("FAULT")));

/// The status that this call is to return instead of doing anything.
pub fn injected_fault(name: &str) -> Option<u32> {
    let mut fault = FAULT.lock().expect("a panic ends the process");
    let fault = fault.as_mut().filter(|fault| fault.call == name || fault.call == "*")?;
    fault.seen += 1;
    [0, fault.seen].contains(&fault.occurrence).then_some(fault.status)
}

/// Such a call takes effect even if it fails, so that whatever leaks is the caller's doing.
pub fn releases(name: &str) -> bool {
    ["Free", "Destroy", "Unload", "Release", "Pop"].iter().any(|verb| name.contains(verb))
}

/// Replaces the fault, by none if `text` is empty. Tells whether the last one had struck.
#[unsafe(no_mangle)]
unsafe extern "C" fn simulated_gpu_inject(text: *const c_char) -> bool {
    // SAFETY: the caller passes a C string.
    let new = unsafe { CStr::from_ptr(text) }.to_string_lossy().parse().ok();
    let old = std::mem::replace(&mut *FAULT.lock().expect("a panic ends the process"), new);
    old.is_some_and(|fault: Fault| fault.seen >= fault.occurrence.max(1))
}
