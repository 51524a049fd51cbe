//! A map in square tiles, a block for each, unless its space is too thin to fill them.

use super::map::Map;
use super::{WAVES, div_ceil};
use crate::error::Result;
use crate::gpu::EntryPoint;
use crate::gpu::arguments::arguments;
use crate::gpu::convention::WARP;
use crate::gpu::launch::Launch;
use serde::{Deserialize, Serialize};

/// A warp takes one line of a tile at a time.
pub const SIDE: i64 = WARP;
/// How many quarters of the tiles' threads must have work. A transposition gains more from tiles than a stencil does.
const BUSY_QUARTERS_IF_TRANSPOSED: i64 = 1;
const BUSY_QUARTERS: i64 = 3;

arguments! {
    pub struct TilesArguments { tiles }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Tiles {
    /// The fallback for a space that is too thin to tile.
    pub map: Map,
    /// A tile's other axis is the innermost.
    pub axis: usize,
    /// Whether a tile is transposed in shared memory.
    pub transposes: bool,
}

impl Tiles {
    pub(super) fn launch(&self, launch: &mut Launch) -> Result<()> {
        let mut tiles_along = launch.shape(&self.map.space);
        for axis in [self.axis, tiles_along.len() - 1] {
            tiles_along[axis] = div_ceil(tiles_along[axis], SIDE);
        }
        let tiles = tiles_along.into_iter().fold(1, i64::saturating_mul);
        let busy_quarters = if self.transposes { BUSY_QUARTERS_IF_TRANSPOSED } else { BUSY_QUARTERS };
        if launch.size(&self.map.space) < tiles.saturating_mul(SIDE * SIDE / 4 * busy_quarters) {
            return self.map.launch(launch);
        }
        let blocks = tiles.min(WAVES * launch.resident_blocks(EntryPoint::Tiles));
        launch.run(EntryPoint::Tiles, blocks, TilesArguments { tiles })
    }
}
