//! A map that has folds, maps or scans in it. Each of its elements is a *row*, which a team of threads computes.
//!
//! If rows are too few to fill the device, each operation in them is *split* into pieces. That takes a launch, a
//! *phase*, for each operation, and another to combine the pieces of each fold.

use super::{WORD_BYTES, div_ceil};
use crate::gpu::launch::Launch;
use crate::gpu::{ArraySize, Extents};
use serde::{Deserialize, Serialize};

/// Pieces start at multiples of this many elements, and stored arrays at multiples of this many bytes.
pub const GRANULE: i64 = 32;
/// How many results of pieces a thread has in flight.
pub const PARTIALS_IN_FLIGHT: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// A team for each piece of each row.
    Pieces,
    /// A team for each row.
    Rows,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Nest {
    /// It has an element for each row.
    pub space: Extents,
    /// Empty if rows cannot be split.
    pub phases: Vec<Phase>,
    /// The arrays that a team keeps for itself.
    pub stored: Vec<ArraySize>,
    /// The most fields that an operator has.
    pub most_fields: i64,
    /// How many fields all operators have together.
    pub all_fields: i64,
}

impl Nest {
    pub(super) fn can_split(&self) -> bool {
        !self.phases.is_empty()
    }

    /// The bytes that each team stores.
    pub(super) fn storage_bytes(&self, launch: &Launch) -> i64 {
        let padded = |array| div_ceil(launch.bytes(array), GRANULE).saturating_mul(GRANULE);
        self.stored.iter().map(padded).fold(0, i64::saturating_add)
    }

    /// The bytes in which `rows` that are split into `pieces` keep the results of their folds.
    pub(super) fn partial_bytes(&self, rows: i64, pieces: i64) -> i64 {
        WORD_BYTES * rows * (pieces * self.most_fields + self.all_fields)
    }
}
