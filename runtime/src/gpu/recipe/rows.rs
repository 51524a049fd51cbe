//! A [`Nest`] whose lengths the host knows. It picks the width of the teams, and whether to split the rows.

use super::nest::{Nest, PARTIALS_IN_FLIGHT, Phase};
use super::{BATCHES_PER_PIECE, div_ceil, team_width};
use crate::error::Result;
use crate::gpu::arguments::arguments;
use crate::gpu::convention::{BLOCK, WARP, record};
use crate::gpu::launch::Launch;
use crate::gpu::{EntryPoint, Extents};
use serde::{Deserialize, Serialize};

/// Columns that cannot be split get a thread each only if that keeps one in this many of the device's threads busy.
const BUSY_ENOUGH: i64 = 4;

arguments! {
    pub struct RowsArguments {
        /// How many threads each team has.
        width,
        rows,
        /// One for each row, or for each piece of each.
        tasks,
        pieces,
        phase,
        /// Whether the block that is the last to end a piece of a row goes on to the next phase.
        runs_next_phase,
        partials,
        storage,
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Rows {
    pub nest: Nest,
    /// The spaces of the operations that the threads of a team divide among themselves.
    pub inner_spaces: Vec<Extents>,
    /// The most elements that a thread has in flight.
    pub items: i64,
    /// Whether neighbouring rows read neighbouring elements, as the sums of columns do. Then each has one thread.
    pub are_columns: bool,
}

/// How the work of one run is divided.
#[derive(Clone, Copy)]
struct Division {
    rows: i64,
    /// How many pieces each row is split into.
    pieces: i64,
    /// How many threads each team has.
    width: i64,
    resident_blocks: i64,
    /// Whether a warp for each row would leave threads idle.
    has_few_rows: bool,
    /// What each team stores for itself.
    storage_bytes: i64,
}

impl Rows {
    pub(super) fn launch(&self, launch: &mut Launch) -> Result<()> {
        let rows = launch.size(&self.nest.space);
        if rows == 0 {
            return Ok(());
        }
        let division = self.divide(launch, rows);
        if division.pieces > 1 { self.launch_split(launch, division) } else { launch_whole(launch, division) }
    }

    fn divide(&self, launch: &Launch, rows: i64) -> Division {
        let resident_blocks = launch.resident_blocks(EntryPoint::Rows);
        let threads = resident_blocks * BLOCK;
        let length = self.inner_spaces.iter().map(|space| launch.size(space)).max().unwrap_or(0);
        let storage_bytes = self.nest.storage_bytes(launch);
        let has_few_rows = rows < threads / WARP;
        let single_threads_fill_device = self.nest.can_split() || rows >= threads / BUSY_ENOUGH;
        let width = if self.are_columns && single_threads_fill_device {
            1
        } else {
            // What a few wide teams store is more likely to stay in cache.
            team_width(length, self.items, has_few_rows || storage_bytes > 0)
        };
        let worthwhile_pieces = length / (width * self.items * BATCHES_PER_PIECE);
        let pieces = if self.nest.can_split() { (threads / width / rows).min(worthwhile_pieces) } else { 1 };
        Division { rows, pieces, width, resident_blocks, has_few_rows, storage_bytes }
    }

    fn launch_split(&self, launch: &mut Launch, division: Division) -> Result<()> {
        let Division { rows, pieces, resident_blocks, .. } = division;
        let partials = launch.temporary(self.nest.partial_bytes(rows, pieces))?;
        let storage = launch.temporary(division.storage_bytes.saturating_mul(rows))?;
        let can_run_next_phase = division.width == BLOCK && rows <= record::MAX_ARRIVAL_COUNTS;
        let phases = &self.nest.phases;
        let mut phase = 0;
        while phase < phases.len() {
            let (width, tasks) = match phases[phase] {
                Phase::Pieces => (division.width, rows * pieces),
                Phase::Rows => (team_width(pieces, PARTIALS_IN_FLIGHT as i64, division.has_few_rows), rows),
            };
            let runs_next_phase = can_run_next_phase && phases[phase..].starts_with(&[Phase::Pieces, Phase::Rows]);
            let arguments = RowsArguments {
                width,
                rows,
                tasks,
                pieces,
                phase: phase as i64,
                runs_next_phase: runs_next_phase.into(),
                partials,
                storage,
            };
            launch.run(EntryPoint::Rows, div_ceil(tasks * width, BLOCK).min(resident_blocks), arguments)?;
            phase += if runs_next_phase { 2 } else { 1 };
        }
        Ok(())
    }
}

fn launch_whole(launch: &mut Launch, division: Division) -> Result<()> {
    let Division { rows, width, resident_blocks, storage_bytes, .. } = division;
    let teams = launch.affordable(rows.min(resident_blocks * BLOCK / width), storage_bytes);
    let blocks = div_ceil(teams * width, BLOCK);
    let storage = launch.temporary(storage_bytes.saturating_mul(rows.min(blocks * BLOCK / width)))?;
    let arguments = RowsArguments { width, rows, tasks: rows, pieces: 1, storage, ..Default::default() };
    launch.run(EntryPoint::Rows, blocks, arguments)
}
