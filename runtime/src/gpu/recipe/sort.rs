//! Sorts rows. In a short row, each key counts those that go before it. A long one takes a radix sort from the lowest
//! byte up: one launch counts the digits of all bytes, and then a *sweep* for each byte moves the keys.

use super::{WORD_BYTES, div_ceil};
use crate::error::Result;
use crate::gpu::EntryPoint;
use crate::gpu::arguments::arguments;
use crate::gpu::convention::BLOCK;
use crate::gpu::launch::Launch;
use crate::plan::Column;
use crate::scalar::Scalar;
use serde::{Deserialize, Serialize};

pub const DIGIT_BITS: i64 = 8;
/// There are as many digits as a block has threads, so each thread looks after one.
pub const DIGITS: i64 = 1 << DIGIT_BITS;
const _: () = assert!(DIGITS == BLOCK);
/// The most elements and bytes of a tile that one thread has. Each item takes two registers, and its payload more.
const MAX_ITEMS: i64 = 16;
const MAX_THREAD_BYTES: i64 = 128;
/// The most keys that a block counts at a time, since its counts have 32 bits.
const MAX_CHUNK: i64 = 1 << 30;
/// Up to this length, counting beats the sweeps.
const SHORT_ROW: i64 = 256;
/// A line of the table of counts and statuses has a word for each digit.
const TABLE_LINE_BYTES: i64 = WORD_BYTES * DIGITS;

arguments! {
    pub struct ShortRowsArguments { size, length, keys, sorted, payload, moved }
}

arguments! {
    pub struct CountArguments {
        rows,
        length,
        /// How many chunks each row has.
        chunks,
        chunk_length,
        keys,
        /// The address of a zeroed word for each row, pass and digit.
        counts,
    }
}

arguments! {
    pub struct SweepArguments {
        rows,
        length,
        /// How many tiles each row has.
        tiles,
        pass,
        /// The zeroed counter of tiles.
        queue,
        /// The address of a word for each row, pass and digit. Rows of one tile need neither these nor statuses.
        counts,
        /// The address of a word for each row, tile and digit.
        statuses,
        keys,
        sorted,
        payload,
        moved,
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sort {
    pub keys: Scalar,
    pub payload: Option<Scalar>,
}

/// What one run sorts.
#[derive(Clone, Copy)]
pub(in crate::gpu) struct Operands {
    pub rows: i64,
    pub length: i64,
    pub keys: Column,
    pub payload: Option<Column>,
}

/// Where the elements are before or after a sweep. Without a payload, its address is zero.
#[derive(Clone, Copy)]
struct Addresses {
    keys: i64,
    payload: i64,
}

impl Sort {
    pub fn passes(&self) -> i64 {
        self.keys.bytes() as i64
    }

    pub fn element_bytes(&self) -> i64 {
        self.keys.bytes() as i64 + self.payload_bytes()
    }

    fn payload_bytes(&self) -> i64 {
        self.payload.map_or(0, |payload| payload.bytes() as i64)
    }

    /// How many elements of a tile each thread has.
    pub fn items(&self) -> i64 {
        (MAX_THREAD_BYTES / self.element_bytes()).min(MAX_ITEMS)
    }

    pub fn tile_length(&self) -> i64 {
        BLOCK * self.items()
    }

    pub(in crate::gpu) fn launch(&self, launch: &mut Launch, operands: Operands) -> Result<()> {
        let Operands { rows, length, keys, payload } = operands;
        let size = rows * length;
        let mut from = Addresses { keys: keys.from as i64, payload: payload.map_or(0, |column| column.from as i64) };
        let result = Addresses { keys: keys.to as i64, payload: payload.map_or(0, |column| column.to as i64) };
        if length <= SHORT_ROW {
            let blocks = div_ceil(size, BLOCK).min(launch.resident_blocks(EntryPoint::SortShortRows));
            let Addresses { keys, payload } = from;
            let arguments =
                ShortRowsArguments { size, length, keys, sorted: result.keys, payload, moved: result.payload };
            return launch.run(EntryPoint::SortShortRows, blocks, arguments);
        }

        let passes = self.passes();
        let tiles = div_ceil(length, self.tile_length());
        let spare_size = if passes > 1 { size } else { 0 };
        let spare = Addresses {
            keys: launch.temporary(spare_size * self.keys.bytes() as i64)?,
            payload: launch.temporary(spare_size * self.payload_bytes())?,
        };
        // One table has a line for the counters of tiles, then the counts, and then the statuses.
        let lines = 1 + if tiles > 1 { rows * (passes + tiles) } else { 0 };
        let queues = launch.zeroed(TABLE_LINE_BYTES * lines)?;
        let counts = queues + TABLE_LINE_BYTES;
        let statuses = counts + TABLE_LINE_BYTES * rows * passes;
        if tiles > 1 {
            count_digits(launch, operands, counts)?;
        }
        let blocks = launch.resident_blocks(EntryPoint::SortSweep).min(rows * tiles);
        for pass in 0..passes {
            // The two buffers take turns, so that the last pass writes the result.
            let to = if (passes - pass) % 2 == 1 { result } else { spare };
            let arguments = SweepArguments {
                rows,
                length,
                tiles,
                pass,
                queue: queues + WORD_BYTES * pass,
                counts,
                statuses,
                keys: from.keys,
                sorted: to.keys,
                payload: from.payload,
                moved: to.payload,
            };
            launch.run(EntryPoint::SortSweep, blocks, arguments)?;
            from = to;
        }
        Ok(())
    }
}

fn count_digits(launch: &mut Launch, Operands { rows, length, keys, .. }: Operands, counts: i64) -> Result<()> {
    let resident = launch.resident_blocks(EntryPoint::SortCount);
    let granule = BLOCK * MAX_ITEMS;
    let blocks_per_row = (resident / rows).max(1);
    let chunk_length = (div_ceil(length, granule * blocks_per_row) * granule).min(MAX_CHUNK);
    let chunks = div_ceil(length, chunk_length);
    let arguments = CountArguments { rows, length, chunks, chunk_length, keys: keys.from as i64, counts };
    launch.run(EntryPoint::SortCount, resident.min(rows * chunks), arguments)
}
