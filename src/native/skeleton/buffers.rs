//! The buffers that skeletons keep in the cache: their sizes and layout, and the stores that take data past the cache.

use super::Skeleton;
use crate::analysis::region_cost;
use crate::ir::{Region, Value};
use crate::llvm::Reg;
use accel_runtime::native::services::GRAIN;
use accel_runtime::native::stream::CACHE_LINE;

/// The size of a cache line. So many elements of any type are a whole number of lines.
pub const LINE_BYTES: i64 = CACHE_LINE as i64;
/// The elements that are added to each row of a buffer, to keep the rows out of each other's cache sets.
pub const ROW_PADDING: i64 = 16;

/// Prefetching starts anew with each block of an ordered job, so a long job's blocks grow to this many bytes.
const LONG_BLOCK_BYTES: i64 = 128 << 10;
/// Blocks only grow while there are this many of them, which balances the load on any machine.
const MANY_BLOCKS: i64 = 256;
/// The shortest block of an ordered job has about a `GRAIN` of work, but a length between these two.
const MIN_SHORTEST_BLOCK: i64 = 64;
const MAX_SHORTEST_BLOCK: i64 = 16384;
/// The work that an ordered job adds to each element, which passes through a buffer.
const BUFFERING_WORK: i64 = 2;

/// Where several arrays lie in one buffer.
pub struct BufferLayout {
    /// The byte offset of each array.
    starts: Vec<i64>,
    pub bytes: i64,
}

impl BufferLayout {
    /// The address of each array in `buffer`.
    pub fn arrays_in(&self, s: &Skeleton, buffer: Reg) -> Vec<Reg> {
        self.starts.iter().map(|&start| s.byte_address(buffer, s.i64(start))).collect()
    }
}

impl Skeleton<'_> {
    /// The least length for the blocks of an ordered job whose elements run `element`. It is a power of two.
    pub(super) fn shortest_block(&self, element: Region) -> i64 {
        let element_work = region_cost(self.f, element).min(GRAIN as u64) as i64 + BUFFERING_WORK;
        1 << (GRAIN / element_work).clamp(MIN_SHORTEST_BLOCK, MAX_SHORTEST_BLOCK).ilog2()
    }

    /// The greatest length for blocks that buffer `fields`. It is a power of two.
    pub(super) fn longest_block(&self, fields: &[Value]) -> i64 {
        let bytes: i64 = fields.iter().map(|&field| self.f.scalar(field).bytes() as i64).sum();
        1 << (LONG_BLOCK_BYTES / bytes.max(4)).max(1).ilog2()
    }

    /// The length of the blocks for `count` elements, between limits that are powers of two.
    pub(super) fn block_for(&self, count: Reg, shortest: i64, longest: i64) -> Reg {
        let even_share = self.round_down(self.div(count, self.i64(MANY_BLOCKS)), shortest);
        self.clamp(even_share, self.i64(shortest), self.i64(longest))
    }

    /// Lays out an array of `length` for each of `fields`.
    pub(super) fn lay_out(&self, fields: &[Value], length: i64) -> BufferLayout {
        let mut layout = BufferLayout { starts: Vec::new(), bytes: 0 };
        for &field in fields {
            layout.starts.push(layout.bytes);
            let bytes = length * self.f.scalar(field).bytes() as i64;
            let whole_lines = (bytes + LINE_BYTES - 1) & -LINE_BYTES;
            // Without the spare line, arrays could start a power of two apart, and compete for the same cache sets.
            layout.bytes += whole_lines + LINE_BYTES;
        }
        layout
    }

    /// The distance from `address` up to the start of a cache line, which is 0 if it is at one.
    pub(super) fn bytes_to_cache_line(&self, address: Reg) -> Reg {
        let address = self.to_word(address);
        self.and(self.sub(self.i64(0), address), self.i64(LINE_BYTES - 1))
    }

    /// Writes whole cache lines past the cache. `address` must be at the start of a line.
    pub(super) fn store_non_temporal(&self, address: Reg, value: Reg) {
        let store = self.align(self.store(address, value), CACHE_LINE as u32);
        self.annotate(store, "nontemporal", None, &[1]);
    }
}
