//! A [`Nest`] whose lengths only the device finds out, such as segments. The host never waits for them.
//!
//! The first launch does the short rows, and lists the *long* ones. The second gives each of those a block, and lists
//! the *longest*, which the remaining launches split.

use super::nest::{Nest, Phase};
use super::{WORD_BYTES, div_ceil};
use crate::error::Result;
use crate::gpu::EntryPoint;
use crate::gpu::arguments::arguments;
use crate::gpu::convention::BLOCK;
use crate::gpu::launch::Launch;
use serde::{Deserialize, Serialize};

/// The longest row that the first launch does.
pub const MAX_SHORT_ROW: i64 = 2048;
/// The most rows that a block draws at a time.
pub const MAX_BATCH: i64 = 1024;
/// A visit to the queue is slow, but each block should make a few, to even out the load.
const VISITS: i64 = 4;
/// A row is split if it is longer than the device's threads divided by this, since its block would hold up the others.
const THREADS_PER_ELEMENT_OF_LONG_ROW: i64 = 8;
/// The longest rows are split into about this many pieces for each block that the device can run.
const PIECES_PER_BLOCK: i64 = 4;

arguments! {
    pub struct BatchesArguments {
        queue,
        rows,
        /// How many rows a block draws at a time.
        batch,
        storage,
        /// The list that takes the rows which are too long: the address of its length, and that of the rows.
        long_count,
        long_rows,
    }
}

arguments! {
    pub struct ListedArguments {
        queue,
        /// The list of rows to do: the address of its length, and that of the rows.
        count,
        rows,
        /// A row that is longer than this is left to a later launch.
        limit,
        /// How many pieces the listed rows are split into, all together.
        all_pieces,
        phase,
        /// Whether the phase has a task for each piece.
        has_task_per_piece,
        partials,
        storage,
        /// The list that takes the rows which are longer than the limit.
        long_count,
        long_rows,
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Segments(pub Nest);

/// The addresses of a list of rows on the device.
#[derive(Clone, Copy)]
struct List {
    count: i64,
    rows: i64,
}

impl Segments {
    pub(super) fn launch(&self, launch: &mut Launch) -> Result<()> {
        let nest = &self.0;
        let rows = launch.size(&nest.space);
        if rows == 0 {
            return Ok(());
        }
        let storage_per_block = nest.storage_bytes(launch).saturating_mul(BLOCK);
        let blocks = launch.affordable(launch.resident_blocks(EntryPoint::Segments).min(rows), storage_per_block);
        let storage = launch.temporary(storage_per_block.saturating_mul(blocks))?;

        // The length of each of the two lists, and then a work queue for each launch.
        let launches = 2 + nest.phases.len() as i64;
        let counters = launch.zeroed(WORD_BYTES * (2 + launches))?;
        let queue_of = |launch_number: i64| counters + WORD_BYTES * (2 + launch_number);
        let long = List { count: counters, rows: launch.temporary(WORD_BYTES * rows)? };
        let longest = List { count: counters + WORD_BYTES, rows: launch.temporary(WORD_BYTES * rows)? };

        let batch = div_ceil(rows, VISITS * blocks).min(MAX_BATCH);
        let arguments =
            BatchesArguments { queue: queue_of(0), rows, batch, storage, long_count: long.count, long_rows: long.rows };
        launch.run(EntryPoint::Segments, blocks, arguments)?;

        let resident = launch.resident_blocks(EntryPoint::LongSegments);
        let max_long_row = (resident * BLOCK / THREADS_PER_ELEMENT_OF_LONG_ROW).max(2 * MAX_SHORT_ROW);
        let arguments = ListedArguments {
            queue: queue_of(1),
            count: long.count,
            rows: long.rows,
            limit: if nest.can_split() { max_long_row } else { i64::MAX },
            storage,
            long_count: longest.count,
            long_rows: longest.rows,
            ..Default::default()
        };
        launch.run(EntryPoint::LongSegments, blocks, arguments)?;

        let all_pieces = PIECES_PER_BLOCK * resident;
        let partials = launch.temporary(nest.partial_bytes(all_pieces, 1))?;
        for (phase, &kind) in (0..).zip(&nest.phases) {
            let arguments = ListedArguments {
                queue: queue_of(2 + phase),
                count: longest.count,
                rows: longest.rows,
                limit: i64::MAX,
                all_pieces,
                phase,
                has_task_per_piece: (kind == Phase::Pieces).into(),
                partials,
                ..Default::default()
            };
            launch.run(EntryPoint::LongSegments, resident, arguments)?;
        }
        Ok(())
    }
}
