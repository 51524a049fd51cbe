//! A fold in one launch. Each block folds a piece, and the last to end folds their totals.

use super::{BATCHES_PER_PIECE, WORD_BYTES, div_ceil};
use crate::error::Result;
use crate::gpu::arguments::arguments;
use crate::gpu::convention::BLOCK;
use crate::gpu::launch::Launch;
use crate::gpu::{EntryPoint, Operand};
use serde::{Deserialize, Serialize};

arguments! {
    pub struct FoldArguments {
        pieces,
        /// It is a multiple of the elements that a block has in flight.
        piece_length,
        /// The address of a word for each field of each piece's total.
        totals,
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Fold {
    pub length: Operand,
    /// How many elements a thread has in flight.
    pub items: i64,
    /// How many scalars a total has.
    pub fields: i64,
}

impl Fold {
    pub(super) fn launch(&self, launch: &mut Launch) -> Result<()> {
        let length = launch.value(self.length);
        let batch = BLOCK * self.items;
        let batches_per_block = div_ceil(length, batch * launch.resident_blocks(EntryPoint::Fold));
        let piece_length = batch * batches_per_block.max(BATCHES_PER_PIECE);
        let pieces = div_ceil(length, piece_length).max(1);
        let totals = launch.temporary(if pieces > 1 { WORD_BYTES * pieces * self.fields } else { 0 })?;
        launch.run(EntryPoint::Fold, pieces, FoldArguments { pieces, piece_length, totals })
    }
}
