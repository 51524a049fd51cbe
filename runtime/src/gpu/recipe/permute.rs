//! Scatters and histograms.
//!
//! Many updates of few elements would queue up at each. So where it pays they go to copies of the targets: to *bins* in
//! each block's shared memory, or to a copy for each warp in global memory. Otherwise they go to the targets.

use super::{MORE_THAN_ANY_GRID, WAVES, WORD_BYTES, div_ceil, next_power_of_two};
use crate::error::Result;
use crate::gpu::arguments::arguments;
use crate::gpu::convention::{BLOCK, WARP, WARPS};
use crate::gpu::launch::Launch;
use crate::gpu::{EntryPoint, Extents};
use serde::{Deserialize, Serialize};

/// A copy of the targets pays if it gets this many updates for each element.
const UPDATES_PER_ELEMENT: i64 = 4;
/// There is about one lock for each thread that the largest devices can run at once.
const MAX_LOCKS: i64 = 1 << 18;
const LOCK_BYTES: i64 = 4;
/// Where updates can lose a race, no more threads than this compete for each element, on average.
const THREADS_PER_ELEMENT: i64 = 32;

arguments! {
    pub struct PermuteArguments {
        size,
        /// The address of the locks, which are zeroed.
        locks,
        /// It is a power of two.
        lock_count,
    }
}

arguments! {
    pub struct HistogramArguments {
        size,
        /// How many copies each bin has. It is a power of two.
        copies,
    }
}

arguments! {
    pub struct UpdateArguments { size, copies }
}

arguments! {
    pub struct MergeArguments { warps, copies }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Permute {
    /// It has an element for each update.
    pub space: Extents,
    pub target_shape: Extents,
    /// How many targets there are.
    pub fields: i64,
    /// How many updates a thread has in flight.
    pub items: i64,
    /// How many bins fit in shared memory, if the operator allows them.
    pub bins: Option<i64>,
    pub warp_copies: WarpCopies,
    /// Whether an update may have to be tried again.
    pub may_retry: bool,
    pub uses_locks: bool,
}

/// Whether each warp gets its own copy of the targets.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum WarpCopies {
    Never,
    IfTheyPay,
    /// The operator rounds, and the copies fix the order of the updates.
    Always,
}

/// The sizes of one run.
#[derive(Clone, Copy)]
struct Work {
    updates: i64,
    /// The size of each target.
    elements: i64,
    /// The number of blocks at which each thread has one batch of updates.
    most_blocks: i64,
}

impl Permute {
    pub(super) fn launch(&self, launch: &mut Launch) -> Result<()> {
        let updates = launch.size(&self.space);
        let elements = launch.size(&self.target_shape);
        let work = Work { updates, elements, most_blocks: div_ceil(updates, BLOCK * self.items) };
        if let Some(room) = self.bins
            && (1..=room).contains(&elements)
            && updates >= UPDATES_PER_ELEMENT * elements
        {
            return self.launch_with_bins(launch, work, room);
        }
        match self.blocks_with_copies(launch, work) {
            Some(blocks) => self.launch_with_copies(launch, work, blocks),
            None => self.launch_directly(launch, work),
        }
    }

    fn launch_with_bins(&self, launch: &mut Launch, work: Work, room: i64) -> Result<()> {
        let paying_blocks = work.updates / (UPDATES_PER_ELEMENT * work.elements);
        let blocks = work.most_blocks.min(paying_blocks).min(launch.resident_blocks(EntryPoint::Histogram));
        let most_copies = if self.may_retry { 1 } else { WARP };
        let copies = (room.min(work.updates / blocks) / work.elements).clamp(1, most_copies);
        let arguments = HistogramArguments { size: work.updates, copies: 1 << copies.ilog2() };
        launch.run(EntryPoint::Histogram, blocks, arguments)
    }

    /// The size of one block's copies. An element is a word for each field, and one that says whether it is filled.
    fn copy_bytes(&self, work: Work) -> i64 {
        work.elements.saturating_mul(WARPS * WORD_BYTES * (self.fields + 1))
    }

    /// How many blocks there should be, if their warps are to have copies.
    fn blocks_with_copies(&self, launch: &Launch, work: Work) -> Option<i64> {
        if self.warp_copies == WarpCopies::Never {
            return None;
        }
        let paying = (work.updates / work.elements.max(1) / (WARPS * UPDATES_PER_ELEMENT)).min(work.most_blocks);
        let resident = launch.resident_blocks(EntryPoint::UpdateCopies);
        if self.warp_copies == WarpCopies::Always {
            // With this many blocks, a warp makes as many updates of its copy as each lane later merges copies.
            let most_accurate = work.updates.isqrt() / WARPS;
            return Some(launch.affordable(paying.min(most_accurate.max(resident)), self.copy_bytes(work)));
        }
        let blocks = launch.affordable(paying.min(resident), self.copy_bytes(work));
        // With more elements than threads, direct updates can keep more threads at work.
        let has_thread_per_element = (1..=blocks * BLOCK).contains(&work.elements);
        if paying > 0 && has_thread_per_element { Some(blocks) } else { None }
    }

    fn launch_with_copies(&self, launch: &mut Launch, work: Work, blocks: i64) -> Result<()> {
        let copies = launch.zeroed(blocks * self.copy_bytes(work))?;
        launch.run(EntryPoint::UpdateCopies, blocks, UpdateArguments { size: work.updates, copies })?;
        let merging_blocks = div_ceil(work.elements, WARPS).min(launch.resident_blocks(EntryPoint::MergeCopies));
        launch.run(EntryPoint::MergeCopies, merging_blocks, MergeArguments { warps: blocks * WARPS, copies })
    }

    fn launch_directly(&self, launch: &mut Launch, work: Work) -> Result<()> {
        let mut blocks = work.most_blocks.min(WAVES * launch.resident_blocks(EntryPoint::Permute));
        if self.may_retry {
            let most_threads = work.elements.clamp(1, MORE_THAN_ANY_GRID) * THREADS_PER_ELEMENT;
            blocks = blocks.min(div_ceil(most_threads, BLOCK));
        }
        let lock_count = if self.uses_locks { next_power_of_two(work.elements.min(MAX_LOCKS)) } else { 0 };
        let locks = launch.zeroed(LOCK_BYTES * lock_count)?;
        launch.run(EntryPoint::Permute, blocks, PermuteArguments { size: work.updates, locks, lock_count })
    }
}
