//! Jobs in which each block needs the total of all the blocks before it: scans and compactions, in one pass.

use super::gang::Gang;
use super::job::Job;
use super::sleep::Patience;
use crossbeam_utils::CachePadded;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// Totals are kept for one window of blocks at a time. This bounds the memory, for a barrier every few milliseconds.
const WINDOW_PER_THREAD: usize = 1024;

/// The time of a few blocks. A total that takes longer most likely belongs to a worker that has lost its CPU.
const PATIENCE: Patience = Patience { spins: 512, yields: 0 };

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
            return self.run_in_turn(name, blocks, work);
        }
        let most = WINDOW_PER_THREAD * self.threads();
        let mut carried = None;
        for first in (0..blocks).step_by(most) {
            let length = (blocks - first).min(most as u64);
            let mut window = Window {
                work,
                first,
                carried,
                links: (0..length).map(|_| Link { own: OnceLock::new(), through: OnceLock::new() }).collect(),
                claimed: CachePadded::default(),
                abandoned: AtomicBool::new(false),
            };
            let job = Job { name, range: 0..length.min(self.threads() as u64), grain: 1 };
            self.run(job, &|_, worker| window.work(worker))?;
            carried = window.links.pop().and_then(|last| last.through.into_inner());
        }
        Continue(carried)
    }

    fn run_in_turn<O: Ordered>(&self, name: &str, blocks: u64, work: &O) -> ControlFlow<(), Option<O::Total>> {
        let total = OnceLock::new();
        // Still a job, for the observer's sake.
        self.run(Job { name, range: 0..1, grain: 1 }, &|_, worker| {
            let all = (0..blocks).try_fold(None, |before, block| {
                let through = extend(work, before.as_ref(), &work.prepare(block, worker)?)?;
                work.finish(block, worker, before.as_ref())?;
                Continue(Some(through))
            })?;
            _ = total.set(all);
            Continue(())
        })?;
        Continue(total.into_inner().flatten())
    }
}

fn extend<O: Ordered>(work: &O, before: Option<&O::Total>, own: &O::Total) -> ControlFlow<(), O::Total> {
    before.map_or_else(|| Continue(own.clone()), |before| work.combine(before, own))
}

/// What is known of one block.
struct Link<Total> {
    own: OnceLock<Total>,
    /// The total of this block and all before it.
    through: OnceLock<Total>,
}

struct Window<'a, O: Ordered> {
    work: &'a O,
    first: u64,
    /// The total of the earlier windows.
    carried: Option<O::Total>,
    links: Vec<Link<O::Total>>,
    claimed: CachePadded<AtomicUsize>,
    abandoned: AtomicBool,
}

impl<O: Ordered> Window<'_, O> {
    fn work(&self, worker: usize) -> ControlFlow<()> {
        while !self.abandoned.load(Relaxed) {
            let index = self.claimed.fetch_add(1, Relaxed);
            if index >= self.links.len() {
                return Continue(());
            }
            if self.run_block(index, worker).is_break() {
                self.abandoned.store(true, Relaxed);
            }
        }
        Break(())
    }

    fn run_block(&self, index: usize, worker: usize) -> ControlFlow<()> {
        let (block, link) = (self.first + index as u64, &self.links[index]);
        let own = self.work.prepare(block, worker)?;
        let own = link.own.get_or_init(|| own);
        let before = self.total_before(index, worker)?;
        _ = link.through.set(extend(self.work, before.as_ref(), own)?);
        self.work.finish(block, worker, before.as_ref())
    }

    /// Looks back for the nearest running total, and goes on from there with each block's own.
    fn total_before(&self, index: usize, worker: usize) -> ControlFlow<(), Option<O::Total>> {
        let nearest = (0..index).rev().find_map(|known| Some((known + 1, Some(self.links[known].through.get()?))));
        let (next, known) = nearest.unwrap_or((0, self.carried.as_ref()));
        (next..index).try_fold(known.cloned(), |before, index| {
            extend(self.work, before.as_ref(), self.total_of(index, worker)?).map_continue(Some)
        })
    }

    fn total_of(&self, index: usize, worker: usize) -> ControlFlow<(), &O::Total> {
        let own = &self.links[index].own;
        if let Some(total) = PATIENCE.poll(|| own.get()) {
            return Continue(total);
        }
        let total = self.work.total(self.first + index as u64, worker)?;
        Continue(own.get_or_init(|| total))
    }
}
