//! Waiting: spin, then yield, then sleep.

use super::sync::{AtomicBool, Condvar, Mutex, fence, spin_loop, yield_now};
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

/// How many times a waiter looks before it sleeps.
#[derive(Clone, Copy)]
pub struct Patience {
    pub spins: u32,
    pub yields: u32,
}

impl Patience {
    /// Some tens of microseconds of spinning and some hundreds of yielding, which bridge the gaps between the jobs of
    /// a run, and between runs in a loop.
    pub const AMPLE: Patience = Patience { spins: 512, yields: 512 };

    /// For more threads than CPUs, where a spinner may be keeping the thread that it waits for off the CPU.
    pub const SHORT: Patience = Patience { spins: 16, yields: 32 };

    /// Polls, backing off, until there is an answer or the patience is spent.
    pub fn poll<T>(self, mut poll: impl FnMut() -> Option<T>) -> Option<T> {
        // A longer pause would add to the time that it takes to start a job.
        const MOST_DOUBLINGS: u32 = 2;
        for round in 0..self.spins + self.yields {
            if let Some(answer) = poll() {
                return Some(answer);
            }
            if round < self.spins {
                (0..1 << (round / 8).min(MOST_DOUBLINGS)).for_each(|_| spin_loop());
            } else {
                yield_now();
            }
        }
        None
    }
}

/// Where one thread at a time sleeps.
#[derive(Default)]
pub struct Bed {
    asleep: AtomicBool,
    lock: Mutex<()>,
    bell: Condvar,
}

/// Proof of a fence between a change that a sleeper waits for and the look into its bed.
#[derive(Clone, Copy)]
pub struct News(());

impl News {
    pub fn publish() -> News {
        fence(SeqCst);
        News(())
    }
}

impl Bed {
    /// Waits for an answer. Whoever makes one possible must then call [`Self::wake`].
    pub fn wait<T>(&self, patience: Patience, mut poll: impl FnMut() -> Option<T>) -> T {
        loop {
            if let Some(answer) = patience.poll(&mut poll) {
                return answer;
            }
            self.asleep.store(true, Relaxed);
            // Pairs with the fence of `News`: either this last look sees the change, or the waker sees the flag.
            fence(SeqCst);
            if let Some(answer) = poll() {
                self.asleep.store(false, Relaxed);
                return answer;
            }
            let mut guard = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
            while self.asleep.load(Acquire) {
                guard = self.bell.wait(guard).unwrap_or_else(PoisonError::into_inner);
            }
        }
    }

    /// Returns whether anyone was asleep.
    pub fn wake(&self, _: News) -> bool {
        let woken = self.asleep.load(Relaxed) && self.asleep.swap(false, Release);
        if woken {
            // The sleeper is not between its look at the flag and its wait while the lock is ours.
            drop(self.lock.lock());
            self.bell.notify_one();
        }
        woken
    }
}
