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
use crate::analysis::access::Footprint;
use crate::ir::expr::Formula;
use crate::ir::{Function, Inst, Op, Value};
use crate::passes::rewrite::{Pass, Rewriter, rewrite};
use crate::schedule::{Blocking, Nest, Processor, Product};
pub use groups::Grain;
use groups::{Finder, Group};
use rustc_hash::{FxHashMap, FxHashSet};

/// A tile has at least this many rows for each row of its halo, which bounds the work that is done twice.
const ROWS_PER_HALO_ROW: i64 = 6;
/// A halo counts as at most this many rows, so that multiplying it by [`ROWS_PER_HALO_ROW`] can't overflow.
const MAX_HALO_ROWS: i64 = 1 << 56;
/// Sizes saturate here, which is far beyond any tile. The product of two such sizes still fits in an `i64`.
const MAX_COUNTED_BYTES: i64 = 1 << 30;

pub fn run(f: &Function, processor: &Processor, grain: Grain) -> Option<Function> {
    let intervals = Intervals::of_function(f);
    let groups = Finder { f, intervals: &intervals, processor, grain }.groups();
    let moved: FxHashSet<Inst> = groups.values().flat_map(|group| &group.producers).copied().collect();
    if moved.is_empty() {
        return None;
    }
    Some(rewrite(f, &mut FuseTiles { intervals: &intervals, processor, groups, moved, parts: FxHashMap::default() }))
}

/// The row or tile of a moved producer's array that exists at the current index.
#[derive(Clone, Copy)]
struct Part {
    /// An array, or a scalar if the producer has only the shared axes.
    elements: Value,
    shared_axes: usize,
    /// For a tile, the index of its first row.
    start: Option<Value>,
}

/// A half-open range of indices on the tiled axis.
#[derive(Clone, Copy)]
struct Rows {
    start: Value,
    end: Value,
}

impl Rows {
    /// The least range that covers both.
    fn union(self, r: &mut Rewriter, other: Rows) -> Rows {
        Rows { start: r.b.min(self.start, other.start), end: r.b.max(self.end, other.end) }
    }
}

struct FuseTiles<'a> {
    intervals: &'a Intervals,
    processor: &'a Processor,
    /// The groups that have yet to be emitted, keyed by their consumers.
    groups: FxHashMap<Inst, Group>,
    /// The producers of all the groups.
    moved: FxHashSet<Inst>,
    /// Keyed by the old results of those producers.
    parts: FxHashMap<Value, Part>,
}

impl FuseTiles<'_> {
    /// Emits the group of `consumer` at the `outer` index. `ranges` has the rows of each member if the group is tiled.
    fn emit_members(
        &mut self,
        r: &mut Rewriter,
        consumer: Inst,
        group: &Group,
        outer: &[Value],
        ranges: &FxHashMap<Inst, Rows>,
    ) -> Vec<Value> {
        for &producer in group.producers.iter().rev() {
            let rows = ranges.get(&producer).copied();
            let parts = self.emit_part(r, producer, outer, rows);
            for (&array, elements) in r.old.results(producer).iter().zip(parts) {
                if let Some(reason) = r.old.reason(array)
                    && r.b.is_array(elements)
                {
                    r.b.set_reason(elements, reason);
                }
                let start = rows.map(|rows| rows.start);
                self.parts.insert(array, Part { elements, shared_axes: outer.len(), start });
            }
        }
        self.emit_part(r, consumer, outer, ranges.get(&consumer).copied())
    }

    /// Emits the elements of `member` at the `outer` index, or only the given `rows` of them.
    fn emit_part(&mut self, r: &mut Rewriter, member: Inst, outer: &[Value], rows: Option<Rows>) -> Vec<Value> {
        let nest = Nest::of(r.old, member).expect("a group is made of nests");
        r.b.position = r.old.position(member);
        if nest.extents.len() == outer.len() {
            return r.inline(self, nest.body, outer);
        }
        let mut shape = r.get_all(&nest.extents[outer.len()..]);
        if let Some(rows) = rows {
            shape[0] = r.b.sub(rows.end, rows.start);
        }
        let mut inner = r.b.open_indexed(shape.len());
        if let Some(rows) = rows {
            inner[0] = r.b.add(rows.start, inner[0]);
        }
        let yields = r.inline(self, nest.body, &[outer, &inner].concat());
        let body = r.b.close(yields);
        r.b.push(Op::Generate { shape, body })
    }

    /// The rows of each member that a tile needs, as offsets from the start and from the end of the consumer's rows.
    fn halos(&self, r: &mut Rewriter, consumer: Inst, group: &Group) -> FxHashMap<Inst, Rows> {
        let zero = r.b.i64(0);
        let mut halos = FxHashMap::default();
        halos.insert(consumer, Rows { start: zero, end: zero });
        for link in &group.links {
            let reader_halo = halos[&link.reader];
            for reach in link.reach(r.old, self.intervals, group.shared_axes).expect("the group is tiled") {
                let mut halo = reached_rows(r, reader_halo, &reach);
                if let Some(&earlier) = halos.get(&link.producer) {
                    halo = halo.union(r, earlier);
                }
                halos.insert(link.producer, halo);
            }
        }
        halos
    }

    /// The rows of each member that the consumer needs for its `tile`.
    fn ranges(&self, r: &mut Rewriter, consumer: Inst, group: &Group, tile: Rows) -> FxHashMap<Inst, Rows> {
        let old = r.old;
        let axis = group.shared_axes;
        let zero = r.b.i64(0);
        let one = r.b.i64(1);
        // A consumer that is kept only for its checks has no result.
        let extent_of = |member: Inst| old.results(member).first().map(|&array| old.shape(array)[axis]);
        let mut ranges = FxHashMap::default();
        ranges.insert(consumer, tile);
        for link in &group.links {
            let reader_rows = ranges[&link.reader];
            let old_extent = extent_of(link.producer).expect("a producer has a result");
            let has_same_extent = extent_of(link.reader) == Some(old_extent);
            let extent = r.get(old_extent);
            for reach in link.reach(old, self.intervals, axis).expect("the group is tiled") {
                let reads_own_rows = has_same_extent && reach.least.is_zero() && reach.greatest.is_zero();
                let mut rows = reader_rows;
                if !reads_own_rows {
                    // A read may be clamped, so even a range that is all outside needs the nearest row.
                    let reached = reached_rows(r, reader_rows, &reach);
                    let last_row = r.b.sub(extent, one);
                    let start = r.b.min(reached.start, last_row);
                    let end = r.b.max(reached.end, one);
                    let start = r.b.max(start, zero);
                    let end = r.b.min(end, extent);
                    rows = Rows { start, end: r.b.max(start, end) };
                }
                if let Some(&earlier) = ranges.get(&link.producer) {
                    rows = rows.union(r, earlier);
                }
                ranges.insert(link.producer, rows);
            }
        }
        ranges
    }

    /// The most rows of a tile: as many as fit in the cache, or more if halos or products need them.
    fn tile_rows(&self, r: &mut Rewriter, consumer: Inst, group: &Group) -> Value {
        let old = r.old;
        let one = r.b.i64(1);
        // The bytes that all the producers store for one row. Starting from 1 keeps the divisions by it safe.
        let mut row_bytes = one;
        let mut halo_rows = r.b.i64(0);
        let halos = self.halos(r, consumer, group);
        for &producer in &group.producers {
            for &array in old.results(producer) {
                let row_shape = &old.shape(array)[group.shared_axes + 1..];
                let bytes = saturating_bytes(r, row_shape, old.scalar(array).bytes());
                row_bytes = r.b.add(row_bytes, bytes);
            }
            let halo = halos[&producer];
            let own_halo_rows = r.b.sub(halo.end, halo.start);
            halo_rows = r.b.max(halo_rows, own_halo_rows);
        }

        let tile_bytes = r.b.i64(self.processor.tile_bytes());
        let rows_per_halo_row = r.b.i64(self.processor.lower_limit(ROWS_PER_HALO_ROW));
        let max_halo_rows = r.b.i64(MAX_HALO_ROWS);
        let rows_in_cache = r.b.div(tile_bytes, row_bytes);
        let halo_rows = r.b.min(halo_rows, max_halo_rows);
        let rows_for_halo = r.b.mul(halo_rows, rows_per_halo_row);
        let mut rows = r.b.max(rows_in_cache, rows_for_halo);
        for &member in group.producers.iter().chain([&consumer]) {
            rows = self.raise_for_product(r, member, row_bytes, rows);
        }
        r.b.max(rows, one)
    }

    /// If `member` is a matrix product, raises `rows` to as many as it needs in a tile.
    fn raise_for_product(&self, r: &mut Rewriter, member: Inst, row_bytes: Value, rows: Value) -> Value {
        let old = r.old;
        let Some(product) = Product::find(old, member) else { return rows };
        let blocking = Blocking::of(old, &product, self.processor);
        let nest = Nest::of(old, member).expect("it is a nest");
        let first = &product.contractions[0];
        let factor_shape = [&first.reduction.extents(old)[..], &nest.extents[nest.last_axis()..]].concat();
        let factor_bytes = saturating_bytes(r, &factor_shape, old.scalar(first.columns.packed[0]).bytes());

        // A tile has at least a band of rows, or half a band if a whole one would not fit in the last-level cache.
        let band = r.b.i64(blocking.band_rows);
        let half_band = r.b.i64(blocking.band_rows / 2);
        let max_rows = r.b.i64(blocking.tile_rows);
        let band_bytes = r.b.mul(band, row_bytes);
        let cache_bytes = r.b.i64(self.processor.last_cache_share());
        let band_fits = r.b.less(band_bytes, cache_bytes);
        let min_rows = r.b.select(band_fits, band, half_band);

        // Each tile packs the columns' factor again. Reading that should cost no more than the tile's own rows do.
        let balanced_rows = r.b.div(factor_bytes, row_bytes);
        let balanced_rows = r.b.min(balanced_rows, max_rows);
        let rows = r.b.max(rows, balanced_rows);
        r.b.max(rows, min_rows)
    }

    fn emit_tiles(&mut self, r: &mut Rewriter, consumer: Inst, group: &Group, outer: &[Value]) -> Vec<Value> {
        let old = r.old;
        let length = r.get(old.op(consumer).space().expect("the consumer is a nest")[outer.len()]);
        let rows = self.tile_rows(r, consumer, group);
        let count = r.b.div_ceil(length, rows);
        // Tiles of about one size balance the threads best, but a product needs whole blocks of rows.
        let has_product = group.producers.iter().chain([&consumer]).any(|&member| Product::find(old, member).is_some());
        let rows = if has_product { rows } else { r.b.div_ceil(length, count) };
        let number = r.b.open_indexed(1)[0];
        let formula = Formula::new(&mut r.b, ());
        // The clamps do nothing, but show range analysis that a tile lies within the array.
        let start = (formula.expr(number) * formula.expr(rows)).min(formula.expr(length)).max(0);
        let end = (start + formula.expr(rows)).min(formula.expr(length)).max(start);
        let tile = Rows { start: start.value, end: end.value };
        let ranges = self.ranges(r, consumer, group, tile);
        let tiles = self.emit_members(r, consumer, group, outer, &ranges);
        let body = r.b.close(tiles);
        r.b.push(Op::Tiles { count, rows, length, body })
    }

    /// Emits the whole group in the place of `consumer`, inside one `Generate` over the shared axes if there are any.
    fn emit_group(&mut self, r: &mut Rewriter, consumer: Inst, group: &Group) -> Vec<Value> {
        let shape = r.get_all(&r.old.op(consumer).operands()[..group.shared_axes]);
        let outer = if shape.is_empty() { Vec::new() } else { r.b.open_indexed(shape.len()) };
        let results = if group.is_tiled {
            self.emit_tiles(r, consumer, group, &outer)
        } else {
            self.emit_members(r, consumer, group, &outer, &FxHashMap::default())
        };
        if shape.is_empty() {
            return results;
        }
        let body = r.b.close(results);
        r.b.push(Op::Generate { shape, body })
    }
}

/// The rows that a read with this `reach` takes, while its reader goes over `rows`.
fn reached_rows(r: &mut Rewriter, rows: Rows, reach: &Footprint) -> Rows {
    let least = r.polynomial(&reach.least);
    let greatest = r.polynomial(&reach.greatest);
    Rows { start: r.b.add(rows.start, least), end: r.b.add(rows.end, greatest) }
}

/// Emits the size of an array with these old `extents`, or [`MAX_COUNTED_BYTES`] if that is less.
fn saturating_bytes(r: &mut Rewriter, extents: &[Value], element_bytes: usize) -> Value {
    let mut bytes = r.b.i64(element_bytes as i64);
    let zero = r.b.i64(0);
    let limit = r.b.i64(MAX_COUNTED_BYTES);
    for extent in r.get_all(extents) {
        let extent = r.b.min(extent, limit);
        let extent = r.b.max(extent, zero);
        let product = r.b.mul(bytes, extent);
        bytes = r.b.min(product, limit);
    }
    bytes
}

impl Pass for FuseTiles<'_> {
    fn inst(&mut self, r: &mut Rewriter, inst: Inst) {
        let old = r.old;
        if let Some(group) = self.groups.remove(&inst) {
            let results = self.emit_group(r, inst, &group);
            r.set_results(inst, &results);
        } else if let Op::Index { array, index } = old.op(inst)
            && let Some(&Part { elements, shared_axes, start }) = self.parts.get(array)
        {
            let mut index = r.get_all(&index[shared_axes..]);
            if let Some(start) = start {
                index[0] = r.b.sub(index[0], start);
            }
            let element = if index.is_empty() { elements } else { r.b.index(elements, &index) };
            r.set_results(inst, &[element]);
        } else if !self.moved.contains(&inst) {
            r.copy(self, inst);
        }
    }
}
