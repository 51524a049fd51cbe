//! Software prefetching for sweeps.
//!
//! The hardware stops fetching ahead while a loop computes, mispredicts or waits for a gather, so without prefetches
//! those times add to that of the reads. A sweep prefetches past the end of a row only if the next row starts there.

use super::Skeleton;
use crate::analysis::{Polynomial, Variation, Variety, inst_count};
use crate::ir::{BinaryOp, Function, Inst, Op, Region, Value};
use crate::llvm::{Lanes, Reg, Val};
use accel_runtime::native::stream::CACHE_LINE;
use rustc_hash::FxHashSet;

/// How far ahead of a read to prefetch. A longer distance hides more latency, but wastes more where the reads end.
const DISTANCE_BYTES: i64 = 2048;
/// Reads with a greater stride, in elements, are not prefetched.
const MAX_STRIDE: i64 = 4;
/// Rows with at most this many unread elements between them, as a stencil leaves, count as adjacent.
const SMALL_GAP: i64 = 16;
/// With more streams than this, most are rows that the cache still has.
const MAX_STREAMS: usize = 6;
/// A loop of at most this many instructions only waits for memory, and the hardware prefetches well enough for it.
const TRIVIAL_BODY: u64 = 8;

/// The reads among `insts` that a sweep over `region` should prefetch for: one for each row of a stored array that it
/// reads in order.
pub fn streams(f: &Function, region: Region, variation: &Variation, insts: &[Inst]) -> Vec<Inst> {
    let Some(owner) = f.owner(region) else { return vec![] };
    let is_nested = f.in_parallel(f.region_of(owner));
    let is_plain_loop =
        matches!(f.op(owner), Op::Generate { .. } | Op::Fold { .. } | Op::Permute { distinct: true, .. });
    if !is_nested && is_plain_loop && inst_count(f, region) <= TRIVIAL_BODY {
        return vec![];
    }
    // A loop that is tiled in time keeps its arrays in the cache.
    let is_tiled = |region: Region| f.insts(region).iter().any(|&inst| matches!(f.op(inst), Op::Independent(_)));
    let is_cached = |array: Value| f.ancestors(f.defining_region(array)).any(is_tiled);
    let mut seen_rows = FxHashSet::default();
    let mut reads = Vec::new();
    for &inst in insts {
        let Op::Index { array, ref index } = *f.op(inst) else { continue };
        let row = row_start(f, variation, index[0]);
        // An inner loop that reads the same row each time finds it in the cache.
        let reads_new_row = !is_nested || row.is_some_and(|start| f.in_parallel(f.defining_region(start)));
        let is_stream = matches!(variation.variety(index[0]), Variety::Stride(1..=MAX_STRIDE))
            && !f.in_parallel(f.defining_region(array))
            && !is_cached(array)
            && reads_new_row;
        if is_stream && seen_rows.insert((array, row)) {
            reads.push(inst);
        }
    }
    if reads.len() <= MAX_STREAMS { reads } else { vec![] }
}

/// If `offset` is a sum, the term that is the same in all lanes but not a constant.
fn row_start(f: &Function, variation: &Variation, offset: Value) -> Option<Value> {
    let &Op::Binary(BinaryOp::Add, a, b) = f.producing_op(offset)? else { return None };
    [a, b].into_iter().find(|&term| !variation.varies(term) && f.constant(term).is_none())
}

/// A row that is not followed in memory by what is read next, so that prefetching must stop at its end.
struct IsolatedRow {
    /// The index that runs along the row.
    index: Value,
    extent: Value,
}

fn isolated_row(f: &Function, read: Inst, stride: i64) -> Option<IsolatedRow> {
    let region = f.region_of(read);
    let space = f.op(f.owner(region)?).space()?;
    let index = f.parameters(region)[space.len() - 1];
    let extent = space[space.len() - 1];
    let offset = Polynomial::of(f, f.op(read).operands()[1]);
    let row_length = Polynomial::of(f, extent).scaled(stride);
    let outer_indices: Vec<Value> =
        offset.atoms().filter(|&atom| atom != index && f.in_parallel(f.defining_region(atom))).collect();
    let continues_row = |atom: Value| {
        let Some((pitch, _)) = offset.linear_in(atom) else { return false };
        let is_data_dependent = matches!(f.producing_op(atom), Some(Op::Index { .. } | Op::Convert(..)));
        let is_adjacent = pitch.minus(&row_length).as_number().is_some_and(|gap| gap <= SMALL_GAP);
        // Segments and sliding windows start at any element, and mostly where the last one did or ended.
        let is_sliding = pitch.as_number().is_some_and(|pitch| (1..=stride).contains(&pitch));
        is_sliding || (is_adjacent && !is_data_dependent)
    };
    if outer_indices.is_empty() || outer_indices.into_iter().any(continues_row) {
        return None;
    }
    Some(IsolatedRow { index, extent })
}

impl Skeleton<'_> {
    /// Prefetches for the `Index` instruction `read`, which has just been emitted.
    pub(super) fn prefetch(&self, read: Inst, lanes: Lanes) {
        let operands = self.f.op(read).operands();
        let Val::Linear { base, stride } = self.value(operands[1]) else { return };
        let scalar = self.f.scalar(operands[0]);
        let address = self.element_address(scalar, self.uniform(operands[0]), base);
        let lane_bytes = stride * scalar.bytes() as i64;
        let mut distance = self.i64(DISTANCE_BYTES);
        if let Some(IsolatedRow { index, extent }) = isolated_row(self.f, read, stride)
            && let Val::Linear { base: first, stride: 1 } = self.value(index)
        {
            let remaining = self.sub(self.uniform(extent), self.plus(first, lanes.width.into()));
            distance = self.min(distance, self.times(remaining, lane_bytes));
        }
        for ahead in (0..lane_bytes * i64::from(lanes.width)).step_by(CACHE_LINE) {
            self.prefetch_line(self.byte_address(address, self.plus(distance, ahead)));
        }
    }

    pub(super) fn prefetch_line(&self, address: Reg) {
        const READ: i64 = 0;
        const INTO_EVERY_LEVEL: i64 = 3;
        const DATA_CACHE: i64 = 1;
        self.apply("prefetch", &[address, self.i32(READ), self.i32(INTO_EVERY_LEVEL), self.i32(DATA_CACHE)]);
    }
}
