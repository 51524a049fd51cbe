//! A filter in one pass, whose blocks draw tiles from a counter and place them by look-back.

use super::{WORD_BYTES, div_ceil};
use crate::error::Result;
use crate::gpu::arguments::arguments;
use crate::gpu::convention::LOOK_BACK_GAP;
use crate::gpu::launch::Launch;
use crate::gpu::{EntryPoint, Operand};
use crate::plan::{MAX_SAMPLING_PITCH, ROOM_FOR_SAMPLING, SAMPLING_RATIO};
use serde::{Deserialize, Serialize};

/// For each tile: a word for each half of its 64-bit count, and as much again for the upper levels of the tree.
const LOOK_BACK_WORDS: i64 = 4;

arguments! {
    pub struct CompactArguments {
        length,
        tiles,
        /// The distance from the start of one tile to that of the next.
        pitch,
        /// The elements in each tile. That is less than the pitch only when the kernel counts a sample.
        tile_length,
        /// The address of zeroed words: the counter of tiles, and then those of the look-back.
        queue,
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Compact {
    pub length: Operand,
    /// How many elements the results have room for, or [`ROOM_FOR_SAMPLING`].
    pub room: Operand,
    pub tile_length: i64,
}

impl Compact {
    pub(super) fn launch(&self, launch: &mut Launch) -> Result<()> {
        let length = launch.value(self.length);
        let mut pitch = self.tile_length;
        let mut tile_length = self.tile_length;
        if launch.value(self.room) == ROOM_FOR_SAMPLING {
            pitch = (pitch * SAMPLING_RATIO).min(MAX_SAMPLING_PITCH);
            tile_length = pitch / SAMPLING_RATIO;
        }
        let tiles = div_ceil(length, pitch).max(1);
        let queue = launch.zeroed(WORD_BYTES * (LOOK_BACK_GAP + tiles * LOOK_BACK_WORDS))?;
        let blocks = tiles.min(launch.resident_blocks(EntryPoint::Compact));
        launch.run(EntryPoint::Compact, blocks, CompactArguments { length, tiles, pitch, tile_length, queue })
    }
}
