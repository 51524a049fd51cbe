//! The protocol's own source files, compiled against shuttle and run under many schedules.
#![allow(clippy::duplicate_mod)]

#[path = "../scheduler.rs"]
mod scheduler;
#[path = "../search.rs"]
mod search;
#[allow(dead_code)]
#[path = "../sleep.rs"]
mod sleep;
#[path = "../slot.rs"]
mod slot;
#[path = "../step.rs"]
mod step;

mod sync {
    pub use shuttle::hint::spin_loop;
    pub use shuttle::sync::atomic::{AtomicBool, AtomicU64, fence};
    pub use shuttle::sync::{Condvar, Mutex};
    pub use shuttle::thread::yield_now;
    pub use shuttle::thread_local;

    use crossbeam_deque::Steal;
    use std::sync::Arc;

    /// Both ends of a deque, on which each operation is one step.
    pub struct Worker<T>(Arc<Mutex<Vec<T>>>);
    pub type Stealer<T> = Worker<T>;

    impl<T> Worker<T> {
        pub fn new_lifo() -> Self {
            Worker(Arc::default())
        }
        pub fn stealer(&self) -> Self {
            Worker(self.0.clone())
        }
        pub fn is_empty(&self) -> bool {
            self.0.lock().unwrap().is_empty()
        }
        pub fn push(&self, item: T) {
            let mut items = self.0.lock().unwrap();
            assert!(items.is_empty(), "an offer was made while the last one stood");
            items.push(item);
        }
        pub fn pop(&self) -> Option<T> {
            self.0.lock().unwrap().pop()
        }
        pub fn steal(&self) -> Steal<T> {
            self.pop().map_or(Steal::Empty, Steal::Success)
        }
    }
}

use crate::sched::job;
use scheduler::Scheduler;
use search::Search;
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::sync::Barrier;
use shuttle::sync::atomic::{AtomicBool, AtomicU64};
use shuttle::{Runner, thread};
use sleep::Backoff;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::atomic::Ordering::SeqCst;

const SCHEDULES: usize = 500;

/// Runs the scenario as an external caller of a scheduler whose threads go to sleep at the first chance.
fn explore(workers: usize, search: Search, scenario: fn(&Scheduler)) {
    let test = move || {
        let scheduler = &Scheduler::new(workers, search, Backoff { spins: 0, yields: 0 });
        thread::scope(|scope| {
            // Worker index 0 has a thread too, as in a pinned gang.
            for worker in 0..workers {
                // SAFETY: one thread for each worker.
                scope.spawn(move || unsafe { scheduler.worker_loop(worker) });
            }
            scenario(scheduler);
            scheduler.shut_down();
        });
    };
    let mut config = shuttle::Config::new();
    config.stack_size = 256 << 10;
    config.silence_warnings = true;
    config.failure_persistence = shuttle::FailurePersistence::Print;
    Runner::new(RandomScheduler::new_from_seed(1, SCHEDULES), config.clone()).run(test);
    Runner::new(PctScheduler::new_from_seed(1, 4, SCHEDULES), config).run(test);
}

type Start = fn(&Scheduler, &job::Task, u16) -> ControlFlow<()>;

fn run(
    start: Start,
    scheduler: &Scheduler,
    caller: u16,
    grains: u64,
    action: impl Fn(u64, usize) -> ControlFlow<()> + Sync,
) -> ControlFlow<()> {
    let action = &|piece: std::ops::Range<u64>, worker| action(piece.start, worker);
    start(scheduler, &job::Task { job: super::job(0..grains, 1), action, observer: None }, caller)
}

fn check(scheduler: &Scheduler, caller: u16, grains: u64, inside: impl Fn(u64) + Sync) {
    check_as(Scheduler::run, scheduler, caller, grains, inside);
}

fn check_step(scheduler: &Scheduler, caller: u16, grains: u64, inside: impl Fn(u64) + Sync) {
    check_as(Scheduler::run_step, scheduler, caller, grains, inside);
}

/// Checks that each grain has run once when the job ends, and that no two threads had the same worker index.
fn check_as(start: Start, scheduler: &Scheduler, caller: u16, grains: u64, inside: impl Fn(u64) + Sync) {
    let (ran, is_in_use) = (AtomicU64::new(0), [(); 3].map(|()| AtomicBool::new(false)));
    let flow = run(start, scheduler, caller, grains, |grain, worker| {
        assert!(!is_in_use[worker].swap(true, SeqCst));
        inside(grain);
        is_in_use[worker].store(false, SeqCst);
        assert_eq!(ran.fetch_or(1 << grain, SeqCst) >> grain & 1, 0);
        Continue(())
    });
    assert_eq!((flow, ran.load(SeqCst)), (Continue(()), (1 << grains) - 1));
}

/// Runs a job that ends only if the two grains run at the same time.
fn meet(scheduler: &Scheduler, grains: u64, pair: [u64; 2]) {
    let both = Barrier::new(2);
    check(scheduler, 0, grains, |grain| _ = pair.contains(&grain).then(|| both.wait()));
}

#[test]
fn jobs_end_when_all_their_work_is_done() {
    for search in [Search::STEAL, Search::STATIC] {
        explore(3, search, |scheduler| [7, 2].into_iter().for_each(|grains| check(scheduler, 0, grains, |_| ())));
    }
}

#[test]
fn a_new_job_wakes_a_worker() {
    for search in [Search::STEAL, Search::STATIC] {
        explore(2, search, |scheduler| (0..2).for_each(|_| meet(scheduler, 2, [0, 1])));
    }
}

#[test]
fn an_offer_wakes_a_worker_or_the_owner() {
    explore(2, Search::STEAL, |scheduler| [[0, 1], [2, 3]].into_iter().for_each(|pair| meet(scheduler, 4, pair)));
}

#[test]
fn a_nested_job_wakes_the_owner_of_the_outer_one() {
    explore(2, Search::STEAL, |scheduler| {
        check(scheduler, 0, 2, |grain| _ = (grain == 1).then(|| meet(scheduler, 2, [0, 1])))
    });
}

#[test]
fn callers_with_nested_jobs_keep_their_worker_indices() {
    explore(2, Search::STEAL, |scheduler| {
        let nested = |caller| check(scheduler, caller, 2, |_| check(scheduler, caller, 2, |_| ()));
        thread::scope(|scope| {
            scope.spawn(|| nested(1));
            nested(0);
        });
    });
}

#[test]
fn an_abandoned_job_leaves_its_slot_clean() {
    explore(2, Search::STEAL, |scheduler| {
        assert!(
            run(Scheduler::run, scheduler, 0, 8, |grain, _| if grain == 5 { Break(()) } else { Continue(()) })
                .is_break()
        );
        check(scheduler, 0, 3, |_| ());
    });
}

#[test]
fn steps_end_when_all_their_pieces_are_done() {
    explore(3, Search::STEAL, |scheduler| {
        for (caller, pieces) in [(0, 3), (2, 2), (1, 3)] {
            check_step(scheduler, caller, pieces, |_| ());
        }
    });
}

#[test]
fn a_step_wakes_a_worker_and_a_job_inside_it_wakes_the_leader() {
    explore(2, Search::STEAL, |scheduler| {
        let both = Barrier::new(2);
        check_step(scheduler, 0, 2, |piece| {
            both.wait();
            if piece == 1 {
                meet(scheduler, 2, [0, 1]);
            }
        });
    });
}

#[test]
fn steps_nest_and_share_a_scheduler_with_other_callers() {
    explore(2, Search::STEAL, |scheduler| {
        thread::scope(|scope| {
            scope.spawn(|| check_step(scheduler, 1, 2, |_| ()));
            check_step(scheduler, 0, 2, |_| check_step(scheduler, 0, 2, |_| ()));
            check(scheduler, 0, 4, |_| check_step(scheduler, 0, 2, |_| ()));
        });
    });
}

#[test]
fn an_abandoned_step_leaves_the_mailboxes_clean() {
    explore(3, Search::STEAL, |scheduler| {
        let stop_at_one = |piece, _| if piece == 1 { Break(()) } else { Continue(()) };
        assert!(run(Scheduler::run_step, scheduler, 0, 3, stop_at_one).is_break());
        check_step(scheduler, 0, 3, |_| ());
    });
}
