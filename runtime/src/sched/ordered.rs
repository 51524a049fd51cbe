//! Jobs in which each block needs the total of all the blocks before it: scans and compactions, in one pass.
//!
//! This is a scan with decoupled look-back. Workers claim the blocks in order. Each publishes its block's total, and
//! then looks back over the earlier blocks for the total before its own. If one of theirs is late, it computes that
//! total itself, so that no worker waits long for one that has lost its CPU.

use super::gang::Gang;
use super::job::Job;
use super::sleep::Backoff;
use crossbeam_utils::CachePadded;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// Totals are kept for one window of blocks at a time. This bounds the memory, for a barrier every few milliseconds.
const WINDOW_PER_THREAD: usize = 1024;

/// How long a worker waits for another's total, which is about the time of a few blocks. A total that takes longer most
/// likely belongs to a worker that has lost its CPU.
const BACKOFF: Backoff = Backoff { spins: 512, yields: 0 };

/// A worker calls `prepare` and then `finish` on a block, and in between only `total` and `combine`.
pub trait Ordered: Sync {
    type Total: Clone + Send + Sync;

    /// Returns the total of the block, and may leave what it likes in the worker's scratch for `finish`.
    fn prepare(&self, block: u64, worker: usize) -> ControlFlow<(), Self::Total>;

    /// The same total, without touching what `prepare` left for this worker. Another worker has the block meanwhile.
    /// If that one reaches `finish` first, the result is ignored.
    fn total(&self, block: u64, worker: usize) -> ControlFlow<(), Self::Total>;

    /// `left` is the total of all the blocks before some block, and `right` is that block's.
    fn combine(&self, left: &Self::Total, right: &Self::Total) -> ControlFlow<(), Self::Total>;

    /// `before` is the total of all earlier blocks, of which the first block has none.
    fn finish(&self, block: u64, worker: usize, before: Option<&Self::Total>) -> ControlFlow<()>;
}

impl Gang {
    /// Returns the total of all the blocks, if there are any. Totals combine strictly from left to right, so that
    /// the bits depend on neither the threads nor their timing.
    pub fn run_ordered<O: Ordered>(&self, name: &str, blocks: u64, work: &O) -> ControlFlow<(), Option<O::Total>> {
        if self.threads() == 1 || blocks <= 1 {
            return self.run_sequentially(name, blocks, work);
        }
        let window_length = WINDOW_PER_THREAD * self.threads();
        let mut carried = None;
        for first in (0..blocks).step_by(window_length) {
            let length = (blocks - first).min(window_length as u64);
            let mut window = Window {
                work,
                first,
                carried,
                totals: (0..length)
                    .map(|_| BlockTotals { own: OnceLock::new(), inclusive_prefix: OnceLock::new() })
                    .collect(),
                claimed: CachePadded::default(),
                abandoned: AtomicBool::new(false),
            };
            let job = Job { name, range: 0..length.min(self.threads() as u64), grain: 1 };
            self.run(job, &|_, worker| window.work(worker))?;
            carried = window.totals.pop().and_then(|last| last.inclusive_prefix.into_inner());
        }
        Continue(carried)
    }

    fn run_sequentially<O: Ordered>(&self, name: &str, blocks: u64, work: &O) -> ControlFlow<(), Option<O::Total>> {
        let total = OnceLock::new();
        // This still runs as a job, so that the observer sees it.
        self.run(Job { name, range: 0..1, grain: 1 }, &|_, worker| {
            let all = (0..blocks).try_fold(None, |before, block| {
                let inclusive_prefix = extend(work, before.as_ref(), &work.prepare(block, worker)?)?;
                work.finish(block, worker, before.as_ref())?;
                Continue(Some(inclusive_prefix))
            })?;
            _ = total.set(all);
            Continue(())
        })?;
        Continue(total.into_inner().flatten())
    }
}

/// The total of a block and all before it.
fn extend<O: Ordered>(work: &O, before: Option<&O::Total>, own: &O::Total) -> ControlFlow<(), O::Total> {
    match before {
        Some(before) => work.combine(before, own),
        None => Continue(own.clone()),
    }
}

/// What has been published of one block.
struct BlockTotals<Total> {
    own: OnceLock<Total>,
    /// The total of this block and all before it.
    inclusive_prefix: OnceLock<Total>,
}

struct Window<'a, O: Ordered> {
    work: &'a O,
    /// The number of the window's first block.
    first: u64,
    /// The total of the earlier windows.
    carried: Option<O::Total>,
    totals: Vec<BlockTotals<O::Total>>,
    /// How many blocks of the window have been claimed.
    claimed: CachePadded<AtomicUsize>,
    abandoned: AtomicBool,
}

impl<O: Ordered> Window<'_, O> {
    fn work(&self, worker: usize) -> ControlFlow<()> {
        while !self.abandoned.load(Relaxed) {
            let index = self.claimed.fetch_add(1, Relaxed);
            if index >= self.totals.len() {
                return Continue(());
            }
            if self.run_block(index, worker).is_break() {
                self.abandoned.store(true, Relaxed);
            }
        }
        Break(())
    }

    fn run_block(&self, index: usize, worker: usize) -> ControlFlow<()> {
        let block = self.first + index as u64;
        let totals = &self.totals[index];
        let own = self.work.prepare(block, worker)?;
        let own = totals.own.get_or_init(|| own);
        let before = self.total_before(index, worker)?;
        _ = totals.inclusive_prefix.set(extend(self.work, before.as_ref(), own)?);
        self.work.finish(block, worker, before.as_ref())
    }

    /// Looks back for the nearest inclusive prefix, and adds to it the totals of the blocks in between.
    fn total_before(&self, index: usize, worker: usize) -> ControlFlow<(), Option<O::Total>> {
        let mut first_missing = 0;
        let mut known = self.carried.as_ref();
        for earlier in (0..index).rev() {
            if let Some(prefix) = self.totals[earlier].inclusive_prefix.get() {
                first_missing = earlier + 1;
                known = Some(prefix);
                break;
            }
        }
        let mut before = known.cloned();
        for earlier in first_missing..index {
            let own = self.total_of(earlier, worker)?;
            before = Some(extend(self.work, before.as_ref(), own)?);
        }
        Continue(before)
    }

    /// Waits a little for the total of another worker's block, and then computes it here.
    fn total_of(&self, index: usize, worker: usize) -> ControlFlow<(), &O::Total> {
        let own = &self.totals[index].own;
        if let Some(total) = BACKOFF.poll(|| own.get()) {
            return Continue(total);
        }
        let total = self.work.total(self.first + index as u64, worker)?;
        Continue(own.get_or_init(|| total))
    }
}
