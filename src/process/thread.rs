//! Helper threads. They are named, take no signals but those of faults, and have the default floating-point mode.

use super::{FloatMode, fork, panic};
use crate::error::{Error, ErrorKind, Result};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::thread::{self, Builder, JoinHandle};
use std::{io, ptr};

/// Only address space, until a deeply nested program needs it.
const COMPILER_STACK: usize = 256 << 20;
pub const RUN_STACK: usize = 8 << 20;

/// Does `work`, which may recurse deeply and use LLVM, on a thread of its own, and waits for it.
pub fn on_large_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    fork::postponed(|| recurse_deeply("accel-build", work))
}

/// The same for work that holds no lock of LLVM's, and may take too long for a `fork` to wait.
pub fn recurse_deeply<T: Send>(name: &str, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let builder = Builder::new().name(name.into()).stack_size(COMPILER_STACK);
        let helper = start(|| {
            builder.spawn_scoped(scope, || {
                let _mode = FloatMode::standard();
                panic::catch(work)
            })
        })?;
        helper.join().expect("panics are caught")
    })
}

/// Does `work` here and on further large stacks, `count` times in all. A thread that cannot start is done without.
pub fn on_several<T: Send>(count: usize, work: impl Fn() -> Result<T> + Sync) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let builder = || Builder::new().name("accel-build".into()).stack_size(COMPILER_STACK);
        let helpers: Vec<_> =
            (1..count).flat_map(|_| start(|| builder().spawn_scoped(scope, || panic::catch(&work)))).collect();
        let own = (count > 0).then(&work);
        own.into_iter().chain(helpers.into_iter().map(|helper| helper.join().expect("panics are caught"))).collect()
    })
}

/// How much of this thread's stack is left, unless the caller is on some other stack, as a coroutine is.
pub fn stack_room() -> Option<usize> {
    fn bounds() -> Option<Range<usize>> {
        let (mut attributes, mut start, mut bytes) = (MaybeUninit::uninit(), ptr::null_mut(), 0);
        // SAFETY: the attributes are read and destroyed only once they are filled.
        unsafe {
            (libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0).then_some(())?;
            libc::pthread_attr_getstack(attributes.as_ptr(), &raw mut start, &raw mut bytes);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
        Some(start.addr()..start.addr() + bytes)
    }
    thread_local!(static STACK: Option<Range<usize>> = bounds());
    let marker = 0u8;
    let here = (&raw const marker).addr();
    STACK.with(|stack| stack.as_ref().filter(|stack| stack.contains(&here)).map(|stack| here - stack.start))
}

/// Starts `work` in the background.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    start(|| {
        Builder::new().name(name.into()).stack_size(RUN_STACK).spawn(|| {
            let _mode = FloatMode::standard();
            work()
        })
    })
}

/// A thread inherits its signal mask, so it is never without one if the mask is set around `spawn`.
fn start<T>(spawn: impl FnOnce() -> io::Result<T>) -> Result<T> {
    // A fault that is blocked kills the process without a call to the host's crash handler.
    const FAULTS: [i32; 6] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP, libc::SIGSYS];
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read.
    let spawned = unsafe {
        libc::sigfillset(all.as_mut_ptr());
        FAULTS.iter().for_each(|&fault| _ = libc::sigdelset(all.as_mut_ptr(), fault));
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let spawned = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        spawned
    };
    spawned.map_err(|cause| Error::new(ErrorKind::Memory, format!("cannot start a thread: {cause}")))
}
