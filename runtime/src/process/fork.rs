//! Surviving `fork`, after which a child has its parent's locks but none of the threads that hold them.
//!
//! Our own shared state is [`PerProcess`]: the child starts afresh. LLVM's cannot be, so it is used only inside
//! [`postponed`], which a fork waits for.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::time::Duration;

static GENERATION: AtomicUsize = AtomicUsize::new(0);
/// Threads inside [`postponed`].
static BUSY: AtomicUsize = AtomicUsize::new(0);
/// Threads inside `fork`.
static FORKING: AtomicUsize = AtomicUsize::new(0);

/// How long a fork and postponed work sleep while they wait for each other. They poll, since a child could inherit a
/// lock.
const POLL_INTERVAL: Duration = Duration::from_micros(200);

/// A number that increases in the child at each fork, by which a value can tell that it was inherited.
#[inline]
pub fn generation() -> usize {
    install_handlers();
    GENERATION.load(Relaxed)
}

#[inline]
fn install_handlers() {
    static INSTALLED: AtomicBool = AtomicBool::new(false);

    extern "C" fn before() {
        FORKING.fetch_add(1, SeqCst);
        while BUSY.load(SeqCst) > 0 {
            std::thread::sleep(POLL_INTERVAL);
        }
    }
    extern "C" fn in_parent() {
        FORKING.fetch_sub(1, SeqCst);
    }
    extern "C" fn in_child() {
        FORKING.store(0, SeqCst);
        BUSY.store(0, SeqCst);
        GENERATION.fetch_add(1, Relaxed);
    }

    // Not a `Once`, which is itself a lock that a child could inherit.
    if !INSTALLED.load(Relaxed) && !INSTALLED.swap(true, Relaxed) {
        // SAFETY: the handlers only touch atomics and sleep, and the library is never unloaded.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    }
}

/// Does `work` while no thread forks. Calls must not nest.
pub fn postponed<T>(work: impl FnOnce() -> T) -> T {
    struct Busy;
    impl Drop for Busy {
        fn drop(&mut self) {
            BUSY.fetch_sub(1, SeqCst);
        }
    }

    install_handlers();
    loop {
        BUSY.fetch_add(1, SeqCst);
        let busy = Busy;
        if FORKING.load(SeqCst) == 0 {
            return work();
        }
        drop(busy);
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// A value that is made on first use in each process. A child never touches the one it inherits, not even to drop it.
pub struct PerProcess<T> {
    current: AtomicPtr<Stamped<T>>,
    owns: PhantomData<std::sync::Arc<T>>,
}

/// Aligned so that threads which each use their own share no cache line.
#[repr(align(128))]
struct Stamped<T> {
    generation: usize,
    value: T,
}

impl<T> Default for PerProcess<T> {
    fn default() -> Self {
        PerProcess { current: AtomicPtr::default(), owns: PhantomData }
    }
}

impl<T: Default> PerProcess<T> {
    pub fn get(&self) -> &T {
        let generation = generation();
        loop {
            let current = self.current.load(Acquire);
            // SAFETY: a pointer that was stored is freed only when `self` is dropped.
            if let Some(stamped) = unsafe { current.as_ref() }
                && stamped.generation == generation
            {
                return &stamped.value;
            }
            let fresh = Box::into_raw(Box::new(Stamped { generation, value: T::default() }));
            if self.current.compare_exchange(current, fresh, AcqRel, Acquire).is_err() {
                // SAFETY: no other thread has seen it.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let current = *self.current.get_mut();
        // SAFETY: the pointer is null or came from a box, and nothing borrows from it any more.
        unsafe {
            if current.as_ref().is_some_and(|stamped| stamped.generation == generation()) {
                drop(Box::from_raw(current));
            }
        }
    }
}
