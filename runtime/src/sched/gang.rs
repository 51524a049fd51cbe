//! The thread pool's interface. It runs small jobs on the calling thread, and starts the workers lazily and again after
//! a `fork`.

use super::job::{Action, Job, Observer, Task};
use super::scheduler::Scheduler;
use super::search::Search;
use super::sleep::Backoff;
use super::threads::{Threads, available_cpus, current_cpu};
use crate::error::Result;
use crate::fail;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

/// More than any machine has, and few enough that a typing error does not exhaust the system.
pub const MAX_THREADS: usize = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Schedule {
    /// Even shares to start with, then idle workers take from busy ones.
    #[default]
    Steal,
    /// Even shares, never split. The caller runs those whose workers have not claimed them by the time it is done.
    Static,
    /// The caller does everything.
    Sequential,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// How many threads work on a job, counting its caller.
    pub threads: usize,
    /// Pins a worker to each of these, and overrides `threads`. A caller stands in for the worker of its own CPU, or
    /// else for the first.
    pub cpus: Option<Vec<usize>>,
    pub schedule: Schedule,
}

impl Default for Config {
    fn default() -> Config {
        Config { threads: available_cpus(), cpus: None, schedule: Schedule::default() }
    }
}

/// A fixed set of workers, which any number of callers may share.
pub struct Gang {
    config: Config,
    /// An owned box, or null while the gang is dormant. A forked child leaks the one that it inherits, and starts
    /// another.
    threads: AtomicPtr<Threads>,
    observer: Option<Arc<dyn Observer>>,
}

impl Gang {
    /// Fails if a worker cannot be started or pinned.
    pub fn new(config: Config) -> Result<Gang> {
        let mut gang = Gang::dormant(config)?;
        let (threads, started) = start(&gang.config);
        started?;
        *gang.threads.get_mut() = Box::into_raw(threads);
        Ok(gang)
    }

    /// A gang whose workers start with the first job that is worth sharing.
    pub fn dormant(mut config: Config) -> Result<Gang> {
        config.threads = config.cpus.as_ref().map_or(config.threads, Vec::len);
        if !(1..=MAX_THREADS).contains(&config.threads) {
            fail!(Argument, "the number of threads must be from 1 to {MAX_THREADS}, not {}", config.threads);
        }
        if config.schedule == Schedule::Sequential {
            config = Config { threads: 1, cpus: None, ..config };
        }
        Ok(Gang { config, threads: AtomicPtr::default(), observer: None })
    }

    /// Every worker index is below this.
    pub fn threads(&self) -> usize {
        self.config.threads
    }

    pub fn schedule(&self) -> Schedule {
        self.config.schedule
    }

    pub fn set_observer(&mut self, observer: Arc<dyn Observer>) {
        self.observer = Some(observer);
    }

    /// Calls `action` once on each piece of the job, and returns once all those calls have returned.
    ///
    /// Within a job, one thread at a time has a given worker index. An action may run jobs of its own. After a `Break`
    /// or a panic no more pieces are started, and the caller gets the same.
    #[inline]
    pub fn run(&self, job: Job, action: &Action) -> ControlFlow<()> {
        let job = Job { grain: job.grain.max(1), ..job };
        match self.observer.as_deref() {
            None => self.run_task(&Task { job, action, observer: None }),
            Some(observer) => self.run_observed(job, action, observer),
        }
    }

    /// As [`Self::run`], for a job of `pieces` that each take a few microseconds. With no more pieces than threads it
    /// costs little more than a barrier, and a piece has the same thread at each step unless that thread is late.
    #[inline]
    pub fn run_step(&self, name: &str, pieces: u64, action: &Action) -> ControlFlow<()> {
        let job = Job { name, range: 0..pieces, grain: 1 };
        if self.observer.is_some() || !(2..=self.threads() as u64).contains(&pieces) {
            return self.run(job, action);
        }
        self.scheduler().run_step(&Task { job, action, observer: None }, self.caller_index())
    }

    #[cold]
    fn run_observed(&self, job: Job, action: &Action, observer: &dyn Observer) -> ControlFlow<()> {
        let name = job.name;
        let action = &|piece: Range<u64>, worker| {
            observer.piece_started(name, worker, piece.clone());
            let flow = action(piece.clone(), worker);
            observer.piece_ended(name, worker, piece);
            flow
        };
        self.run_task(&Task { job, action, observer: Some(observer) })
    }

    #[inline]
    fn run_task(&self, task: &Task) -> ControlFlow<()> {
        let job = &task.job;
        if self.threads() == 1 || job.range.end.saturating_sub(job.range.start) <= job.grain {
            return job.grains().try_for_each(|grain| (task.action)(job.piece(grain), 0));
        }
        self.scheduler().run(task, self.caller_index())
    }

    /// The worker index that an external caller uses: that of its own CPU in a pinned gang, and otherwise 0.
    fn caller_index(&self) -> u16 {
        let Some(cpus) = &self.config.cpus else { return 0 };
        let Some(here) = current_cpu() else { return 0 };
        cpus.iter().position(|&cpu| cpu == here).unwrap_or(0) as u16
    }

    /// Starts the workers first if this process has none, because the gang is dormant or was inherited through `fork`.
    fn scheduler(&self) -> &Scheduler {
        loop {
            let current = self.threads.load(Acquire);
            // SAFETY: a box that was ever stored is freed by `drop` or not at all.
            if let Some(threads) = unsafe { current.as_ref() }
                && !threads.are_inherited()
            {
                return &threads.scheduler;
            }
            // Workers that fail to start only cost speed, since a caller can finish alone.
            let fresh = Box::into_raw(start(&self.config).0);
            if self.threads.compare_exchange(current, fresh, AcqRel, Acquire).is_err() {
                // SAFETY: another caller was first, so ours was never shared.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}

/// Returns as many threads as could be started, and whether that was all of them.
#[cold]
fn start(config: &Config) -> (Box<Threads>, Result<()>) {
    let search = if config.schedule == Schedule::Steal { Search::STEAL } else { Search::STATIC };
    let backoff = if config.threads <= available_cpus() { Backoff::LONG } else { Backoff::SHORT };
    let mut threads = Box::new(Threads::new(Scheduler::new(config.threads, search, backoff)));
    let started = threads.start(config.threads, config.cpus.as_deref());
    (threads, started)
}

impl Drop for Gang {
    fn drop(&mut self) {
        let threads = *self.threads.get_mut();
        // SAFETY: the box is ours, and no job is running.
        unsafe {
            if threads.as_ref().is_some_and(|threads| !threads.are_inherited()) {
                drop(Box::from_raw(threads));
            }
        }
    }
}
