use super::{gang, on_every_worker, wait_until};
use std::ops::ControlFlow::Continue;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;

#[test]
fn each_piece_runs_once_whoever_calls() {
    for threads in [1, 2, 3, 7] {
        let gang = gang(threads);
        let take_steps = || {
            for pieces in (0..10).cycle().take(200) {
                let ran = AtomicU64::new(0);
                let flow = gang.run_step("test", pieces, &|piece, _| {
                    assert_eq!(ran.fetch_or(1 << piece.start, SeqCst) >> piece.start & 1, 0);
                    Continue(())
                });
                assert_eq!((flow, ran.load(SeqCst)), (Continue(()), (1 << pieces) - 1));
            }
        };
        thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(take_steps))));
    }
}

#[test]
fn a_piece_has_the_same_thread_at_each_step() {
    let (gang, everyone) = (gang(3), Barrier::new(3));
    for _ in 0..20 {
        let flow = gang.run_step("test", 3, &|piece, worker| {
            everyone.wait();
            assert_eq!(piece.start, worker as u64);
            Continue(())
        });
        assert!(flow.is_continue());
    }
}

#[test]
fn the_leader_runs_the_pieces_of_workers_that_are_busy() {
    let (gang, busy, done) = (gang(3), AtomicU64::new(0), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            on_every_worker(&gang, |_| {
                busy.fetch_add(1, SeqCst);
                wait_until(|| done.load(SeqCst));
            })
        });
        wait_until(|| busy.load(SeqCst) == 3);
        let by_leader = AtomicU64::new(0);
        _ = gang.run_step("test", 3, &|_, worker| Continue(_ = by_leader.fetch_add((worker == 0).into(), SeqCst)));
        done.store(true, SeqCst);
        assert_eq!(by_leader.load(SeqCst), 3);
    });
}

#[test]
fn a_panic_on_any_thread_reaches_the_leader() {
    let (gang, both) = (gang(2), Barrier::new(2));
    for culprit in 0..2 {
        let step = || {
            gang.run_step("test", 2, &|piece, _| {
                both.wait();
                if piece.start == culprit { panic!("in a step") } else { Continue(()) }
            })
        };
        assert_eq!(catch_unwind(AssertUnwindSafe(step)).unwrap_err().downcast_ref(), Some(&"in a step"));
        assert!(gang.run_step("test", 2, &|_, _| Continue(())).is_continue());
    }
}
