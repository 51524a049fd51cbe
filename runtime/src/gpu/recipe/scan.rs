//! A scan in one pass. If there are many lines, or short ones, a team walks along each. Otherwise every tile of a line
//! has a block, which looks back for the total of those before it.

use super::{MORE_THAN_ANY_GRID, WORD_BYTES, div_ceil, width_within_warp};
use crate::error::Result;
use crate::gpu::arguments::arguments;
use crate::gpu::convention::{BLOCK, LOOK_BACK_GAP, WARP};
use crate::gpu::launch::Launch;
use crate::gpu::{EntryPoint, Extents};
use serde::{Deserialize, Serialize};

/// With this many lines side by side in memory, a thread for each uses whole sectors of 4-byte elements.
const MIN_NEIGHBOURING_LINES: i64 = WARP / 4;
/// A line gets a team if it would fill no more of a tile than one part in this many,
const MOSTLY_EMPTY_TILE: i64 = 4;
/// or if the teams would keep one in this many of the device's threads busy.
const BUSY_ENOUGH: i64 = 8;

arguments! {
    pub struct LookBackArguments {
        lines,
        /// How many tiles each line has.
        tiles,
        /// The address of zeroed words: the counter of tiles, and then those of each line's look-back.
        queue,
    }
}

arguments! {
    pub struct LinesArguments {
        lines,
        /// How many threads each team has.
        width,
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Scan {
    pub space: Extents,
    pub axis: usize,
    /// How many elements each thread of a team has in flight.
    pub items: i64,
    pub tile_length: i64,
    /// How many words the look-back needs for each tile.
    pub look_back_words: i64,
}

impl Scan {
    pub(super) fn launch(&self, launch: &mut Launch) -> Result<()> {
        let size = launch.size(&self.space);
        let shape = launch.shape(&self.space);
        if size == 0 {
            return Ok(());
        }
        let length = shape[self.axis];
        let lines = size / length;
        if shape.len() > 1 {
            let neighbouring_lines: i64 = shape[self.axis + 1..].iter().product();
            let width =
                if neighbouring_lines >= MIN_NEIGHBOURING_LINES { 1 } else { width_within_warp(length, self.items) };
            let threads = lines.min(MORE_THAN_ANY_GRID) * width;
            let resident = launch.resident_blocks(EntryPoint::Lines);
            let are_lines_short = length <= self.tile_length / MOSTLY_EMPTY_TILE;
            let teams_fill_device = threads >= resident * BLOCK / BUSY_ENOUGH;
            if are_lines_short || teams_fill_device {
                let blocks = div_ceil(threads, BLOCK).min(resident);
                return launch.run(EntryPoint::Lines, blocks, LinesArguments { lines, width });
            }
        }
        let tiles = div_ceil(length, self.tile_length);
        let queue = launch.zeroed(WORD_BYTES * (LOOK_BACK_GAP + lines * tiles * self.look_back_words))?;
        let blocks = (lines * tiles).min(launch.resident_blocks(EntryPoint::LookBack));
        launch.run(EntryPoint::LookBack, blocks, LookBackArguments { lines, tiles, queue })
    }
}
