use super::{gang, wait_until};
use crate::sched::Ordered;
use std::ops::ControlFlow::{self, Break, Continue};
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

/// A total is the range of blocks that it covers, so that any wrong order or grouping shows.
#[derive(Default)]
struct Spans {
    prepared: [AtomicU64; 7],
    finished: AtomicU64,
    /// This block is not prepared until so many others are finished.
    stall: Option<(u64, u64)>,
    fail: Option<u64>,
}

impl Ordered for Spans {
    type Total = Range<u64>;

    fn prepare(&self, block: u64, worker: usize) -> ControlFlow<(), Range<u64>> {
        self.prepared[worker].store(block, SeqCst);
        wait_until(|| {
            self.stall.is_none_or(|(stalled, others)| block != stalled || self.finished.load(SeqCst) == others)
        });
        self.total(block, worker)
    }

    fn total(&self, block: u64, _: usize) -> ControlFlow<(), Range<u64>> {
        if self.fail == Some(block) { Break(()) } else { Continue(block..block + 1) }
    }

    fn combine(&self, left: &Range<u64>, right: &Range<u64>) -> ControlFlow<(), Range<u64>> {
        assert_eq!((left.start, right), (0, &(left.end..left.end + 1)));
        Continue(0..right.end)
    }

    fn finish(&self, block: u64, worker: usize, before: Option<&Range<u64>>) -> ControlFlow<()> {
        assert_eq!(self.prepared[worker].load(SeqCst), block);
        assert_eq!(before.cloned(), (block > 0).then_some(0..block));
        self.finished.fetch_add(1, SeqCst);
        Continue(())
    }
}

#[test]
fn totals_combine_from_left_to_right() {
    for gang in [1, 2, 7].map(gang) {
        for blocks in [0, 1, 2, 3, 100, 2048, 2049, 20_000] {
            let spans = Spans::default();
            assert_eq!(gang.run_ordered("test", blocks, &spans), Continue((blocks > 0).then_some(0..blocks)));
            assert_eq!(spans.finished.into_inner(), blocks);
        }
    }
}

#[test]
fn a_stalled_worker_holds_up_no_other() {
    let spans = Spans { stall: Some((3, 49)), ..Spans::default() };
    assert_eq!(gang(2).run_ordered("test", 50, &spans), Continue(Some(0..50)));
}

#[test]
fn no_block_after_a_failed_one_is_finished() {
    for gang in [1, 2, 7].map(gang) {
        let spans = Spans { fail: Some(40), ..Spans::default() };
        assert_eq!(gang.run_ordered("test", u64::MAX, &spans), Break(()));
        assert!(spans.finished.into_inner() <= 40);
    }
}
