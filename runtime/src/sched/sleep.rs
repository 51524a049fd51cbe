//! How a thread waits: it spins, then yields, then sleeps.
//!
//! No wake-up is lost, because the sleeper and the waker each have a sequentially consistent fence between their write
//! and their read. A [`WakeFence`] makes the type system check the waker's.

use super::sync::{AtomicBool, Condvar, Mutex, fence, spin_loop, yield_now};
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

/// How many times a waiting thread polls before it sleeps: first with a spin after each poll, and then with a yield.
#[derive(Clone, Copy)]
pub struct Backoff {
    pub spins: u32,
    pub yields: u32,
}

impl Backoff {
    /// Some tens of microseconds of spinning and some hundreds of yielding, which bridge the gaps between the jobs of
    /// a run, and between runs in a loop.
    pub const LONG: Backoff = Backoff { spins: 512, yields: 512 };

    /// For more threads than CPUs, where a spinner may be keeping the thread that it waits for off the CPU.
    pub const SHORT: Backoff = Backoff { spins: 16, yields: 32 };

    /// Polls until there is an answer, or all the spins and yields are used up.
    pub fn poll<T>(self, mut poll: impl FnMut() -> Option<T>) -> Option<T> {
        // The pause between two polls doubles after this many of them.
        const ROUNDS_PER_DOUBLING: u32 = 8;
        // A longer pause would add to the time that it takes to start a job.
        const MAX_DOUBLINGS: u32 = 2;
        for round in 0..self.spins + self.yields {
            if let Some(answer) = poll() {
                return Some(answer);
            }
            if round < self.spins {
                let doublings = (round / ROUNDS_PER_DOUBLING).min(MAX_DOUBLINGS);
                for _ in 0..1 << doublings {
                    spin_loop();
                }
            } else {
                yield_now();
            }
        }
        None
    }
}

/// Lets one thread at a time sleep until another wakes it.
#[derive(Default)]
pub struct Parker {
    asleep: AtomicBool,
    lock: Mutex<()>,
    condvar: Condvar,
}

/// Proof that a waker has issued a fence since it made the change that a sleeper waits for.
#[derive(Clone, Copy)]
pub struct WakeFence(());

impl WakeFence {
    pub fn issue() -> WakeFence {
        fence(SeqCst);
        WakeFence(())
    }
}

impl Parker {
    /// Waits until `poll` returns an answer. A thread that makes one possible must then call [`Self::wake`].
    pub fn wait<T>(&self, backoff: Backoff, mut poll: impl FnMut() -> Option<T>) -> T {
        loop {
            if let Some(answer) = backoff.poll(&mut poll) {
                return answer;
            }
            self.asleep.store(true, Relaxed);
            // Pairs with the fence of `WakeFence`: either this last look sees the change, or the waker sees the flag.
            fence(SeqCst);
            if let Some(answer) = poll() {
                self.asleep.store(false, Relaxed);
                return answer;
            }
            let mut guard = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
            while self.asleep.load(Acquire) {
                guard = self.condvar.wait(guard).unwrap_or_else(PoisonError::into_inner);
            }
        }
    }

    /// Returns whether anyone was asleep.
    pub fn wake(&self, _: WakeFence) -> bool {
        let woken = self.asleep.load(Relaxed) && self.asleep.swap(false, Release);
        if woken {
            // Taking the lock ensures that the sleeper is not between its test of the flag and its wait.
            drop(self.lock.lock());
            self.condvar.notify_one();
        }
        woken
    }
}
