//! A matrix product. A block makes a tile of the result, of the largest size that still fills the device.

use super::rows::Rows;
use super::{div_ceil, next_power_of_two};
use crate::error::Result;
use crate::gpu::arguments::arguments;
use crate::gpu::launch::Launch;
use crate::gpu::{EntryPoint, Operand};
use serde::{Deserialize, Serialize};

/// The threads of a block form a square.
pub const SIDE: i64 = 16;
/// Terms are added up in groups, whose sums are then added to the total, which keeps rounding errors small. A group has
/// about the square root of the number of terms, but at least this many.
const MIN_TERMS: i64 = 256;
/// With fewer rows or columns, a tile is mostly empty.
const MIN_EXTENT: i64 = 24;
/// Tiles must keep one in this many of the device's blocks busy.
const BUSY_ENOUGH: i64 = 16;

arguments! {
    pub struct ProductArguments {
        tiles,
        /// How many terms are in a group. It is a power of two.
        terms,
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Product {
    /// The fallback for a result that is thin or small. Its space is that of the result.
    pub rows: Rows,
    /// How many terms each result has.
    pub length: Operand,
    /// The sizes of tile, the largest first. The result's bits do not depend on which is used.
    pub sizes: Vec<TileSize>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TileSize {
    pub entry_point: EntryPoint,
    /// How many rows and columns of the tile each thread has.
    pub per_thread: [i64; 2],
}

impl TileSize {
    /// The extent of a tile along each axis.
    pub fn sides(self, rank: usize) -> Vec<i64> {
        let mut sides = vec![1; rank - 2];
        sides.extend(self.per_thread.map(|count| SIDE * count));
        sides
    }

    fn tiles(self, shape: &[i64]) -> i64 {
        shape.iter().zip(self.sides(shape.len())).map(|(&extent, side)| div_ceil(extent, side)).product()
    }
}

impl Product {
    pub(super) fn launch(&self, launch: &mut Launch) -> Result<()> {
        let shape = launch.shape(&self.rows.nest.space);
        let is_thin = shape[shape.len() - 2..].iter().any(|&extent| extent < MIN_EXTENT);
        if is_thin || shape.contains(&0) {
            return self.rows.launch(launch);
        }
        let fills_device = |size: &&TileSize| size.tiles(&shape) >= launch.resident_blocks(size.entry_point);
        let size = self.sizes.iter().find(fills_device).or(self.sizes.last()).expect("a product has a size of tile");
        let tiles = size.tiles(&shape);
        if tiles * BUSY_ENOUGH < launch.resident_blocks(size.entry_point) {
            return self.rows.launch(launch);
        }
        let terms = next_power_of_two(launch.value(self.length).isqrt().max(MIN_TERMS));
        launch.run(size.entry_point, tiles, ProductArguments { tiles, terms })
    }
}
