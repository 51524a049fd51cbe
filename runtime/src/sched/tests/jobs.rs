use super::{gang, job, on_every_worker, wait_until};
use crate::sched::{Config, Gang, Observer, Schedule};
use std::ops::ControlFlow::{Break, Continue};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::thread;

/// Runs a job, and checks that its pieces tile the range and that no worker index is used twice at once.
pub fn check_job(gang: &Gang, range: Range<u64>, grain: u64, inside: impl Fn() + Sync) {
    let by_worker: Vec<_> = (0..gang.threads()).map(|_| Mutex::new(Vec::new())).collect();
    let flow = gang.run(job(range.clone(), grain), &|piece, worker| {
        let mut pieces = by_worker[worker].try_lock().expect("the index is in use");
        pieces.push(piece);
        inside();
        Continue(())
    });
    assert!(flow.is_continue());
    let mut pieces: Vec<_> = by_worker.into_iter().flat_map(|pieces| pieces.into_inner().unwrap()).collect();
    pieces.sort_by_key(|piece| piece.start);
    let (grain, mut next) = (grain.max(1), range.start);
    for piece in pieces {
        assert_eq!(piece, next..(next - next % grain).saturating_add(grain).min(range.end));
        assert!(!piece.is_empty());
        next = piece.end;
    }
    assert_eq!(next, range.end);
}

fn every_gang() -> impl Iterator<Item = Gang> {
    let schedules = [Schedule::Steal, Schedule::Static, Schedule::Sequential].into_iter();
    schedules
        .flat_map(|schedule| [1, 2, 3, 7].map(|threads| Gang::new(Config { threads, cpus: None, schedule }).unwrap()))
}

#[test]
fn each_index_runs_once() {
    for gang in every_gang() {
        for length in [0, 1, 2, 6, 7, 8, 63, 64, 65, 1000] {
            for grain in [0, 1, 2, 7, 64, 1 << 40, u64::MAX] {
                for start in [0, 5, u64::MAX - length] {
                    check_job(&gang, start..start + length, grain, || ());
                }
            }
        }
        check_job(&gang, 0..u64::MAX, 1 << 60, || ());
    }
}

#[test]
fn callers_share_a_gang_and_nest_jobs() {
    for gang in every_gang() {
        let innermost = || check_job(&gang, 0..9, 2, || ());
        let nested = || check_job(&gang, 0..5, 1, || check_job(&gang, 0..3, 1, innermost));
        thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| (0..5).for_each(|_| nested())))));
    }
}

#[test]
fn an_action_may_use_another_gang() {
    let (first, second) = (gang(3), gang(2));
    check_job(&first, 0..8, 1, || check_job(&second, 0..8, 1, || check_job(&first, 0..8, 1, || ())));
}

#[test]
fn skewed_work_is_stolen() {
    // The first piece lasts until the last piece of the same share has run.
    let stolen = AtomicBool::new(false);
    let flow = gang(2).run(job(0..100, 1), &|piece, _| {
        match piece.start {
            0 => wait_until(|| stolen.load(SeqCst)),
            49 => stolen.store(true, SeqCst),
            _ => (),
        }
        Continue(())
    });
    assert!(flow.is_continue());
}

#[test]
fn static_shares_are_not_split() {
    let gang = Gang::new(Config { threads: 2, cpus: None, schedule: Schedule::Static }).unwrap();
    let second_half = AtomicU64::new(0);
    let flow = gang.run(job(0..100, 1), &|piece, worker| {
        assert_eq!(worker as u64, piece.start / 50);
        second_half.fetch_add(worker as u64, SeqCst);
        wait_until(|| worker == 1 || second_half.load(SeqCst) == 50);
        Continue(())
    });
    assert!(flow.is_continue());
}

#[test]
fn everyone_helps_with_a_nested_job() {
    let gang = gang(3);
    for owner in 0..3 {
        on_every_worker(&gang, |worker| {
            if worker == owner {
                on_every_worker(&gang, |_| ());
            }
        });
    }
}

#[test]
fn a_short_job_is_not_stuck_behind_a_long_one() {
    let (gang, busy, done) = (gang(3), AtomicU64::new(0), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            on_every_worker(&gang, |_| {
                busy.fetch_add(1, SeqCst);
                wait_until(|| done.load(SeqCst));
            })
        });
        wait_until(|| busy.load(SeqCst) == 3);
        check_job(&gang, 0..100, 1, || ());
        done.store(true, SeqCst);
    });
}

#[test]
fn a_break_or_a_panic_ends_an_endless_job() {
    for gang in every_gang() {
        let calls = AtomicU64::new(0);
        let stop_once = |_, _| if calls.fetch_add(1, SeqCst) == 100 { Break(()) } else { Continue(()) };
        assert!(gang.run(job(0..u64::MAX, 1), &stop_once).is_break());
        let panic = catch_unwind(AssertUnwindSafe(|| gang.run(job(0..u64::MAX, 1), &|_, _| panic!("in an action"))));
        assert_eq!(panic.unwrap_err().downcast_ref(), Some(&"in an action"));
        check_job(&gang, 0..100, 1, || ());
    }
}

#[test]
fn an_observer_hears_of_pieces_and_steals() {
    #[derive(Default)]
    struct Tally([AtomicU64; 3]);
    impl Observer for Tally {
        fn piece_started(&self, job: &str, _: usize, piece: Range<u64>) {
            assert_eq!(job, "test");
            self.0[0].fetch_add(piece.end - piece.start, SeqCst);
        }
        fn piece_ended(&self, _: &str, _: usize, piece: Range<u64>) {
            self.0[1].fetch_add(piece.end - piece.start, SeqCst);
        }
        fn stolen(&self, _: &str, thief: usize, victim: usize) {
            assert_ne!(thief, victim);
            self.0[2].fetch_add(1, SeqCst);
        }
    }
    let (mut gang, tally) = (gang(2), Arc::new(Tally::default()));
    gang.set_observer(tally.clone());
    let flow = gang.run(job(0..100, 3), &|piece, _| {
        wait_until(|| piece.start > 0 || tally.0[2].load(SeqCst) > 0);
        Continue(())
    });
    assert!(flow.is_continue());
    assert_eq!([tally.0[0].load(SeqCst), tally.0[1].load(SeqCst)], [100, 100]);
}
