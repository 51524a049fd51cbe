//! Asks for memory ahead of a sweep. The hardware stops fetching ahead while a loop computes, mispredicts or waits
//! for a gather, so without this those times add to that of the reads. It asks past the end of a row only if the next
//! row starts there.

use super::Skeleton;
use crate::analysis::{Polynomial, Variation, Variety, inst_count};
use crate::ir::{BinaryOp, Function, Inst, Op, Region, Value};
use crate::llvm::{Lanes, Reg, Val};
use accel_runtime::native::stream::CACHE_LINE;
use rustc_hash::FxHashSet;

const DISTANCE_BYTES: i64 = 2048;
/// A gap of this many elements between the rows that are read, as a stencil leaves, wastes little.
const SMALL_GAP: i64 = 16;
/// With more streams than this, most are rows that the cache still has.
const MOST_STREAMS: usize = 6;
/// A plain loop of so few instructions does nothing but wait for memory, which the hardware sees for itself.
const TRIVIAL: u64 = 8;

/// One of `insts` for each row of a stored array that a sweep over `region` reads in order.
pub fn streams(f: &Function, region: Region, variation: &Variation, insts: &[Inst]) -> Vec<Inst> {
    let Some(owner) = f.owner(region) else { return vec![] };
    let is_nested = f.in_parallel(f.region_of(owner));
    if !is_nested
        && matches!(f.op(owner), Op::Generate { .. } | Op::Fold { .. } | Op::Permute { distinct: true, .. })
        && inst_count(f, region) <= TRIVIAL
    {
        return vec![];
    }
    // A loop that is tiled in time keeps its arrays in the cache.
    let is_tiled = |region: Region| f.insts(region).iter().any(|&inst| matches!(f.op(inst), Op::Independent(_)));
    let is_cached = |array: Value| f.ancestors(f.home(array)).any(is_tiled);
    let row = |offset: Value| match f.producing_op(offset) {
        Some(&Op::Binary(BinaryOp::Add, a, b)) => {
            [a, b].into_iter().find(|&part| !variation.varies(part) && f.constant(part).is_none())
        }
        _ => None,
    };
    let mut seen = FxHashSet::default();
    let is_stream = |&inst: &Inst| {
        let Op::Index { array, ref index } = *f.op(inst) else { return false };
        // An inner loop that reads the same each time finds it in the cache.
        let moves_on = !is_nested || row(index[0]).is_some_and(|start| f.in_parallel(f.home(start)));
        matches!(variation.variety(index[0]), Variety::Stride(1..=4))
            && !f.in_parallel(f.home(array))
            && !is_cached(array)
            && moves_on
            && seen.insert((array, row(index[0])))
    };
    Some(insts.iter().copied().filter(is_stream).collect::<Vec<_>>())
        .filter(|streams| streams.len() <= MOST_STREAMS)
        .unwrap_or_default()
}

/// If what follows a row of `read` in memory is not read next: the index that runs along the row, and its extent.
fn isolated_row(f: &Function, read: Inst, stride: i64) -> Option<[Value; 2]> {
    let region = f.region_of(read);
    let space = f.op(f.owner(region)?).space()?;
    let (index, extent) = (f.parameters(region)[space.len() - 1], space[space.len() - 1]);
    let (offset, span) = (Polynomial::of(f, f.op(read).operands()[1]), Polynomial::of(f, extent).scaled(stride));
    let mut outer = offset.atoms().filter(|&atom| atom != index && f.in_parallel(f.home(atom))).peekable();
    outer.peek()?;
    let runs_on = |atom: Value| {
        let Some((pitch, _)) = offset.linear_in(atom) else { return false };
        let is_read = matches!(f.producing_op(atom), Some(Op::Index { .. } | Op::Convert(..)));
        let is_adjacent = pitch.minus(&span).as_number().is_some_and(|gap| gap <= SMALL_GAP);
        // Segments and sliding windows start at any element, and mostly where the last one did or ended.
        pitch.as_number().is_some_and(|pitch| (1..=stride).contains(&pitch)) || is_adjacent && !is_read
    };
    (!outer.any(runs_on)).then_some([index, extent])
}

impl Skeleton<'_> {
    /// For the `Index` instruction `read`, which has just been emitted.
    pub(super) fn prefetch(&self, read: Inst, lanes: Lanes) {
        let operands = self.f.op(read).operands();
        let Val::Linear { base, stride } = self.value(operands[1]) else { return };
        let scalar = self.f.scalar(operands[0]);
        let address = self.element_address(scalar, self.uniform(operands[0]), base);
        let lane_bytes = stride * scalar.bytes() as i64;
        let mut distance = self.i64(DISTANCE_BYTES);
        if let Some([index, extent]) = isolated_row(self.f, read, stride)
            && let Val::Linear { base: first, stride: 1 } = self.value(index)
        {
            let later = self.sub(self.uniform(extent), self.plus(first, lanes.width.into()));
            distance = self.min(distance, self.times(later, lane_bytes));
        }
        for ahead in (0..lane_bytes * i64::from(lanes.width)).step_by(CACHE_LINE) {
            self.prefetch_line(self.address(self.int_type(8), address, self.plus(distance, ahead)));
        }
    }

    pub(super) fn prefetch_line(&self, address: Reg) {
        // A read of data, into every level.
        self.apply("prefetch", &[address, self.i32(0), self.i32(3), self.i32(1)]);
    }
}
