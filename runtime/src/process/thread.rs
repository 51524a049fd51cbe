//! Helper threads. They are named, and take no signals but those of faults. They have the default floating-point mode,
//! except that those of [`map`] and [`share`] inherit their caller's.

use super::{FloatMode, fork, panic};
use crate::error::{Error, ErrorKind, Result};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{self, Builder, JoinHandle};
use std::{io, ptr};

/// Enough to recurse through a program that nests as deeply as the limits allow.
const MIN_BUILD_STACK: usize = 32 << 20;
/// A recursion may also follow a chain of operations, so each of those has this much besides.
const STACK_PER_OPERATION: usize = 4 << 10;
const MAX_BUILD_STACK: usize = 256 << 20;
/// The stack of a worker, and of any other thread that does not compile.
pub const RUN_STACK: usize = 8 << 20;

/// The kernel's number for the calling thread. glibc has a function for this only since version 2.30.
pub fn system_id() -> i32 {
    // SAFETY: has no preconditions.
    unsafe { libc::syscall(libc::SYS_gettid) as i32 }
}

/// The stack for recursing through a program of that many operations. It is only address space until it is used,
/// but a process may be short of that too.
pub fn stack_for(operations: usize) -> usize {
    operations.saturating_mul(STACK_PER_OPERATION).saturating_add(MIN_BUILD_STACK).min(MAX_BUILD_STACK)
}

/// Does `work`, which may use LLVM and recurse through that many operations, on a thread of its own.
pub fn on_large_stack<T: Send>(operations: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    fork::postponed(|| on_stack("accel-build", stack_for(operations), work))
}

/// Does `work` on a thread with a stack of `bytes`, and waits for it. A `fork` does not wait, so it must not use LLVM.
pub fn on_stack<T: Send>(name: &str, bytes: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let builder = Builder::new().name(name.into()).stack_size(bytes);
        let helper = with_signals_blocked(|| {
            builder.spawn_scoped(scope, || {
                let _mode = FloatMode::standard();
                panic::catch(work)
            })
        })?;
        helper.join().expect("panics are caught")
    })
}

/// Calls `work` on each number below `count`, and returns the results in order. It runs on up to `threads` threads,
/// counting this one. The others get at least as much stack as this one has left.
pub fn map<T: Send>(count: usize, threads: usize, work: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
    with_helpers("accel-build", stack_room().unwrap_or(0).max(MIN_BUILD_STACK), threads, count, work)
}

/// Calls `work` on each number below `pieces`, here and on other threads, `threads` in all, until one call fails.
pub fn share(name: &str, threads: usize, pieces: usize, work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    with_helpers(name, RUN_STACK, threads, pieces, work).map(drop)
}

/// If a thread cannot be started, the others do its share.
fn with_helpers<T: Send>(
    name: &str,
    stack: usize,
    threads: usize,
    pieces: usize,
    work: impl Fn(usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let next = AtomicUsize::new(0);
    let take_pieces = || {
        let mut results = Vec::new();
        loop {
            let piece = next.fetch_add(1, Relaxed);
            if piece >= pieces {
                return Ok(results);
            }
            // After a failure, the other threads find nothing left.
            let result = work(piece).inspect_err(|_| next.store(pieces, Relaxed))?;
            results.push((piece, result));
        }
    };
    thread::scope(|scope| {
        let builder = || Builder::new().name(name.into()).stack_size(stack);
        let mut helpers = Vec::new();
        for _ in 1..threads.min(pieces) {
            if let Ok(helper) = with_signals_blocked(|| builder().spawn_scoped(scope, || panic::catch(take_pieces))) {
                helpers.push(helper);
            }
        }
        let mut results = take_pieces()?;
        for helper in helpers {
            results.extend(helper.join().expect("panics are caught")?);
        }
        results.sort_by_key(|&(piece, _)| piece);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    })
}

/// How much of this thread's stack is left, unless the caller is on some other stack, as a coroutine is.
pub fn stack_room() -> Option<usize> {
    fn bounds() -> Option<Range<usize>> {
        let (mut attributes, mut start, mut bytes) = (MaybeUninit::uninit(), ptr::null_mut(), 0);
        // SAFETY: the attributes are read and destroyed only once they are filled.
        unsafe {
            if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) != 0 {
                return None;
            }
            libc::pthread_attr_getstack(attributes.as_ptr(), &raw mut start, &raw mut bytes);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
        Some(start.addr()..start.addr() + bytes)
    }
    thread_local!(static STACK: Option<Range<usize>> = bounds());
    let marker = 0u8;
    let here = (&raw const marker).addr();
    STACK.with(|stack| match stack {
        Some(stack) if stack.contains(&here) => Some(here - stack.start),
        _ => None,
    })
}

/// Starts `work` in the background.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    with_signals_blocked(|| {
        Builder::new().name(name.into()).stack_size(RUN_STACK).spawn(|| {
            let _mode = FloatMode::standard();
            work()
        })
    })
}

/// Calls `spawn` with signals blocked. The new thread inherits that mask, so no signal can reach it even as it starts.
fn with_signals_blocked<T>(spawn: impl FnOnce() -> io::Result<T>) -> Result<T> {
    // A fault that is blocked kills the process without a call to the host's crash handler.
    const FAULTS: [i32; 6] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP, libc::SIGSYS];
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read.
    let spawned = unsafe {
        libc::sigfillset(all.as_mut_ptr());
        for fault in FAULTS {
            libc::sigdelset(all.as_mut_ptr(), fault);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let spawned = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        spawned
    };
    spawned.map_err(|cause| Error::new(ErrorKind::Memory, format!("cannot start a thread: {cause}")))
}
