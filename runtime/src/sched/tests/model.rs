//! The protocol's own source files, compiled against shuttle and run under many schedules.
#![allow(clippy::duplicate_mod)]

#[path = "../board.rs"]
mod board;
#[path = "../crew.rs"]
mod crew;
#[path = "../search.rs"]
mod search;
#[allow(dead_code)]
#[path = "../sleep.rs"]
mod sleep;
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
use crew::Crew;
use search::Search;
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::sync::Barrier;
use shuttle::sync::atomic::{AtomicBool, AtomicU64};
use shuttle::{Runner, thread};
use sleep::Patience;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::atomic::Ordering::SeqCst;

const SCHEDULES: usize = 500;

/// Runs the scenario as a guest of a crew whose threads go to sleep at the first chance.
fn explore(seats: usize, search: Search, scenario: fn(&Crew)) {
    let test = move || {
        let crew = &Crew::new(seats, search, Patience { spins: 0, yields: 0 });
        thread::scope(|scope| {
            // Seat 0 has a worker too, as in a pinned gang.
            for seat in 0..seats {
                // SAFETY: one thread for each seat.
                scope.spawn(move || unsafe { crew.serve(seat) });
            }
            scenario(crew);
            crew.dismiss();
        });
    };
    let mut config = shuttle::Config::new();
    config.stack_size = 256 << 10;
    config.silence_warnings = true;
    config.failure_persistence = shuttle::FailurePersistence::Print;
    Runner::new(RandomScheduler::new_from_seed(1, SCHEDULES), config.clone()).run(test);
    Runner::new(PctScheduler::new_from_seed(1, 4, SCHEDULES), config).run(test);
}

type Start = fn(&Crew, &job::Task, u16) -> ControlFlow<()>;

fn run(
    start: Start,
    crew: &Crew,
    guest: u16,
    grains: u64,
    action: impl Fn(u64, usize) -> ControlFlow<()> + Sync,
) -> ControlFlow<()> {
    let action = &|piece: std::ops::Range<u64>, worker| action(piece.start, worker);
    start(crew, &job::Task { job: super::job(0..grains, 1), action, observer: None }, guest)
}

fn check(crew: &Crew, guest: u16, grains: u64, inside: impl Fn(u64) + Sync) {
    check_as(Crew::run, crew, guest, grains, inside);
}

fn check_step(crew: &Crew, guest: u16, grains: u64, inside: impl Fn(u64) + Sync) {
    check_as(Crew::run_step, crew, guest, grains, inside);
}

/// Checks that each grain has run once when the job ends, and that no seat had two threads.
fn check_as(start: Start, crew: &Crew, guest: u16, grains: u64, inside: impl Fn(u64) + Sync) {
    let (ran, seated) = (AtomicU64::new(0), [(); 3].map(|()| AtomicBool::new(false)));
    let flow = run(start, crew, guest, grains, |grain, worker| {
        assert!(!seated[worker].swap(true, SeqCst));
        inside(grain);
        seated[worker].store(false, SeqCst);
        assert_eq!(ran.fetch_or(1 << grain, SeqCst) >> grain & 1, 0);
        Continue(())
    });
    assert_eq!((flow, ran.load(SeqCst)), (Continue(()), (1 << grains) - 1));
}

/// Runs a job that ends only if the two grains run at the same time.
fn meet(crew: &Crew, grains: u64, pair: [u64; 2]) {
    let both = Barrier::new(2);
    check(crew, 0, grains, |grain| _ = pair.contains(&grain).then(|| both.wait()));
}

#[test]
fn jobs_end_when_all_their_work_is_done() {
    for search in [Search::STEAL, Search::STATIC] {
        explore(3, search, |crew| [7, 2].into_iter().for_each(|grains| check(crew, 0, grains, |_| ())));
    }
}

#[test]
fn a_new_job_wakes_a_worker() {
    for search in [Search::STEAL, Search::STATIC] {
        explore(2, search, |crew| (0..2).for_each(|_| meet(crew, 2, [0, 1])));
    }
}

#[test]
fn an_offer_wakes_a_worker_or_the_owner() {
    explore(2, Search::STEAL, |crew| [[0, 1], [2, 3]].into_iter().for_each(|pair| meet(crew, 4, pair)));
}

#[test]
fn a_nested_job_wakes_the_owner_of_the_outer_one() {
    explore(2, Search::STEAL, |crew| check(crew, 0, 2, |grain| _ = (grain == 1).then(|| meet(crew, 2, [0, 1]))));
}

#[test]
fn guests_with_nested_jobs_keep_to_their_seats() {
    explore(2, Search::STEAL, |crew| {
        let nested = |guest| check(crew, guest, 2, |_| check(crew, guest, 2, |_| ()));
        thread::scope(|scope| {
            scope.spawn(|| nested(1));
            nested(0);
        });
    });
}

#[test]
fn an_abandoned_job_leaves_its_table_clean() {
    explore(2, Search::STEAL, |crew| {
        assert!(run(Crew::run, crew, 0, 8, |grain, _| if grain == 5 { Break(()) } else { Continue(()) }).is_break());
        check(crew, 0, 3, |_| ());
    });
}

#[test]
fn steps_end_when_all_their_pieces_are_done() {
    explore(3, Search::STEAL, |crew| {
        for (guest, pieces) in [(0, 3), (2, 2), (1, 3)] {
            check_step(crew, guest, pieces, |_| ());
        }
    });
}

#[test]
fn a_step_wakes_a_worker_and_a_job_inside_it_wakes_the_leader() {
    explore(2, Search::STEAL, |crew| {
        let both = Barrier::new(2);
        check_step(crew, 0, 2, |piece| {
            both.wait();
            if piece == 1 {
                meet(crew, 2, [0, 1]);
            }
        });
    });
}

#[test]
fn steps_nest_and_share_a_crew_with_other_guests() {
    explore(2, Search::STEAL, |crew| {
        thread::scope(|scope| {
            scope.spawn(|| check_step(crew, 1, 2, |_| ()));
            check_step(crew, 0, 2, |_| check_step(crew, 0, 2, |_| ()));
            check(crew, 0, 4, |_| check_step(crew, 0, 2, |_| ()));
        });
    });
}

#[test]
fn an_abandoned_step_leaves_the_mailboxes_clean() {
    explore(3, Search::STEAL, |crew| {
        let stop_at_one = |piece, _| if piece == 1 { Break(()) } else { Continue(()) };
        assert!(run(Crew::run_step, crew, 0, 3, stop_at_one).is_break());
        check_step(crew, 0, 3, |_| ());
    });
}
