//! Buffers for transposed reads. A tile of the array is first transposed, in registers, into a buffer from which the
//! lanes then read in order.

use super::buffers::ROW_PADDING;
use super::{Bounds, Skeleton};
use crate::analysis::Polynomial;
use crate::analysis::access::TransposedRead;
use crate::ir::{Inst, Region, Scalar, Value};
use crate::llvm::{Lanes, Reg, Val};
use rustc_hash::FxHashMap;

/// A square block is transposed in registers of at most this many bits.
const MAX_LINE_BITS: u32 = 256;
/// A block has at most this many lines, each of which takes a register.
const MAX_BLOCK_SIDE: i64 = 16;
/// While one block is transposed, the block that is this far ahead is prefetched.
const PREFETCHED_BLOCKS_AHEAD: i64 = 2;

/// A tile of a transposed read. Its rows are the indices *along* which the array is contiguous, and its columns are the
/// indices *across* that, which the lanes take.
pub struct TransposeBuffer<'a> {
    read: &'a TransposedRead,
    /// The outermost region of the loop nest.
    body: Region,
    buffer: Reg,
    /// The distance between the buffer's rows, in elements.
    pitch: i64,
}

impl<'a> TransposeBuffer<'a> {
    /// A buffer for tiles of at most so many indices along and across.
    pub fn new(s: &Skeleton, body: Region, read: &'a TransposedRead, [along, across]: [i64; 2]) -> Self {
        let bytes = s.f.scalar(s.f.results(read.read)[0]).bytes() as i64;
        let pitch = across + ROW_PADDING;
        TransposeBuffer { read, body, buffer: s.scratch(s.i64(along * pitch * bytes)), pitch }
    }

    pub fn serves(&self, inst: Inst) -> bool {
        self.read.read == inst
    }

    fn scalar(&self, s: &Skeleton) -> Scalar {
        s.f.scalar(s.f.results(self.read.read)[0])
    }

    /// Computes `polynomial` ahead of the body.
    fn evaluate(&self, s: &Skeleton, polynomial: &Polynomial) -> Reg {
        let is_bound = |value: Value| !s.f.defined_in(value, self.body) || s.f.producer(value).is_none();
        let bound = |value: Value| is_bound(value).then(|| s.uniform(value));
        s.polynomial_of(polynomial, |atom| s.recompute(atom, &bound, &mut FxHashMap::default()))
    }

    /// Loads the tile that has these bounds. The other indices of the nest must be bound.
    pub(super) fn fill(&self, s: &Skeleton, along: Bounds, across: Bounds) {
        let scalar = self.scalar(s);
        let zero = s.i64(0);
        let stride = self.evaluate(s, &self.read.stride);
        let first = s.add(self.evaluate(s, &self.read.start), s.add(along.start, s.mul(across.start, stride)));
        let array = s.uniform(s.f.op(self.read.read).operands()[0]);
        let ty = s.stored_type(scalar);
        let offset = |row: Reg, column: Reg| s.add(s.add(first, s.mul(column, stride)), row);
        let from = |row: Reg, column: Reg| s.element_address(scalar, array, offset(row, column));
        let to = |row: Reg, column: Reg| s.address(ty, self.buffer, s.add(s.times(row, self.pitch), column));

        let line_bytes = i64::from(s.cpu().registers().bits.min(MAX_LINE_BITS)) / 8;
        let side = (line_bytes / scalar.bytes() as i64).min(MAX_BLOCK_SIDE);
        let (rows, columns) = (along.length(s), across.length(s));
        let [whole_rows, whole_columns] = [rows, columns].map(|count| s.round_down(count, side));
        s.for_range_by(zero, whole_columns, s.i64(side), |column| {
            s.for_range_by(zero, whole_rows, s.i64(side), |row| {
                let mut block = Vec::new();
                for k in 0..side {
                    s.prefetch_line(from(row, s.plus(column, k + PREFETCHED_BLOCKS_AHEAD * side)));
                    block.push(s.load_elements(scalar, array, offset(row, s.plus(column, k)), side as u32));
                }
                for (k, line) in (0..).zip(transposed(s, block)) {
                    s.store(to(s.plus(row, k), column), line);
                }
            });
        });
        // What is outside the whole blocks is copied one element at a time.
        s.for_range(zero, columns, |column| {
            let start = s.select(s.less(column, whole_columns), whole_rows, zero);
            s.for_range(start, rows, |row| _ = s.store(to(row, column), s.load(ty, from(row, column))));
        });
    }

    /// Binds the result of the read to the elements at `place` in that `row` of the buffer.
    pub fn read(&self, s: &Skeleton, row: Reg, place: Val, lanes: Lanes) {
        let offset = s.shifted(place, s.times(row, self.pitch), lanes);
        s.bind(s.f.results(self.read.read)[0], s.read(self.scalar(s), Val::Uniform(self.buffer), offset, lanes));
    }
}

/// Transposes a square of vectors. Each round swaps the two off-diagonal quarters of every block of `2 * half` lines.
fn transposed(s: &Skeleton, mut lines: Vec<Reg>) -> Vec<Reg> {
    let side = lines.len() as u32;
    for level in 0..side.ilog2() {
        let half = 1u32 << level;
        let mut swapped = Vec::new();
        for line in 0..side {
            let upper = lines[(line & !half) as usize];
            let lower = lines[(line | half) as usize];
            // The lane and the line exchange their bit `half`.
            let source = |lane: u32| {
                let source_lane = (lane & !half) | (line & half);
                if lane & half == 0 { source_lane } else { side + source_lane }
            };
            swapped.push(s.shuffle(upper, lower, (0..side).map(source)));
        }
        lines = swapped;
    }
    lines
}
