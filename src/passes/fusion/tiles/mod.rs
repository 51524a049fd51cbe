//! Computes stored producers a row or a tile at a time, inside the one consumer that reads them.
//!
//! ```text
//! t = generate((m, n), |i, j| f(a[i, j]))                   tiles(m, |rows| {
//! generate((m, n), |i, j| t[i - 1, j] + t[i, j])     =>         t = generate((rows.len + 1, n), ..)
//!                                                               generate((rows.len, n), ..) })
//! ```
//!
//! What a producer stores then stays in the cache, and takes room only for each worker. On the outer axes where a
//! [group](groups) reads only at its own index, it becomes one `Generate`. The next axis may be cut into tiles. There a
//! producer is computed for the rows that its readers reach, which for a stencil includes a halo.

mod groups;

use crate::analysis::Intervals;
use crate::ir::expr::Formula;
use crate::ir::{BinaryOp, Function, Inst, Op, Value};
use crate::passes::rewrite::{Pass, Rewriter, rewrite};
use crate::schedule::{Blocking, Nest, Processor, Product};
pub use groups::Grain;
use groups::{Finder, Group};
use rustc_hash::{FxHashMap, FxHashSet};

/// A tile has at least this many rows for each row of its halo, which bounds the work that is done twice.
const ROWS_PER_HALO_ROW: i64 = 6;

pub fn run(f: &Function, processor: &Processor, grain: Grain) -> Option<Function> {
    let intervals = Intervals::of_function(f);
    let groups = Finder { f, intervals: &intervals, processor, grain }.groups();
    let moved: FxHashSet<Inst> = groups.values().flat_map(|group| &group.producers).copied().collect();
    let parts = FxHashMap::default();
    (!moved.is_empty()).then(|| rewrite(f, &mut FuseTiles { intervals: &intervals, processor, groups, moved, parts }))
}

/// What there is of an array of a moved producer.
#[derive(Clone, Copy)]
struct Part {
    /// A scalar, if the shared axes are all that it has.
    elements: Value,
    shared_axes: usize,
    /// In a tile, the index on the next axis that it starts at.
    start: Option<Value>,
}

/// From one index on the tiled axis up to another.
type Range = [Value; 2];

struct FuseTiles<'a> {
    intervals: &'a Intervals,
    processor: &'a Processor,
    /// By their consumers.
    groups: FxHashMap<Inst, Group>,
    moved: FxHashSet<Inst>,
    parts: FxHashMap<Value, Part>,
}

impl FuseTiles<'_> {
    /// Emits the group of `consumer` at the `outer` index, with a range for each member if it is tiled.
    fn members(
        &mut self,
        r: &mut Rewriter,
        consumer: Inst,
        group: &Group,
        outer: &[Value],
        ranges: &FxHashMap<Inst, Range>,
    ) -> Vec<Value> {
        for &producer in group.producers.iter().rev() {
            let range = ranges.get(&producer).copied();
            let parts = self.part(r, producer, outer, range);
            for (&array, elements) in r.old.results(producer).iter().zip(parts) {
                if let Some(reason) = r.old.reason(array).filter(|_| r.b.is_array(elements)) {
                    r.b.set_reason(elements, reason);
                }
                self.parts
                    .insert(array, Part { elements, shared_axes: outer.len(), start: range.map(|[start, _]| start) });
            }
        }
        self.part(r, consumer, outer, ranges.get(&consumer).copied())
    }

    fn part(&mut self, r: &mut Rewriter, inst: Inst, outer: &[Value], range: Option<Range>) -> Vec<Value> {
        let nest = Nest::of(r.old, inst).expect("a group is made of nests");
        r.b.position = r.old.position(inst);
        if nest.extents.len() == outer.len() {
            return r.inline(self, nest.body, outer);
        }
        let mut shape = r.get_all(&nest.extents[outer.len()..]);
        range.inspect(|&[start, end]| shape[0] = r.b.sub(end, start));
        let mut inner = r.b.open_indexed(shape.len());
        range.inspect(|&[start, _]| inner[0] = r.b.add(start, inner[0]));
        let yields = r.inline(self, nest.body, &[outer, &inner].concat());
        let body = r.b.close(yields);
        r.b.push(Op::Generate { shape, body })
    }

    /// How far before its first row, and past its last, the consumer needs each member.
    fn halos(&self, r: &mut Rewriter, consumer: Inst, group: &Group) -> FxHashMap<Inst, Range> {
        let mut halos: FxHashMap<Inst, Range> = [(consumer, [r.b.i64(0); 2])].into_iter().collect();
        for link in &group.links {
            let [before, after] = halos[&link.reader];
            for reach in link.reach(r.old, self.intervals, group.shared_axes).expect("the group is tiled") {
                let [least, greatest] = [reach.least, reach.greatest].map(|offset| r.polynomial(&offset));
                let [mut before, mut after] = [r.b.add(before, least), r.b.add(after, greatest)];
                if let Some(&[other_before, other_after]) = halos.get(&link.producer) {
                    before = r.b.binary(BinaryOp::Min, before, other_before);
                    after = r.b.binary(BinaryOp::Max, after, other_after);
                }
                halos.insert(link.producer, [before, after]);
            }
        }
        halos
    }

    /// The rows of each member that the consumer's rows `own` need.
    fn ranges(&self, r: &mut Rewriter, consumer: Inst, group: &Group, own: Range) -> FxHashMap<Inst, Range> {
        let (axis, zero, one) = (group.shared_axes, r.b.i64(0), r.b.i64(1));
        let extent_of = |inst: Inst| r.old.shape(r.old.results(inst)[0])[axis];
        let extents: FxHashMap<Inst, Value> = group
            .links
            .iter()
            .flat_map(|link| [link.producer, link.reader])
            .filter(|&inst| !r.old.results(inst).is_empty())
            .map(|inst| (inst, extent_of(inst)))
            .collect();
        let mut ranges: FxHashMap<Inst, Range> = [(consumer, own)].into_iter().collect();
        for link in &group.links {
            let ([start, end], extent) = (ranges[&link.reader], r.get(extents[&link.producer]));
            for reach in link.reach(r.old, self.intervals, axis).expect("the group is tiled") {
                let is_same = reach.least.is_zero()
                    && reach.greatest.is_zero()
                    && extents.get(&link.reader) == Some(&extents[&link.producer]);
                let mut range = [start, end];
                if !is_same {
                    // A read may be clamped, so even a range that is all outside needs the nearest row.
                    let [least, greatest] = [reach.least, reach.greatest].map(|offset| r.polynomial(&offset));
                    let (first, past, last) = (r.b.add(start, least), r.b.add(end, greatest), r.b.sub(extent, one));
                    let (first, past) = (r.b.binary(BinaryOp::Min, first, last), r.b.binary(BinaryOp::Max, past, one));
                    let (first, past) =
                        (r.b.binary(BinaryOp::Max, first, zero), r.b.binary(BinaryOp::Min, past, extent));
                    range = [first, r.b.binary(BinaryOp::Max, first, past)];
                }
                if let Some(&[start, end]) = ranges.get(&link.producer) {
                    range = [r.b.binary(BinaryOp::Min, range[0], start), r.b.binary(BinaryOp::Max, range[1], end)];
                }
                ranges.insert(link.producer, range);
            }
        }
        ranges
    }

    /// The most rows of a tile: as many as fit in the cache, or more if halos or products need them.
    fn tile_rows(&self, r: &mut Rewriter, consumer: Inst, group: &Group) -> Value {
        let (old, axis, one) = (r.old, group.shared_axes, r.b.i64(1));
        let (mut row_bytes, mut halo) = (one, r.b.i64(0));
        let halos = self.halos(r, consumer, group);
        for &producer in &group.producers {
            for &array in old.results(producer) {
                let bytes = bytes_of(r, &old.shape(array)[axis + 1..], old.scalar(array).bytes());
                row_bytes = r.b.add(row_bytes, bytes);
            }
            let own = r.b.sub(halos[&producer][1], halos[&producer][0]);
            halo = r.b.binary(BinaryOp::Max, halo, own);
        }
        let (room, factor, most) =
            (r.b.i64(self.processor.tile_bytes()), r.b.i64(self.processor.scaled(ROWS_PER_HALO_ROW)), r.b.i64(1 << 56));
        let (fitting, halo) = (r.b.binary(BinaryOp::Div, room, row_bytes), r.b.binary(BinaryOp::Min, halo, most));
        let for_halo = r.b.mul(halo, factor);
        let mut rows = r.b.binary(BinaryOp::Max, fitting, for_halo);
        for &member in group.producers.iter().chain([&consumer]) {
            let Some(product) = Product::find(old, member) else { continue };
            // Each tile packs the columns' factor again. Reading that should cost no more than the tile's own rows do.
            let (blocking, nest) =
                (Blocking::of(old, &product, self.processor), Nest::of(old, member).expect("it is a nest"));
            let first = &product.contractions[0];
            let extents = [&first.reduction.extents(old)[..], &nest.extents[nest.last_axis()..]].concat();
            let factor_bytes = bytes_of(r, &extents, old.scalar(first.columns.packed[0]).bytes());
            let [band, half_band, most] =
                [blocking.band_rows, blocking.band_rows / 2, blocking.tile_rows].map(|rows| r.b.i64(rows));
            let band_bytes = r.b.mul(band, row_bytes);
            let share = r.b.i64(self.processor.last_cache_share());
            let band_fits = r.b.less(band_bytes, share);
            let least = r.b.select(band_fits, band, half_band);
            let balanced = r.b.binary(BinaryOp::Div, factor_bytes, row_bytes);
            let balanced = r.b.binary(BinaryOp::Min, balanced, most);
            rows = r.b.binary(BinaryOp::Max, rows, balanced);
            rows = r.b.binary(BinaryOp::Max, rows, least);
        }
        r.b.binary(BinaryOp::Max, rows, one)
    }

    fn tiles(&mut self, r: &mut Rewriter, consumer: Inst, group: &Group, outer: &[Value]) -> Vec<Value> {
        let old = r.old;
        let length = r.get(old.op(consumer).space().expect("the consumer is a nest")[outer.len()]);
        let rows = self.tile_rows(r, consumer, group);
        let count = r.b.div_ceil(length, rows);
        // Tiles of about one size share out best, unless whole blocks of a product's rows are at stake.
        let has_product = group.producers.iter().chain([&consumer]).any(|&member| Product::find(old, member).is_some());
        let rows = if has_product { rows } else { r.b.div_ceil(length, count) };
        let number = r.b.open_indexed(1)[0];
        let formula = Formula::new(&mut r.b, ());
        // The clamps do nothing, but show range analysis that a tile lies within the array.
        let start = (formula.expr(number) * formula.expr(rows)).min(formula.expr(length)).max(0);
        let end = (start + formula.expr(rows)).min(formula.expr(length)).max(start);
        let (start, end) = (start.value, end.value);
        let ranges = self.ranges(r, consumer, group, [start, end]);
        let tiles = self.members(r, consumer, group, outer, &ranges);
        let body = r.b.close(tiles);
        r.b.push(Op::Tiles { count, rows, length, body })
    }
}

/// The size of an array, as far as it matters for a tile.
fn bytes_of(r: &mut Rewriter, extents: &[Value], element_bytes: usize) -> Value {
    let (mut bytes, zero, most) = (r.b.i64(element_bytes as i64), r.b.i64(0), r.b.i64(1 << 30));
    for extent in r.get_all(extents) {
        let extent = r.b.binary(BinaryOp::Min, extent, most);
        let extent = r.b.binary(BinaryOp::Max, extent, zero);
        let product = r.b.mul(bytes, extent);
        bytes = r.b.binary(BinaryOp::Min, product, most);
    }
    bytes
}

impl Pass for FuseTiles<'_> {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        if let Some(group) = self.groups.remove(&inst) {
            let shape = r.get_all(&old.op(inst).operands()[..group.shared_axes]);
            let outer = if shape.is_empty() { Vec::new() } else { r.b.open_indexed(shape.len()) };
            let mut results = match group.is_tiled {
                true => self.tiles(r, inst, &group, &outer),
                false => self.members(r, inst, &group, &outer, &FxHashMap::default()),
            };
            if !shape.is_empty() {
                let body = r.b.close(results);
                results = r.b.push(Op::Generate { shape, body });
            }
            r.set_results(inst, &results);
        } else if let Op::Index { array, index } = old.op(inst)
            && let Some(&Part { elements, shared_axes, start }) = self.parts.get(array)
        {
            let mut index = r.get_all(&index[shared_axes..]);
            start.inspect(|&start| index[0] = r.b.sub(index[0], start));
            let element = if index.is_empty() { elements } else { r.b.index(elements, &index) };
            r.set_results(inst, &[element]);
        } else if !self.moved.contains(&inst) {
            r.copy(self, inst);
        }
    }
}
