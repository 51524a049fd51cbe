//! How each kernel of a plan is launched: which of its entry points, in how many blocks, and with what memory.
//!
//! A [`Recipe`] is one half of a skeleton. The other, the compiler's module of the same name, emits the entry points
//! and fills the recipe in. The two share the structs of arguments and the constants that are declared here.
//!
//! How a recipe divides the work depends only on the sizes and the device, so that results repeat bit for bit.

pub mod compact;
pub mod fold;
pub mod map;
pub mod nest;
pub mod permute;
pub mod product;
pub mod rows;
pub mod scan;
pub mod segments;
pub mod sort;
pub mod tiles;

use super::convention::{BLOCK, WARP};
use super::launch::Launch;
use super::operand::{ArraySize, Extents};
use super::text::EntryPoint;
use crate::error::Result;
use serde::{Deserialize, Serialize};

/// The size of a word in device memory.
const WORD_BYTES: i64 = 8;
/// A grid-stride loop gets this many times the blocks that fit at once, so that a slow multiprocessor is given fewer.
const WAVES: i64 = 4;
/// A piece of a fold is worth its overhead if each thread has this many batches in it.
const BATCHES_PER_PIECE: i64 = 4;
/// More tasks than any grid has threads. Counts are capped at this before they are multiplied by a team's width.
const MORE_THAN_ANY_GRID: i64 = 1 << 40;

/// All that the host needs to know of a program's kernels, besides their code and what the plan says.
#[derive(Clone, Serialize, Deserialize)]
pub struct Recipes {
    /// One for each kernel of the plan.
    pub kernels: Vec<KernelRecipe>,
    /// One for each combination of types that the program sorts.
    pub sorts: Vec<sort::Sort>,
    /// Whether each element of the results depends only on the same element of the inputs, so that any part of the
    /// arrays can be run by itself.
    pub is_element_wise: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct KernelRecipe {
    pub recipe: Recipe,
    /// The state that stands for its first check. The checks of all kernels are numbered in a row.
    pub first_check: u64,
    /// The extents for which it takes reciprocals.
    pub divisors: Extents,
    /// The arguments that are arrays which exist before it runs, by their places.
    pub existing_arrays: Vec<(usize, ArraySize)>,
    /// The places of the arguments that are arrays which it writes.
    pub written_arrays: Vec<usize>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Recipe {
    /// One thread does it all. It is not launched if this space is empty.
    Serial(Extents),
    Map(map::Map),
    Tiles(tiles::Tiles),
    Fold(fold::Fold),
    Scan(scan::Scan),
    Compact(compact::Compact),
    Rows(rows::Rows),
    Segments(segments::Segments),
    Product(product::Product),
    Permute(permute::Permute),
}

impl Recipe {
    /// Queues the work.
    pub(super) fn launch(&self, launch: &mut Launch) -> Result<()> {
        match self {
            Recipe::Serial(space) => launch.run(EntryPoint::Serial, launch.size(space).min(1), ()),
            Recipe::Map(map) => map.launch(launch),
            Recipe::Tiles(tiles) => tiles.launch(launch),
            Recipe::Fold(fold) => fold.launch(launch),
            Recipe::Scan(scan) => scan.launch(launch),
            Recipe::Compact(compact) => compact.launch(launch),
            Recipe::Rows(rows) => rows.launch(launch),
            Recipe::Segments(segments) => segments.launch(launch),
            Recipe::Product(product) => product.launch(launch),
            Recipe::Permute(permute) => permute.launch(launch),
        }
    }
}

/// The dividend is not negative, and the divisor is positive.
fn div_ceil(dividend: i64, divisor: i64) -> i64 {
    (dividend as u64).div_ceil(divisor as u64) as i64
}

fn next_power_of_two(count: i64) -> i64 {
    (count as u64).next_power_of_two() as i64
}

/// The width of a team in which each thread has about one batch of `items`, up to a warp.
fn width_within_warp(length: i64, items: i64) -> i64 {
    next_power_of_two(div_ceil(length, items).clamp(1, WARP))
}

/// Like [`width_within_warp`], but a row that keeps half a block busy gets a whole one if `prefers_blocks`.
fn team_width(length: i64, items: i64, prefers_blocks: bool) -> i64 {
    if prefers_blocks && div_ceil(length, items) >= BLOCK / 2 { BLOCK } else { width_within_warp(length, items) }
}
