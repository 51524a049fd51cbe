//! Worker threads as the operating system sees them.

use super::crew::Crew;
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

/// A crew and the threads that serve it in one process. Dropping it joins them.
pub struct Threads {
    pub crew: Arc<Crew>,
    handles: Vec<JoinHandle<()>>,
    generation: usize,
}

impl Threads {
    pub fn new(crew: Crew) -> Threads {
        Threads { crew: Arc::new(crew), handles: Vec::new(), generation: fork::generation() }
    }

    /// Whether the threads stayed behind in a parent process. The crew is then in no state to be used or dropped.
    pub fn are_inherited(&self) -> bool {
        self.generation != fork::generation()
    }

    /// Starts the workers of the first `seats` seats, once. Seat 0 is left to callers, unless `cpus` asks for a
    /// pinned worker on each CPU.
    pub fn start(&mut self, seats: usize, cpus: Option<&[usize]>) -> Result<()> {
        assert!(self.handles.is_empty());
        let (report, reports) = mpsc::channel();
        for seat in usize::from(cpus.is_none())..seats {
            let (crew, report, cpu) = (Arc::clone(&self.crew), report.clone(), cpus.map(|cpus| cpus[seat]));
            let serve = move || {
                _ = report.send(cpu.filter(|&cpu| !pin_to(cpu)));
                // SAFETY: this is the only thread that is started for the seat.
                unsafe { crew.serve(seat) }
            };
            self.handles.push(spawn(&format!("accel-{seat}"), serve)?);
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
