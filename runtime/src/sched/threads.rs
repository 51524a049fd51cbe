//! Worker threads as the operating system sees them.

use super::scheduler::Scheduler;
use crate::error::Result;
use crate::fail;
use crate::process::{fork, thread::spawn};
use core_affinity::CoreId;
use std::num::NonZero;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

/// How many CPUs the calling thread's affinity mask and the cgroup's quota allow.
pub fn available_cpus() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get)
}

/// The CPU that the calling thread was on just now.
pub fn current_cpu() -> Option<usize> {
    // SAFETY: has no preconditions.
    usize::try_from(unsafe { libc::sched_getcpu() }).ok()
}

/// A scheduler and the threads that work for it in one process. Dropping it joins them.
pub struct Threads {
    pub scheduler: Arc<Scheduler>,
    handles: Vec<JoinHandle<()>>,
    generation: usize,
}

impl Threads {
    pub fn new(scheduler: Scheduler) -> Threads {
        Threads { scheduler: Arc::new(scheduler), handles: Vec::new(), generation: fork::generation() }
    }

    /// Whether the threads stayed behind in a parent process. The scheduler is then in no state to be used or dropped.
    pub fn are_inherited(&self) -> bool {
        self.generation != fork::generation()
    }

    /// Starts a thread for each worker index below `workers`. It may be called only once. Index 0 is left to external
    /// callers, unless `cpus` asks for a pinned thread on each CPU.
    pub fn start(&mut self, workers: usize, cpus: Option<&[usize]>) -> Result<()> {
        assert!(self.handles.is_empty());
        // Each thread sends one message: the CPU that it could not be pinned to, if any.
        let (sender, pin_failures) = mpsc::channel();
        let first_worker = if cpus.is_some() { 0 } else { 1 };
        for worker in first_worker..workers {
            let scheduler = Arc::clone(&self.scheduler);
            let sender = sender.clone();
            let cpu = cpus.map(|cpus| cpus[worker]);
            let thread_main = move || {
                let pin_failure = match cpu {
                    Some(cpu) if !pin_to(cpu) => Some(cpu),
                    _ => None,
                };
                _ = sender.send(pin_failure);
                // SAFETY: this is the only thread that is started for the worker index.
                unsafe { scheduler.worker_loop(worker) }
            };
            self.handles.push(spawn(&format!("accel-{worker}"), thread_main)?);
        }
        if let Some(cpu) = pin_failures.iter().take(self.handles.len()).flatten().min() {
            fail!(Argument, "cannot pin a worker to CPU {cpu}: there is no such CPU, or this process may not use it");
        }
        Ok(())
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.scheduler.shut_down();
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
