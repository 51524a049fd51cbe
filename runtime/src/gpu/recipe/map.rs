//! A map whose elements each take one thread, in a loop that strides by the size of the grid.

use super::{WAVES, div_ceil};
use crate::error::Result;
use crate::gpu::arguments::arguments;
use crate::gpu::convention::BLOCK;
use crate::gpu::launch::Launch;
use crate::gpu::{EntryPoint, Extents};
use serde::{Deserialize, Serialize};

/// The most elements that a thread loads ahead. The body is emitted once for each.
pub const MAX_PREFETCHED_RUN: usize = 4;

arguments! {
    pub struct MapArguments {
        size,
        /// Whether to load ahead, which needs enough elements to give a run to each thread that the device has.
        prefetches,
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Map {
    pub space: Extents,
    /// How many elements a thread has in flight.
    pub items: i64,
}

impl Map {
    pub(super) fn launch(&self, launch: &mut Launch) -> Result<()> {
        let size = launch.size(&self.space);
        let resident = launch.resident_blocks(EntryPoint::Map);
        let prefetches = size >= resident * BLOCK * MAX_PREFETCHED_RUN as i64;
        let blocks = div_ceil(size, BLOCK * self.items).min(WAVES * resident);
        launch.run(EntryPoint::Map, blocks, MapArguments { size, prefetches: prefetches.into() })
    }
}
