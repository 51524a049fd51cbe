//! Worker threads as the operating system sees them.

use super::crew::Crew;
use super::float_mode::FloatMode;
use crate::error::Result;
use crate::fail;
use core_affinity::CoreId;
use std::mem::MaybeUninit;
use std::num::NonZero;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

const STACK_BYTES: usize = 8 << 20;

/// How many CPUs the calling thread's affinity mask and the cgroup's quota allow.
pub fn available_cpus() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get)
}

/// The CPU that the calling thread was on just now.
pub fn current_cpu() -> Option<usize> {
    // SAFETY: has no preconditions.
    usize::try_from(unsafe { libc::sched_getcpu() }).ok()
}

/// The number of forks between this process and its first ancestor that had workers.
static FORKS: AtomicU64 = AtomicU64::new(0);

fn count_forks() {
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
    }
    // Not a `Once`, which a fork could catch half done. To count each fork twice does no harm.
    static COUNTING: AtomicBool = AtomicBool::new(false);
    // SAFETY: the handler is async-signal-safe, and the C library drops it when this library is unloaded.
    if !COUNTING.load(Acquire) && unsafe { libc::pthread_atfork(None, None, Some(in_child)) } == 0 {
        COUNTING.store(true, Release);
    }
}

/// A crew and the threads that serve it in one process. Dropping it joins them.
pub struct Threads {
    pub crew: Arc<Crew>,
    handles: Vec<JoinHandle<()>>,
    forks: u64,
}

impl Threads {
    pub fn new(crew: Crew) -> Threads {
        count_forks();
        Threads { crew: Arc::new(crew), handles: Vec::new(), forks: FORKS.load(Relaxed) }
    }

    /// Whether the threads stayed behind in a parent process. The crew is then in no state to be used or dropped.
    pub fn are_inherited(&self) -> bool {
        self.forks != FORKS.load(Relaxed)
    }

    /// Starts the workers of the first `seats` seats, once. Seat 0 is left to callers, unless `cpus` asks for a
    /// pinned worker on each CPU.
    pub fn start(&mut self, seats: usize, cpus: Option<&[usize]>) -> Result<()> {
        assert!(self.handles.is_empty());
        // Threads inherit the mask, so no signal can reach one before it has had time to block it.
        let _blocked = BlockedSignals::new();
        let (report, reports) = mpsc::channel();
        for seat in usize::from(cpus.is_none())..seats {
            let (crew, report, cpu) = (Arc::clone(&self.crew), report.clone(), cpus.map(|cpus| cpus[seat]));
            let serve = move || {
                let _mode = FloatMode::standard();
                _ = report.send(cpu.filter(|&cpu| !pin_to(cpu)));
                // SAFETY: this is the only thread that is started for the seat.
                unsafe { crew.serve(seat) }
            };
            match thread::Builder::new().name(format!("accel-{seat}")).stack_size(STACK_BYTES).spawn(serve) {
                Ok(handle) => self.handles.push(handle),
                Err(cause) => fail!(Memory, "cannot start thread {} of {seats}: {cause}", seat + 1),
            }
        }
        if let Some(cpu) = reports.iter().take(self.handles.len()).flatten().min() {
            fail!(Argument, "cannot pin a worker to CPU {cpu}: there is no such CPU, or this process may not use it");
        }
        Ok(())
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.crew.dismiss();
        for handle in self.handles.drain(..) {
            // A destructor of the host's may release the last handle on a worker, which cannot wait for itself.
            if handle.thread().id() != thread::current().id() {
                _ = handle.join();
            }
        }
    }
}

fn pin_to(cpu: usize) -> bool {
    cpu < libc::CPU_SETSIZE as usize && core_affinity::set_for_current(CoreId { id: cpu })
}

/// Blocks the calling thread's signals until it is dropped.
struct BlockedSignals {
    before: libc::sigset_t,
}

impl BlockedSignals {
    fn new() -> BlockedSignals {
        // A fault that is blocked kills the process without a call to the host's crash handler.
        const FAULTS: [i32; 6] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP, libc::SIGSYS];
        let (mut blocked, mut before) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
        // SAFETY: both sets are ours, and zeroes are a valid set.
        unsafe {
            libc::sigfillset(blocked.as_mut_ptr());
            for fault in FAULTS {
                libc::sigdelset(blocked.as_mut_ptr(), fault);
            }
            libc::pthread_sigmask(libc::SIG_SETMASK, blocked.as_ptr(), before.as_mut_ptr());
            BlockedSignals { before: before.assume_init() }
        }
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        // SAFETY: the set is valid.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.before, std::ptr::null_mut()) };
    }
}
