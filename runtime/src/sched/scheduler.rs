//! The loops that a gang's threads run: a worker's, a job owner's and a step leader's.
//!
//! Two rules keep nested and concurrent jobs from deadlocking or delaying each other. An owner can always finish its
//! job alone, and while it waits for its helpers, it helps only with deeper jobs of the same external call.

use super::job::Task;
use super::search::{Search, Searcher};
use super::sleep::{Backoff, Parker, WakeFence};
use super::slot::{JobSlot, JobSlots, Nesting, OpenJob};
use super::step::{Assignment, Steps};
use super::sync::{AtomicBool, thread_local};
use std::cell::Cell;
use std::ops::{ControlFlow, Range};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;

/// The job that a thread is working on.
#[derive(Clone, Copy)]
struct CurrentJob {
    scheduler: *const Scheduler,
    worker: usize,
    nesting: Nesting,
    /// The number of the job's slot. A step has none.
    slot: Option<u32>,
}

/// What ends an idle worker's wait.
enum Wakeup<'a> {
    Step,
    Job(&'a JobSlot),
    Shutdown,
}

/// What ends the wait of an owner or a leader whose remaining work is in the hands of other threads.
enum Progress<'a> {
    Finished,
    CanHelp(&'a JobSlot),
}

thread_local! {
    static CURRENT_JOB: Cell<Option<CurrentJob>> = const { Cell::new(None) };
}

/// The state that a gang's threads share.
pub struct Scheduler {
    slots: JobSlots,
    steps: Steps,
    /// One for each worker, which sleeps there when it has no job.
    parkers: Box<[Parker]>,
    search: Search,
    backoff: Backoff,
    is_shut_down: AtomicBool,
}

impl Scheduler {
    pub fn new(workers: usize, search: Search, backoff: Backoff) -> Scheduler {
        let parkers = (0..workers).map(|_| Parker::default()).collect();
        Scheduler {
            slots: JobSlots::new(workers),
            steps: Steps::new(workers),
            parkers,
            search,
            backoff,
            is_shut_down: AtomicBool::new(false),
        }
    }

    /// Helps with steps and jobs until [`Self::shut_down`] is called.
    ///
    /// # Safety
    /// No other thread runs this loop with the same worker index.
    pub unsafe fn worker_loop(&self, worker: usize) {
        // A worker stays out of the jobs in which an external caller uses its index.
        let accepts = |nesting: Nesting| usize::from(nesting.caller) != worker;
        let poll = || {
            if self.steps.has_assignment(worker) {
                Some(Wakeup::Step)
            } else if self.is_shut_down.load(Relaxed) {
                Some(Wakeup::Shutdown)
            } else {
                self.find_job(worker, accepts).map(Wakeup::Job)
            }
        };
        loop {
            match self.parkers[worker].wait(self.backoff, poll) {
                Wakeup::Step => self.steps.claim(worker, |assignment| self.run_assignment(assignment, worker)),
                Wakeup::Job(slot) => self.help(slot, worker, accepts),
                Wakeup::Shutdown => return,
            }
        }
    }

    /// Makes [`Self::worker_loop`] return.
    pub fn shut_down(&self) {
        self.is_shut_down.store(true, Relaxed);
        let fence = WakeFence::issue();
        for parker in &self.parkers {
            parker.wake(fence);
        }
    }

    /// Runs a task to its end, as its owner. A thread that is not already in a job uses the worker index `caller`.
    pub fn run(&self, task: &Task, caller: u16) -> ControlFlow<()> {
        let slot = self.slots.take();
        let (worker, nesting) = match self.current_job() {
            Some(outer) => (outer.worker, Nesting { depth: outer.nesting.depth + 1, ..outer.nesting }),
            None => (caller.into(), Nesting { root: slot.number, caller, depth: 0 }),
        };
        let grains = task.job.grains();
        let shares = (grains.end - grains.start).min(self.parkers.len() as u64) as usize;
        let job = OpenJob { task, grains, owner: worker, shares };
        // SAFETY: we return only after closing the slot, and `work` lets no panic through.
        unsafe { slot.open(&job, nesting) };
        // If other jobs are running, the workers with shares may be busy, so any worker is worth waking instead.
        let candidates = if slot.number == 0 { shares } else { self.parkers.len() };
        self.notify(slot, nesting, slot.workers_from(worker).take(candidates), shares.saturating_sub(1));

        self.work(slot, &job, nesting, worker, self.search.for_owner());
        // Every share is claimed now, so the helpers have all the remaining work. Meanwhile this thread helps only with
        // jobs that they might be waiting for, since another caller's job could keep it for any length of time.
        let accepts = |other: Nesting| other.is_deeper_than(nesting);
        let poll = || {
            if slot.try_close() {
                Some(Progress::Finished)
            } else if self.search.sees_work(slot, worker) {
                Some(Progress::CanHelp(slot))
            } else {
                self.find_job(worker, accepts).map(Progress::CanHelp)
            }
        };
        while let Progress::CanHelp(found) = slot.owner_parker.wait(self.backoff, poll) {
            if std::ptr::eq(found, slot) {
                self.work(slot, &job, nesting, worker, self.search);
            } else {
                self.help(found, worker, accepts);
            }
        }
        slot.free()
    }

    /// As [`Self::run`], for a short task whose grains are `0..n`, with at most one for each worker.
    pub fn run_step(&self, task: &Task, caller: u16) -> ControlFlow<()> {
        let pieces = task.job.range.end;
        match self.current_job() {
            // An idle thread would have stolen from this thread's outer job, so there is nobody to share the step with.
            Some(outer) if self.has_stealable_work(outer) => {
                (0..pieces).try_for_each(|piece| (task.action)(piece..piece + 1, outer.worker))
            }
            None if self.steps.try_lead() => self.lead(task, caller),
            _ => self.run(task, caller),
        }
    }

    /// Runs a step as its leader, once [`Steps::try_lead`] has succeeded.
    fn lead(&self, task: &Task, caller: u16) -> ControlFlow<()> {
        let leader = usize::from(caller);
        let nesting = Nesting { root: Nesting::STEP, caller, depth: 0 };
        let followers = (leader + 1..self.parkers.len()).chain(0..leader).take(task.job.range.end as usize - 1);
        for (worker, piece) in followers.clone().zip(1..) {
            // SAFETY: we return only once every follower is done, and nothing below lets a panic through.
            unsafe { self.steps.post(worker, Assignment { action: task.action, piece, caller }) };
        }
        let fence = WakeFence::issue();
        for worker in followers.clone() {
            self.parkers[worker].wake(fence);
        }

        self.run_assignment(Assignment { action: task.action, piece: 0, caller }, leader);
        // The workers that have not started by now are asleep, preempted or busy with another job.
        for worker in followers.clone() {
            if self.steps.has_assignment(worker) {
                self.steps.claim(worker, |assignment| self.run_assignment(assignment, leader));
            }
        }
        let accepts = |other: Nesting| other.is_deeper_than(nesting);
        let poll = || {
            if followers.clone().all(|worker| self.steps.is_done(worker)) {
                Some(Progress::Finished)
            } else {
                self.find_job(leader, accepts).map(Progress::CanHelp)
            }
        };
        while let Progress::CanHelp(slot) = self.steps.leader_parker.wait(self.backoff, poll) {
            self.help(slot, leader, accepts);
        }
        self.steps.end()
    }

    fn run_assignment(&self, assignment: Assignment, worker: usize) {
        let nesting = Nesting { root: Nesting::STEP, caller: assignment.caller, depth: 0 };
        let here = CurrentJob { scheduler: self, worker, nesting, slot: None };
        let outer = CURRENT_JOB.with(|current| current.replace(Some(here)));
        self.steps.run_piece(assignment, worker);
        CURRENT_JOB.with(|current| current.set(outer));
    }

    /// The job that the calling thread is working on, if it is one of this scheduler's.
    fn current_job(&self) -> Option<CurrentJob> {
        CURRENT_JOB.with(Cell::get).filter(|current| std::ptr::eq(current.scheduler, self))
    }

    /// Whether the calling thread has grains on its deque that nobody has stolen.
    fn has_stealable_work(&self, current: CurrentJob) -> bool {
        let slot = current.slot.and_then(|number| self.slots.iter().nth(number as usize));
        slot.is_some_and(|slot| !slot.queues[current.worker].stealer.is_empty())
    }

    /// The first open job that `accepts` allows, and that seems to have work for `worker`.
    fn find_job(&self, worker: usize, accepts: impl Fn(Nesting) -> bool) -> Option<&JobSlot> {
        self.slots.iter().find(|slot| slot.nesting().is_some_and(&accepts) && self.search.sees_work(slot, worker))
    }

    fn help(&self, slot: &JobSlot, worker: usize, accepts: impl Fn(Nesting) -> bool) {
        slot.join_as_helper(|job, nesting| {
            // The slot may have passed to another job since we looked.
            if accepts(nesting) {
                self.work(slot, job, nesting, worker, self.search);
            }
        });
    }

    /// Works until the search finds nothing, which leaves the worker's deque empty.
    fn work(&self, slot: &JobSlot, job: &OpenJob, nesting: Nesting, worker: usize, search: Search) {
        let here = CurrentJob { scheduler: self, worker, nesting, slot: Some(slot.number) };
        let outer = CURRENT_JOB.with(|current| current.replace(Some(here)));
        // SAFETY: a worker index belongs to its worker thread, except in the jobs where an external caller uses it.
        let deque = unsafe { slot.queues[worker].deque() };
        let mut searcher = Searcher { slot, job, worker, deque, random: worker as u64 };
        let mut work = || {
            while let Some(grains) = searcher.find(search) {
                self.run_grains(&searcher, nesting, grains);
            }
        };
        // After a panic the search goes on, and drops what it finds.
        while let Err(panic) = catch_unwind(AssertUnwindSafe(&mut work)) {
            slot.abandon(Some(panic));
        }
        CURRENT_JOB.with(|current| current.set(outer));
    }

    /// Runs `grains` with lazy binary splitting: before each grain, if this worker's deque is empty, it pushes half of
    /// the remaining grains there for others to steal.
    fn run_grains(&self, searcher: &Searcher, nesting: Nesting, mut grains: Range<u64>) {
        let &Searcher { slot, job: OpenJob { task, .. }, worker, deque, .. } = searcher;
        let splits = self.search.steals();
        while !grains.is_empty() && !slot.is_abandoned() {
            let half = (grains.end - grains.start) / 2;
            if splits && half > 0 && deque.is_empty() {
                deque.push(grains.end - half..grains.end);
                grains.end -= half;
                self.notify(slot, nesting, slot.workers_from(worker), 1);
            }
            if (task.action)(task.job.piece(grains.start), worker).is_break() {
                slot.abandon(None);
            }
            grains.start += 1;
        }
    }

    /// Announces new work in `slot`. It wakes the threads that may be waiting for that job, and up to `wanted` sleeping
    /// workers among `candidates`.
    fn notify(&self, slot: &JobSlot, nesting: Nesting, candidates: impl Iterator<Item = usize>, wanted: usize) {
        let fence = WakeFence::issue();
        slot.owner_parker.wake(fence);
        if nesting.root == Nesting::STEP {
            self.steps.leader_parker.wake(fence);
        }
        if nesting.depth > 0 {
            for other in self.slots.iter() {
                if other.nesting().is_some_and(|outer| nesting.is_deeper_than(outer)) {
                    other.owner_parker.wake(fence);
                }
            }
        }
        let mut woken = 0;
        for worker in candidates {
            if woken == wanted {
                break;
            }
            if worker != usize::from(nesting.caller) && self.parkers[worker].wake(fence) {
                woken += 1;
            }
        }
    }
}
